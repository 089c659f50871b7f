package restore

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
)

const (
	parallelPlans = 16
	// maxPartitions is far more than any real topic has.
	maxPartitions = 1 << 20
)

// MakePlan decides what to restore of a topic, from the archive as it is now.
func MakePlan(ctx context.Context, archive *tier.Archive, topic string, choice Choice) (*Plan, error) {
	return makePlan(ctx, archive, topic, choice, nil)
}

// makePlan is MakePlan for either kind of restore. producer is nil unless the records will be produced.
func makePlan(ctx context.Context, archive *tier.Archive, topic string, choice Choice, producer *Producer) (*Plan, error) {
	if err := choice.Check(); err != nil {
		return nil, err
	}
	found, err := archive.Topic(ctx, topic)
	if err != nil {
		return nil, err
	}
	histories, err := summarizeHistories(ctx, archive, found)
	if err != nil {
		return nil, err
	}
	topicID, err := chooseHistory(topic, found.Current, histories, choice)
	if err != nil {
		return nil, err
	}
	history, err := found.History(topicID)
	if err != nil {
		return nil, err
	}
	plan := &Plan{Topic: topic, TopicID: history.TopicID, Name: choice.name(topic), Made: time.Now().UTC(), Choice: choice, Histories: histories, Producer: producer}
	newest, err := plan.loadSnapshots(ctx, archive)
	if err != nil {
		return nil, err
	}
	if err := plan.planPartitions(ctx, archive, history, newest); err != nil {
		return nil, err
	}
	if err := plan.checkGaps(ctx, archive, history, newest); err != nil {
		return nil, err
	}
	return plan, nil
}

// planPartitions sets Compacted and Partitions.
func (p *Plan) planPartitions(ctx context.Context, archive *tier.Archive, history tier.History, newest tier.Snapshot) error {
	count := int64(newest.Partitions)
	for _, n := range history.Partitions {
		count = max(count, int64(n)+1)
	}
	if count > maxPartitions {
		return topicErrorf("topic %q would have %d partitions, and the limit is %d", p.Topic, count, maxPartitions)
	}
	sources, err := mapParallel(ctx, history.Partitions, func(ctx context.Context, n int32) (*source, error) { return p.open(ctx, archive, n) })
	if err != nil {
		return err
	}
	if p.Choice.Superseded > 0 && !slices.ContainsFunc(sources, func(s *source) bool { return s.superseded > 0 }) {
		return topicErrorf("no partition of %q has a superseded history %d: tierlog ls lists them", p.Topic, p.Choice.Superseded)
	}
	// Whether the topic is compacted decides each partition's start, and without a
	// snapshot only the partitions together can tell.
	if p.Snapshot != nil {
		p.Compacted = compacts(newest.Effective[cleanupPolicy]) || compacts(p.Snapshot.Effective[cleanupPolicy])
	} else {
		p.Compacted = slices.ContainsFunc(sources, func(s *source) bool { return s.info.CleanedExtents > 0 })
	}
	archived, err := mapParallel(ctx, sources, p.planPartition)
	if err != nil {
		return err
	}
	p.Partitions = slices.Repeat([]PartitionPlan{{MinTimestamp: record.NoTimestamp, MaxTimestamp: record.NoTimestamp}}, int(count))
	for i, n := range history.Partitions {
		p.Partitions[n] = archived[i]
	}
	for n := range p.Partitions {
		part := &p.Partitions[n]
		part.Partition, part.UsedUpTo, part.End = int32(n), max(part.ArchiveEnd, newest.EndOffsets[int32(n)]), part.Until
		if p.Choice.ResumeBeyond != nil {
			part.End = part.UsedUpTo + *p.Choice.ResumeBeyond
		}
	}
	return nil
}

// checkGaps refuses, without AllowGaps, a plan that lacks offsets or a partition that may have held records.
func (p *Plan) checkGaps(ctx context.Context, archive *tier.Archive, history tier.History, newest tier.Snapshot) error {
	missing, err := archive.MissingPartitions(ctx, p.Topic, history)
	if err != nil || p.Choice.AllowGaps {
		return err
	}
	for _, part := range p.Partitions {
		if len(part.Gaps) > 0 {
			gap, also := part.Gaps[0], ""
			if part.OnlyCopies != nil {
				also = "; also, " + part.OnlyCopies.describe()
			}
			return topicErrorf("%s-%d has a gap: offsets %d to %d are not in the archive; restore only the offsets before or after it, or give --allow-gaps%s", p.Topic, part.Partition, gap.From, gap.To-1, also)
		}
		end, known := newest.EndOffsets[part.Partition]
		if _, neverArchived := slices.BinarySearch(missing, part.Partition); neverArchived && (!known || end > 0) {
			return topicErrorf("%s-%d was never archived: give --allow-gaps to restore the topic without it", p.Topic, part.Partition)
		}
	}
	return nil
}

// mapParallel returns the result of do for each item, in order.
func mapParallel[In, Out any](ctx context.Context, items []In, do func(context.Context, In) (Out, error)) ([]Out, error) {
	results := make([]Out, len(items))
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(parallelPlans)
	for i, item := range items {
		g.Go(func() (err error) {
			results[i], err = do(ctx, item)
			return err
		})
	}
	if err := g.Wait(); err != nil {
		return nil, err
	}
	return results, nil
}

