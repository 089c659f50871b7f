package sidecar

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/internal/metrics"
	"github.com/tierlog/tierlog/internal/pause"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

const (
	interval = 10 * time.Second
	orders0  = `{partition="0",topic="orders"}`
)

var errDown = errors.New("connection refused")

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is a sidecar on the topic orders of a real broker's directory, in fake time.
type rig struct {
	Options
	t       *testing.T
	broker  string
	logDirs []string
	store   *buckettest.Memory
	handler http.Handler
	cancel  context.CancelFunc
	done    chan error
	tasks   []task
	sidecar *sidecar
	// denied is part of the keys whose upload gets a 403.
	denied string

	mu           sync.Mutex
	logs         strings.Builder
	down         bool
	slow         time.Duration // what an upload of records takes
	calls        []time.Time
	logsUploaded int
}

func inRig(t *testing.T, test func(*testing.T, *rig)) {
	t.Parallel()
	broker := filepath.Join(testenv.Fixture(t, "4.1.1"), "broker")
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, broker: broker, logDirs: []string{broker}, store: buckettest.NewMemory()}
		r.Options = Options{
			LogDirs: func() ([]string, error) { return r.logDirs, nil }, Interval: interval, DrainTimeout: 25 * time.Second,
			Log: slog.New(slog.NewJSONHandler(r, nil)),
		}
		r.Offload = tier.OffloadOptions{Parallel: 2, Active: true, MaxLag: 24 * time.Hour}
		must(t, r.Filter.Include.Add("orders"))
		test(t, r)
	})
}

func (r *rig) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.logs.Write(p)
}

// locked runs f once the sidecar is at rest.
func (r *rig) locked(f func()) {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

func (r *rig) intercept(ctx context.Context, call intercept.Call, do func() error) error {
	records := call.Op == intercept.Put && strings.HasSuffix(call.Key, ".log")
	r.mu.Lock()
	r.calls = append(r.calls, time.Now())
	n, down, slow := len(r.calls), r.down, r.slow
	if records {
		r.logsUploaded++
	}
	r.mu.Unlock()
	if records && r.denied != "" && strings.Contains(call.Key, r.denied) {
		return fmt.Errorf("put %s: %w", call.Key, bucket.ErrDenied)
	}
	if down {
		return fmt.Errorf("request %d: %w", n, errDown)
	}
	if records && !pause.For(ctx, slow) {
		return ctx.Err()
	}
	return do()
}

func (r *rig) open(b bucket.Bucket) *tier.Archive {
	archive, err := tier.Open(r.t.Context(), b, tier.Options{CacheBytes: 1 << 20})
	must(r.t, err)
	r.t.Cleanup(func() { archive.Close() })
	return archive
}

func (r *rig) start() {
	registry := metrics.New()
	archive := r.open(registry.Layer(intercept.Bucket(r.store, r.intercept)))
	r.Metrics, r.handler, r.done = registry.NewOffload(), registry.Handler(), make(chan error, 1)
	var ctx context.Context
	ctx, r.cancel = context.WithCancel(r.t.Context())
	var running sync.WaitGroup
	r.sidecar = newSidecar(archive, r.Options)
	r.sidecar.tasks = r.tasks
	running.Go(func() { r.done <- r.sidecar.run(ctx) })
	r.t.Cleanup(running.Wait)
	synctest.Wait()
}

func (r *rig) stop() error {
	r.cancel()
	return <-r.done
}

func (r *rig) get(path string) string {
	r.t.Helper()
	synctest.Wait()
	reply := httptest.NewRecorder()
	r.handler.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, path, nil))
	if reply.Code != http.StatusOK {
		r.t.Fatalf("%s: status %d: %s", path, reply.Code, reply.Body)
	}
	return reply.Body.String()
}

// metric is -1 for a series that does not exist.
func (r *rig) metric(series string) float64 {
	for line := range strings.Lines(r.get("/metrics")) {
		if text, ok := strings.CutPrefix(line, "tierlog_"+series+" "); ok {
			value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
			must(r.t, err)
			return value
		}
	}
	return -1
}

