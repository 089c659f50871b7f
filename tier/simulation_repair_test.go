package tier_test

import (
	"cmp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/tier"
)

// This simulation has the same writers, pruner, reader and faults. An operator also deletes,
// corrupts and rolls back metadata, and repairs run at any time.
func TestSimulationRepairLosesNothingAndBringsNothingPrunedBack(t *testing.T) {
	runSchedules(t, testenv.Size[uint64](120, 2000), func(w *world, a *tier.Archive) { simulateRepairs(w, a) }, "deleted", "corrupted", "rollback", "repaired", "unconfirmed", "pruned", "gap", "superseded", "read")
}

func simulateRepairs(w *world, a *tier.Archive, others ...func()) {
	w.locked(func() { w.wrecked = true })
	w.run(a, append(others, w.wreck, func() { w.repair(a) }, func() { w.repair(a) })...)
	time.Sleep(time.Second) // every lease expires

	a = openWith(w.t, intercept.Bucket(w.store, w.fault), tier.Options{Compression: w.options.Compression, Keyring: w.options.Keyring})
	defer a.Close()
	report, err := a.Repair(w.t.Context(), tier.RepairOptions{Lease: 30 * time.Millisecond})
	if len(w.everStored) == 0 && w.prunedTo == 0 {
		return // nothing may be left that shows the partition
	}
	if err != nil || report.Partitions[0].Err != nil || report.Partitions[0].Deferred > 0 {
		w.failf("the last repair: %+v, %v", report, err)
		return
	}
	w.locked(func() { w.wrecked, w.rolledBack, w.damaged = false, false, false })
	w.judgeRepair(a)
	if w.rewriting || w.options.Keyring != nil { // the repair may have found nothing that needs format 2
		_, err := a.Upgrade(w.t.Context(), false)
		must(w.t, err)
	}
	if !w.t.Failed() {
		w.judge(a, report.Partitions[0].Start)
	}
}

// wreck is an operator who harms anything but the .log objects and the notes.
func (w *world) wreck() {
	for range 3 {
		w.pause(100 * time.Millisecond)
		w.locked(func() {
			how := w.rng.IntN(3)
			if how == 0 {
				w.putBack()
			}
			oneIn := []int{1, 2, 8}[w.rng.IntN(3)]
			for _, key := range metadataKeys(w.t, w.store) {
				switch {
				case how == 0 || strings.HasPrefix(key, "replaced/") || strings.HasPrefix(key, "probe/") || w.rng.IntN(oneIn) > 0:
				case how == 1:
					w.seen["deleted"]++
					deleteKeys(w.t, w.store, key)
				default:
					w.seen["corrupted"]++
					data := readObject(w.t, w.store, key)
					const version = len(`{"version":1`) // a higher one beside other damage reads as a newer format
					data[version+w.rng.IntN(len(data)-version-1)] += 1 + byte(w.rng.IntN(16))
					writeObject(w.t, w.store, key, data)
				}
			}
		})
	}
}

func (w *world) repair(a *tier.Archive) {
	for range 3 {
		w.pause(120 * time.Millisecond)
		report, err := a.Repair(w.t.Context(), tier.RepairOptions{Lease: 30 * time.Millisecond, Deep: w.intN(4) == 0})
		w.allowed("a repair", err)
		for _, p := range report.Partitions {
			w.allowed("a partition's repair", p.Err)
			w.note("repaired", p.Changed)
			w.note("unconfirmed", len(p.Unconfirmed) > 0)
			w.note("set aside", len(p.Superseded) > 0)
		}
	}
}

// judgeRepair requires a sound archive that has every batch which was ever stored and not pruned.
// No replica has helped yet.
func (w *world) judgeRepair(a *tier.Archive) {
	t, ctx := w.t, w.t.Context()
	report, err := a.Verify(ctx, tier.VerifyOptions{Deep: true})
	if err != nil || len(report.Problems)+len(report.Partitions[0].Problems)+len(report.Partitions[0].OnlyCopies) > 0 {
		w.failf("verify finds %+v, %+v, %+v, %v", report.Problems, report.Partitions[0].Problems, report.Partitions[0].OnlyCopies, err)
		return
	}
	p, err := a.Partition(ctx, w.id)
	must(t, err)
	info, err := p.Info(ctx)
	must(t, err)
	if info.Start < w.prunedTo || w.last.Floor < w.prunedTo {
		w.failf("the archive was pruned to %d, and begins at %d", w.prunedTo, info.Start)
	}
	if len(info.Superseded) > 0 && !w.unclean {
		w.failf("superseded without an unclean election: %+v, in %q", w.last, keysOf(t, w.store))
	}
	kept, err := w.walk(p)
	w.allowed("the repaired history", err)
	if !slices.IsSortedFunc(kept, func(a, b batchID) int { return cmp.Compare(a.epoch, b.epoch) }) {
		w.failf("the epochs fall in %v", kept)
	}
	kept = append(kept, w.walkSuperseded(p, info)...)
	for id, end := range w.everStored {
		if !w.disposable(id, end) && !slices.Contains(kept, id) {
			w.failf("batch %v was stored, and is in no history: %+v", id, info)
		}
	}
}
