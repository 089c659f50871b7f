package integration

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tierlog/tierlog/integration/testenv"
)

const sampleBroker = "testdata/broker"

// A git clone gives files the time of the checkout, in no useful order. Here
// the high watermarks look older than all that they describe.
func TestSampleBrokerOffloadsFromAFreshClone(t *testing.T) {
	t.Parallel()
	logDir := filepath.Join(t.TempDir(), "broker")
	must(t, os.CopyFS(logDir, os.DirFS(sampleBroker)))
	earlier := time.Now().Add(-time.Minute)
	must(t, os.Chtimes(filepath.Join(logDir, "replication-offset-checkpoint"), earlier, earlier))

	var rolled uploaded
	dirs, err := filepath.Glob(filepath.Join(logDir, "*-[0-9]"))
	must(t, err)
	for _, dir := range dirs {
		segments := segmentFiles(t, dir)
		for _, segment := range segments[:len(segments)-1] {
			info, err := os.Stat(segment)
			must(t, err)
			rolled.Extents++
			rolled.Bytes += info.Size()
		}
	}

	a := newDirArchive(t)
	if got := a.offload(t, "--log-dir", logDir); got != rolled || got.Extents == 0 {
		t.Errorf("offload reports %+v; the rolled segments come to %+v", got, rolled)
	}
	listing := succeed(t, a.command("ls"))
	for _, topic := range []string{"orders", "page-views", "payments"} {
		if !strings.Contains(listing, topic) {
			t.Errorf("ls leaves out %s:\n%s", topic, listing)
		}
		values := succeed(t, a.command("consume", "--topic", topic))
		if values == "" || strings.Contains(values, "aborted") {
			t.Errorf("by default, %s should give its committed values; got %.200q", topic, values)
		}
		for line := range strings.Lines(values) {
			if !json.Valid([]byte(line)) {
				t.Fatalf("%s gives a line that is no JSON value: %q", topic, line)
			}
		}
	}
	all := succeed(t, a.consumeCommand(testenv.Partition{Topic: "payments"}, "--isolation", testenv.ReadUncommitted))
	if !strings.Contains(all, "aborted") {
		t.Error("read_uncommitted shows no aborted payment")
	}
}

// segmentFiles lists the .log files of a partition directory in offset order.
func segmentFiles(t testing.TB, dir string) []string {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(dir, "*.log"))
	must(t, err)
	return files
}
