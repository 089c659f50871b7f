package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/internal/exit"
)

// runningSidecar is the command, in this process.
type runningSidecar struct {
	t       *testing.T
	address string
	cancel  context.CancelFunc
	status  chan int
	stderr  strings.Builder
}

func (s site) startSidecar(address string, args ...string) *runningSidecar {
	ctx, cancel := context.WithCancel(s.t.Context())
	r := &runningSidecar{t: s.t, address: address, cancel: cancel, status: make(chan int, 1)}
	args = append([]string{"sidecar", "--archive", s.archive, "--metrics-listen", address}, args...)
	go func() { r.status <- run(ctx, args, nil, nil, io.Discard, &r.stderr) }()
	return r
}

// sidecarUntil runs a sidecar until its metrics match, and returns its log.
func (s site) sidecarUntil(pattern string, args ...string) string {
	s.t.Helper()
	r := s.startSidecar(testenv.FreeAddr(s.t), append(args, "--log-dir", s.broker)...)
	r.await(pattern)
	return r.stop(exit.Done)
}

// await waits until the metrics match.
func (r *runningSidecar) await(pattern string) {
	r.t.Helper()
	testenv.Eventually(r.t, func() error {
		if len(r.status) > 0 {
			r.t.Fatalf("the sidecar has exited:\n%s", &r.stderr)
		}
		reply, err := http.Get("http://" + r.address + "/metrics")
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		if text, _ := io.ReadAll(reply.Body); !regexp.MustCompile(pattern).Match(text) {
			return fmt.Errorf("no %s in %s", pattern, text)
		}
		return nil
	})
}

// stop returns the log.
func (r *runningSidecar) stop(want exit.Status) string {
	r.t.Helper()
	r.cancel()
	if got := <-r.status; got != int(want) {
		r.t.Fatalf("exit status %d:\n%s", got, &r.stderr)
	}
	return r.stderr.String()
}

func TestAStoppedSidecarHasArchivedEverything(t *testing.T) {
	s := newSite(t)
	for line := range strings.Lines(s.sidecarUntil(`tierlog_partitions 3\n`, "--topics", "orders", "--max-lag", "36500d", "--bandwidth", "1GiB")) {
		if !json.Valid([]byte(line)) {
			t.Errorf("not JSON: %s", line)
		}
	}
	got := s.run(exit.Done, "consume -t orders -p 0 --format json").stdout
	testenv.SameRecords(t, "orders-0", testenv.ParseRecords(t, got), testenv.ParseRecords(t, s.kafkaRead("orders-0", testenv.ReadCommitted, 0, math.MaxInt64)))
}

func TestTheSidecarAppliesPruneRulesToItsOwnTopics(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics codec-gzip")
	before := s.run(exit.Done, "consume -t codec-gzip").stdout
	rules := filepath.Join(t.TempDir(), "tierlog.yaml")
	writeFile(t, rules, "prune-rules:\n  - {topics: '.*', max-bytes: 1KiB}\n")
	s.sidecarUntil(`tierlog_pruned_bytes_total [1-9]`, "--topics", "orders", "--config", rules)
	if after := s.run(exit.Done, "consume -t codec-gzip").stdout; after != before {
		t.Error("a topic outside --topics was pruned")
	}
}

func TestTheSidecarRefusesWrongSettingsAtStart(t *testing.T) {
	s := newSite(t)
	for args, words := range map[string]string{
		"--interval 0":          "--interval",
		"--max-lag never":       "or off",
		"--bandwidth 50":        "50MiB",
		"--metrics-listen 9464": "host:port",
		"--log-level loud":      "debug",
		"--command-config x":    "--bootstrap-server",
		"--recheck-interval 0":  "--recheck-interval",
	} {
		s.run(exit.Usage, "sidecar --log-dir "+s.broker+" "+args).says(words)
	}
}

const failedPass = `tierlog_passes_total{result="failure"} [1-9]`

func TestTheSidecarOutlastsAWrongLogDirectory(t *testing.T) {
	s := newSite(t)
	r := s.startSidecar(testenv.FreeAddr(t), "--log-dir", filepath.Join(s.broker, "orders-0"))
	r.await(failedPass)
	if log := r.stop(exit.Partial); !strings.Contains(log, "give its parent") {
		t.Errorf("the log is:\n%s", log)
	}
}

