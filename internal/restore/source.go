package restore

import (
	"context"
	"errors"
	"io"
	"iter"
	"slices"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
)

// source is the history that a partition is restored from.
type source struct {
	*tier.Partition
	info tier.PartitionInfo
	// superseded is this history's number, or 0 if it is current. elections is the highest such number.
	superseded, elections int
}

// open returns the history of partition n that the plan's choice names.
func (p *Plan) open(ctx context.Context, archive *tier.Archive, n int32) (*source, error) {
	s, err := openCurrent(ctx, archive, tier.PartitionID{Topic: p.Topic, TopicID: p.TopicID, Partition: n})
	if err != nil || !slices.ContainsFunc(s.info.Superseded, func(old tier.SupersededHistory) bool { return old.ID == p.Choice.Superseded }) {
		return s, err
	}
	return s, s.switchTo(ctx, p.Choice.Superseded)
}

// reopen returns the history that now has a partition's planned records.
func (p *Plan) reopen(ctx context.Context, archive *tier.Archive, part PartitionPlan) (*source, error) {
	s, err := openCurrent(ctx, archive, tier.PartitionID{Topic: p.Topic, TopicID: p.TopicID, Partition: part.Partition})
	if err != nil {
		return nil, err
	}
	if id := part.supersededIn(s.info); id > 0 {
		return s, s.switchTo(ctx, id)
	}
	return s, nil
}

// supersededIn returns the superseded history that has the planned records, or 0 if the current one does.
func (part PartitionPlan) supersededIn(current tier.PartitionInfo) int {
	for _, old := range current.Superseded {
		if part.supersededAs(old) && old.Fork < part.Until {
			return old.ID
		}
	}
	return part.Superseded
}

// supersededAs reports whether old is the planned history, which an election has replaced since the plan was made.
func (part PartitionPlan) supersededAs(old tier.SupersededHistory) bool {
	return part.Superseded == 0 && old.ID > part.Elections && !old.At.IsZero()
}

func openCurrent(ctx context.Context, archive *tier.Archive, id tier.PartitionID) (*source, error) {
	partition, err := archive.Partition(ctx, id)
	if err != nil {
		return nil, err
	}
	info, err := partition.Info(ctx)
	s := &source{Partition: partition, info: info}
	for _, old := range info.Superseded {
		s.elections = old.ID
	}
	return s, err
}

func (s *source) switchTo(ctx context.Context, superseded int) (err error) {
	s.superseded = superseded
	s.Partition, err = s.Superseded(ctx, superseded)
	if err == nil {
		s.info, err = s.Info(ctx)
	}
	return err
}

// batchStart rounds offset down to the start of the batch that contains it.
func (s *source) batchStart(ctx context.Context, offset int64) (int64, error) {
	// An extent begins with a batch. It is not read, so that a restore can end before a lost object.
	for extent, err := range s.extents(ctx, offset, min(offset+1, s.info.End)) {
		if err != nil || extent.Base == offset {
			return offset, err
		}
	}
	for batch, err := range s.batches(ctx, offset, min(offset+1, s.info.End)) {
		if _, gap := errors.AsType[*record.GapError](err); gap {
			break
		} else if err != nil {
			return 0, err
		}
		offset = max(batch.BaseOffset(), s.info.Start)
	}
	return offset, nil
}

// batches yields the batches that overlap [from, to). It yields a gap as an error
// and goes on; any other error ends the sequence.
func (s *source) batches(ctx context.Context, from, to int64) iter.Seq2[record.Batch, error] {
	return func(yield func(record.Batch, error) bool) {
		if from >= to {
			return
		}
		cursor, err := s.Read(ctx, from)
		if err != nil {
			yield(nil, err)
			return
		}
		defer cursor.Close()
		for next := from; next < to; {
			batch, err := cursor.Next(ctx)
			gap, isGap := errors.AsType[*record.GapError](err)
			switch {
			case err == io.EOF: //nolint:errorlint // A dropped connection may wrap io.EOF, and is not the end.
				return
			case isGap:
				next = gap.To
			case err != nil:
				yield(nil, err)
				return
			case batch.BaseOffset() >= to:
				return
			default:
				next = batch.NextOffset()
			}
			if !yield(batch, err) {
				return
			}
		}
	}
}

// extents yields the extents that overlap [from, to).
func (s *source) extents(ctx context.Context, from, to int64) iter.Seq2[tier.Extent, error] {
	return func(yield func(tier.Extent, error) bool) {
		if from >= to {
			return
		}
		for extent, err := range s.Extents(ctx, from) {
			if err == nil && extent.Base >= to || !yield(extent, err) {
				return
			}
		}
	}
}
