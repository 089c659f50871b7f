package s3core

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tierlog/tierlog/tier/bucket"
)

const (
	idleConnections = 128
	// dialTimeout keeps an address that drops packets from taking minutes to report.
	dialTimeout = 5 * time.Second
	// unsentLimit keeps the kernel from taking megabytes of an upload at once, and
	// then draining them over a slow link in what would look like a stall.
	unsentLimit = 256 << 10
	// A request above expectAbove sends Expect: 100-continue, so that a refusal
	// arrives as a reply and not as a broken pipe.
	expectAbove    = 1 << 20
	errorBodyLimit = 64 << 10
	// throttlePause is the wait before a write that was answered with 429 is sent again. R2 and
	// GCS allow one write a second to a key. It has no jitter, so the probe's writers still race.
	throttlePause = time.Second
)

var (
	errStalled = errors.New("the transfer stalled")
	errNotS3   = errors.New("is not an S3 service")
)

// newTransport returns the transport for an API. It fails a request that makes no
// progress for stall, and trusts the certificates in AWS_CA_BUNDLE if that is set.
func newTransport(stall time.Duration) (http.RoundTripper, error) {
	dialer := &net.Dialer{Timeout: dialTimeout, Control: func(_, _ string, conn syscall.RawConn) error {
		return conn.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, unsentLimit)
		})
	}}
	buffers := &sync.Pool{New: func() any { return new([bucket.ReadUnit]byte) }}
	base := &http.Transport{
		Proxy: http.ProxyFromEnvironment,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return unitConn{conn, buffers}, nil
		},
		TLSHandshakeTimeout:   stall,
		MaxIdleConnsPerHost:   idleConnections,
		IdleConnTimeout:       time.Minute,
		ExpectContinueTimeout: min(time.Second, stall/2),
		DisableCompression:    true,
	}
	if bundle := os.Getenv("AWS_CA_BUNDLE"); bundle != "" {
		pem, err := os.ReadFile(bundle)
		if err != nil {
			return nil, fmt.Errorf("AWS_CA_BUNDLE: %w", err)
		}
		base.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		if !base.TLSClientConfig.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("AWS_CA_BUNDLE: %s contains no PEM certificate", bundle)
		}
	}
	return &transport{base, stall}, nil
}

// unitConn sends a body in whole units, which takes an eighth of the system calls
// of net/http's 32 KiB writes and avoids a copy from a section's buffer.
type unitConn struct {
	net.Conn
	buffers *sync.Pool
}

func (c unitConn) ReadFrom(body io.Reader) (int64, error) {
	buffer := c.buffers.Get().(*[bucket.ReadUnit]byte)
	defer c.buffers.Put(buffer)
	return io.CopyBuffer(struct{ io.Writer }{c.Conn}, body, buffer[:])
}

type transport struct {
	base  http.RoundTripper
	stall time.Duration
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	c, ok := req.Context().Value(callKey{}).(*call)
	if ok && c.status == http.StatusTooManyRequests && req.Method != http.MethodGet {
		// minio-go's own pauses are too short, and cannot be set.
		select {
		case <-time.After(throttlePause - time.Since(c.received)):
		case <-req.Context().Done():
		}
	}
	r := reply{endpoint: req.URL.Scheme + "://" + req.URL.Host}
	resp, err := t.exchange(req, &r)
	r.err, r.received = err, time.Now()
	if ok {
		c.reply = r
		c.throttled = c.throttled || r.status == http.StatusTooManyRequests
	}
	return resp, err
}

