package main

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/internal/exit"
)

func TestTopicsMayBeAListInTheFileOrARepeatedFlag(t *testing.T) {
	s := newSite(t)
	file := filepath.Join(t.TempDir(), "tierlog.yaml")
	writeFile(t, file, "topics:\n  - orders\n  - codec-.*\nexclude: [codec-gzip, codec-lz4]\n")
	want := s.offload(exit.Done, "--dry-run --topics orders|codec-.* --exclude codec-gzip|codec-lz4").stdout
	for _, args := range []string{"--config " + file, "--topics orders --topics codec-.* --exclude codec-gzip --exclude codec-lz4"} {
		if got := s.offload(exit.Done, "--dry-run "+args).stdout; got != want {
			t.Errorf("%s gives\n%swant\n%s", args, got, want)
		}
	}
}

func TestEachCommandThatChoosesTopicsGivesTheRightSpelling(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics orders|codec-lz4")
	for args, status := range map[string]exit.Status{
		"offload --log-dir " + s.broker: exit.Partial,
		"status":                        exit.Done,
		"prune":                         exit.Done,
		"restore data --dry-run --log-dir " + s.broker: exit.Failed,
	} {
		if r := s.run(status, args+" --topics orders --topics codec-*"); !strings.Contains(r.stderr, "write 'codec-.*'") {
			t.Errorf("%s says %q", args, r.stderr)
		}
	}
}

func TestSourceClusterRefusesFlagsThatDoNotFit(t *testing.T) {
	s := newSite(t)
	const cluster = "--source cluster --bootstrap-server 127.0.0.1:1 "
	for args, words := range map[string]string{
		"offload --bootstrap-server 127.0.0.1:1":       "--source cluster",
		"offload --source cluster":                     "needs --bootstrap-server",
		"offload " + cluster + "--max-lag off":         "give a time, or 0s",
		"sidecar " + cluster + "--buffer-bytes 128":    "at least 16",
		"sidecar " + cluster + "--log-dir " + s.broker: "reads no log directory",
		"status " + cluster + "--log-dir " + s.broker:  "reads no log directory",
	} {
		s.run(exit.Usage, args).says(words)
	}
}
