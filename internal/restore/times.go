package restore

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/tier"
)

const (
	// toleratedPercent is how many older records a cut may leave out, for every
	// hundred that it restores, before the restore is called incomplete.
	toleratedPercent = 1
	// exactCountBytes is how far past a cut every extent is read. Beyond that, an extent
	// is read only if its MinTimestamp is old enough. That can miss records, as MinTimestamp
	// covers only each batch's first, but reading everything could outlast the restore.
	exactCountBytes = 256 << 20
)

// Cut is what Choice.UntilTime leaves out of a partition whose timestamps are out of order,
// or in which the time falls inside a batch.
type Cut struct {
	// Older counts the records past the cut that are older than the time, and
	// Restored those before the cut. Both include aborted records.
	Older    int64 `json:"older"`
	Restored int64 `json:"restored"`
	// Unreadable says why the count is not finished, if so.
	Unreadable string `json:"unreadable,omitempty"`
}

func (c *Cut) exceedsTolerance() bool {
	return c != nil && (c.Unreadable != "" || c.Older*100 > c.Restored*toleratedPercent)
}

// CutShort reports whether UntilTime leaves out too many older records of any
// partition for the restore to be called complete.
func (p *Plan) CutShort() bool {
	return slices.ContainsFunc(p.Partitions, func(part PartitionPlan) bool { return part.Cut.exceedsTolerance() })
}

// describe says how many older records a cut before offset until leaves out.
func (c *Cut) describe(until int64) string {
	advice := ""
	if c.exceedsTolerance() {
		advice = "; to restore them, delete the topic and choose a later time, or use --until-offset instead"
	}
	if c.Unreadable != "" {
		return fmt.Sprintf("--until-time ends before offset %d, and the older records past it could not be counted: %s%s", until, c.Unreadable, advice)
	}
	return fmt.Sprintf("--until-time restores %s, before offset %d, and leaves out %s older than that time%s",
		human.Count(c.Restored, "record"), until, human.Count(c.Older, "record"), advice)
}

// firstReaching returns the offset of the first record from start on whose timestamp
// is at least the given one, or else the archive's end. Unlike a seek in Kafka it
// ignores markers, which the broker stamps with its own clock. earliest is the same
// offset, or the start of a gap if there is no record between that gap and the offset.
func (s *source) firstReaching(ctx context.Context, timestamp, start int64) (offset, earliest int64, err error) {
	hit, found, err := s.SeekTime(ctx, timestamp)
	if err != nil {
		return 0, 0, err
	}
	if !found {
		hit.Offset = s.info.End
	}
	start = max(start, hit.Offset)
	earliest = math.MaxInt64
	if i := slices.IndexFunc(s.info.Gaps, func(g tier.Gap) bool { return g.To == start }); i >= 0 {
		earliest = s.info.Gaps[i].From
	}
	var decoder record.Decoder
	for batch, err := range s.batches(ctx, start, s.info.End) {
		gap, isGap := errors.AsType[*record.GapError](err)
		switch {
		case isGap:
			earliest = min(earliest, gap.From)
		case err != nil:
			return 0, 0, err
		case batch.Control() || batch.Count() == 0:
		case batch.MaxTimestamp() < timestamp:
			earliest = math.MaxInt64
		default:
			for r, err := range decoder.Records(batch) {
				if err != nil {
					return 0, 0, err
				}
				if r.Offset >= start && r.Timestamp >= timestamp {
					return r.Offset, min(earliest, r.Offset), nil
				}
				if r.Offset >= start {
					earliest = math.MaxInt64
				}
			}
		}
	}
	return s.info.End, min(earliest, s.info.End), nil
}

// timeRange is the timestamps [from, until).
type timeRange struct{ from, until int64 }

// measureCut counts the records past the cut that are within all other limits. It
// returns nil if there are none. Damage there does not stop the restore.
func (s *source) measureCut(ctx context.Context, part PartitionPlan, l limits) (*Cut, error) {
	older, err := s.countRecords(ctx, max(l.from, l.until), l.uncut, l.times)
	if concernsOneTopic(err) {
		return &Cut{Unreadable: err.Error()}, nil
	}
	if err != nil || older == 0 {
		return nil, err
	}
	restored, err := s.countRecords(ctx, part.From, part.Until, timeRange{math.MinInt64, math.MaxInt64})
	return &Cut{Older: older, Restored: restored}, err
}

// countRecords counts the records in [from, to) that are dated within times. It
// reads only the extents for which the manifest cannot tell.
func (s *source) countRecords(ctx context.Context, from, to int64, times timeRange) (int64, error) {
	var count, bytes int64
	var unknown []tier.Extent
	for extent, err := range s.extents(ctx, from, to) {
		if err != nil {
			return 0, err
		}
		whole := from <= extent.Base && extent.End <= to
		switch {
		case extent.Records == 0 || extent.MaxTimestamp < times.from:
		case whole && times.from == math.MinInt64 && extent.MaxTimestamp < times.until:
			count += extent.Records
		case bytes < exactCountBytes || extent.MinTimestamp < times.until:
			unknown = append(unknown, extent)
		}
		bytes += extent.Bytes
	}
	for _, extent := range unknown {
		n, err := s.readAndCount(ctx, max(from, extent.Base), min(to, extent.End), times)
		if err != nil {
			return 0, err
		}
		count += n
	}
	return count, nil
}

func (s *source) readAndCount(ctx context.Context, from, to int64, times timeRange) (int64, error) {
	var count int64
	var decoder record.Decoder
	for batch, err := range s.batches(ctx, from, to) {
		if err != nil {
			return 0, err
		}
		if batch.Control() {
			continue
		}
		for r, err := range decoder.Records(batch) {
			if err != nil {
				return 0, err
			}
			if from <= r.Offset && r.Offset < to && times.from <= r.Timestamp && r.Timestamp < times.until {
				count++
			}
		}
	}
	return count, nil
}
