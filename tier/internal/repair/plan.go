package repair

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// plan returns the partition's histories as they should be, with the current one first.
func (j *job) plan(ctx context.Context, m *manifest.Manifest, s survey) ([]*draft, error) {
	if err := j.findMissing(ctx, s); err != nil {
		return nil, err
	}
	histories := s.histories
	for _, d := range histories[1:] {
		if err := j.mend(ctx, d, s.objects); err != nil {
			return nil, err
		}
		for _, p := range d.pieces {
			if o := p.object; o != nil && p.fresh && p.End == o.content.extent.End {
				o.named = true // a lost page named it, so it must not extend the current history
			}
		}
	}
	// A Log that takes a partition over raises the fence, and may then use the same offsets
	// and leader epoch as the Log before it.
	eligible := slices.DeleteFunc(slices.Clone(s.objects), func(o *object) bool {
		return m.Owner != "" && o.fence < m.Fence && o.content.extent.End > m.End
	})
	current, replaced, err := j.extend(ctx, histories[0], eligible)
	if err != nil {
		return nil, err
	}
	histories[0] = current
	if replaced != nil {
		histories = append(histories, replaced)
	}
	unnamed := slices.DeleteFunc(slices.Clone(s.objects), func(o *object) bool { return o.named && o.source == nil })
	added, err := j.supersedeRest(ctx, histories, unnamed, sight(s.objects, current))
	histories = append(histories, added...)
	for i, d := range histories[1:] {
		if d.ID == 0 {
			d.ID = histories[i].ID + 1
			j.result.Superseded = append(j.result.Superseded, Superseded{ID: d.ID, Fork: max(d.Fork, d.start), End: d.end})
		}
	}
	return histories, err
}

// findMissing adds to j.missing the offsets at which an object is known to have had batches.
// Without a manifest, an index is also all that shows a missing object at the end.
func (j *job) findMissing(ctx context.Context, s survey) error {
	for _, o := range s.damaged {
		j.missing = append(j.missing, Range{o.base, o.base + 1})
		for _, run := range o.runs {
			if end := run.content.extent.End; run.position+run.size < o.size || !errors.Is(o.damage, record.ErrCorrupt) {
				j.missing = append(j.missing, Range{end, end + 1})
			}
		}
	}
	for _, name := range j.inventory.strayIndexes {
		base, _, _ := manifest.ParseObjectName(name)
		r := Range{base, base + 1}
		if j.manifest.Doc == nil {
			found, err := j.p.InspectIndex(ctx, name)
			if err != nil {
				return err
			} else if x := found.Doc; x != nil {
				r.To = max(r.To, x.Entry(x.Len()-1).Offset+1)
			}
		}
		j.missing = append(j.missing, r)
	}
	j.missing = union(j.missing).within(from(j.note.Floor))
	return nil
}

// mend fills what a history has lost, within its own offsets and epochs.
func (j *job) mend(ctx context.Context, d *draft, objects []*object) error {
	if len(objects) > 0 && len(d.lost) > 0 {
		seen, err := j.sightWithin(ctx, objects, d)
		if err != nil {
			return err
		}
		latest := slices.Max(slices.Collect(maps.Keys(seen)))
		if n := len(d.epochs); n > 0 {
			latest = d.epochs[n-1].Epoch
		}
		if err := j.place(ctx, d, seen.lineageOf(latest), objects, Range{d.start, d.end}); err != nil {
			return err
		}
	}
	return j.finish(ctx, d)
}

// extend gives the current history every object that fits the latest leader epoch. If that epoch
// began below the history's end, it also returns the history as it was, which is now superseded.
func (j *job) extend(ctx context.Context, d *draft, objects []*object) (current, replaced *draft, err error) {
	if len(objects) == 0 {
		j.spanMissing(d)
		return d, nil, j.finish(ctx, d)
	}
	known := (&manifest.History{Epochs: d.epochs}).LatestEpoch()
	latest := known
	for _, o := range objects {
		if !o.named || known < 0 {
			latest = max(latest, lastEpoch(o))
		}
	}
	seen, err := j.sightWithin(ctx, objects, d)
	if err != nil {
		return nil, nil, err
	}
	l := seen.lineageOf(latest)
	if fork := manifest.Compare(d.epochs, l).Fork; latest > known && fork < d.end && d.start < d.end {
		if err := j.mend(ctx, d, objects); err != nil {
			return nil, nil, err
		}
		fork, err := j.forkIn(ctx, d, fork)
		if err != nil {
			return nil, nil, err
		}
		replaced, d = d, d.below(max(fork, j.note.Floor))
		replaced.Fork, replaced.At, replaced.changed = fork, time.Now().UnixMilli(), true
	}
	if err := j.place(ctx, d, l, objects, from(j.note.Floor)); err != nil {
		return nil, nil, err
	}
	j.spanMissing(d)
	err = j.finish(ctx, d)
	if latest > known && d.changed || len(d.recovered) > 0 {
		d.epochs = l.stored(d.end)
	}
	return d, replaced, err
}

// spanMissing sets the bounds of a history whose manifest is lost. Without a note it begins with
// its first object, since earlier offsets may never have been archived.
func (j *job) spanMissing(d *draft) {
	if j.manifest.Doc != nil {
		return
	}
	var all []Range
	if n := len(d.pieces); n > 0 {
		all = append(all, Range{d.pieces[0].Base, d.pieces[n-1].End})
	}
	if all = union(all, j.missing); len(all) > 0 {
		d.end = all[len(all)-1].To
		if j.note.Floor == 0 {
			d.start = all[0].From
		}
	}
	d.changed = true
}
