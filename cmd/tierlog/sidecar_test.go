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

	"github.com/tierlog/tierlog/internal/testenv"
)

// sidecarUntil runs a sidecar until its metrics match, and returns its log.
func (s site) sidecarUntil(pattern string, args ...string) string {
	s.t.Helper()
	address := testenv.FreeAddr(s.t)
	ctx, stop := context.WithCancel(s.t.Context())
	defer stop()
	var stderr strings.Builder
	status := make(chan int, 1)
	args = append([]string{"sidecar", "--log-dir", s.broker, "--archive", s.archive, "--metrics-listen", address}, args...)
	go func() { status <- run(ctx, args, nil, nil, io.Discard, &stderr) }()
	testenv.Eventually(s.t, func() error {
		reply, err := http.Get("http://" + address + "/metrics")
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		if text, _ := io.ReadAll(reply.Body); !regexp.MustCompile(pattern).Match(text) {
			return fmt.Errorf("no %s in %s", pattern, text)
		}
		return nil
	})
	stop()
	if got := <-status; got != int(exitDone) {
		s.t.Fatalf("status %d:\n%s", got, &stderr)
	}
	return stderr.String()
}

func TestAStoppedSidecarHasArchivedEverything(t *testing.T) {
	s := newSite(t)
	for line := range strings.Lines(s.sidecarUntil(`tierlog_partitions 3\n`, "--topics", "orders", "--max-lag", "36500d", "--bandwidth", "1GiB")) {
		if !json.Valid([]byte(line)) {
			t.Errorf("not JSON: %s", line)
		}
	}
	got := s.run(exitDone, "consume -t orders -p 0 --format json").stdout
	testenv.SameRecords(t, "orders-0", testenv.ParseRecords(t, got), testenv.ParseRecords(t, s.kafkaRead("orders-0", testenv.ReadCommitted, 0, math.MaxInt64)))
}

func TestTheSidecarAppliesPruneRulesToItsOwnTopics(t *testing.T) {
	s := newSite(t)
	s.offload(exitDone, "--topics codec-gzip")
	before := s.run(exitDone, "consume -t codec-gzip").stdout
	rules := filepath.Join(t.TempDir(), "tierlog.yaml")
	writeFile(t, rules, "prune-rules:\n  - {topics: '.*', max-bytes: 1KiB}\n")
	s.sidecarUntil(`tierlog_pruned_bytes_total [1-9]`, "--topics", "orders", "--config", rules)
	if after := s.run(exitDone, "consume -t codec-gzip").stdout; after != before {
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
	} {
		s.run(exitUsage, "sidecar --log-dir "+s.broker+" "+args).says(words)
	}
	s.run(exitFailed, "sidecar --metrics-listen off --log-level error --log-dir "+filepath.Join(s.broker, "orders-0")).says("give its parent")

	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	s.run(exitFailed, "sidecar --log-dir "+s.broker+" --metrics-listen "+taken.Addr().String()).says("--metrics-listen", "in use")
}

func TestOffloadTakesTheActiveSegmentOnlyWhenAsked(t *testing.T) {
	s := newSite(t)
	s.offload(exitDone, "--topics active-only --max-lag OFF").prints("Nothing has rolled", "--max-lag 0s")
	s.offload(exitDone, "--topics active-only --max-lag 0s").prints("Archived", "1 extent")
}

func TestAFailedOffloadKeepsTheLastSuccessInItsTextfile(t *testing.T) {
	s := newSite(t)
	file := filepath.Join(t.TempDir(), "tierlog.prom")
	lastSuccess := regexp.MustCompile(`\ntierlog_last_success_timestamp_seconds [1-9].*\n`)
	s.offload(exitDone, "--topics orders --metrics-textfile "+file)
	first := readFile(t, file)
	if !lastSuccess.MatchString(first) || !strings.Contains(first, "\ntierlog_archived_extents_total 9\n") || strings.Contains(first, "\ngo_") {
		t.Fatalf("after a success:\n%s", first)
	}
	s.offload(exitFailed, "--topics orders --metrics-textfile "+filepath.Join(file, "x")).says("--metrics-textfile")

	must(t, os.RemoveAll(s.broker))
	s.offload(exitFailed, "--metrics-textfile "+file)
	if second := readFile(t, file); !strings.Contains(second, lastSuccess.FindString(first)) || !strings.Contains(second, `{result="failure"} 1`) {
		t.Errorf("after a failure:\n%s", second)
	}
	if left := glob(t, filepath.Dir(file), "*"); len(left) != 1 {
		t.Errorf("the directory holds %q", left)
	}
}
