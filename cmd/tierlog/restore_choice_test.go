package main

import (
	"path/filepath"
	"testing"
)

func TestADamagedTopicStopsARestoreOnlyIfItIsChosen(t *testing.T) {
	r := newReplacement(t)
	other := t.TempDir()
	r.write(other, "broken", 0, "", "x")
	r.says(exitDone, "", "offload", "--archive", r.archive, "--log-dir", other)
	writeFile(t, filepath.Join(r.archive, "topics", "broken", "topic.json"), "{")
	args := []string{"restore", "data", "--archive", r.archive, "--log-dir", t.TempDir(), "--dry-run"}
	r.says(exitDone, "", append(args, "--topics", "orders")...)
	r.says(exitDone, "", append(args, "--exclude", "broken")...)
	r.says(exitCorrupt, "broken/topic.json", args...)
	r.says(exitCorrupt, "broken/topic.json", append(args, "--topics", "broken")...)
}