func TestTheSidecarWaitsForItsFiles(t *testing.T) {
	s, dir := newSite(t), t.TempDir()
	server, client := filepath.Join(dir, "server.properties"), filepath.Join(dir, "client.properties")
	r := s.startSidecar(testenv.FreeAddr(t), "--broker-config", server, "--topics", "orders", "--interval", "50ms",
		"--bootstrap-server", testenv.FreeAddr(t), "--command-config", client)
	r.await(failedPass)
	writeFile(t, server, "log.dirs="+s.broker+"\n")
	r.await(`tierlog_partitions 3\n`)
	r.await(`tierlog_snapshot_errors_total 1\n`)
	if log := r.stop(exit.Done); !strings.Contains(log, server) || !strings.Contains(log, client) {
		t.Errorf("the log does not name both files:\n%s", log)
	}
}

func TestTheSidecarFollowsADiskThatIsAddedToTheBroker(t *testing.T) {
	s, added := newSite(t), filepath.Join(t.TempDir(), "added")
	must(t, os.CopyFS(added, os.DirFS(s.broker)))
	for _, dir := range []string{s.broker + "/orders-2", added + "/orders-0", added + "/orders-1"} {
		must(t, os.RemoveAll(dir))
	}
	server := filepath.Join(t.TempDir(), "server.properties")
	writeFile(t, server, "log.dirs="+s.broker+"\n")
	r := s.startSidecar(testenv.FreeAddr(t), "--broker-config", server, "--topics", "orders", "--interval", "50ms")
	r.await(`tierlog_partitions 2\n`)
	writeFile(t, server, "log.dirs="+s.broker+","+added+"\n")
	r.await(`tierlog_partitions 3\n`)
	r.stop(exit.Done)
}

func TestTheSidecarArchivesWhileItsMetricsAddressIsTaken(t *testing.T) {
	s := newSite(t)
	taken, err := net.Listen("tcp", testenv.FreeAddr(t))
	must(t, err)
	defer taken.Close()
	r := s.startSidecar(taken.Addr().String(), "--log-dir", s.broker, "--topics", "orders")
	testenv.Eventually(t, func() error {
		if len(r.status) > 0 {
			t.Fatalf("the sidecar has exited:\n%s", &r.stderr)
		}
		_, err := os.Stat(filepath.Join(s.archive, "topics", "orders", "topic.json"))
		return err
	})
	must(t, taken.Close())
	r.await(`tierlog_partitions 3\n`)
	if log := r.stop(exit.Done); !strings.Contains(log, "in use") {
		t.Errorf("the log is:\n%s", log)
	}
}

func TestOffloadTakesTheActiveSegmentOnlyWhenAsked(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics active-only --max-lag OFF").prints("Nothing has rolled", "--max-lag 0s")
	s.offload(exit.Done, "--topics active-only --max-lag 0s").prints("Archived", "1 extent")
	s.offload(exit.Done, "--topics empty --max-lag 0s").prints("No records yet in empty-0")
}

func TestAFailedOffloadKeepsTheLastSuccessInItsTextfile(t *testing.T) {
	s := newSite(t)
	file := filepath.Join(t.TempDir(), "tierlog.prom")
	lastSuccess := regexp.MustCompile(`\ntierlog_last_success_timestamp_seconds [1-9].*\n`)
	s.offload(exit.Done, "--topics orders --metrics-textfile "+file)
	first := readFile(t, file)
	if !lastSuccess.MatchString(first) || !strings.Contains(first, "\ntierlog_archived_extents_total 9\n") || strings.Contains(first, "\ngo_") {
		t.Fatalf("after a success:\n%s", first)
	}
	s.offload(exit.Failed, "--topics orders --metrics-textfile "+filepath.Join(file, "x")).says("--metrics-textfile")

	must(t, os.RemoveAll(s.broker))
	s.offload(exit.Failed, "--metrics-textfile "+file)
	if second := readFile(t, file); !strings.Contains(second, lastSuccess.FindString(first)) || !strings.Contains(second, `{result="failure"} 1`) {
		t.Errorf("after a failure:\n%s", second)
	}
	if left := glob(t, filepath.Dir(file), "*"); len(left) != 1 {
		t.Errorf("the directory holds %q", left)
	}
}