func (r *rig) shows(series string, want float64) {
	r.t.Helper()
	if got := r.metric(series); got != want {
		r.t.Errorf("%s is %v, want %v", series, got, want)
	}
}

func (r *rig) logged(words string, want int) {
	r.t.Helper()
	r.locked(func() {
		if got := strings.Count(r.logs.String(), words); got != want {
			r.t.Errorf("%q is logged %d times, want %d:\n%s", words, got, want, &r.logs)
		}
	})
}

// segments are the .log files of the partitions that match.
func (r *rig) segments(partitions string) []string {
	paths, err := filepath.Glob(filepath.Join(r.broker, partitions, "*.log"))
	must(r.t, err)
	return paths
}

func (r *rig) bytesOf(partitions string) (total float64) {
	for _, path := range r.segments(partitions) {
		info, err := os.Stat(path)
		must(r.t, err)
		total += float64(info.Size())
	}
	return total
}

func TestAnIdleSidecarIsSilentAndMakesNoRequest(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.start()
		r.locked(func() { r.calls = nil; r.logs.Reset() })
		time.Sleep(10 * interval)
		r.shows(`passes_total{result="success"}`, 11)
		r.shows("last_success_timestamp_seconds", float64(time.Now().Unix()))
		r.logged("\n", 0)
		r.locked(func() {
			if len(r.calls) > 0 {
				t.Errorf("%d requests", len(r.calls))
			}
		})
	})
}

func TestALogDirectoryThatNoBrokerHoldsIsReported(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.start()
		time.Sleep(10 * interval)
		r.shows("partitions_without_broker", 3)
		r.logged("no running broker", 1)
	})
}

func TestAnOutageBacksOffFailsNoProbeAndIsLoggedOnce(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.down = true
		r.start()
		time.Sleep(10 * time.Minute)
		r.get("/-/healthy")
		r.get("/-/ready")
		r.shows("last_success_timestamp_seconds", 0)
		r.logged("ERROR", 1)
		r.locked(func() {
			passes, want := slices.Compact(r.calls), interval
			for i := 1; i < len(passes); i, want = i+1, min(2*want, time.Minute) {
				if rest := passes[i].Sub(passes[i-1]); rest > want || rest < want*3/4 {
					t.Errorf("rest %d is %s, want up to a quarter less than %s", i, rest, want)
				}
			}
			r.down = false
			if len(passes) < 10 {
				t.Errorf("only %d passes", len(passes))
			}
		})
		time.Sleep(time.Minute)
		r.logged("passes work again", 1)
		r.shows("partition_failed"+orders0, 0)
	})
}

func TestADeniedTopicIsNotAnOutageButADrainRetriesIt(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.denied = "/orders/"
		r.start()
		time.Sleep(10 * time.Minute)
		r.logged("backing off", 0)
		r.logged("partition failed", 3)
		r.shows("partition_failed"+orders0, 1)
		began := time.Now()
		if err := r.stop(); !errors.Is(err, errUnfinished) || time.Since(began) != r.DrainTimeout {
			t.Errorf("the drain ended after %s with %v", time.Since(began), err)
		}
	})
}

func TestLagKeepsGrowingWhileTheStoreIsDown(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.Offload.MaxLag = time.Minute
		r.start()
		r.locked(func() { r.down = true })
		time.Sleep(10 * time.Minute)
		r.shows("lag_seconds"+orders0, 600)
		r.shows("partition_failed"+orders0, 1)
		r.logged("ERROR", 1)
		if failures := r.metric(`passes_total{result="failure"}`); failures > 16 {
			t.Errorf("%v failed passes: no back-off", failures)
		}
		r.locked(func() { r.down = false })
		time.Sleep(time.Minute)
		r.shows("lag_seconds"+orders0, 0)
		r.shows("archived_bytes_total", r.bytesOf("orders-*"))
	})
}

func TestStoppingKeepsTheUploadsInFlightAndArchivesTheRest(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.slow = time.Second
		r.start()
		time.Sleep(r.slow / 2)
		must(t, r.stop())
		r.shows("archived_bytes_total", r.bytesOf("orders-*"))
		r.shows("archived_extents_total", float64(r.logsUploaded))
	})
}