// loadSnapshots sets the plan's snapshot, and returns the newest, which is zero
// if there is none.
func (p *Plan) loadSnapshots(ctx context.Context, archive *tier.Archive) (tier.Snapshot, error) {
	load := func(notAfter time.Time) (tier.Snapshot, error) {
		s, err := archive.LatestSnapshot(ctx, p.Topic, p.TopicID, notAfter)
		switch {
		case errors.Is(err, tier.ErrNotArchived):
			return tier.Snapshot{}, nil
		case errors.Is(err, record.ErrCorrupt):
			return s, fmt.Errorf("%w: delete that object to use the snapshot before it", err)
		case err == nil:
			p.Snapshot = &s
		}
		return s, err
	}
	newest, err := load(time.Time{})
	if err == nil && p.Choice.UntilTime != nil {
		_, err = load(time.UnixMilli(*p.Choice.UntilTime))
	}
	return newest, err
}

// offsetRange is the offsets [from, until).
type offsetRange struct{ from, until int64 }

// limits is where a choice begins and ends in one partition.
type limits struct {
	// offsetRange is the part of the choice that the history has. from may be past until.
	offsetRange
	// asked is the choice itself, unbounded on each side that it leaves open.
	asked offsetRange
	// uncut is what until would be without UntilTime.
	uncut int64
	times timeRange
}

func (p *Plan) limits(ctx context.Context, s *source) (l limits, err error) {
	l.asked, l.times = offsetRange{0, math.MaxInt64}, timeRange{from: math.MinInt64, until: math.MaxInt64}
	c := p.Choice
	if c.FromOffset != nil {
		l.asked.from = *c.FromOffset
	}
	if c.UntilOffset != nil {
		l.asked.until = *c.UntilOffset
	}
	if s.superseded > 0 {
		l.asked.until = min(l.asked.until, s.info.End)
	}
	if c.FromTime != nil && !p.Compacted {
		l.times.from = *c.FromTime
		// Records from that time on may have been in a gap just before the first archived one.
		_, earliest, err := s.firstReaching(ctx, l.times.from, s.info.Start)
		if err != nil {
			return l, err
		}
		l.asked.from = max(l.asked.from, earliest)
	}
	l.from = max(l.asked.from, s.info.Start)
	cutAt := s.batchStart
	if p.produced() {
		cutAt = func(_ context.Context, offset int64) (int64, error) { return offset, nil }
	}
	l.uncut, err = cutAt(ctx, max(min(l.asked.until, s.info.End), s.info.Start))
	l.until = l.uncut
	if err != nil || c.UntilTime == nil {
		return l, err
	}
	l.times.until = *c.UntilTime
	offset, _, err := s.firstReaching(ctx, l.times.until, l.from)
	if err != nil {
		return l, err
	}
	l.until, err = cutAt(ctx, min(l.uncut, offset))
	if l.until < l.uncut {
		l.asked.until = l.until
	}
	return l, err
}

// planPartition works out a partition's offsets and describes the records between them.
func (p *Plan) planPartition(ctx context.Context, s *source) (PartitionPlan, error) {
	l, err := p.limits(ctx, s)
	if err != nil {
		return PartitionPlan{}, err
	}
	part := PartitionPlan{
		Archived: true, Superseded: s.superseded, Elections: s.elections, From: min(l.from, l.until), Until: l.until,
		ArchiveStart: s.info.Start, ArchiveEnd: s.info.End, MinTimestamp: record.NoTimestamp, MaxTimestamp: record.NoTimestamp,
	}
	if err := s.describe(ctx, &part); err != nil {
		return part, err
	}
	if p.produced() {
		part.Open, err = s.openTransactions(ctx, part)
		if err != nil {
			return part, err
		}
	}
	part.Cut, err = s.measureCut(ctx, part, l)
	if err != nil {
		return part, err
	}
	part.OnlyCopies, err = s.findOnlyCopies(ctx, l.asked)
	if err != nil {
		return part, err
	}
	// The gaps and the transactions in doubt must come from one state of the archive.
	// Otherwise a transaction's records could be kept without their marker, and the
	// producer's next marker would commit them.
	now, err := s.Info(ctx)
	if err == nil && (!slices.Equal(now.Gaps, s.info.Gaps) || !slices.Equal(now.Superseded, s.info.Superseded)) {
		err = topicErrorf("the gaps or histories of %s-%d changed while it was being planned: run this again", p.Topic, now.Partition)
	}
	return part, err
}

// describe adds the gaps, the size, the timestamps and the transactions in doubt of part's offsets.
func (s *source) describe(ctx context.Context, part *PartitionPlan) error {
	for _, gap := range s.info.Gaps {
		gap.From, gap.To = max(gap.From, part.From), min(gap.To, part.Until)
		if gap.From < gap.To {
			part.Gaps = append(part.Gaps, gap)
		}
	}
	for extent, err := range s.extents(ctx, part.From, part.Until) {
		if err != nil {
			return err
		}
		part.Bytes += extent.Bytes
		part.Cleaned = part.Cleaned || extent.Cleaned
		part.MinTimestamp, part.MaxTimestamp = record.EarlierTimestamp(part.MinTimestamp, extent.MinTimestamp), max(part.MaxTimestamp, extent.MaxTimestamp)
	}
	if part.empty() || s.info.InDoubt == 0 {
		return nil
	}
	txns, err := s.Aborted(ctx, part.From, part.Until)
	for _, txn := range txns {
		if txn.InDoubt {
			part.InDoubt = append(part.InDoubt, Doubt{ProducerID: txn.ProducerID, First: txn.FirstOffset, Last: txn.LastOffset})
		}
	}
	return err
}
