package integration

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/tierlog/tierlog/integration/testenv"
)

// refuseThrice answers 503 to the first request of each method that the store is
// sent, and to its repeats, until an SDK's own three attempts are used up.
func refuseThrice(t *testing.T, a archive) archive {
	proxy := testenv.StartProxy(t, a.endpoint)
	var mu sync.Mutex
	first, refusals := map[string]testenv.Request{}, map[string]int{}
	proxy.SetHooks(testenv.Hooks{Before: func(r testenv.Request) testenv.Verdict {
		mu.Lock()
		defer mu.Unlock()
		if refusals[r.Method] == 0 {
			first[r.Method] = r
		}
		if r != first[r.Method] || refusals[r.Method] == 3 {
			return testenv.Pass
		}
		refusals[r.Method]++
		return testenv.Unavailable
	}})
	return a.through(proxy)
}

// cutEachKind cuts in half the first two replies with a listing, with a document,
// with an index and with records.
func cutEachKind(t *testing.T, a archive) archive {
	target, err := url.Parse(a.endpoint)
	must(t, err)
	var mu sync.Mutex
	cuts := map[string]int{}
	server := httptest.NewServer(&httputil.ReverseProxy{
		ErrorLog:      log.New(io.Discard, "", 0),
		FlushInterval: -1,
		Transport:     testenv.ProxyTransport(t),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.Out.Host = r.In.Host // The request's signature covers it.
		},
		ModifyResponse: func(reply *http.Response) error {
			mu.Lock()
			defer mu.Unlock()
			kind := filepath.Ext(reply.Request.URL.Path)
			if reply.Request.Method == http.MethodGet && reply.StatusCode < 300 && reply.ContentLength > 1 && cuts[kind] < 2 {
				cuts[kind]++
				reply.Body = struct {
					io.Reader
					io.Closer
				}{io.MultiReader(io.LimitReader(reply.Body, reply.ContentLength/2), iotest.ErrReader(io.ErrUnexpectedEOF)), reply.Body}
			}
			return nil
		},
	})
	t.Cleanup(server.Close)
	a.endpoint = server.URL
	return a
}

func TestCommandsWaitOutAFaultyStore(t *testing.T) {
	t.Parallel()
	f := loadFixture(t, "4.1.1", "orders")
	p := f.partitions[0]
	want := p.records[testenv.ReadCommitted]
	outlasts := func(t *testing.T, cmd *exec.Cmd) string {
		t.Helper()
		result := run(t, cmd)
		if result.status != 0 || !strings.Contains(result.stderr, "waiting for the store") {
			t.Fatalf("want exit status 0, and word of the wait; got\n%s", result)
		}
		return result.stdout
	}
	onEveryClient(t, func(t *testing.T, store *testenv.MinIO, client string) {
		t.Parallel()
		a := newS3Archive(t, store, client)
		a.offload(t, "--log-dir", f.logDir, "--topics", "orders")
		for name, spoil := range map[string]func(*testing.T, archive) archive{"503": refuseThrice, "cut": cutEachKind} {
			t.Run(name+"/consume", func(t *testing.T) {
				printed := outlasts(t, spoil(t, a).consumeCommand(p.Partition, "--format", "json"))
				testenv.SameRecords(t, "the archive", testenv.ParseRecords(t, printed), want)
			})
			t.Run(name+"/verify", func(t *testing.T) { outlasts(t, spoil(t, a).command("verify", "--deep")) })
			t.Run(name+"/restore", func(t *testing.T) {
				dir := t.TempDir()
				outlasts(t, spoil(t, a).restoreData(dir))
				testenv.SameRecords(t, "the restored log", testenv.ParseRecords(t, succeed(t, consumeLogDir(dir, p.Partition, "--format", "json"))), want)
			})
		}
		t.Run("503/offload", func(t *testing.T) {
			fresh := newS3Archive(t, store, client)
			outlasts(t, refuseThrice(t, fresh).command("offload", "--log-dir", f.logDir, "--topics", "orders"))
			testenv.SameRecords(t, "the archive", fresh.consume(t, p.Partition, testenv.ReadCommitted), want)
		})
		t.Run("only a follower outlasts --s3-retry", func(t *testing.T) {
			proxy := testenv.StartProxy(t, a.endpoint)
			proxy.CutOff()
			down := a.through(proxy)
			if result := run(t, down.consumeCommand(p.Partition, "--s3-retry", "1ms")); result.status != 1 || !strings.Contains(result.stderr, "gave up") {
				t.Error(result)
			}
			var refused atomic.Int64
			proxy.SetHooks(testenv.Hooks{Before: func(testenv.Request) testenv.Verdict {
				if refused.Add(1) > 9 {
					return testenv.Pass
				}
				time.Sleep(time.Millisecond)
				return testenv.Unavailable
			}})
			outlasts(t, down.consumeCommand(p.Partition, "--s3-retry", "1ms", "--follow", "--count", "1"))
		})
	})
}
