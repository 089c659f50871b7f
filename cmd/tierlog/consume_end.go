package main

import (
	"cmp"
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
)

// finishedStream is a stream that was read to its end, with its offsets from before the read.
type finishedStream struct {
	stream
	offsets record.Offsets
}

// sayOpenTransaction says what a read of committed records stopped short of.
func (c *consumeCommand) sayOpenTransaction(s finishedStream) {
	from, to := max(s.from, s.offsets.LastStable), s.offsets.HighWatermark
	if from < to {
		c.say("%s: stopped at a transaction that is open since offset %d, with %s behind it (%s): --isolation read_uncommitted shows them",
			s.id, s.offsets.LastStable, human.Count(int(to-from), "offset"), human.Offsets(from, to))
	}
}

// sayOnlyCopies names the objects that go on where a stream ended, as after an older
// manifest was put back. The read is partial if one is overdue, or if the store failed.
func (c *consumeCommand) sayOnlyCopies(ctx context.Context, streams []finishedStream) (partial bool) {
	copies, errs := make([][]tier.OnlyCopy, len(streams)), make([]error, len(streams))
	var listings errgroup.Group
	listings.SetLimit(manifestLoads)
	for i, s := range streams {
		if s.archived == nil || c.superseded > 0 {
			continue
		}
		listings.Go(func() error {
			copies[i], errs[i] = s.archived.OnlyCopiesAt(ctx, s.offsets.HighWatermark)
			if errors.Is(errs[i], bucket.ErrDenied) {
				return nil // reading takes no right to list
			}
			return errs[i]
		})
	}
	failure := listings.Wait()
	if err := cmp.Or(failure, cmp.Or(errs...)); err != nil {
		c.say("cannot check whether topic %q has records past the end of its manifests: %s", c.topic, explain(err))
	}
	partial = failure != nil
	for i, s := range streams {
		for _, o := range copies[i] {
			c.say("%s: offsets from %d on were not read: no manifest names %s, which is an upload that was not committed, or shows that an older manifest was put back; tierlog verify lists all such objects",
				s.id, o.From, o.Key)
			partial = partial || o.Overdue
		}
	}
	return partial
}
