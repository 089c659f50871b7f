package main

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/exit"
)

func TestPruneRefusesWhatMightDeleteTooMuch(t *testing.T) {
	for args, words := range map[string]string{
		"--older-than 0":         "above 0",
		"--max-bytes 0":          "above 0",
		"-t a --before-offset 0": "above 0",
		"--before-offset 5":      "needs --topic",
		"-p 0 --max-bytes 1":     "needs --topic",
		"--topic= --max-bytes 1": "is empty",
		"-t a --remove-history":  "--topic-id",
		"-t a --topic-id b --remove-history --partition 0": "whole history",
	} {
		tierlog(t, exit.Usage, strings.Fields("prune --archive a "+args)...).says(words)
	}
	file := filepath.Join(t.TempDir(), "tierlog.yaml")
	for rules, words := range map[string]string{
		"[{topics: a, older_then: 1d}]":       `did you mean older-than?`,
		"[{topics: a,b}]":                     "[a, b]",
		"[{topics: []}]":                      "topics is required",
		"[{topics: a, older-than: [1d, 2d]}]": "one value",
		"[{topic: a}]":                        `did you mean topics?`,
		"[{topics: a, max-bytes: 0}]":         "above 0",
		"[{topics: a, older-than: 3}]":        "rule 1: older-than",
		"[{topics: a, older-than: }]":         "older-than",
		"[{older-than: 1d}]":                  "topics is required",
		"{topics: a}":                         "a list",
		"[{topics: a}]\nmax-bytes: 1":         "override every rule",
	} {
		writeFile(t, file, "prune-rules: "+rules+"\n")
		tierlog(t, exit.Usage, "prune", "--archive", "a", "--config", file).says(words)
	}
}

func TestPruneFollowsTheFirstRuleUnlessAFlagIsGiven(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics orders|codec-lz4")
	s.run(exit.Done, "prune").prints("from 0 partitions. Deleted 0 objects")
	file := filepath.Join(t.TempDir(), "tierlog.yaml")
	writeFile(t, file, "prune-rules:\n- topics: orders\n- {topics: .*, max-bytes: 1}\n")
	s.run(exit.Partial, "prune --max-bytes 1 --dry-run --config "+file).prints("Would prune", "from 1 partition,")
	s.run(exit.Done, "prune -t orders --max-bytes 1 --dry-run --config "+file).prints("Would prune", "from 3 partitions")
	s.run(exit.Done, "prune --config "+file).prints("codec-lz4", "from 1 partition.")
	s.run(exit.Done, "prune -t orders -p 2 --before-offset 100 --json").prints(`"to": 100`)
	s.run(exit.Done, "prune -t orders -p 1 --before-offset 5000").says("past the archive's end")
	s.run(exit.Failed, "prune -t orders -p 9").says("partition 9")
	s.run(exit.Done, "ls").prints("100-707")
	s.run(exit.Done, "verify --deep --log-dir "+s.broker)
}

func TestRemovingTheCurrentHistoryNeedsForce(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics orders")
	remove := "prune -t orders --remove-history --topic-id=" + filepath.Base(filepath.Dir(glob(t, s.archive, "topics/orders/*/0")[0]))
	s.run(exit.Failed, remove).says("--force")
	s.run(exit.Done, remove+" --force --dry-run").prints("Would prune")
	s.run(exit.Done, remove+" --force").prints("Deleted 18 objects")
	s.run(exit.Done, remove).prints("Deleted 0 objects")
	s.run(exit.Done, "ls").says("nothing is archived")
}

func TestPruneSaysThatItKeptWhatAnOlderManifestDoesNotName(t *testing.T) {
	s := newSiteOfOldTopics(t, "orders")
	manifest := glob(t, s.archive, "topics/orders/*/0/manifest.json")[0]
	older := readFile(t, manifest)
	s.produceOld("orders")
	s.offload(exit.Done, "--max-lag 0s")
	writeFile(t, manifest, older)
	s.run(exit.Done, "prune").says("orders-0: kept 1 object", "only copy", "tierlog repair --topic orders")
}

func TestPruneCollectsOldProbes(t *testing.T) {
	s := newSiteOfOldTopics(t, "orders")
	probe, yesterday := filepath.Join(s.archive, "probe", rand.Text()), time.Now().AddDate(0, 0, -1)
	must(t, os.MkdirAll(filepath.Dir(probe), 0o700))
	writeFile(t, probe, "x")
	must(t, os.Chtimes(probe, yesterday, yesterday))
	s.run(exit.Done, "prune --dry-run").prints("1 orphan")
	s.run(exit.Done, "prune").prints("Deleted 1 object")
	s.run(exit.Done, "prune").prints("Deleted 0 objects")
}
