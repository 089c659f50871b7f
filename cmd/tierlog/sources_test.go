package main

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestTopicsMayBeAListInTheFileOrARepeatedFlag(t *testing.T) {
	s := newSite(t)
	file := filepath.Join(t.TempDir(), "tierlog.yaml")
	writeFile(t, file, "topics:\n  - orders\n  - codec-.*\nexclude: [codec-gzip, codec-lz4]\n")
	want := s.offload(exitDone, "--dry-run --topics orders|codec-.* --exclude codec-gzip|codec-lz4").stdout
	for _, args := range []string{"--config " + file, "--topics orders --topics codec-.* --exclude codec-gzip --exclude codec-lz4"} {
		if got := s.offload(exitDone, "--dry-run "+args).stdout; got != want {
			t.Errorf("%s gives\n%swant\n%s", args, got, want)
		}
	}
}

func TestEachCommandThatChoosesTopicsGivesTheRightSpelling(t *testing.T) {
	s := newSite(t)
	s.offload(exitDone, "--topics orders|codec-lz4")
	for args, status := range map[string]exitStatus{
		"offload --log-dir " + s.broker: exitDone,
		"status":                        exitDone,
		"prune":                         exitDone,
		"restore data --dry-run --log-dir " + s.broker: exitFailed,
	} {
		if r := s.run(status, args+" --topics orders --topics codec-*"); !strings.Contains(r.stderr, "write 'codec-.*'") {
			t.Errorf("%s says %q", args, r.stderr)
		}
	}
}
