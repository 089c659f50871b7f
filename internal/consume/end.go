package consume

import (
	"cmp"
	"context"
	"errors"

	"github.com/tierlog/tierlog/internal/catalog"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
)

// warnOfOpenTransactions says where a read_committed read stopped before the high watermark.
func (c *Consumer) warnOfOpenTransactions(finished []stream) {
	for _, s := range finished {
		if from, to := max(s.from, s.offsets.LastStable), s.offsets.HighWatermark; from < to {
			c.Warn("%s: stopped at a transaction that is open since offset %d, and did not read %s (%s): --isolation read_uncommitted shows them",
				s.ID, s.offsets.LastStable, human.Count(to-from, "offset"), human.Offsets(from, to))
		}
	}
}

// warnOfOrphans names the objects that have records past the end of a manifest, as
// after an older manifest was put back. A recent one may be an upload that is still running.
func (c *Consumer) warnOfOrphans(ctx context.Context, finished []stream) {
	objects, errs := make([][]tier.OnlyCopy, len(finished)), make([]error, len(finished))
	failure := catalog.ForEach(finished, func(i int, s stream) error {
		if s.Archived != nil && c.Superseded == 0 {
			objects[i], errs[i] = s.Archived.OnlyCopiesAt(ctx, s.offsets.HighWatermark)
		}
		if errors.Is(errs[i], bucket.ErrDenied) {
			return nil // a reader need not have permission to list
		}
		return errs[i]
	})
	if err := cmp.Or(failure, cmp.Or(errs...)); err != nil {
		c.Warn("cannot check whether topic %q has records past the end of its manifests: %s", c.Topic, err)
	}
	c.incomplete = c.incomplete || failure != nil
	for i, s := range finished {
		for _, o := range objects[i] {
			c.Warn("%s: offsets from %d on were not read, because no manifest names %s: either its upload was not committed, or an older manifest was put back; tierlog verify lists all such objects",
				s.ID, o.From, o.Key)
			c.incomplete = c.incomplete || o.Overdue
		}
	}
}
