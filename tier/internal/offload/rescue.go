package offload

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// A rescue archives records that are below a replica's log start but are still on
// its disk: in .log.deleted files, or in the first part of a live segment.
//
// Truncation and the cleaner leave .log.deleted files too, and those of a
// truncation hold records that Kafka never committed. So a rescue takes only an
// unbroken chain of batches from the archive's end to the log start, in which the
// leader epoch never decreases, from the archive's through to the replica's.

// deletedSegments is a source that keeps segments for a while after deleting them.
type deletedSegments interface {
	OpenDeletedSegments(ctx context.Context) (map[int64]logdir.Segment, error)
}

// errBrokenChain says that the files below the log start may contain uncommitted records.
var errBrokenChain = errors.New("the deleted segments do not lead from the archive's end to the log start")

// rescue puts the records from the archive's end on back into the replica's
// state, if it can, and returns the offset at which they end. The files
// stay open, and so readable, until closeRescued.
func (r *replica) rescue(ctx context.Context, archived *manifestSummary) (end int64, ok bool, err error) {
	if r.rescued != nil { // the state has the files of an earlier rescue in it
		if err := r.refresh(ctx); err != nil {
			return 0, false, err
		}
	}
	if err := r.openRescued(ctx); err != nil || r.rescued == nil {
		return 0, false, err
	}
	before := r.state
	r.state.Segments = slices.Concat(r.rescuedSegments(), before.Segments)
	chain, err := r.followChain(ctx, archived)
	if err != nil {
		r.state = before
		r.closeRescued()
		if errors.Is(err, errBrokenChain) || errors.Is(err, record.ErrCorrupt) {
			err = nil
		}
		return 0, false, err
	}
	r.state.LogStart, r.state.Epochs = chain.epochs[0].StartOffset, chain.epochs
	// A broker never moves its log start past its high watermark.
	r.state.HighWatermark = max(before.HighWatermark, chain.next)
	return chain.next, true, nil
}

// openRescued leaves r.rescued nil for a source that keeps nothing that it deletes.
func (r *replica) openRescued(ctx context.Context) error {
	source, ok := r.source.(deletedSegments)
	if !ok {
		return nil
	}
	// Keep the files of an earlier attempt open: the broker may have unlinked them since.
	opened, err := source.OpenDeletedSegments(ctx)
	if r.rescued == nil {
		r.rescued = map[int64]logdir.Segment{}
	}
	for base, segment := range opened {
		if earlier := r.rescued[base]; earlier != nil {
			_ = earlier.Close()
		}
		r.rescued[base] = segment
	}
	return err
}

// aboutToBeRemoved says that the broker is about to remove what is being uploaded, so
// the upload ignores leases and does not pause for other partitions.
func (r *replica) aboutToBeRemoved() bool {
	return r.state.Deleted || r.rescued != nil
}

func (r *replica) closeRescued() {
	for _, segment := range r.rescued {
		_ = segment.Close()
	}
	r.rescued = nil
}

// rescuedSegments lists the deleted segments below the first live one, and closes
// the others, which come from truncation or the cleaner.
func (r *replica) rescuedSegments() []logdir.SegmentInfo {
	var list []logdir.SegmentInfo
	for _, base := range slices.Sorted(maps.Keys(r.rescued)) {
		if len(r.state.Segments) > 0 && base < r.state.Segments[0].BaseOffset {
			list = append(list, logdir.SegmentInfo{BaseOffset: base, Size: r.rescued[base].Size()})
			continue
		}
		_ = r.rescued[base].Close()
		delete(r.rescued, base)
	}
	return list
}

// chain checks that batches are consecutive, and collects their leader epochs.
type chain struct {
	archived []manifest.Epoch
	next     int64
	epochs   []logdir.Epoch
}

// followChain reads from the start of the segment that holds the archive's end up
// to the log start. The chain that it returns has the replica's own epochs at its end.
func (r *replica) followChain(ctx context.Context, archived *manifestSummary) (chain, error) {
	from := archived.end
	list := pieces(r.state, from, r.state.LogStart)
	if len(list) == 0 || list[0].from != from || len(r.state.Epochs) == 0 {
		return chain{}, errBrokenChain
	}
	// If the previous file does not end where this one begins, this one was left by a truncation.
	if earlier := pieces(r.state, 0, list[0].BaseOffset); len(earlier) > 0 {
		if err := r.checkLeadsToNext(ctx, earlier[len(earlier)-1]); err != nil {
			return chain{}, errors.Join(err, errBrokenChain)
		}
	}
	c := chain{archived: archived.epochs, next: list[0].BaseOffset}
	for _, p := range list {
		if c.next != p.BaseOffset {
			return chain{}, errBrokenChain
		}
		for at, err := range r.state.Walk(ctx, r.open, p.BaseOffset, p.to) {
			if err == nil {
				err = c.add(at.Batch)
			}
			if err != nil {
				return chain{}, err
			}
		}
		if c.next < p.to || c.next > p.next {
			return chain{}, errBrokenChain
		}
		if r.rescued[p.BaseOffset] != nil {
			if err := r.checkLeadsToNext(ctx, p); err != nil {
				return chain{}, err
			}
		}
	}
	return c, c.join(r.state.Epochs)
}

// checkLeadsToNext checks that p's segment ends exactly at the next segment's base offset.
func (r *replica) checkLeadsToNext(ctx context.Context, p piece) error {
	if end, err := logdir.SegmentEnd(ctx, r.open, p.BaseOffset); err != nil || end != p.next {
		return cmp.Or(err, errBrokenChain)
	}
	return nil
}

func (c *chain) add(batch record.Batch) error {
	base, epoch := batch.BaseOffset(), batch.LeaderEpoch()
	laterInArchive := slices.ContainsFunc(c.archived, func(e manifest.Epoch) bool { return e.Start <= base && e.Epoch > epoch })
	last := len(c.epochs) - 1
	if base != c.next || laterInArchive || last >= 0 && epoch < c.epochs[last].Epoch {
		return errBrokenChain
	}
	if last < 0 || epoch > c.epochs[last].Epoch {
		c.epochs = append(c.epochs, logdir.Epoch{Epoch: epoch, StartOffset: base})
	}
	c.next = batch.NextOffset()
	return nil
}

// join appends the epochs that the replica has from its log start on.
func (c *chain) join(live []logdir.Epoch) error {
	last := c.epochs[len(c.epochs)-1].Epoch
	if live[len(live)-1].Epoch < last {
		return errBrokenChain
	}
	for _, e := range live {
		if e.Epoch > last {
			c.epochs = append(c.epochs, e)
		} else if e.Epoch < last && e.StartOffset >= c.next {
			return errBrokenChain
		}
	}
	return nil
}

// earliestOffset returns the log start, or the first offset of the .log.deleted files if retention
// ran before the first pass. A log start inside a segment probably comes from DeleteRecords, so
// nothing below it is archived. The files stay open for the rescue, because the broker may remove
// them before the job runs.
func (r *replica) earliestOffset(ctx context.Context) int64 {
	start := r.state.LogStart
	if r.state.Live && len(r.state.Segments) > 0 && r.state.Segments[0].BaseOffset == start && start > 0 && r.openRescued(ctx) == nil {
		if deleted := r.rescuedSegments(); len(deleted) > 0 {
			return deleted[0].BaseOffset
		}
	}
	r.closeRescued()
	return start
}
