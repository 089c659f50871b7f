package main

import (
	"errors"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/exit"
)

func TestRestoreNamesTheOnlyCopyOfChosenOffsets(t *testing.T) {
	r := newRolledBack(t)
	for args, want := range map[string]exit.Status{
		"":                        exit.Partial,
		"--dry-run":               exit.Partial,
		"--until-offset 4":        exit.Partial,
		"--from-offset 4":         exit.Partial,
		"--until-time 2100-01-01": exit.Partial,
		"--until-offset 3":        exit.Done,
		"--from-offset 5":         exit.Done,
		"--until-time 2001-01-01": exit.Done,
	} {
		r.dir = t.TempDir()
		words := ""
		if want == exit.Partial {
			words = "offsets 3 to 4 may be in " + strings.TrimPrefix(r.unnamed, r.archive+"/")
		}
		if out := r.restore(want, words, strings.Fields(args)...); strings.Contains(out, "may hold more of: orders.") != (want == exit.Partial) {
			t.Errorf("%s: got %q", args, out)
		}
		if args == "" {
			r.holds("orders", "0", "a\nb\nc\n")
		}
	}
}

func TestRestoreDataCountsWhatWasArchivedSinceItsPlan(t *testing.T) {
	for args, c := range map[string]struct {
		status exit.Status
		words  string
	}{
		"":                        {exit.Partial, "leaves out 3 records archived since then:"},
		"--from-offset 1":         {exit.Partial, "leaves out 2 records archived since then:"},
		"--until-time 2100-01-01": {exit.Partial, "leaves out 3 records archived since then:"},
		"--until-time 2001-01-01": {exit.Done, "leaves out 3 records archived since then, outside the chosen bounds"},
	} {
		t.Run(args, func(t *testing.T) {
			const id = "bG9zdC10b3BpYy1pZC0wMQ"
			r, lost := replacement{t, t.TempDir(), t.TempDir()}, t.TempDir()
			r.write(lost, "orders", 0, id, "a", "b", "c")
			r.says(exit.Done, "", "offload", "--archive", r.archive, "--log-dir", lost)
			r.restore(exit.Done, "", strings.Fields(args)...)
			r.write(lost, "orders", 0, id, "d", "e")
			r.write(lost, "orders", 1, id, "of a new partition")
			r.says(exit.Done, "", "offload", "--archive", r.archive, "--log-dir", lost)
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
		r.says(exit.Done, "", "offload", "--archive", r.archive, "--log-dir", disk)
	}
	consume := "consume --topic orders --topic-id=" + id + " --partition 0 --superseded 1"
	r.restore(exit.Done, "they are not restored: tierlog ls lists them, tierlog "+consume)
	r.holds("orders", "0", "new\n")
	tierlog(t, exit.Done, append(strings.Fields(consume), "--archive", r.archive)...).printsExactly("a\nb\nc\n")
}
