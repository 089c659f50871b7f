package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/internal/exit"
)

func TestRestoreDataSkipsInADryRunWhatItSkipsForReal(t *testing.T) {
	for name, c := range map[string]struct {
		spoil  func(r replacement)
		status exit.Status
		words  string
	}{
		"a damaged block": {func(r replacement) {
			flipByte(r.T, glob(r.T, r.archive, "topics", "orders", "*", "1", "*.log")[0], 65)
		}, exit.Corrupt, "orders-1"},
		"a lost object": {func(r replacement) {
			r.ok(os.Remove(glob(r.T, r.archive, "topics", "orders", "*", "1", "*.log")[0]))
		}, exit.Corrupt, "orders-1"},
		"records in its place": {func(r replacement) { r.write(r.dir, "orders", 1, "", "mine") }, exit.Partial, "holds records"},
		"another topic in its place": {func(r replacement) {
			r.write(r.dir, "orders", 0, "")
			r.write(r.dir, "orders", 1, replacementTopicID)
		}, exit.Partial, "another topic"},
	} {
		t.Run(name, func(t *testing.T) {
			r, other := newReplacement(t), t.TempDir()
			r.dir = t.TempDir()
			r.write(other, "sound", 0, "", "x")
			r.says(exit.Done, "", "offload", "--archive", r.archive, "--log-dir", other)
			c.spoil(r)
			r.changesNothing(c.status, c.words, "--dry-run")
			if out := r.restore(c.status, c.words); !strings.Contains(out, "Skipped: orders.") {
				t.Errorf("got %q", out)
			}
			r.holds("sound", "0", "x\n")
		})
	}
}

func TestADryRunOfRestoreDataFindsAnotherWriter(t *testing.T) {
	r := newReplacement(t)
	r.dir = t.TempDir()
	log, err := engine.Open(t.Context(), r.dir, "orders", 0, engine.Options{})
	r.ok(err)
	defer log.Close()
	r.restore(exit.Failed, "another writer", "--dry-run")
}

func TestADryRunOfRestoreTopicsFindsAFileThatCannotBeWritten(t *testing.T) {
	for _, path := range []string{t.TempDir(), filepath.Join(t.TempDir(), "absent", "file")} {
		tierlog(t, exit.Failed, "restore", "topics", "--archive", t.TempDir(), "--bootstrap-server", "127.0.0.1:1",
			"--on-broker", "0", "--reassignment-file", path, "--dry-run").says("cannot be written")
	}
}
