package repair

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// epochRun is an object's batches of one leader epoch.
type epochRun struct {
	epoch int32
	Range
}

// sighting is all that is known of one leader epoch.
type sighting struct {
	Range
	// If follows is set, the epoch is known to come after previous.
	follows  bool
	previous int32
	// exact says that the epoch is known to begin at From, and not earlier.
	exact bool
	// listed says that the manifest has the epoch. rival says that it does not, and has no room
	// for it between its own.
	listed, rival bool
}

// sightings are by epoch.
type sightings map[int32]sighting

// sight collects the epochs of some objects, and of a history.
func sight(objects []*object, d *draft) sightings {
	all := sightings{}
	for i, e := range d.epochs {
		s := sighting{Range: Range{e.Start, d.endOfEpoch(i)}, exact: !e.Trimmed, listed: true}
		if i > 0 && !e.Trimmed {
			s.follows, s.previous = true, d.epochs[i-1].Epoch
		}
		all.add(e.Epoch, s)
	}
	for _, o := range objects {
		for i, run := range o.content.epochs {
			s := sighting{Range: run.Range, exact: run.From == 0}
			if i > 0 {
				before := o.content.epochs[i-1]
				s.follows, s.previous, s.exact = true, before.epoch, before.To == run.From
			}
			all.add(run.epoch, s)
		}
	}
	return all
}

// sightWithin is sight for placing objects in d, whose batches of an older epoch may lie where
// an object shows a later one. If d lists the later epoch, that still begins after those batches,
// so that a pass over a replica finds the fork. Otherwise it is a rival.
func (j *job) sightWithin(ctx context.Context, objects []*object, d *draft) (sightings, error) {
	all := sight(objects, d)
	for epoch, s := range all {
		i, listed := lineage(d.epochs).search(epoch)
		if i == len(d.epochs) {
			continue
		}
		start, err := j.endOfOlder(ctx, d, epoch, Range{s.From, d.epochs[i].Start})
		switch {
		case err != nil:
			return nil, err
		case !listed:
			s.rival = start > s.From || i > 0 && all.displaces(s, d.epochs[i-1])
		case start > s.From:
			s.From, s.exact = start, false
		}
		all[epoch] = s
	}
	return all, nil
}

// displaces reports whether a later epoch leaves a listed one no room. One with no batch needs none.
func (all sightings) displaces(later sighting, listed manifest.Epoch) bool {
	return later.From < listed.Start || later.From == listed.Start && all[listed.Epoch].To > listed.Start
}

// endOfOlder returns the offset in r up to which d has batches from before an epoch, or r.From.
func (j *job) endOfOlder(ctx context.Context, d *draft, epoch int32, r Range) (int64, error) {
	end := r.From
	if r.empty() {
		return end, nil
	}
	for batch, err := range j.batchesOf(ctx, d, r) {
		if err != nil || batch.LeaderEpoch() >= epoch {
			return end, err
		}
		end = min(batch.NextOffset(), r.To)
	}
	return end, nil
}

// endOfEpoch returns how far the draft's i-th epoch is known to reach. Unless the next is known
// to follow it directly, other epochs may have begun in a gap.
func (d *draft) endOfEpoch(i int) int64 {
	end := d.end
	if i+1 < len(d.epochs) {
		next := d.epochs[i+1]
		if !next.Trimmed {
			return next.Start
		}
		end = min(end, next.Start)
	}
	for _, gap := range slices.Backward(d.gaps) {
		if gap.From < end && end <= gap.To {
			end = gap.From
		}
	}
	return max(end, d.epochs[i].Start)
}

func (all sightings) add(epoch int32, s sighting) {
	old, seen := all[epoch]
	if !seen {
		all[epoch] = s
		return
	}
	if old.follows && (!s.follows || old.previous > s.previous) {
		s.follows, s.previous = true, old.previous // compaction may have hidden it from s
	}
	if old.From < s.From || old.From == s.From && old.exact {
		s.From, s.exact = old.From, old.exact
	}
	s.To, s.listed = max(s.To, old.To), old.listed
	all[epoch] = s
}

// lineage is the leader epochs of one history, in order. Each lasts until the next begins.
type lineage []manifest.Epoch

// lineageOf returns the history that leads to an epoch. Unless an object or the manifest shows
// which epoch came before another, that is the latest one that ends just where the other begins,
// or else the latest one that begins earlier. Once it has reached an epoch of the manifest, it
// keeps all the manifest's earlier ones.
func (all sightings) lineageOf(epoch int32) (l lineage) {
	lower := slices.Sorted(maps.Keys(all))
	for inManifest := false; ; {
		s := all[epoch]
		inManifest = inManifest || s.listed
		l = append(l, manifest.Epoch{Epoch: epoch, Start: s.From, Trimmed: !s.exact})
		n, _ := slices.BinarySearch(lower, epoch)
		lower = lower[:n]
		best, bestRank := epoch, 0
		for _, e := range slices.Backward(lower) {
			if rank := s.rankAsPrevious(e, all[e]); rank > bestRank && (!inManifest || !all[e].rival) {
				best, bestRank = e, rank
			}
			if bestRank == proven || bestRank == adjacent && !s.follows || inManifest && all[e].listed && bestRank > 0 {
				break
			}
		}
		if best == epoch {
			slices.Reverse(l)
			return l
		}
		epoch = best
	}
}

// How likely it is that one epoch came just before another.
const (
	earlier = 1 + iota
	adjacent
	proven
)

func (s sighting) rankAsPrevious(epoch int32, other sighting) int {
	switch {
	case other.From >= s.From:
		return 0
	case s.follows && s.previous == epoch:
		return proven
	case other.To == s.From:
		return adjacent
	}
	return earlier
}

func (l lineage) search(epoch int32) (index int, found bool) {
	return slices.BinarySearchFunc(l, epoch, func(e manifest.Epoch, epoch int32) int { return cmp.Compare(e.Epoch, epoch) })
}

// fits returns the offset up to which an object's batches belong to the history.
func (l lineage) fits(o *object) int64 {
	end := o.base
	for _, run := range o.content.epochs {
		i, found := l.search(run.epoch)
		if !found || run.From < l[i].Start {
			return end
		}
		if i+1 < len(l) && l[i+1].Start < run.To {
			return max(end, l[i+1].Start)
		}
		end = run.To
	}
	return end
}

// stored returns the epochs as a manifest whose history ends at end keeps them.
func (l lineage) stored(end int64) []manifest.Epoch {
	h := manifest.History{End: end}
	h.Adopt(slices.DeleteFunc(slices.Clone(l), func(e manifest.Epoch) bool { return e.Epoch < 0 }))
	return h.Epochs
}

func lastEpoch(o *object) int32 { return o.content.epochs[len(o.content.epochs)-1].epoch }
