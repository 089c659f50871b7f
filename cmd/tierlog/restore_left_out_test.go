package main

import (
	"errors"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/record"
)

func TestRestoreNamesTheOnlyCopyOfChosenOffsets(t *testing.T) {
	r := newRolledBack(t)
	for args, want := range map[string]exitStatus{
		"":                        exitPartial,
		"--dry-run":               exitPartial,
		"--until-offset 4":        exitPartial,
		"--from-offset 4":         exitPartial,
		"--until-time 2100-01-01": exitPartial,
		"--until-offset 3":        exitDone,
		"--from-offset 5":         exitDone,
		"--until-time 2001-01-01": exitDone,
	} {
		r.dir = t.TempDir()
		words := ""
		if want == exitPartial {
			words = "offsets 3 to 4 may be in " + strings.TrimPrefix(r.unnamed, r.archive+"/")
		}
		if out := r.restore(want, words, strings.Fields(args)...); strings.Contains(out, "may hold more of: orders.") != (want == exitPartial) {
			t.Errorf("%s: got %q", args, out)
		}
		if args == "" {
			r.holds("orders", "0", "a\nb\nc\n")
		}
	}
}

func TestRestoreDataCountsWhatWasArchivedSinceItsPlan(t *testing.T) {
	for args, c := range map[string]struct {
		status exitStatus
		words  string
	}{
		"":                        {exitPartial, "leaves out 3 records archived since then:"},
		"--from-offset 1":         {exitPartial, "leaves out 2 records archived since then:"},
		"--until-time 2100-01-01": {exitPartial, "leaves out 3 records archived since then:"},
		"--until-time 2001-01-01": {exitDone, "leaves out 3 records archived since then, outside the chosen bounds"},
	} {
		t.Run(args, func(t *testing.T) {
			const id = "bG9zdC10b3BpYy1pZC0wMQ"
			r, lost := replacement{t, t.TempDir(), t.TempDir()}, t.TempDir()
			r.write(lost, "orders", 0, id, "a", "b", "c")
			r.says(exitDone, "", "offload", "--archive", r.archive, "--log-dir", lost)
			r.restore(exitDone, "", strings.Fields(args)...)
			r.write(lost, "orders", 0, id, "d", "e")
			r.write(lost, "orders", 1, id, "of a new partition")
			r.says(exitDone, "", "offload", "--archive", r.archive, "--log-dir", lost)
			r.restore(c.status, c.words, strings.Fields(args)...)
		})
	}
}

func TestRestoreSaysHowToReadWhatAReplacedDiskSuperseded(t *testing.T) {
	const id = "bG9zdC10b3BpYy1pZC0wMQ"
	r := replacement{t, t.TempDir(), t.TempDir()}
	for epoch, values := range [][]string{{"a", "b", "c"}, {"new"}} {
		disk := t.TempDir()
		log, err := engine.Open(t.Context(), disk, "orders", 0, engine.Options{TopicID: id})
		r.ok(err)
		r.ok(log.BeginEpoch(t.Context(), int32(epoch+1)))
		for _, value := range values {
			_, err = log.Append(t.Context(), record.Record{Value: []byte(value)})
			r.ok(err)
		}
		r.ok(errors.Join(log.Roll(t.Context()), log.Close()))
		r.says(exitDone, "", "offload", "--archive", r.archive, "--log-dir", disk)
	}
	consume := "consume --topic orders --topic-id=" + id + " --partition 0 --superseded 1"
	r.restore(exitDone, "they are not restored: tierlog ls lists them, tierlog "+consume)
	r.holds("orders", "0", "new\n")
	tierlog(t, exitDone, append(strings.Fields(consume), "--archive", r.archive)...).printsExactly("a\nb\nc\n")
}
