package testenv

import (
	"bytes"
	"fmt"
	"html"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
)

// Quirks are ways in which other stores differ from MinIO, as their users report them.
type Quirks struct {
	// UnquotedIfMatch answers 412 to a quoted If-Match, as Ceph RGW does.
	UnquotedIfMatch bool
	// NoChecksums answers 501 to any x-amz-checksum-* header.
	NoChecksums bool
	// OneWriteASecond answers 429 to a write less than a second after the last to its key, as R2
	// does. It takes the strictest reading: deletions and writes whose condition fails count too.
	OneWriteASecond bool
	// RewritesAcceptEncoding changes that header before the signature is checked, as GCS does.
	RewritesAcceptEncoding bool
	// IgnoresConditions writes whatever If-Match and If-None-Match say.
	IgnoresConditions bool
	// DirectoryPrefixes lists objects and uploads only by a prefix that ends in "/", as S3 Express does.
	DirectoryPrefixes bool
	// Path, such as "/storage/v1/s3", comes before the bucket's name and is signed.
	Path string
	// Denial, if set, is the message of a 403 to every PUT.
	Denial string
}

// Imitate starts a proxy that gives m the quirks, and returns its endpoint. Since it changes
// requests, it checks their signatures itself and signs them again. It stops when the test ends.
func (m *MinIO) Imitate(t testing.TB, quirks Quirks) string {
	t.Helper()
	server := httptest.NewServer(&imitation{Quirks: quirks, store: m, transport: ProxyTransport(t), written: map[string]time.Time{}})
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server.URL + quirks.Path
}

type imitation struct {
	Quirks
	store     *MinIO
	transport http.RoundTripper

	mu      sync.Mutex
	written map[string]time.Time // by path
}

func (i *imitation) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if i.RewritesAcceptEncoding {
		r.Header.Set("Accept-Encoding", strings.TrimPrefix(r.Header.Get("Accept-Encoding")+",gzip(gfe)", ","))
	}
	if status, code, message := i.refusal(r); status != 0 {
		_, _ = io.Copy(io.Discard, r.Body)
		w.WriteHeader(status)
		fmt.Fprintf(w, "<Error><Code>%s</Code><Message>%s</Message></Error>", code, html.EscapeString(message))
		return
	}
	forwarder := httputil.ReverseProxy{
		Transport: i.transport,
		ErrorLog:  log.New(io.Discard, "", 0), // Clients that vanish are expected.
		Rewrite:   func(r *httputil.ProxyRequest) { i.rewrite(r.Out) },
	}
	if i.listsUploadsOfDirectory(r) {
		forwarder.ModifyResponse = func(reply *http.Response) error { return keepUploadsUnder(reply, r.URL.Query().Get("prefix")) }
	}
	forwarder.ServeHTTP(w, r)
}

// refusal returns a status of 0 for a request that goes on to MinIO.
func (i *imitation) refusal(r *http.Request) (status int, code, message string) {
	prefix := r.URL.Query().Get("prefix")
	switch {
	case !strings.HasPrefix(r.URL.Path, i.Path+"/"):
		return http.StatusNotFound, "NoSuchBucket", "The specified bucket does not exist"
	case !i.wellSigned(r):
		return http.StatusForbidden, "SignatureDoesNotMatch", "The signature does not match"
	case i.Denial != "" && r.Method == http.MethodPut:
		return http.StatusForbidden, "AccessDenied", i.Denial
	case i.NoChecksums && hasChecksumHeader(r):
		return http.StatusNotImplemented, "NotImplemented", "A header you provided is not implemented"
	case i.DirectoryPrefixes && prefix != "" && !strings.HasSuffix(prefix, "/"):
		return http.StatusBadRequest, "InvalidRequest", "This bucket does not support a prefix that does not end in a delimiter"
	case i.OneWriteASecond && !i.admit(r):
		return http.StatusTooManyRequests, "TooManyRequests", "Reduce your rate of requests for the same object"
	case i.UnquotedIfMatch && strings.Contains(r.Header.Get("If-Match"), `"`):
		return http.StatusPreconditionFailed, "PreconditionFailed", ""
	}
	return 0, "", ""
}

