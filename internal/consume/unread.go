package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/catalog"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
)

// warnOfUnarchived names the partitions that only a replica has, as all do when --archive
// is mistyped. The read is incomplete if it begins where the broker has deleted records.
func (c *Consumer) warnOfUnarchived(ctx context.Context) error {
	var names []string
	for _, s := range c.streams {
		if c.Archive == nil || s.Archived != nil {
			continue
		}
		offsets, err := s.Reader.Offsets(ctx)
		if err != nil {
			return err
		}
		names = append(names, fmt.Sprintf("%s (from offset %d)", s.ID, offsets.Start))
		c.incomplete = c.incomplete || offsets.Start > 0 && s.from <= offsets.Start
	}
	if len(names) > 0 {
		c.Warn("the archive has nothing of %s, so only the log directories are read: check --archive", human.SomeOf(names))
	}
	return nil
}

// warnOfSuperseded names the archived records that other records have replaced.
func (c *Consumer) warnOfSuperseded(ctx context.Context, s *stream) error {
	if s.Archived == nil || c.Superseded > 0 {
		return nil
	}
	info, err := s.Archived.Info(ctx)
	for _, replaced := range info.Superseded {
		if s.from < replaced.End {
			c.Warn("%s: the archive also has earlier records at offsets %s, which an unclean election or a lost disk replaced: --partition %d --superseded %d reads them",
				s.ID, human.Offsets(replaced.Fork, replaced.End), s.ID.Partition, replaced.ID)
		}
	}
	return err
}

// warnOfUncommitted names the records of a stopped replica that are not known to be committed.
func (c *Consumer) warnOfUncommitted(ctx context.Context, s *stream) error {
	if s.Replica == nil {
		return nil
	}
	from, to, err := s.Replica.PastWatermark(ctx)
	if err != nil || from == to {
		return err
	}
	offsets, err := s.Reader.Offsets(ctx)
	from = max(from, offsets.HighWatermark)
	if err == nil && from < to {
		c.Warn("%s: offsets %s are past the last high watermark checkpoint, and are not read: start the broker or writer again, so that it commits or truncates them", s.ID, human.Offsets(from, to))
	}
	return err
}

// warnOfOpenTransactions says where a read_committed read stopped before the high watermark.
func (c *Consumer) warnOfOpenTransactions() {
	for _, s := range c.streams {
		if from, to := max(s.from, s.offsets.LastStable), s.offsets.HighWatermark; from < to && c.Isolation == record.ReadCommitted && !c.endsBy(from) {
			c.Warn("%s: stopped at a transaction that is open since offset %d, and did not read %s (%s): --isolation read_uncommitted shows them",
				s.ID, s.offsets.LastStable, human.Count(to-from, "offset"), human.Offsets(from, to))
		}
	}
}

// warnOfOrphans names the objects that have records past the end of a manifest, as
// after an older manifest was put back.
func (c *Consumer) warnOfOrphans(ctx context.Context) {
	finished := slices.DeleteFunc(slices.Clone(c.streams), func(s *stream) bool { return c.endsBy(s.offsets.HighWatermark) })
	objects, errs := make([][]tier.OnlyCopy, len(finished)), make([]error, len(finished))
	failure := catalog.ForEach(finished, func(i int, s *stream) error {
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
			c.Warn("%s: offsets from %d on were not read, because no manifest names %s: either its upload was not committed, or an older manifest was put back; run tierlog repair",
				s.ID, o.From, o.Key)
			c.incomplete = true
		}
	}
}

// endsBy reports whether no record from offset on is wanted.
func (c *Consumer) endsBy(offset int64) bool { return c.EndOffset != nil && *c.EndOffset <= offset }
