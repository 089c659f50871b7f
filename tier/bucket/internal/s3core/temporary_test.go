package s3core_test

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/tierlog/tierlog/tier/bucket"
)

func TestOnlyAFailureThatMayPassIsTemporary(t *testing.T) {
	untrusted := httptest.NewUnstartedServer(refusal(404, "NoSuchKey"))
	untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
	untrusted.StartTLS()
	t.Cleanup(untrusted.Close)
	cutListing := func(w http.ResponseWriter, _ *http.Request) {
		objectHeaders(w, 1000)
		fmt.Fprint(w, "<ListBucketResult><Name>fa")
	}
	for name, test := range map[string]struct {
		endpoint  string
		temporary bool
	}{
		"503":               {serve(t, refusal(503, "SlowDown")), true},
		"bare 502":          {serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(502) }), true},
		"429":               {serve(t, refusal(429, "TooManyRequests")), true},
		"idle upload":       {serve(t, refusal(400, "RequestTimeout")), true},
		"hang-up":           {serve(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }), true},
		"stall":             {serve(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }), true},
		"cut listing":       {serve(t, cutListing), true},
		"403":               {serve(t, refusal(403, "AccessDenied")), false},
		"403, wrong secret": {serve(t, refusal(403, "SignatureDoesNotMatch")), false},
		"403, unknown key":  {serve(t, refusal(403, "InvalidAccessKeyId")), false},
		"404":               {serve(t, refusal(404, "NoSuchKey")), false},
		"304":               {serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(304) }), false},
		"412":               {serve(t, refusal(412, "PreconditionFailed")), false},
		"501":               {serve(t, refusal(501, "NotImplemented")), false},
		"no bucket":         {serve(t, refusal(404, "NoSuchBucket")), false},
		"web server":        {serve(t, http.NotFound), false},
		"https for http":    {strings.Replace(serve(t, http.NotFound), "http", "https", 1), false},
		"untrusted":         {untrusted.URL, false},
	} {
		eachDriver(t, name, func(t *testing.T, d driver) {
			t.Parallel()
			cfg := configAt(test.endpoint)
			if name == "stall" {
				cfg.StallTimeout = 50 * time.Millisecond
			}
			b := d.open(t, cfg)
			var failure error
			for _, err := range b.List(t.Context(), "", bucket.ListOptions{}) {
				failure = err
			}
			if failure == nil || errors.Is(failure, bucket.ErrUnavailable) != test.temporary {
				t.Errorf("want temporary to be %v for: %v", test.temporary, failure)
			}
		})
	}
}

// S3 may answer 200 to the completion of an upload, and then send an error.
func TestAnInternalErrorInA200IsTemporary(t *testing.T) {
	endpoint := serve(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("X-Amz-Request-Id", "1")
		w.Header().Set("ETag", `"part"`)
		switch {
		case r.URL.Query().Has("uploads"):
			fmt.Fprint(w, "<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>")
		case r.Method == http.MethodPost:
			fmt.Fprint(w, "<Error><Code>InternalError</Code><Message>try again</Message></Error>")
		}
	})
	eachDriver(t, "200", func(t *testing.T, d driver) {
		t.Parallel()
		cfg := configAt(endpoint)
		cfg.PartSize = 5 << 20
		body := strings.NewReader(strings.Repeat("x", 6<<20))
		if _, err := d.open(t, cfg).Put(t.Context(), "k", body, body.Size(), bucket.PutOptions{}); !errors.Is(err, bucket.ErrUnavailable) {
			t.Errorf("got %v", err)
		}
	})
}
