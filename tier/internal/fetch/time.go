package fetch

import (
	"context"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// maxSeekBytes bounds the batches that seeks by time decode at once. A larger batch is decoded alone.
const maxSeekBytes = 8 << 20

// MaxTimestamp reads only the manifest, whose timestamps cover whole objects. So the result may
// come from a batch that a fork or a prune has cut off.
func (r *Reader) MaxTimestamp(ctx context.Context) (int64, error) {
	_, h, err := r.Current(ctx)
	if err != nil {
		return record.NoTimestamp, err
	}
	return h.Summary().MaxTimestamp, nil
}

// SeekTime finds the first record whose timestamp is at least the given one. It may have to try
// several extents, since the batch with an extent's greatest timestamp may be empty, or outside
// the extent's offsets.
func (r *Reader) SeekTime(ctx context.Context, timestamp int64) (hit record.TimeOffset, found bool, err error) {
	err = r.View(ctx, func(h *manifest.History, pages manifest.PageLoader) error {
		for e, err := range h.Walk(ctx, pages, func(s manifest.Summary) bool { return s.Size > 0 && s.MaxTimestamp >= timestamp }) {
			if err != nil {
				return err
			}
			hit, found, err = r.seekIn(ctx, e, timestamp)
			if found || err != nil {
				return err
			}
		}
		return nil
	})
	return hit, found, err
}

func (r *Reader) seekIn(ctx context.Context, e manifest.Extent, timestamp int64) (record.TimeOffset, bool, error) {
	x, err := r.fetcher.loadIndex(ctx, r.partition, e)
	if err != nil {
		return record.TimeOffset{}, false, err
	}
	run, ok := x.FindTime(timestamp)
	if !ok || x.Entry(run).Offset >= e.End {
		return record.TimeOffset{}, false, nil
	}
	begin, end := x.Run(run)
	weight := min(end-begin, maxSeekBytes)
	if err := r.fetcher.seekBytes.Acquire(ctx, weight); err != nil {
		return record.TimeOffset{}, false, err
	}
	defer r.fetcher.seekBytes.Release(weight)
	// Read a history with only this extent, so that read-ahead does not fetch the next.
	alone := &manifest.History{Start: e.Base, End: e.End, Tree: manifest.Tree{Extents: []manifest.Extent{e}}}
	from := max(x.Entry(run).Offset, e.Base)
	c, err := r.fetcher.Pinned(r.partition, alone).Read(ctx, from)
	if err != nil {
		return record.TimeOffset{}, false, err
	}
	defer c.Close()
	return record.ScanToTime(ctx, c, timestamp, from, e.End)
}