func TestAStopAtTheStartOfAPassHurriesIt(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.Offload.Parallel, r.slow = 1, time.Second
		var starts []time.Time
		r.LogDirs = func() ([]string, error) {
			starts = append(starts, time.Now())
			if len(starts) == 1 {
				time.Sleep(time.Second)
			}
			return r.logDirs, nil
		}
		r.start()
		must(t, r.stop())
		// A second to list, and at most two uploads that were begun.
		if took := starts[1].Sub(starts[0]); took > 3*time.Second {
			t.Errorf("the drain began after %s", took)
		}
		r.shows("archived_bytes_total", r.bytesOf("orders-*"))
	})
}

func TestWithoutMaxLagStoppingLeavesTheActiveSegments(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.Offload.Active, r.slow = false, time.Second
		r.start()
		must(t, r.stop())
		r.shows("archived_extents_total", float64(len(r.segments("orders-*"))-3))
	})
}

func TestADrainThatCannotFinishEndsOnTimeAndSaysSo(t *testing.T) {
	for name, hinder := range map[string]func(*rig){
		"down": func(r *rig) { r.down = true },
		"slow": func(r *rig) { r.slow = time.Hour },
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, func(t *testing.T, r *rig) {
				hinder(r)
				r.start()
				began := time.Now()
				if err := r.stop(); !errors.Is(err, errUnfinished) || time.Since(began) != r.DrainTimeout {
					t.Errorf("got %v after %s", err, time.Since(began))
				}
			})
		})
	}
}

func TestASlicedPassIsFollowedAtOnce(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.Interval, r.Offload.Slice, r.slow = time.Hour, time.Millisecond, time.Second
		r.Offload.Parallel = 1
		r.start()
		time.Sleep(time.Minute)
		r.shows("archived_extents_total", float64(len(r.segments("orders-*"))-3))
		if passes := r.metric(`passes_total{result="success"}`); passes < 2 {
			t.Errorf("%v passes: none was sliced", passes)
		}
	})
}

func TestPartitionsComeGoAndAreMadeAgain(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.Offload.MaxLag = 0
		all, first := r.bytesOf("orders-*"), r.bytesOf("orders-0")
		away, partition := r.broker+".away", filepath.Join(r.broker, "orders-0")
		must(t, os.Rename(r.broker, away))
		r.start()
		time.Sleep(3 * interval)
		r.logged("waiting for the log directory", 1)
		r.get("/-/ready")

		must(t, os.Rename(away, r.broker))
		time.Sleep(interval)
		r.shows("partitions", 3)
		r.shows("archived_bytes_total", all)

		must(t, os.Rename(partition, away))
		time.Sleep(interval)
		r.shows("partitions", 2)
		r.shows("lag_offsets"+orders0, -1)

		must(t, os.WriteFile(filepath.Join(away, "partition.metadata"), []byte("version: 0\ntopic_id: BBBBBBBBBBBBBBBBBBBBBA"), 0o600))
		must(t, os.Rename(away, partition))
		time.Sleep(interval)
		r.shows("lag_offsets"+orders0, 0)
		r.shows("archived_bytes_total", all+first)
	})
}

func TestAGapShowsFromTheFirstPassAfterARestart(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		segments := r.segments("orders-0")
		base := func(i int) float64 {
			n, err := strconv.ParseFloat(strings.TrimSuffix(filepath.Base(segments[i]), ".log"), 64)
			must(t, err)
			return n
		}
		r.Offload.Active = false
		for _, path := range segments[2:] {
			must(t, os.Rename(path, path+".later"))
		}
		r.start()
		must(t, r.stop())
		for _, path := range segments[2:] {
			must(t, os.Rename(path+".later", path))
		}
		must(t, errors.Join(os.Remove(segments[0]), os.Remove(segments[1])))
		for range 2 {
			r.start()
			r.shows("gap_offsets"+orders0, base(2)-base(1))
			must(t, r.stop())
		}
		r.logged("gap:", 1)
	})
}

