package repair

import (
	"cmp"
	"context"
	"slices"

	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// place fills what a draft lacks of the offsets within, from the objects that fit its lineage. An
// object that a history already has may only stand in for a lost page or object.
//
// Whole objects go first, so that a history is cut up only where it must be.
func (j *job) place(ctx context.Context, d *draft, l lineage, objects []*object, within Range) error {
	lost := union(d.lost)
	wanted := func(o *object) (out ranges) {
		fitting := Range{o.base, l.fits(o)}.clip(within)
		if !o.named {
			return d.uncovered(fitting)
		}
		for _, r := range lost.within(fitting) {
			out = append(out, d.uncovered(r)...)
		}
		return out
	}
	var rest []*object
	for _, o := range objects {
		if d.contradicts(o) {
			continue
		}
		whole := o.offsets().clip(from(j.note.Floor))
		if !o.named && l.fits(o) == whole.To && whole.clip(within) == whole {
			d.makeRoom(whole)
		}
		if slices.Equal(wanted(o), ranges{whole}) {
			d.put(o, whole)
		} else {
			rest = append(rest, o)
		}
	}
	for _, o := range rest {
		parts := wanted(o)
		if parts == nil {
			continue
		}
		// Two histories can share an epoch, after a cluster was restored from its disks.
		conflict, err := j.firstDifference(ctx, o, d, Range{o.base, parts[len(parts)-1].From}, conflicts)
		if err != nil {
			return err
		}
		end := l.fits(o)
		if end < o.offsets().To {
			end, err = j.startOfBatch(ctx, o, end)
		}
		if err != nil {
			return err
		}
		for _, r := range parts {
			r.To = min(r.To, end)
			if r.From <= conflict && !r.empty() {
				d.put(o, r)
			}
		}
	}
	return nil
}

// makeRoom takes r out of an extent without batches that has all of it. An earlier repair may
// have taken a missing object for compacted.
func (d *draft) makeRoom(r Range) {
	p := d.pieceAt(r.From)
	if p == nil || p.Object != "" || p.End < r.To {
		return
	}
	var left []*piece
	for _, rest := range union([]Range{{p.Base, r.From}, {r.To, p.End}}) {
		left = append(left, emptyPiece(rest, p.ArchivedAt))
	}
	i := d.search(r.From)
	d.pieces, d.known = slices.Replace(d.pieces, i, i+1, left...), append(d.known, openUntilMarker(p.Txns)...)
}

// byPreference orders the objects that may be placed. Those that overlap no other have no
// rival. Of the others, the best has all its records and an index, and reaches furthest.
func byPreference(a, b *object) int {
	if !a.overlapping || !b.overlapping {
		return cmp.Or(falseFirst(a.overlapping, b.overlapping), cmp.Compare(a.base, b.base))
	}
	return cmp.Or(
		falseFirst(a.content.extent.Cleaned, b.content.extent.Cleaned), falseFirst(!a.indexed, !b.indexed),
		cmp.Compare(b.content.extent.End, a.content.extent.End), cmp.Compare(b.fence, a.fence), b.written.Compare(a.written), cmp.Compare(a.name, b.name),
	)
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}

// supersedeRest returns new superseded histories for the objects whose records no history has, oldest first.
func (j *job) supersedeRest(ctx context.Context, histories []*draft, rest []*object, seen sightings) (added []*draft, err error) {
	for {
		rest, err = j.notHeld(ctx, slices.Concat(histories, added), rest)
		if err != nil || len(rest) == 0 {
			slices.Reverse(added)
			return added, err
		}
		d, err := j.historyOfNewest(ctx, slices.Concat(histories, added), rest, seen)
		if err != nil {
			return nil, err
		}
		added = append(added, d)
	}
}

// historyOfNewest returns a history that ends with the newest of the objects. It has the others
// that fit, and before them what it shares with the most similar history.
func (j *job) historyOfNewest(ctx context.Context, histories []*draft, objects []*object, seen sightings) (*draft, error) {
	newest := slices.MaxFunc(objects, func(a, b *object) int {
		return cmp.Or(cmp.Compare(lastEpoch(a), lastEpoch(b)), cmp.Compare(a.content.extent.End, b.content.extent.End))
	})
	l := seen.lineageOf(newest.content.epochs[0].epoch)
	for _, run := range newest.content.epochs[1:] {
		l = append(l, manifest.Epoch{Epoch: run.epoch, Start: run.From})
	}
	own, whole := &draft{}, newest.offsets().clip(from(j.note.Floor))
	own.put(newest, whole)
	for _, o := range objects {
		o.named = false // the runs of a damaged object may be among them
	}
	if err := j.place(ctx, own, l, objects, Range{j.note.Floor, whole.To}); err != nil {
		return nil, err
	}
	first := own.pieces[0]
	shared := func(h *draft) int64 { return min(first.Base, h.end, manifest.Compare(h.epochs, l).Fork) }
	similar := slices.MaxFunc(histories, func(a, b *draft) int { return cmp.Compare(shared(a), shared(b)) })
	d := &draft{start: first.Base, changed: true}
	end, err := j.forkIn(ctx, similar, shared(similar))
	if err != nil {
		return nil, err
	}
	if end > similar.start {
		d = similar.below(end)
	}
	fork, err := j.firstDifference(ctx, first.object, histories[0], first.offsets(), lacks)
	if err != nil {
		return nil, err
	}
	d.Fork = min(fork, first.End-1)
	if len(d.pieces) > 0 && similar != histories[0] {
		d.Fork = min(d.Fork, similar.Fork)
	}
	d.pieces, d.epochs = append(d.pieces, own.pieces...), l.stored(whole.To)
	return d, j.finish(ctx, d)
}
