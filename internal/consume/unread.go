package consume

import (
	"context"
	"fmt"

	"github.com/tierlog/tierlog/internal/human"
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
func (c *Consumer) warnOfSuperseded(ctx context.Context, s stream) error {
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
func (c *Consumer) warnOfUncommitted(ctx context.Context, s stream) error {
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
