package repair

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// survey is a partition as one attempt finds it.
type survey struct {
	// histories are the manifest's, with the current one first.
	histories []*draft
	// objects are those that may be placed, in order of preference.
	objects []*object
	// damaged are the .log objects to set aside.
	damaged []*object
}

// survey reads the manifest's pages and indexes, and scans the objects that it does not explain.
func (j *job) survey(ctx context.Context, m *manifest.Manifest) (s survey, err error) {
	s.histories = draftsOf(m)
	for _, d := range s.histories {
		if err := j.loadTree(ctx, d, d.Tree); err != nil {
			return s, err
		}
		d.prune(j.note.Floor)
	}
	named := map[*object]*piece{}
	for _, d := range s.histories {
		for _, p := range d.pieces {
			if p.Object == "" {
				continue
			}
			p.object, err = j.inventory.lookUp(ctx, j.p, p.Object)
			if err != nil {
				return s, err
			}
			if longest := named[p.object]; p.object != nil && (longest == nil || longest.End < p.End) {
				named[p.object] = p
			}
		}
	}
	all, err := j.withoutInFlight(ctx, m, j.inventory.sorted(), named)
	if err != nil {
		return s, err
	}
	if err := j.checkAll(ctx, all, named, nil); err != nil {
		return s, err
	}
	// An object that one history has may also be needed where another has lost its page or object.
	var lost []Range
	for _, d := range s.histories {
		j.noteMissing(d)
		d.dropUnreadable()
		lost = slices.Concat(lost, d.lost, d.reread)
	}
	if err := j.checkAll(ctx, all, named, union(lost)); err != nil {
		return s, err
	}
	for o := range named {
		if (o.gone || o.damage != nil) && slices.ContainsFunc(s.histories, func(d *draft) bool { return d.uses(o, named[o].offsets()) }) {
			return s, errReplan
		}
	}
	all, err = j.withoutInFlight(ctx, m, all, named)
	if err == nil {
		all, err = j.withoutUnerased(ctx, all, named)
	}
	s.sortObjects(all, named, union(lost), j.note.Floor)
	return s, err
}

func (d *draft) uses(o *object, r Range) bool {
	return slices.ContainsFunc(d.piecesIn(r), func(p *piece) bool { return p.object == o })
}

// loadTree adds a tree's extents to d, and notes what lost pages had.
func (j *job) loadTree(ctx context.Context, d *draft, t manifest.Tree) error {
	for _, ref := range t.Pages {
		if ref.End <= j.note.Floor {
			continue
		}
		page, err := j.loadPage(ctx, ref)
		switch {
		case errors.Is(err, bucket.ErrNotFound), errors.Is(err, record.ErrCorrupt):
			j.found(j.p.PageKey(ref.Object), err, Range{ref.Base, ref.End}, "")
			d.lost, d.changed = append(d.lost, Range{ref.Base, ref.End}), true
			if ref.TxnTo > 0 {
				d.reread = append(d.reread, Range{ref.TxnFrom, ref.Base})
			}
			continue
		case err == nil:
			err = j.loadTree(ctx, d, page)
		}
		if err != nil {
			return err
		}
	}
	for _, e := range t.Extents {
		d.pieces = append(d.pieces, &piece{Extent: e})
	}
	return nil
}

func (j *job) loadPage(ctx context.Context, ref manifest.PageRef) (manifest.Tree, error) {
	page, cached := j.pages[ref.Object]
	if cached {
		return page, nil
	}
	page, err := j.p.LoadPage(ctx, ref)
	if err == nil {
		j.pages[ref.Object] = page
	}
	return page, err
}

// prune takes out what lies below the floor, which a manifest that was rolled back still has.
func (d *draft) prune(floor int64) {
	if d.ID > 0 {
		floor = min(floor, d.end) // a superseded history keeps its end
	}
	if floor <= d.start {
		return
	}
	if floor > d.end {
		d.end, d.epochs, d.open = floor, nil, nil // as in Manifest.Obey
	}
	d.start, d.changed = floor, true
	d.pieces = d.pieces[d.search(floor):]
	if len(d.pieces) > 0 {
		d.pieces[0].Base = max(d.pieces[0].Base, floor)
	}
	d.gaps = slices.DeleteFunc(slices.Clone(d.gaps), func(g manifest.Gap) bool { return g.To <= floor })
}

// checkAll reads the index of each named object. It scans those that fail that or overlap rescan,
// and all that have no name.
func (j *job) checkAll(ctx context.Context, objects []*object, named map[*object]*piece, rescan ranges) error {
	wantScan := func(o *object) bool {
		p := named[o]
		return p == nil || o.suspect || !o.hasIndex || j.opts.Deep || rescan.within(Range{o.base, p.End}) != nil
	}
	var due []*object
	var total int64
	for _, o := range objects {
		if !o.needsCheck(named[o], wantScan(o)) {
			continue
		}
		due = append(due, o)
		if wantScan(o) {
			total += o.stored
		}
	}
	j.progress.add(0, total)
	g, groupCtx := errgroup.WithContext(ctx)
	for _, o := range due {
		if j.slots.Acquire(groupCtx, 1) != nil {
			break
		}
		g.Go(func() error {
			defer j.slots.Release(1)
			var e *manifest.Extent
			if p := named[o]; p != nil {
				e = &p.Extent
			}
			scan := wantScan(o)
			if scan {
				defer j.progress.add(o.stored, 0)
			}
			return j.check(groupCtx, o, e, scan)
		})
	}
	return cmp.Or(g.Wait(), ctx.Err())
}

// needsCheck reports whether what is known of an object falls short. named is its extent, or nil.
func (o *object) needsCheck(named *piece, wantScan bool) bool {
	switch {
	case o.suspect:
		return true
	case named != nil && (o.pruned || !o.indexed && !o.indexChecked || o.indexed && o.indexCRC != named.IndexCRC):
		return true // it was checked before this manifest named it
	}
	return !o.scanned() && (wantScan || !o.indexChecked)
}

// noteMissing reports the .log objects that a history names and the store lacks.
func (j *job) noteMissing(d *draft) {
	for _, p := range d.pieces {
		if p.missing() {
			j.found(j.p.LogKey(p.Object), bucket.ErrNotFound, p.offsets(), "")
		}
		if p.unreadable() {
			j.missing = append(j.missing, p.offsets())
		}
	}
}

// sortObjects finds the objects that may be placed, and those that overlap another.
func (s *survey) sortObjects(all []*object, named map[*object]*piece, lost ranges, floor int64) {
	type span struct {
		Range
		object *object
	}
	var spans []span
	for _, o := range all {
		p := named[o]
		usable := []*object{o}
		if o.damage != nil {
			s.damaged, usable = append(s.damaged, o), o.runs
		}
		for _, u := range usable {
			u.named, u.overlapping = p != nil, false
			switch {
			case u.content != nil && u.content.extent.End > floor:
				spans = append(spans, span{u.offsets(), u})
				if p == nil || u.source != nil || lost.within(u.offsets()) != nil {
					s.objects = append(s.objects, u)
				}
			case p != nil && !u.scanned():
				spans = append(spans, span{Range{u.base, p.End}, u})
			}
		}
	}
	slices.SortStableFunc(spans, func(a, b span) int { return cmp.Compare(a.From, b.From) })
	var furthest span
	for _, next := range spans {
		if next.From < furthest.To {
			next.object.overlapping, furthest.object.overlapping = true, true
		}
		if next.To > furthest.To {
			furthest = next
		}
	}
	slices.SortFunc(s.objects, byPreference)
}
