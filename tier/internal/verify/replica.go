package verify

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// replica is a broker's copy of the partition, as it stood at the start.
type replica struct {
	source logdir.Source
	state  logdir.State
}

func findReplica(ctx context.Context, topicID string, sources []logdir.Source) (*replica, error) {
	var failure error
	for _, source := range sources {
		state, err := source.State(ctx)
		if err == nil && state.TopicID == topicID && len(state.Segments) > 0 {
			return &replica{source, state}, nil
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			failure = err
		}
	}
	return nil, failure
}

// cursor reads a replica's batches across its segments, which it keeps open.
type cursor struct {
	source  logdir.Source
	ahead   []logdir.SegmentInfo
	opened  []logdir.Segment
	batches *record.Scanner
	// batch lies at position in the last opened segment.
	batch    record.Batch
	position int64
}

func (r *replica) cursor() *cursor { return &cursor{source: r.source, ahead: r.state.Segments} }

// seek moves on to the first batch that reaches past offset, or returns io.EOF.
func (c *cursor) seek(ctx context.Context, offset int64) (err error) {
	for c.batch == nil || c.batch.NextOffset() <= offset {
		if err := ctx.Err(); err != nil {
			return err
		}
		if c.batches == nil {
			if err := c.open(ctx, offset); err != nil {
				return err
			}
		}
		c.position = c.batches.Position()
		c.batch, err = c.batches.Next()
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) && len(c.ahead) == 0 {
			c.batches = nil // only the active segment may end within a batch
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (c *cursor) open(ctx context.Context, offset int64) error {
	for len(c.ahead) > 0 {
		info := c.ahead[0]
		if c.ahead = c.ahead[1:]; len(c.ahead) > 0 && c.ahead[0].BaseOffset <= offset {
			continue
		}
		segment, err := c.source.OpenSegment(ctx, info.BaseOffset)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		c.opened = append(c.opened, segment)
		c.batches = record.NewScanner(segment.Path(), segment, segment.Locate(max(offset, info.BaseOffset)), segment.Size())
		return nil
	}
	return io.EOF
}

func (c *cursor) close() {
	for _, segment := range c.opened {
		_ = segment.Close()
	}
}

// comparison holds an extent's batches against the replica's, in [from, to).
// A nil one compares nothing.
type comparison struct {
	cursor        *cursor
	from, to      int64
	compared      int64
	mismatch, err error
}

// comparison stops where the two epoch histories part: from there on the
// records differ by right, and offload settles which stand.
func (r *replica) comparison(e *manifest.Extent, archived []manifest.Epoch) *comparison {
	if r == nil || e == nil {
		return nil
	}
	epochs := make([]manifest.Epoch, len(r.state.Epochs))
	for i, epoch := range r.state.Epochs {
		epochs[i] = manifest.Epoch{Epoch: epoch.Epoch, Start: epoch.StartOffset}
	}
	from, to := max(e.Base, r.state.Segments[0].BaseOffset), min(e.End, manifest.Compare(archived, epochs).Fork)
	if from >= to {
		return nil
	}
	return &comparison{cursor: r.cursor(), from: from, to: to}
}

func (c *comparison) add(ctx context.Context, archived record.Batch) {
	if c == nil || archived.NextOffset() <= c.from || archived.BaseOffset() >= c.to {
		return
	}
	if err := c.cursor.seek(ctx, archived.BaseOffset()); err != nil {
		if !errors.Is(err, io.EOF) {
			c.err = err
		}
		c.to = -1
		return
	}
	switch local := c.cursor.batch; {
	case bytes.Equal(local, archived):
		c.compared++
	case local.BaseOffset() >= archived.NextOffset(), rewritten(local), rewritten(archived):
	default:
		c.mismatch = fmt.Errorf("the batch at offset %d is as it was archived, but the broker has another in %s", archived.BaseOffset(), c.cursor.opened[len(c.cursor.opened)-1].Path())
		c.to = -1
	}
}

func (c *comparison) close() {
	if c != nil {
		c.cursor.close()
	}
}

// rewritten says that the cleaner has changed a batch.
func rewritten(b record.Batch) bool {
	_, horizon := b.DeleteHorizon()
	return horizon || int64(b.Count()) < b.NextOffset()-b.BaseOffset()
}
