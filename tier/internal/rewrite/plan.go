package rewrite

import (
	"iter"
	"slices"
	"time"

	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// maxRunExtents bounds the extents of one commit. A later pass merges what it has made.
const maxRunExtents = 2048

// policy decides which extents a repack rewrites.
type policy struct {
	targetSize int64
	maxSpan    time.Duration
	// how is the wanted packing. Without decompress, a compressed extent is also right.
	how        extent.Packing
	decompress bool
	// forks are the offsets at which histories part. No run crosses one, so histories keep sharing the objects before it.
	forks []int64
}

// outdated reports whether an extent is not stored as it should be.
func (p policy) outdated(e manifest.Extent) bool {
	return e.Size > 0 && (e.KeyID != p.how.KeyID() || e.Compression != p.how.Compression && (e.Compression == "" || p.decompress))
}

// nextRun returns the first of the extents' runs that is worth rewriting, or nil.
func (p policy) nextRun(extents iter.Seq2[manifest.Extent, error]) (run, error) {
	var r run
	var size int64
	var ages ages
	for e, err := range extents {
		if err != nil {
			return nil, err
		}
		for len(r) > 0 && (!p.follows(r, e) || size+e.Size > p.targetSize || !ages.with(e).within(p.maxSpan)) {
			if p.worthwhile(r, size) {
				return r, nil
			}
			r, size = r[1:], size-r[0].Size
			ages = agesOf(r)
		}
		r, size, ages = append(r, e), size+e.Size, ages.with(e)
	}
	for ; len(r) > 0; r, size = r[1:], size-r[0].Size {
		if p.worthwhile(r, size) {
			return r, nil
		}
	}
	return nil, nil
}

// follows reports whether e may be merged with the run before it. An extent that is half full stays as it
// is. One with a transaction in doubt begins a run, since its batches cannot show where that one ended.
func (p policy) follows(r run, e manifest.Extent) bool {
	last := r[len(r)-1]
	return len(r) < maxRunExtents && last.End == e.Base && !slices.Contains(p.forks, e.Base) &&
		max(last.Size, e.Size) <= p.targetSize/2 && e.Summary().InDoubt == 0
}

// worthwhile reports whether a run of that size should be rewritten from its first extent on. A
// merged extent is merged again only if it doubles, so a frequent repack copies each byte only a few times.
func (p policy) worthwhile(r run, size int64) bool {
	return p.outdated(r[0]) || len(r) > 1 && (r[0].MergedSince == 0 || 2*r[0].Size <= size)
}

// ages are the times, in Unix milliseconds, from which a prune counts the ages of some extents. Once
// they are merged, it counts from the newest.
type ages struct {
	oldest, newest int64
	// clocks has a bit for each way in which one of the times was found.
	clocks uint8
}

const (
	byTimestamp = 1 << iota
	byUploadWithoutTimestamp
	byUploadIn1970
)

func agesOf(r run) (a ages) {
	for _, e := range r {
		a = a.with(e)
	}
	return a
}

func (a ages) with(e manifest.Extent) ages {
	if e.Size == 0 {
		return a
	}
	at, clock := e.MaxTimestamp, uint8(byTimestamp)
	switch {
	case at < 0:
		at, clock = e.ArchivedAt, byUploadWithoutTimestamp
	case time.UnixMilli(at).UTC().Year() == 1970:
		at, clock = e.ArchivedAt, byUploadIn1970
	}
	since := at
	if e.MergedSince > 0 {
		since = min(e.MergedSince, at)
	}
	if a.clocks == 0 {
		return ages{since, at, clock}
	}
	return ages{min(a.oldest, since), max(a.newest, at), a.clocks | clock}
}

// within reports whether merging delays pruning by span at most. Extents with different clocks are
// never merged, since one would then be pruned too early.
func (a ages) within(span time.Duration) bool {
	return a.clocks&(a.clocks-1) == 0 && a.newest-a.oldest <= span.Milliseconds()
}
