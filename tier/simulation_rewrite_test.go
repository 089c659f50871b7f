package tier_test

import (
	"bytes"
	"fmt"
	"maps"
	"path"
	"slices"
	"testing"
	"time"

	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/tier"
)

// This simulation has the same writers, pruner, reader and faults, and also two repacks and an
// erase that run at any time. Every commit that adds and prunes nothing is checked to change no
// answer but the erased ones. Every third schedule has a repair too.
func TestSimulationRewritesChangeNoAnswerButTheErasedOnes(t *testing.T) {
	runSchedules(t, testenv.Size[uint64](60, 2000), simulateRewrites, "merged", "split", "erased", "erased unnamed", "compared", "gap", "fill", "superseded", "pruned", "late write", "read")
}

// In this one an operator also harms the metadata, as in the simulation of repairs.
func TestSimulationRepairBesideRewritesBringsNothingErasedBack(t *testing.T) {
	runSchedules(t, testenv.Size[uint64](40, 2000), func(w *world, a *tier.Archive) {
		w.beginRewrites(a)
		simulateRepairs(w, a, func() { w.repack(a) }, func() { w.erase(a) })
	}, "merged", "erased", "repaired", "rollback", "deleted")
}

// rewrites is what the simulation knows of repacks and erases. world.mu guards it.
type rewrites struct {
	rewriting bool
	// answers are those of the last manifest, which had that shape.
	answers map[string][]string
	shape   string
	// erased are the records that an erase has found in the archive, and has reported gone.
	erased map[batchID]bool
}

const erasedKey = "key-1"

func simulateRewrites(w *world, a *tier.Archive) {
	w.beginRewrites(a)
	others := []func(){func() { w.repack(a) }, func() { w.repack(a) }, func() { w.erase(a) }}
	if w.seed%3 == 0 {
		others = append(others, func() { w.repair(a) })
	}
	w.run(a, others...)
	w.judge(a, 0)
}

func (w *world) beginRewrites(a *tier.Archive) {
	w.locked(func() { w.calm = true })
	_, err := a.Upgrade(w.t.Context(), false)
	must(w.t, err)
	w.locked(func() { w.calm, w.rewriting, w.leader.keyed, w.erased = false, true, true, map[batchID]bool{} })
}

func (w *world) repack(a *tier.Archive) {
	for range 3 {
		w.pause(120 * time.Millisecond)
		if w.options.Keyring != nil && w.intN(3) == 0 {
			_, err := tier.AddKey(w.keyringPath)
			must(w.t, err)
		}
		reports, err := a.Repack(w.t.Context(), tier.RepackOptions{TargetSize: int64(150 << w.intN(5))})
		w.allowed("a repack", err)
		for _, r := range reports {
			w.allowed("a partition's repack", r.Err)
			w.note("merged", r.NewExtents < r.Extents)
			w.note("split", r.NewExtents > r.Extents)
		}
	}
}

func (w *world) erase(a *tier.Archive) {
	for range 3 {
		w.pause(150 * time.Millisecond)
		var before map[string][]batchID
		w.locked(func() { before = w.copiesOfErasedKey() })
		report, err := a.Erase(w.t.Context(), tier.EraseOptions{Topic: "t", Keys: [][]byte{[]byte(erasedKey)}})
		w.allowed("an erase", err)
		if err != nil {
			continue
		}
		p := report.Partitions[0]
		w.allowed("a partition's erase", p.Err)
		w.note("erased", p.Records > 0)
		w.note("erased unnamed", p.Unnamed > 0)
		w.locked(func() {
			for key, records := range before {
				if p.Err == nil && w.logs[key] != nil && !w.landedLate[key] {
					w.failf("after an erase, %s still has %v", key, records)
				}
			}
			if p.Err == nil {
				w.learnErased()
			}
		})
	}
}

// learnErased adds the records that the notes list.
func (w *world) learnErased() {
	_, notes, err := w.objects.LoadNotes(w.t.Context())
	must(w.t, err)
	for _, note := range notes {
		records, err := w.objects.LoadEraseNote(w.t.Context(), note)
		must(w.t, err)
		for _, r := range records {
			if keyAt(r.Offset) != erasedKey {
				w.failf("a note lists %+v, which has another key", r)
			}
			w.erased[batchID{r.Offset, r.Epoch}] = true
		}
	}
}

// copiesOfErasedKey returns, by object, the offset and the epoch of each record that has the key.
func (w *world) copiesOfErasedKey() map[string][]batchID {
	copies := map[string][]batchID{}
	for _, key := range keysOf(w.t, w.store) {
		if path.Ext(key) != ".log" {
			continue
		}
		for _, batch := range batchesIn(w.t, w.store, key, w.options.Keyring) {
			for r, err := range batch.Records() {
				must(w.t, err)
				if string(r.Key) == erasedKey {
					copies[key] = append(copies[key], batchID{r.Offset, batch.LeaderEpoch()})
				}
			}
		}
	}
	return copies
}

// compareAnswers runs after each write of the manifest, while no other can happen.
func (w *world) compareAnswers() {
	var shape string
	for _, h := range w.last.Histories() {
		shape += fmt.Sprint(h.Start, h.End, h.Gaps, h.Open)
	}
	answers := answersOf(w.t, w.store, w.options)
	if shape == w.shape {
		w.seen["compared"]++
		for name, before := range w.answers {
			lost := slices.DeleteFunc(slices.Clone(before), func(line string) bool { return slices.Contains(answers[name], line) })
			innocent := slices.ContainsFunc(lost, func(line string) bool { return !bytes.Contains([]byte(line), []byte(erasedKey)) })
			if innocent || len(before)-len(lost) != len(answers[name]) {
				w.failf("%s was %q, and is now %q", name, before, answers[name])
			}
		}
	}
	w.shape, w.answers = shape, answers
}

// judgeErased requires that no erased record is back, and then erases the rest.
func (w *world) judgeErased(a *tier.Archive) {
	ctx := w.t.Context()
	names := map[string]bool{}
	for _, h := range w.last.Histories() {
		must(w.t, h.Objects(ctx, w.objects, names))
	}
	for key, records := range w.copiesOfErasedKey() {
		name := path.Base(key[:len(key)-len(".log")])
		if i := slices.IndexFunc(records, func(id batchID) bool { return w.erased[id] }); i >= 0 && names[name] {
			w.failf("record %v was erased, and is back in %s", records[i], key)
		}
	}
	report, err := a.Erase(ctx, tier.EraseOptions{Topic: "t", Keys: [][]byte{[]byte(erasedKey)}})
	must(w.t, err)
	if err := report.Partitions[0].Err; err != nil {
		w.failf("the last erase: %v", err)
	}
	if copies := w.copiesOfErasedKey(); len(copies) > 0 {
		w.failf("the last erase left %v", slices.Sorted(maps.Keys(copies)))
	}
	for _, key := range keysOf(w.t, w.store) {
		if bytes.Contains(readObject(w.t, w.store, key), []byte(erasedKey)) {
			w.failf("%s has the erased key", key)
		}
	}
	if _, err := a.Repack(ctx, tier.RepackOptions{}); err != nil {
		w.failf("the last repack: %v", err)
	}
	verified, err := a.Verify(ctx, tier.VerifyOptions{Deep: true})
	must(w.t, err)
	if p := verified.Partitions[0]; p.Err != nil || len(p.Problems) > len(p.OnlyCopies) { // judgeOrphans checks those
		w.failf("verify finds %+v, %v", p.Problems, p.Err)
	}
}
