package tier_test

import (
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/bucketio"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// past is what the simulation remembers of the store, to put manifests back and
// to tell whether a deleted object was the last copy of a batch. world.mu guards it.
type past struct {
	// versions are all that the manifest has ever been.
	versions [][]byte
	// logs has the end offset of each batch in each .log that is in the store.
	logs map[string]map[batchID]int64
	// everStored has the end offset of each batch that was ever in the store.
	everStored map[batchID]int64
	// highestFloor is how far anyone has ever asked to prune, and prunedTo how far a prune has succeeded.
	highestFloor, prunedTo int64
	// wrecked says that any metadata may be lost or corrupt.
	wrecked    bool
	rolledBack bool
	// damaged says that a manifest has named a missing object since a rollback. An
	// older one may name what was rightly deleted later.
	damaged bool
}

// track follows a write that has just happened, and fails the test if it deleted
// the last copy of a batch that was not pruned.
func (w *world) track(call intercept.Call) {
	switch {
	case call.Key == w.objects.ManifestKey():
		w.versions = append(w.versions, readObject(w.t, w.store, call.Key))
	case path.Ext(call.Key) != ".log":
	case call.Op == intercept.Put:
		batches := map[batchID]int64{}
		for _, batch := range batchesIn(w.t, w.store, call.Key, w.options.Keyring) {
			batches[idOf(batch)] = batch.NextOffset()
		}
		w.logs[call.Key] = batches
		maps.Copy(w.everStored, batches)
	default:
		deleted := w.logs[call.Key]
		delete(w.logs, call.Key)
		for id, end := range deleted {
			if w.disposable(id, end) {
				continue
			}
			w.seen["duplicate"]++
			if !w.holds(slices.Collect(maps.Keys(w.logs)), id) {
				w.failf("%s was deleted, with the last copy of batch %v", call.Key, id)
			}
		}
	}
}

// disposable reports whether each record of the batch that ends at end may be pruned or erased.
func (w *world) disposable(id batchID, end int64) bool {
	first := max(id.offset, w.highestFloor)
	return end <= first || w.rewriting && end == first+1 && keyAt(first) == erasedKey
}

func (w *world) holds(keys []string, id batchID) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return w.logs[key][id] > 0 })
}

// rollBack is an operator who puts other versions of the manifest back: once at any
// time and, if elections may be unclean, once more after one has reached the archive.
func (w *world) rollBack() {
	w.pause(100 * time.Millisecond)
	w.locked(w.putBack)
	if !w.unclean {
		return
	}
	w.waitFor(func() bool { return w.last.End > w.last.Start })
	w.locked(func() {
		for _, batch := range slices.Backward(w.leader.segments[0]) {
			if batch.BaseOffset() < w.last.End {
				epochs := w.leader.state.Epochs
				w.leader.elect(epochs[len(epochs)-1].Epoch+1, batch.BaseOffset()).write(0, 2)
				return
			}
		}
	})
	w.waitFor(func() bool { return len(w.last.Superseded) > 0 })
	w.pause(40 * time.Millisecond)
	w.locked(w.putBack)
}

// waitFor returns once the condition holds, or after the time that a schedule usually takes.
func (w *world) waitFor(condition func() bool) {
	for range 60 {
		var holds bool
		w.locked(func() { holds = condition() })
		if holds {
			return
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func (w *world) putBack() {
	replaced := w.last
	_, err := bucketio.PutBytes(context.Background(), w.store, w.objects.ManifestKey(), w.versions[w.rng.IntN(len(w.versions))], bucket.PutOptions{})
	must(w.t, err)
	w.rolledBack, w.last = true, nil
	w.audit(intercept.Call{Op: intercept.Put, Key: w.objects.ManifestKey()})
	if w.last.End < replaced.End {
		w.seen["rollback"]++
	}
	if len(w.last.Superseded) < len(replaced.Superseded) {
		w.seen["rollback across an election"]++
	}
}

// missing handles an object that the manifest names and the store lacks.
func (w *world) missing(call intercept.Call, what string) {
	if !w.rolledBack {
		w.failf("after %v the manifest names what is missing: %s", call, what)
	}
	w.damaged = true
}

// explainedByRollback says whether err is the damage that a rollback has done. A
// reader may also still hold the manifest that was replaced.
func (w *world) explainedByRollback(err error) (explained bool) {
	w.locked(func() {
		explained = w.wrecked && (errors.Is(err, tier.ErrNoArchive) || errors.Is(err, tier.ErrNotArchived) || errors.Is(err, tier.ErrNeedsUpgrade)) ||
			(w.damaged || w.wrecked) && (errors.Is(err, record.ErrCorrupt) || errors.Is(err, bucket.ErrNotFound)) ||
			(w.rolledBack || w.wrecked) && (errors.Is(err, record.ErrOutOfRange) || errors.Is(err, record.ErrCorrupt) && strings.Contains(err.Error(), "went back"))
	})
	return explained
}

// judgeOrphans collects once all is quiet, and returns the batches of the unnamed
// objects that stay. Verify must name exactly those, and each must be needed.
func (w *world) judgeOrphans(a *tier.Archive) (kept []batchID) {
	t, ctx := w.t, w.t.Context()
	time.Sleep(2 * time.Hour)
	_, err := a.Prune(ctx, w.id, tier.PruneOptions{})
	w.allowed("the last prune", err)
	if w.damaged {
		return nil
	}
	head, err := w.objects.Require(ctx, archive.Head{})
	must(t, err)
	names := map[string]bool{}
	for _, h := range head.Doc.Histories() {
		must(t, h.Objects(ctx, w.objects, names))
	}
	var named, unnamed, reported []string
	for _, key := range slices.Sorted(maps.Keys(w.logs)) {
		if names[strings.TrimSuffix(path.Base(key), ".log")] {
			named = append(named, key)
		} else {
			unnamed = append(unnamed, key)
		}
	}
	for _, key := range unnamed {
		batches := slices.Collect(maps.Keys(w.logs[key]))
		needed := func(id batchID) bool {
			end := w.logs[key][id]
			// A history may end, or have a gap, inside a batch.
			covered := slices.ContainsFunc(head.Doc.Histories(), func(h *manifest.History) bool { return h.Covers(end - 1) })
			return end > head.Doc.Floor && (!covered || !w.holds(named, id))
		}
		if !slices.ContainsFunc(batches, needed) {
			w.failf("%s was kept, though the manifest has all of %v", key, batches)
		}
		kept = append(kept, batches...)
	}
	report, err := a.Verify(ctx, tier.VerifyOptions{})
	must(t, errors.Join(err, report.Partitions[0].Err))
	for _, problem := range report.Partitions[0].Problems {
		if problem.Key != w.objects.ManifestKey() || !w.rolledBack { // it may be from before a prune
			reported = append(reported, problem.Key)
		}
	}
	if !slices.Equal(reported, unnamed) {
		w.failf("verify names %q, want %q", reported, unnamed)
	}
	w.note("kept copy", len(unnamed) > 0)
	return kept
}
