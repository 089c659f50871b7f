package repair

import (
	"cmp"
	"math"
	"slices"
	"sort"

	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// Range is the offsets [From, To).
type Range struct{ From, To int64 }

func (r Range) empty() bool { return r.From >= r.To }

func (r Range) clip(to Range) Range { return Range{max(r.From, to.From), min(r.To, to.To)} }

// from is all offsets from one on.
func from(offset int64) Range { return Range{offset, math.MaxInt64} }

// ranges are in order, and neither overlap nor touch.
type ranges []Range

// union sorts and joins ranges, and drops the empty ones.
func union(lists ...[]Range) ranges {
	all := slices.Concat(lists...)
	slices.SortFunc(all, func(a, b Range) int { return cmp.Compare(a.From, b.From) })
	var out ranges
	for _, r := range all {
		switch last := len(out) - 1; {
		case r.empty():
		case last >= 0 && r.From <= out[last].To:
			out[last].To = max(out[last].To, r.To)
		default:
			out = append(out, r)
		}
	}
	return out
}

// within returns the parts that lie in r.
func (rs ranges) within(r Range) (out ranges) {
	for _, candidate := range rs[sort.Search(len(rs), func(i int) bool { return rs[i].To > r.From }):] {
		part := candidate.clip(r)
		if part.empty() {
			break
		}
		out = append(out, part)
	}
	return out
}

// without returns the offsets that are not in other.
func (rs ranges) without(other ranges) (out ranges) {
	for _, r := range rs {
		for _, cut := range append(other.within(r), Range{r.To, r.To}) {
			if r.From < cut.From {
				out = append(out, Range{r.From, cut.From})
			}
			r.From = cut.To
		}
	}
	return out
}

func rangesOf(gaps []manifest.Gap) ranges {
	all := make([]Range, len(gaps))
	for i, gap := range gaps {
		all[i] = Range{gap.From, gap.To}
	}
	return union(all)
}
