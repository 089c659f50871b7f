package s3core_test

import (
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
		"503":            {serve(t, refusal(503, "SlowDown")), true},
		"bare 502":       {serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(502) }), true},
		"429":            {serve(t, refusal(429, "TooManyRequests")), true},
		"idle upload":    {serve(t, refusal(400, "RequestTimeout")), true},
		"hang-up":        {serve(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }), true},
		"stall":          {serve(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }), true},
		"cut listing":    {serve(t, cutListing), true},
		"403":            {serve(t, refusal(403, "AccessDenied")), false},
		"404":            {serve(t, refusal(404, "NoSuchKey")), false},
		"304":            {serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(304) }), false},
		"412":            {serve(t, refusal(412, "PreconditionFailed")), false},
		"501":            {serve(t, refusal(501, "NotImplemented")), false},
		"no bucket":      {serve(t, refusal(404, "NoSuchBucket")), false},
		"web server":     {serve(t, http.NotFound), false},
		"https for http": {strings.Replace(serve(t, http.NotFound), "http", "https", 1), false},
		"untrusted":      {untrusted.URL, false},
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
			if failure == nil || b.(interface{ Temporary(error) bool }).Temporary(failure) != test.temporary {
				t.Errorf("want temporary to be %v for: %v", test.temporary, failure)
			}
		})
	}
}
