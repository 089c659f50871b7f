package main

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/internal/exit"
)

func TestADamagedTopicStopsARestoreOnlyIfItIsChosen(t *testing.T) {
	r := newReplacement(t)
	other := t.TempDir()
	r.write(other, "broken", 0, "", "x")
	r.says(exit.Done, "", "offload", "--archive", r.archive, "--log-dir", other)
	writeFile(t, filepath.Join(r.archive, "topics", "broken", "topic.json"), "{")
	args := []string{"restore", "data", "--archive", r.archive, "--log-dir", t.TempDir(), "--dry-run"}
	r.says(exit.Done, "", append(args, "--topics", "orders")...)
	r.says(exit.Done, "", append(args, "--exclude", "broken")...)
	r.says(exit.Corrupt, "broken/topic.json", args...)
	r.says(exit.Corrupt, "broken/topic.json", append(args, "--topics", "broken")...)
}

func TestRestoreSaysWhereASharedChoiceWasSet(t *testing.T) {
	r, file := newReplacement(t), filepath.Join(t.TempDir(), "tierlog.yaml")
	writeFile(t, file, "until-offset: 2\n")
	args := []string{"restore", "data", "--archive", r.archive, "--log-dir", t.TempDir(), "--dry-run"}
	for variable, want := range map[string]string{
		"TIERLOG_CONFIG=" + file:        "--until-offset 2 applies to this restore, because of " + file + ":1",
		"TIERLOG_FROM_TIME=2001-01-01":  "applies to this restore, because of TIERLOG_FROM_TIME",
		"TIERLOG_UNTIL_TIME=2100-01-01": "applies to this restore, because of TIERLOG_UNTIL_TIME",
		"TIERLOG_TOPICS=orders":         "only the topics that match orders are restored, because of TIERLOG_TOPICS",
	} {
		if got := tierlog(t, exit.Done, append([]string{variable}, args...)...); !strings.Contains(got.stderr, want) {
			t.Errorf("%s gave %q, want %q", variable, got.stderr, want)
		}
	}
	if got := tierlog(t, exit.Done, append(args, "--until-offset", "2", "--topics", "orders")...); strings.Contains(got.stderr, "because of") {
		t.Errorf("flags on the command line gave %q", got.stderr)
	}
}
