package consume

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
)

// section is the offsets [from, to) of a stream that are to be read.
type section struct {
	from, to int64
	// bytes is about their size, or 0 if that is not known.
	bytes int64
	// archived, if not nil, has all their batches.
	archived *tier.Partition
}

// plan sets a stream's bounds, and the sections that may have a match.
func (c *Consumer) plan(ctx context.Context, s *stream) (err error) {
	s.offsets, err = s.Reader.Offsets(ctx)
	if err != nil {
		return err
	}
	if c.Follow && !c.Filter.byTime() {
		s.sections = []section{{from: s.from, to: math.MaxInt64}}
		return nil
	}
	archived, _ := s.Reader.(*tier.Partition)
	sections := []section{{from: s.from, to: math.MaxInt64, archived: archived}}
	switch {
	case !c.Filter.byTime() && s.Archived != nil:
		var info tier.PartitionInfo
		info, err = s.Archived.Info(ctx)
		sections[0].bytes = info.Bytes
	case !c.Filter.byTime():
	case archived != nil:
		sections, err = c.search(ctx, archived, s.offsets.Start, s.offsets.End)
	case s.Joined != nil:
		sections, err = c.searchBothTiers(ctx, s)
	default:
		sections, err = c.searchReplica(ctx, s.Reader, s.from)
	}
	end := s.offsets.HighWatermark
	if c.Isolation == record.ReadCommitted {
		end = s.offsets.LastStable
	}
	if c.EndOffset != nil {
		end = min(end, *c.EndOffset)
	}
	for _, part := range sections {
		part.from, part.to = max(part.from, s.from), min(part.to, end)
		if part.from < part.to {
			s.sections, s.bytes = append(s.sections, part), s.bytes+part.bytes
		}
	}
	if c.Follow {
		s.sections = append(s.sections, section{from: max(s.from, end), to: math.MaxInt64})
	}
	return err
}

// search returns the sections that the archive has in [from, to).
func (c *Consumer) search(ctx context.Context, archived *tier.Partition, from, to int64) (sections []section, _ error) {
	candidates, err := archived.Search(ctx, c.Filter.Span)
	for _, found := range candidates {
		part := section{from: max(found.From, from), to: min(found.To, to), bytes: found.Bytes}
		if !found.Gap {
			part.archived = archived
		}
		sections = append(sections, part)
	}
	return sections, err
}

// searchBothTiers searches the archive where it has the joined log's batches, and the replica elsewhere.
func (c *Consumer) searchBothTiers(ctx context.Context, s *stream) ([]section, error) {
	_, archived, err := s.Joined.Bounds(ctx)
	if err != nil {
		return nil, err
	}
	sections, err := c.search(ctx, s.Archived, archived.From, archived.To)
	if err != nil {
		return nil, err
	}
	info, err := s.Archived.Info(ctx)
	if err != nil {
		return nil, err
	}
	replica, err := s.Replica.State(ctx)
	if err != nil {
		return nil, err
	}
	for _, gap := range info.Gaps { // the replica may fill it
		if !slices.ContainsFunc(sections, func(part section) bool { return part.from == gap.From }) {
			sections = append(sections, section{from: max(gap.From, replica.LogStart), to: min(gap.To, archived.To)})
		}
	}
	tail, err := c.searchReplica(ctx, s.Replica.Reader(), archived.To)
	sections = slices.Concat(sections, tail, []section{{to: archived.From}})
	slices.SortFunc(sections, func(a, b section) int { return cmp.Compare(a.from, b.from) })
	return sections, err
}

// searchReplica returns all offsets from its first record that is late enough on, since a broker's
// index cannot show where the early enough ones end. It keeps a gap that ends at that record.
func (c *Consumer) searchReplica(ctx context.Context, replica record.Reader, from int64) ([]section, error) {
	bounds, err := replica.Offsets(ctx)
	if err != nil {
		return nil, err
	}
	since, _ := c.Filter.Span.Millis()
	hit, found, err := replica.SeekTime(ctx, since)
	if !found {
		hit.Offset = bounds.HighWatermark
	}
	if hit.Offset > bounds.Start && (from >= bounds.Start || c.Filter.Span.Slack != tier.NoSlackLimit) {
		from = max(from, hit.Offset)
	}
	return []section{{from: from, to: math.MaxInt64}}, err
}
