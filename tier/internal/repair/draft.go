package repair

import (
	"cmp"
	"context"
	"slices"
	"sort"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// piece is an extent of a draft.
type piece struct {
	manifest.Extent
	// object is nil if the extent has no batch.
	object *object
	// fresh says that its transactions must be worked out again.
	fresh bool
}

func (p *piece) offsets() Range { return Range{p.Base, p.End} }

// missing reports whether the store lacks the piece's object.
func (p *piece) missing() bool { return p.Object != "" && (p.object == nil || p.object.gone) }

// unreadable reports whether the piece's object is missing or damaged.
func (p *piece) unreadable() bool { return p.missing() || p.object != nil && p.object.damage != nil }

// draft is a history that is being repaired, with all its extents in memory.
type draft struct {
	// Superseded has the history as the manifest has it, if it does.
	manifest.Superseded
	// changed says that the history must be written again.
	changed bool

	start, end int64
	epochs     []manifest.Epoch
	// pieces are in order. Until the draft is finished, offsets may be in no piece and no gap.
	pieces []*piece
	gaps   []manifest.Gap
	open   []manifest.OpenTxn
	// known are the transactions of the pieces that have been taken out.
	known []knownOpen

	// lost are the offsets whose page or object is lost, and reread those whose
	// transactions a lost page listed.
	lost, reread []Range
	// lostExtents are those whose object is lost, by their offsets.
	lostExtents map[Range]manifest.Extent
	// recovered are the offsets that have been put in, and assumed those taken for compacted.
	recovered, assumed []Range
}

// draftsOf returns the manifest's histories without their extents, with the current one first.
func draftsOf(m *manifest.Manifest) (drafts []*draft) {
	for _, h := range slices.Concat([]manifest.Superseded{{History: m.History}}, m.Superseded) {
		drafts = append(drafts, &draft{
			Superseded: h, start: h.Start, end: h.End, epochs: h.Epochs, gaps: h.Gaps, open: h.Open, lostExtents: map[Range]manifest.Extent{},
		})
	}
	return drafts
}

func anyChanged(histories []*draft) bool {
	return slices.ContainsFunc(histories, func(d *draft) bool { return d.changed })
}

// search returns the index of the first piece that ends after offset.
func (d *draft) search(offset int64) int {
	return sort.Search(len(d.pieces), func(i int) bool { return d.pieces[i].End > offset })
}

// pieceAt returns nil if no piece has the offset.
func (d *draft) pieceAt(offset int64) *piece {
	if i := d.search(offset); i < len(d.pieces) && d.pieces[i].Base <= offset {
		return d.pieces[i]
	}
	return nil
}

func (d *draft) piecesIn(r Range) []*piece {
	rest := d.pieces[d.search(r.From):]
	return rest[:sort.Search(len(rest), func(i int) bool { return rest[i].Base >= r.To })]
}

// uncovered returns the parts of r that no piece has.
func (d *draft) uncovered(r Range) ranges {
	var covered []Range
	for _, p := range d.piecesIn(r) {
		covered = append(covered, p.offsets())
	}
	return union([]Range{r}).without(union(covered))
}

// put adds the offsets r of an object, which no piece has yet.
func (d *draft) put(o *object, r Range) {
	p := &piece{Extent: o.content.extent, object: o, fresh: true}
	p.Base, p.End, p.Object, p.ArchivedAt = r.From, r.To, o.name, o.written.UnixMilli()
	d.pieces = slices.Insert(d.pieces, d.search(r.From), p)
	d.recovered, d.changed = append(d.recovered, r), true
}

// dropUnreadable takes out the pieces whose object is missing or damaged.
func (d *draft) dropUnreadable() {
	d.pieces = slices.DeleteFunc(d.pieces, func(p *piece) bool {
		if !p.unreadable() {
			return false
		}
		d.lostExtents[p.offsets()] = p.Extent
		d.lost, d.known, d.changed = append(d.lost, p.offsets()), append(d.known, openUntilMarker(p.Txns)...), true
		return true
	})
}

// contradicts reports whether an object has just the offsets of a lost one, and other bytes. A batch
// does not name its partition, so this is the only sign that a raw object is another partition's.
func (d *draft) contradicts(o *object) bool {
	lost, found := d.lostExtents[o.offsets()]
	e := o.content.extent
	return found && o.source == nil && o.layout == nil && lost.Stored == 0 && lost.Records == e.Records && !lost.Cleaned && !e.Cleaned && lost.CRC != e.CRC
}

// below returns a copy of a finished draft that ends at offset.
func (d *draft) below(offset int64) *draft {
	out := &draft{start: min(d.start, offset), end: offset, changed: true, known: openAt(d.open, min(d.end, offset))}
	for _, p := range d.pieces {
		c := *p
		c.End, c.fresh, c.Txns = min(p.End, offset), p.End > offset, nil
		for _, txn := range p.Txns {
			if txn.Last < offset {
				c.Txns = append(c.Txns, txn)
			} else {
				out.known = append(out.known, knownOpen{manifest.OpenTxn{ProducerID: txn.ProducerID, First: txn.First}, offset})
			}
		}
		if p.Base < offset {
			out.pieces = append(out.pieces, &c)
		}
	}
	for _, gap := range d.gaps {
		if gap.From < offset {
			out.gaps = append(out.gaps, manifest.Gap{From: gap.From, To: min(gap.To, offset), Open: gap.Open})
		} else {
			out.known = append(out.known, openAt(gap.Open, offset)...)
		}
	}
	return out
}

// finish gives every offset of a changed draft a piece or a gap, and works out its transactions.
func (j *job) finish(ctx context.Context, d *draft) error {
	if !d.changed {
		return nil
	}
	d.known = append(d.known, openAt(d.open, d.end)...)
	for _, gap := range d.gaps {
		d.known = append(d.known, openAt(gap.Open, gap.From)...)
	}
	if n := len(d.pieces); n > 0 {
		d.start, d.end = min(d.start, d.pieces[0].Base), max(d.end, d.pieces[n-1].End)
	}
	d.explainHoles(union(rangesOf(d.gaps), j.missing))
	for _, r := range d.reread {
		for _, p := range d.piecesIn(r) {
			p.fresh = true
		}
	}
	return j.followTransactions(ctx, d)
}

// explainHoles makes a gap of each range that no piece has. If it follows a compacted extent, it
// is taken for compacted instead, as far as nothing shows that an object is missing there.
func (d *draft) explainHoles(missing ranges) {
	d.gaps = nil
	var compacted []*piece
	for _, hole := range d.uncovered(Range{d.start, d.end}) {
		if before := d.pieceAt(hole.From - 1); before != nil && before.Cleaned {
			end := hole.To
			if evidence := missing.within(hole); evidence != nil {
				end = evidence[0].From
			}
			if r := (Range{hole.From, end}); !r.empty() {
				compacted, d.assumed = append(compacted, emptyPiece(r, before.ArchivedAt)), append(d.assumed, r)
			}
			hole.From = end
		}
		if !hole.empty() {
			d.gaps = append(d.gaps, manifest.Gap{From: hole.From, To: hole.To})
		}
	}
	d.pieces = append(d.pieces, compacted...)
	slices.SortFunc(d.pieces, func(a, b *piece) int { return cmp.Compare(a.Base, b.Base) })
}

func emptyPiece(r Range, archivedAt int64) *piece {
	return &piece{fresh: true, Extent: manifest.Extent{
		Base: r.From, End: r.To, MinTimestamp: record.NoTimestamp, MaxTimestamp: record.NoTimestamp, ArchivedAt: archivedAt, Cleaned: true,
	}}
}