func (t *transport) exchange(req *http.Request, r *reply) (*http.Response, error) {
	w := newWatchdog(req.Context(), t.stall)
	req = req.Clone(w.ctx)
	// This is added after signing, because GCS changes it before it checks the signature.
	req.Header.Set("Accept-Encoding", "identity")
	if req.ContentLength > expectAbove {
		req.Header.Set("Expect", "100-continue")
		// net/http waits only if the request names its version, and aws's do not.
		req.ProtoMajor, req.ProtoMinor = 1, 1
	}
	sent := &requestBody{ReadCloser: req.Body, watchdog: w}
	if req.Body != nil && req.Body != http.NoBody {
		req.Body = sent
	}
	defer sent.stop()

	resp, err := t.base.RoundTrip(req)
	if err != nil {
		defer w.release()
		return nil, w.stallOr(err)
	}
	r.status, r.header, r.length = resp.StatusCode, resp.Header, resp.ContentLength
	resp.Body = &responseBody{resp.Body, w}
	if resp.StatusCode == http.StatusPreconditionFailed {
		// MinIO hangs up after this reply without saying so, and the next request on the connection
		// would fail. net/http does not reuse one whose reply is left unread, and the status says all.
		_ = resp.Body.Close()
		resp.Body = http.NoBody
	} else if resp.StatusCode >= http.StatusMultipleChoices {
		document, err := io.ReadAll(io.LimitReader(resp.Body, errorBodyLimit))
		_ = resp.Body.Close()
		if err != nil {
			return nil, err
		}
		resp.Body = io.NopCloser(bytes.NewReader(document))
		// A body that is not an error document leaves the code empty.
		_ = xml.Unmarshal(document, &r.errorDocument)
	}
	if !r.couldBeS3() {
		_ = resp.Body.Close()
		return nil, fmt.Errorf("%w (it answered %d %s)", errNotS3, r.status, http.StatusText(r.status))
	}
	return resp, nil
}

// couldBeS3 tells a store, or a gateway in front of one, from a web server, whose
// pages an SDK would read as a missing object or an empty listing. Not every
// store sends a request id.
func (r *reply) couldBeS3() bool {
	if r.Code != "" || r.header.Get("X-Amz-Request-Id") != "" {
		return true
	}
	switch contentType := r.header.Get("Content-Type"); r.status {
	case http.StatusOK, http.StatusPartialContent:
		return !strings.Contains(contentType, "html") && (r.header.Get("ETag") != "" || strings.Contains(contentType, "xml"))
	case http.StatusNoContent, http.StatusNotModified, http.StatusRequestTimeout, http.StatusConflict, http.StatusPreconditionFailed,
		http.StatusRequestEntityTooLarge, http.StatusRequestedRangeNotSatisfiable, http.StatusTooManyRequests:
		return true
	}
	return r.status >= http.StatusInternalServerError
}

// watchdog cancels a request when the network has kept it waiting too long. It
// is paused while the request waits for our side instead.
type watchdog struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
	limit  time.Duration
}

func newWatchdog(ctx context.Context, limit time.Duration) *watchdog {
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(limit, func() { cancel(fmt.Errorf("%w for %s", errStalled, limit)) })
	return &watchdog{ctx, cancel, timer, limit}
}

func (w *watchdog) pause()   { w.timer.Stop() }
func (w *watchdog) restart() { w.timer.Reset(w.limit) }

func (w *watchdog) release() {
	w.pause()
	w.cancel(nil)
}

// stallOr returns the stall if there was one, so that it is not mistaken for a cancellation.
func (w *watchdog) stallOr(err error) error {
	if cause := context.Cause(w.ctx); err != nil && errors.Is(cause, errStalled) {
		return cause
	}
	return err
}

type requestBody struct {
	io.ReadCloser
	watchdog *watchdog

	mu      sync.Mutex
	stopped bool
}

func (b *requestBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stopped {
		return 0, io.EOF
	}
	b.watchdog.pause()
	defer b.watchdog.restart()
	return b.ReadCloser.Read(p)
}

// stop ends the sending. Otherwise net/http may keep reading after RoundTrip returns,
// while the SDK rewinds the same body or the caller closes its file.
func (b *requestBody) stop() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stopped = true
	b.watchdog.pause()
}

type responseBody struct {
	io.ReadCloser
	watchdog *watchdog
}

func (b *responseBody) Read(p []byte) (int, error) {
	b.watchdog.restart()
	defer b.watchdog.pause()
	n, err := b.ReadCloser.Read(p)
	if errors.Is(err, io.EOF) {
		return n, err
	}
	return n, b.watchdog.stallOr(err)
}

func (b *responseBody) Close() error {
	defer b.watchdog.release()
	return b.ReadCloser.Close()
}