func TestAnotherClustersArchiveIsReportedAndRunsNoTask(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.start()
		must(t, r.stop())
		must(t, os.WriteFile(filepath.Join(r.broker, "meta.properties"), []byte("version=1\nnode.id=1\ncluster.id=BBBBBBBBBBBBBBBBBBBBBA\n"), 0o600))
		r.tasks = []task{{name: "prune", every: time.Hour, do: func(context.Context) error { t.Error("a task ran"); return nil }}}
		r.start()
		time.Sleep(time.Hour)
		r.get("/-/ready")
		r.shows("last_success_timestamp_seconds", 0)
		r.logged("belongs to another cluster", 1)
		if err := r.stop(); !errors.Is(err, tier.ErrOtherCluster) || !errors.Is(err, errUnfinished) {
			t.Errorf("got %v", err)
		}
	})
}

func TestAFailingTaskKeepsItsTimerAndIsLoggedOnce(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		runs := 0
		r.tasks = []task{{name: "snapshot", every: time.Minute, do: func(context.Context) error { runs++; return errDown }}}
		r.start()
		time.Sleep(5*time.Minute + time.Second)
		must(t, r.stop())
		r.logged("snapshot failed", 1)
		r.shows(`passes_total{result="failure"}`, 0)
		if runs != 6 {
			t.Errorf("it ran %d times, want 6", runs)
		}
	})
}

func TestAMissingLogDirectoryFailsEachPassButHoldsUpNoOther(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		late := r.broker + ".late"
		must(t, os.CopyFS(late+".away", os.DirFS(r.broker)))
		for _, name := range []string{late + ".away/orders-0", late + ".away/orders-1", r.broker + "/orders-2"} {
			must(t, os.RemoveAll(name))
		}
		r.logDirs, r.Offload.MaxLag = []string{late, r.broker}, 0
		r.start()
		time.Sleep(3 * interval)
		r.shows("archived_bytes_total", r.bytesOf("orders-*"))
		r.shows("last_success_timestamp_seconds", 0)
		r.logged(late, 1)

		must(t, os.Rename(late+".away", late))
		time.Sleep(interval)
		r.shows("partitions", 3)
		r.shows(`passes_total{result="success"}`, 1)
	})
}

func TestStoppingWhileOneLogDirectoryIsMissingSaysThatRecordsAreLeft(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.logDirs = []string{r.broker + ".missing"}
		r.start()
		must(t, r.stop())

		r.logDirs = append(r.logDirs, r.broker)
		r.start()
		if err := r.stop(); !errors.Is(err, errUnfinished) {
			t.Errorf("got %v", err)
		}
	})
}

func TestAnActiveSegmentWithNoHighWatermarkLagsAndIsLeft(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.Offload.Active = false
		r.start()
		must(t, r.stop())

		must(t, os.WriteFile(filepath.Join(r.broker, "replication-offset-checkpoint"), []byte("0\n0\n"), 0o600))
		r.Offload.Active, r.Offload.MaxLag = true, time.Minute
		r.start()
		time.Sleep(10 * time.Minute)
		r.shows("lag_seconds"+orders0, 600)
		if err := r.stop(); !errors.Is(err, errUnfinished) {
			t.Errorf("got %v", err)
		}
	})
}

func TestStoppingAfterABrokersCrashSaysThatRecordsLiePastItsWatermark(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		must(t, os.WriteFile(filepath.Join(r.broker, "replication-offset-checkpoint"), []byte("0\n3\norders 0 0\norders 1 0\norders 2 0\n"), 0o600))
		cleanShutdown := filepath.Join(r.broker, ".kafka_cleanshutdown")
		must(t, os.WriteFile(cleanShutdown, nil, 0o600))
		r.start()
		must(t, r.stop())

		must(t, os.Remove(cleanShutdown))
		r.start()
		if err := r.stop(); !errors.Is(err, errUnfinished) || !strings.Contains(err.Error(), "did not shut down cleanly") {
			t.Errorf("got %v", err)
		}
	})
}
