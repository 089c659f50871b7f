package integration

import (
	"encoding/json"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/internal/bench"
)

func TestBenchKeepsToItsOwnPrefixAndRemovesIt(t *testing.T) {
	t.Parallel()
	store := testenv.StartMinIO(t)
	a, proxy := newS3Archive(t, store, "aws"), testenv.StartProxy(t, store.Endpoint)
	kept := s3Prefix + "/tierlog.json"
	_, err := store.Client.PutObject(t.Context(), a.bucket, kept, strings.NewReader("kept"), 4, minio.PutObjectOptions{})
	must(t, err)
	requireUntouched := func(t *testing.T) {
		for _, r := range proxy.Take() {
			query, _ := url.ParseQuery(r.Query)
			if where := strings.TrimLeft(strings.TrimPrefix(r.Path, "/"+a.bucket), "/") + query.Get("prefix"); !strings.HasPrefix(where, s3Prefix+"/bench-") {
				t.Errorf("it went outside its prefix: %+v", r)
			}
		}
		var left []string
		for object := range store.Client.ListObjectsIter(t.Context(), a.bucket, minio.ListObjectsOptions{Recursive: true}) {
			left = append(left, object.Key)
		}
		for upload := range store.Client.ListIncompleteUploads(t.Context(), a.bucket, "", true) {
			left = append(left, "an upload to "+upload.Key)
		}
		if !slices.Equal(left, []string{kept}) {
			t.Errorf("the bucket holds %q", left)
		}
	}

	t.Run("when done", func(t *testing.T) {
		var report struct{ Rows []bench.Row }
		must(t, json.Unmarshal([]byte(succeed(t, a.through(proxy).command("bench", "--size", "20MiB", "--rounds", "1", "--json"))), &report))
		requireUntouched(t)
		if len(report.Rows) != 4 {
			t.Fatalf("%+v", report)
		}
		for _, row := range report.Rows {
			if row.Ratio != row.Tierlog.Value/row.Baseline.Value || row.Ratio <= 0 || row.Tierlog.Requests == 0 || row.Baseline.Requests == 0 {
				t.Errorf("%+v", row)
			}
		}
		// There is a read in each MiB, and one that was cached would take no GET.
		if points := report.Rows[2]; points.Tierlog.Requests < 20 || points.Baseline.Requests != 20 {
			t.Errorf("%+v", points)
		}
	})
	for name, uploads := range map[string]string{"when interrupted in a raw upload": "/raw/", "when interrupted in an offload": "/topics/"} {
		t.Run(name, func(t *testing.T) {
			cmd, started := a.through(proxy).command("bench", "--size", "20MiB"), make(chan struct{})
			interrupt := sync.OnceFunc(func() {
				<-started
				_ = cmd.Process.Signal(os.Interrupt) // its status tells
			})
			// Both parts are stored by then. A busy MinIO could take longer over one than the program waits.
			var parts, aborts atomic.Int32
			proxy.SetHooks(testenv.Hooks{
				Before: func(r testenv.Request) testenv.Verdict {
					if uploads == "/topics/" && r.Method == http.MethodDelete && strings.Contains(r.Query, "uploadId") && aborts.Add(1) == 1 {
						time.Sleep(6 * time.Second) // the first abort times out
						return testenv.Cut
					}
					return testenv.Pass
				},
				After: func(r testenv.Request) testenv.Verdict {
					if strings.Contains(r.Path, uploads) && strings.Contains(r.Query, "partNumber=") && parts.Add(1) == 2 {
						interrupt()
						time.Sleep(time.Second) // so that the signal arrives before the reply, and no request to complete the upload is cut off
					}
					return testenv.Pass
				},
			})
			process := testenv.StartProcess(t, cmd)
			if close(started); process.Wait() == 0 {
				t.Error("it did not stop")
			}
			requireUntouched(t)
		})
	}
}
