package orphan

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/keyring"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// parallelReads bounds the .log objects of one partition that are read at a time.
const parallelReads = 4

// Redundancy says whether a .log may be deleted. The zero value says that it may not.
type Redundancy struct {
	// Redundant says that each of its records was pruned or erased, was removed with its
	// history, or has just been read from one of Copies.
	Redundant bool
	Copies    []manifest.Extent
	// Gone says that it was deleted after the listing.
	Gone bool
	// NeedsKey says that a history has its offsets, and that only a missing key prevents the comparison.
	NeedsKey bool
}

// OnlyCopy says whether the .log may be the only copy of a record.
func (r Redundancy) OnlyCopy() bool { return !r.Redundant && !r.Gone }

// CheckLogs returns the redundancy of each orphaned .log, by name. ends has the end offsets that
// the caller already knows, which saves reading those objects.
//
// The results are valid even with an error: what could not be read is not redundant.
func (l *Listing) CheckLogs(ctx context.Context, ends map[string]int64) (map[string]Redundancy, error) {
	var mu sync.Mutex
	logs := map[string]Redundancy{}
	candidates := slices.DeleteFunc(slices.Clone(l.Orphans), func(o Orphan) bool { return o.Kind != Log })
	err := archive.Each(ctx, parallelReads, candidates, func(ctx context.Context, _ int, o Orphan) error {
		redundancy, err := l.checkLog(ctx, o, ends)
		if errors.Is(err, bucket.ErrNotFound) {
			redundancy.Gone = true
		} else if errors.Is(err, keyring.ErrMissing) {
			redundancy.NeedsKey = true
		} else if err != nil && !unreadable(err) {
			return fmt.Errorf("checking whether %s is the only copy of its records: %w", o.Key, err)
		}
		mu.Lock()
		defer mu.Unlock()
		logs[o.Name] = redundancy
		return nil
	})
	return logs, err
}

// unreadable reports whether err means a missing or damaged object, not a failed request.
func unreadable(err error) bool {
	return errors.Is(err, bucket.ErrNotFound) || errors.Is(err, record.ErrCorrupt)
}

// checkLog reads as little as it can: nothing if the manifest decides, then the
// object's last batches, and all of it only if it may be a duplicate.
func (l *Listing) checkLog(ctx context.Context, o Orphan, ends map[string]int64) (Redundancy, error) {
	m := l.Head.Doc
	if end, known := ends[o.Name]; m.Removed || known && end <= m.Floor {
		return Redundancy{Redundant: true}, nil
	}
	if !l.prunedOrCovered(o.Base) {
		return Redundancy{}, nil
	}
	log, x, err := l.open(ctx, o)
	if err != nil {
		return Redundancy{}, err
	}
	if x != nil || log.Packed() {
		end, err := endOffset(ctx, o, log, x)
		if err != nil || !l.prunedOrCovered(end-1) {
			return Redundancy{}, err
		}
		if end <= m.Floor {
			return Redundancy{Redundant: true}, nil
		}
	}
	return l.compare(ctx, o, log, x)
}

func (l *Listing) prunedOrCovered(offset int64) bool {
	m := l.Head.Doc
	return offset < m.Floor || slices.ContainsFunc(m.Histories(), func(h *manifest.History) bool { return h.Covers(offset) })
}

// open returns a nil index if the .log has no valid one, as after a crash between the two uploads.
func (l *Listing) open(ctx context.Context, o Orphan) (extent.Object, *extent.Index, error) {
	x, err := l.p.LoadIndexWith(ctx, o.Name, extent.MaxIndexSize, extent.ParseIndex)
	if err != nil && !unreadable(err) {
		return extent.Object{}, nil, err
	}
	if !x.Describes(o.Key, o.Size) {
		x = nil
	}
	log, err := l.p.OpenLog(ctx, o.Name, o.Size, x)
	return log, x, err
}

// endOffset returns the offset after the last batch of a .log. It needs no key. x may be nil.
func endOffset(ctx context.Context, o Orphan, log extent.Object, x *extent.Index) (int64, error) {
	if log.Packed() {
		return log.Layout.End(), nil
	}
	var position int64
	if x != nil {
		position = x.Entry(x.Len() - 1).Position
	}
	end := o.Base
	for batch, err := range log.Batches(ctx, x, position) {
		if err != nil {
			return end, err
		}
		end = max(end, batch.NextOffset())
	}
	return end, nil
}