func hasChecksumHeader(r *http.Request) bool {
	for name := range r.Header {
		if strings.HasPrefix(name, "X-Amz-Checksum-") || name == "X-Amz-Sdk-Checksum-Algorithm" {
			return true
		}
	}
	return false
}

// admit counts the requests that change an object, which the parts of an upload do not.
func (i *imitation) admit(r *http.Request) bool {
	if r.Method == http.MethodGet || r.URL.Query().Has("uploadId") != (r.Method == http.MethodPost) {
		return true
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	if time.Since(i.written[r.URL.Path]) < time.Second {
		return false
	}
	i.written[r.URL.Path] = time.Now()
	return true
}

func (i *imitation) wellSigned(r *http.Request) bool {
	fields := regexp.MustCompile(`SignedHeaders=([^,]+), ?(Signature=\w+)$`).FindStringSubmatch(r.Header.Get("Authorization"))
	at, err := time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date"))
	if fields == nil || err != nil {
		return false
	}
	signed := &http.Request{Method: r.Method, URL: new(*r.URL), Host: r.Host, Header: http.Header{}}
	for name := range strings.SplitSeq(fields[1], ";") {
		if name == "content-length" {
			signed.ContentLength = r.ContentLength
		} else if name != "host" {
			signed.Header[http.CanonicalHeaderKey(name)] = r.Header.Values(name)
		}
	}
	i.sign(signed, at)
	return strings.HasSuffix(signed.Header.Get("Authorization"), fields[2])
}

func (i *imitation) sign(r *http.Request, at time.Time) {
	keys := aws.Credentials{AccessKeyID: i.store.AccessKey, SecretAccessKey: i.store.SecretKey}
	signer := v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true })
	// A request that is left unsigned is refused.
	_ = signer.SignHTTP(r.Context(), keys, r, r.Header.Get("X-Amz-Content-Sha256"), "s3", region, at)
}

func (i *imitation) rewrite(r *http.Request) {
	r.URL.Scheme, r.URL.Host, r.Host = "http", i.store.Client.EndpointURL().Host, ""
	r.URL.Path, r.URL.RawPath = strings.TrimPrefix(r.URL.Path, i.Path), strings.TrimPrefix(r.URL.RawPath, i.Path)
	r.Header.Del("Accept-Encoding")
	r.Header.Del("Expect")
	if i.IgnoresConditions && r.Method == http.MethodPut {
		r.Header.Del("If-Match")
		r.Header.Del("If-None-Match")
	}
	if i.listsUploadsOfDirectory(r) { // MinIO can list only one key's, or all
		query := r.URL.Query()
		query.Del("prefix")
		r.URL.RawQuery = query.Encode()
	}
	i.sign(r, time.Now())
}

func (i *imitation) listsUploadsOfDirectory(r *http.Request) bool {
	return i.DirectoryPrefixes && r.Method == http.MethodGet && r.URL.Query().Has("uploads")
}

func keepUploadsUnder(reply *http.Response, prefix string) error {
	listing, err := io.ReadAll(reply.Body)
	_ = reply.Body.Close()
	upload := regexp.MustCompile(`<Upload><Key>(.*?)</Key>.*?</Upload>`)
	listing = upload.ReplaceAllFunc(listing, func(element []byte) []byte {
		key := html.UnescapeString(string(upload.FindSubmatch(element)[1]))
		if reply.Request.URL.Query().Has("encoding-type") {
			key, _ = url.QueryUnescape(key)
		}
		if !strings.HasPrefix(key, prefix) {
			return nil
		}
		return element
	})
	reply.Body, reply.ContentLength = io.NopCloser(bytes.NewReader(listing)), int64(len(listing))
	reply.Header.Set("Content-Length", fmt.Sprint(len(listing)))
	return err
}
