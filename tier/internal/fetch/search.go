package fetch

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sort"

	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// Times are the timestamps [Since, Until) that a search wants. Slack is how much older than the
// first record of its batch a record may be. It is math.MaxInt64 for no limit.
type Times struct{ Since, Until, Slack int64 }

// beginsBy reports whether records whose batches begin at or after first may be before Until.
func (t Times) beginsBy(first int64) bool { return first-t.Slack < t.Until || t.Slack == math.MaxInt64 }

// Candidate is the offsets [From, To), which may have a record that a search wants.
type Candidate struct {
	From, To int64
	// Bytes is about the size of their batches.
	Bytes int64
	Gap   bool
}

// Search returns, in order, the offsets that may have a record within times. It loads the index of
// an extent only if that may rule out a part of it.
func (r *Reader) Search(ctx context.Context, times Times) (found []Candidate, err error) {
	err = r.View(ctx, func(h *manifest.History, pages manifest.PageLoader) error {
		found = nil
		mayHave := func(s manifest.Summary) bool {
			return s.Size > 0 && s.MaxTimestamp >= times.Since && times.beginsBy(s.MinTimestamp)
		}
		var extents []manifest.Extent
		for e, err := range h.Walk(ctx, pages, mayHave) {
			if err != nil {
				return err
			}
			extents = append(extents, e)
		}
		parts := make([]Candidate, len(extents))
		err := archive.Each(ctx, maxRequests, extents, func(ctx context.Context, i int, e manifest.Extent) (err error) {
			parts[i], err = r.searchIn(ctx, e, times)
			return err
		})
		if err != nil {
			return err
		}
		found = joined(parts)
		gaps, err := gapsWithin(ctx, h, pages, times, found)
		found = append(found, gaps...)
		slices.SortFunc(found, func(a, b Candidate) int { return cmp.Compare(a.From, b.From) })
		return err
	})
	return found, err
}

// searchIn leaves out an extent's runs before the first that reaches Since, and those after which no batch can begin early enough.
func (r *Reader) searchIn(ctx context.Context, e manifest.Extent, times Times) (Candidate, error) {
	whole := Candidate{From: e.Base, To: e.End, Bytes: e.Size}
	tooLate := func(greatest int64) bool { return e.Disorder != nil && !times.beginsBy(greatest-*e.Disorder) }
	if e.MinTimestamp >= times.Since && !tooLate(e.MaxTimestamp) || e.Size <= extent.BlockSize {
		return whole, nil
	}
	x, err := r.fetcher.loadIndex(ctx, r.partition, e)
	if err != nil {
		return whole, err
	}
	first, reached := x.FindTime(times.Since)
	if !reached {
		return Candidate{}, nil
	}
	last := sort.Search(x.Len()-1, func(i int) bool { return tooLate(x.Entry(i).MaxTimestamp) })
	part := Candidate{From: e.Base, To: e.End}
	if first > 0 {
		part.From = max(e.Base, x.Entry(first).Offset)
	}
	if last+1 < x.Len() {
		part.To = min(e.End, x.Entry(last+1).Offset)
	}
	from, _ := x.Run(first)
	_, to := x.Run(last)
	part.Bytes = to - from
	return part, nil
}

// joined drops the empty parts, and joins those that touch.
func joined(parts []Candidate) (out []Candidate) {
	for _, p := range parts {
		switch n := len(out); {
		case p.From >= p.To:
		case n > 0 && out[n-1].To == p.From:
			out[n-1].To, out[n-1].Bytes = p.To, out[n-1].Bytes+p.Bytes
		default:
			out = append(out, p)
		}
	}
	return out
}

// gapsWithin returns the gaps that may have had a wanted record. Their timestamps are lost, so it
// takes them to lie between those of the extents on either side, and includes any gap that touches a candidate.
func gapsWithin(ctx context.Context, h *manifest.History, pages manifest.PageLoader, times Times, found []Candidate) (gaps []Candidate, _ error) {
	for _, gap := range h.Gaps {
		before, hasBefore, err := h.Find(ctx, pages, gap.From-1)
		if err != nil {
			return nil, err
		}
		after, hasAfter, err := h.Find(ctx, pages, gap.To)
		if err != nil {
			return nil, err
		}
		beginsInTime := !hasBefore || times.beginsBy(before.MaxTimestamp) || slices.ContainsFunc(found, func(c Candidate) bool { return c.To == gap.From })
		endsInTime := !hasAfter || after.MinTimestamp < 0 || after.MinTimestamp >= times.Since-times.Slack ||
			slices.ContainsFunc(found, func(c Candidate) bool { return c.From == gap.To })
		if beginsInTime && endsInTime {
			gaps = append(gaps, Candidate{From: gap.From, To: gap.To, Gap: true})
		}
	}
	return gaps, nil
}
