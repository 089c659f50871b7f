package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/restore"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket/filesystem"
)

const replacementTopicID = "c3ludGhldGljLXRvcGljLQ"

// replacement is a stopped broker with two empty partitions of "orders" and one
// of "other", and an archive in which each of the former holds a, b and c.
type replacement struct {
	*testing.T
	archive, dir string
}

func newReplacement(t *testing.T) replacement {
	r, lost := replacement{t, t.TempDir(), t.TempDir()}, t.TempDir()
	for n := range int32(2) {
		r.write(lost, "orders", n, "", "a", "b", "c")
		r.write(r.dir, "orders", n, replacementTopicID)
	}
	r.write(r.dir, "other", 0, "", "x")
	r.ok(os.WriteFile(filepath.Join(r.dir, "meta.properties"), []byte("version=1\nnode.id=0\ncluster.id=c3ludGhldGljLWNsdXN0ZQ\n"), 0o644))
	r.says(exit.Done, "", "offload", "--archive", r.archive, "--log-dir", lost)
	return r
}

func (r replacement) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r replacement) write(dir, topic string, partition int32, id string, values ...string) {
	log, err := engine.Open(r.Context(), dir, topic, partition, engine.Options{TopicID: id})
	r.ok(err)
	for _, value := range values {
		_, err = log.Append(r.Context(), record.Record{Value: []byte(value)})
		r.ok(err)
	}
	r.ok(errors.Join(log.Roll(r.Context()), log.Close()))
}

// plan does the archive's part of restore topics. bytes, if not 0, is each partition's size.
func (r replacement) plan(bytes int64) {
	b, err := filesystem.New(r.archive)
	r.ok(err)
	archive, err := tier.Open(r.Context(), b, tier.Options{})
	r.ok(err)
	defer archive.Close()
	plan, err := restore.MakePlan(r.Context(), archive, "orders", restore.Choice{FromOffset: new(int64(1))})
	r.ok(err)
	plan.Partitions[1].Bytes += bytes
	_, err = restore.Plans{Archive: archive}.Store(r.Context(), plan, replacementTopicID)
	r.ok(err)
}

// says returns stdout, once the status is right and stderr has the words.
func (r replacement) says(want exit.Status, words string, args ...string) string {
	r.Helper()
	var stdout, stderr strings.Builder
	if status := run(r.Context(), args, nil, nil, &stdout, &stderr); status != int(want) || !strings.Contains(stderr.String(), words) {
		r.Fatalf("%q gave status %d and %q; want %d and %q", args, status, stderr.String(), want, words)
	}
	return stdout.String()
}

func (r replacement) restore(want exit.Status, words string, args ...string) string {
	r.Helper()
	return r.says(want, words, append([]string{"restore", "data", "--archive", r.archive, "--log-dir", r.dir}, args...)...)
}

func (r replacement) changesNothing(want exit.Status, words string, args ...string) {
	r.Helper()
	list := func() (files string) {
		r.ok(filepath.Walk(r.dir, func(path string, info fs.FileInfo, err error) error {
			if err == nil {
				files += fmt.Sprintln(path, info.Size(), info.ModTime())
			}
			return err
		}))
		return files
	}
	before := list()
	r.restore(want, words, args...)
	if after := list(); after != before {
		r.Fatalf("the directory went from\n%sto\n%s", before, after)
	}
}

func (r replacement) holds(topic, partition, want string) {
	r.Helper()
	if got := r.says(exit.Done, "", "consume", "--log-dir", r.dir, "--topic", topic, "--partition", partition); got != want {
		r.Errorf("%s-%s holds %q, want %q", topic, partition, got, want)
	}
}

func TestRestoreDataFillsOnlyThePlannedPartitions(t *testing.T) {
	r := newReplacement(t)
	r.plan(0)
	r.changesNothing(exit.Done, "other-0", "--dry-run")
	if out := r.restore(exit.Done, "other-0"); !strings.Contains(out, "tierlog restore groups --archive "+r.archive) {
		t.Errorf("the next step is missing from %q", out)
	}
	r.write(r.dir, "orders", 1, replacementTopicID, "d")
	var report restoreDataReport
	r.ok(json.Unmarshal([]byte(r.restore(exit.Done, "", "--json")), &report))
	if p := report.Partitions; len(p) != 2 || !p[0].AlreadyRestored || !p[1].AlreadyRestored || report.Bytes != 0 {
		t.Errorf("a second run reports %+v", report)
	}
	r.holds("orders", "0", "b\nc\n")
	r.holds("orders", "1", "b\nc\nd\n")
	r.holds("other", "0", "x\n")
}

func TestRestoreDataRefusesBeforeItWrites(t *testing.T) {
	r := newReplacement(t)
	r.changesNothing(exit.Failed, "restore topics")
	r.plan(0)
	r.changesNothing(exit.Failed, "restore topics", "--topics", "none")
	r.changesNothing(exit.Usage, "give --from-offset 2 to restore topics", "--from-offset", "2")
	r.changesNothing(exit.Failed, "no meta.properties", "--log-dir", t.TempDir())
	r.says(exit.Usage, "inside a broker's", "restore", "data", "--archive", r.archive, "--log-dir", filepath.Join(r.dir, "orders-0"))
	r.write(r.dir, "orders", 1, replacementTopicID, "early")
	r.changesNothing(exit.Failed, "orders-1 holds records")

	r = newReplacement(t)
	r.plan(1 << 60)
	r.changesNothing(exit.Failed, "is too small")
}

func TestRestoreDataWithNoClusterKeepsItsFirstPlan(t *testing.T) {
	r := newReplacement(t)
	r.dir = t.TempDir()
	r.restore(exit.Done, "", "--as", "copy", "--until-offset", "2")
	r.changesNothing(exit.Failed, "--as copy --until-offset 2: repeat that", "--as", "copy")
	r.holds("copy", "1", "a\nb\n")
	r.write(r.dir, "copy", 1, "", "new")
	r.holds("copy", "1", "a\nb\nnew\n")
	r.write(r.dir, "orders", 1, "", "mine")
	r.changesNothing(exit.Failed, "orders-1 holds records")
}

func TestRestoreDataSaysOnceThatTopicsHaveNoSavedConfigs(t *testing.T) {
	r, lost := replacement{t, t.TempDir(), t.TempDir()}, t.TempDir()
	r.write(lost, "orders", 0, "", "a")
	r.write(lost, "payments", 0, "", "b")
	r.says(exit.Done, "", "offload", "--archive", r.archive, "--log-dir", lost)
	var report restoreDataReport
	r.ok(json.Unmarshal([]byte(r.restore(exit.Done, "", "--json")), &report))
	if got := report.Warnings; len(got) != 1 || !strings.HasPrefix(got[0], "2 of the 2 topics, such as orders: no configs") {
		t.Errorf("got %q", got)
	}
}

// restoreDataReport is the part of restore data --json that these tests read.
type restoreDataReport struct {
	Partitions []struct{ AlreadyRestored bool }
	Bytes      int64
	Warnings   []string
}
