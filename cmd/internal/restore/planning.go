package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
)

const (
	parallelPlans = 16
	// maxPartitions and maxResumeBeyond are far past any real topic.
	maxPartitions   = 1 << 20
	maxResumeBeyond = 1 << 50
)

// MakePlan fixes what to restore of a topic, as the archive stands now.
func MakePlan(ctx context.Context, archive *tier.Archive, topic string, choice Choice) (*Plan, error) {
	if err := choice.check(); err != nil {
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
	plan := &Plan{Topic: topic, TopicID: history.TopicID, Name: choice.name(topic), Made: time.Now().UTC(), Choice: choice, Histories: histories}
	newest, err := plan.loadSnapshots(ctx, archive)
	if err != nil {
		return nil, err
	}
	count := int64(newest.Partitions)
	for _, n := range history.Partitions {
		count = max(count, int64(n)+1)
	}
	if count > maxPartitions {
		return nil, topicErrorf("topic %q would have %d partitions, and the limit is %d", topic, count, maxPartitions)
	}
	plan.Partitions = make([]PartitionPlan, count)
	missing, err := archive.MissingPartitions(ctx, topic, history)
	if err != nil {
		return nil, err
	}

	// Whether the topic is compacted decides each partition's start, and without a
	// snapshot only the partitions together can tell.
	sources := make([]*source, count)
	if err := eachPartition(ctx, history.Partitions, func(ctx context.Context, n int32) (err error) {
		sources[n], err = plan.open(ctx, archive, n)
		return err
	}); err != nil {
		return nil, err
	}
	if choice.Superseded > 0 && !slices.ContainsFunc(sources, func(s *source) bool { return s != nil && s.superseded > 0 }) {
		return nil, topicErrorf("no partition of %q has a superseded history %d: tierlog ls lists them", topic, choice.Superseded)
	}
	plan.Compacted = compacts(newest.Effective[cleanupPolicy]) ||
		plan.Snapshot != nil && compacts(plan.Snapshot.Effective[cleanupPolicy]) ||
		plan.Snapshot == nil && slices.ContainsFunc(sources, func(s *source) bool { return s != nil && s.info.CleanedExtents > 0 })
	if err := eachPartition(ctx, history.Partitions, func(ctx context.Context, n int32) error {
		return plan.bound(ctx, sources[n], &plan.Partitions[n])
	}); err != nil {
		return nil, err
	}
	for n := range plan.Partitions {
		part := &plan.Partitions[n]
		used, known := newest.EndOffsets[int32(n)]
		part.Partition, part.UsedUpTo = int32(n), max(part.ArchiveEnd, used)
		_, neverArchived := slices.BinarySearch(missing, int32(n))
		knownEmpty := known && used == 0
		if err := plan.finish(part, neverArchived && !knownEmpty); err != nil {
			return nil, err
		}
	}
	return plan, nil
}

// name is the name that an archived topic is restored under.
func (c Choice) name(topic string) string { return cmp.Or(c.As, topic) }

func (c Choice) check() error {
	switch {
	case c.FromTime != nil && c.UntilTime != nil && *c.FromTime >= *c.UntilTime:
		return errors.New("--from-time must lie before --until-time")
	case c.FromOffset != nil && c.UntilOffset != nil && *c.FromOffset >= *c.UntilOffset:
		return errors.New("--from-offset must lie below --until-offset")
	case c.ResumeBeyond != nil && (*c.ResumeBeyond < 0 || *c.ResumeBeyond > maxResumeBeyond):
		return fmt.Errorf("--resume-beyond must lie between 0 and %d", maxResumeBeyond)
	case c.As != "":
		return logdir.CheckTopicName(c.As)
	}
	return nil
}

func eachPartition(ctx context.Context, partitions []int32, do func(context.Context, int32) error) error {
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(parallelPlans)
	for _, n := range partitions {
		g.Go(func() error { return do(ctx, n) })
	}
	return g.Wait()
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

// source is the history that a partition is restored from.
type source struct {
	*tier.Partition
	info                  tier.PartitionInfo
	superseded, elections int
}

func (p *Plan) open(ctx context.Context, archive *tier.Archive, n int32) (*source, error) {
	partition, err := archive.Partition(ctx, tier.PartitionID{Topic: p.Topic, TopicID: p.TopicID, Partition: n})
	if err != nil {
		return nil, err
	}
	s := &source{Partition: partition}
	if s.info, err = partition.Info(ctx); err != nil {
		return nil, err
	}
	for _, old := range s.info.Superseded {
		s.elections = old.ID
		if old.ID == p.Choice.Superseded {
			s.superseded = old.ID
		}
	}
	if s.superseded > 0 {
		if s.Partition, err = partition.Superseded(ctx, s.superseded); err == nil {
			s.info, err = s.Info(ctx)
		}
	}
	return s, err
}

// offsetRange is the offsets [from, until).
type offsetRange struct{ from, until int64 }

// limits is where a choice begins and ends in one partition.
type limits struct {
	// offsetRange is what the history has of it. from may lie past until.
	offsetRange
	// asked reaches past the history on each side that the choice leaves open.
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
		// Records from that time on may have been in a gap just before the first that is left.
		_, earliest, err := s.firstReaching(ctx, l.times.from, s.info.Start)
		if err != nil {
			return l, err
		}
		l.asked.from = max(l.asked.from, earliest)
	}
	l.from = max(l.asked.from, s.info.Start)
	l.uncut, err = s.batchStart(ctx, max(min(l.asked.until, s.info.End), s.info.Start))
	l.until = l.uncut
	if err != nil || c.UntilTime == nil {
		return l, err
	}
	l.times.until = *c.UntilTime
	offset, _, err := s.firstReaching(ctx, l.times.until, l.from)
	if err != nil {
		return l, err
	}
	l.until, err = s.batchStart(ctx, min(l.uncut, offset))
	if l.until < l.uncut {
		l.asked.until = l.until
	}
	return l, err
}

// bound works out a partition's offsets and what lies between them.
func (p *Plan) bound(ctx context.Context, s *source, part *PartitionPlan) error {
	l, err := p.limits(ctx, s)
	if err != nil {
		return err
	}
	*part = PartitionPlan{
		Archived: true, Superseded: s.superseded, Elections: s.elections, From: min(l.from, l.until), Until: l.until,
		ArchiveStart: s.info.Start, ArchiveEnd: s.info.End, MinTimestamp: record.NoTimestamp, MaxTimestamp: record.NoTimestamp,
	}
	if err := s.describe(ctx, part); err != nil {
		return err
	}
	if part.Cut, err = s.measureCut(ctx, part, max(l.from, l.until), l.uncut, l.times); err != nil {
		return err
	}
	if part.OnlyCopies, err = s.findOnlyCopies(ctx, l.asked); err != nil {
		return err
	}
	// The gaps and the transactions in doubt must come from one state of the archive.
	// If not, a marker could be left out and its records kept, for the next to commit.
	now, err := s.Info(ctx)
	if err == nil && (!slices.Equal(now.Gaps, s.info.Gaps) || !slices.Equal(now.Superseded, s.info.Superseded)) {
		err = topicErrorf("the gaps or histories of %s-%d changed while its plan was made: run this again", p.Topic, now.Partition)
	}
	return err
}

// batchStart rounds offset down to the start of the batch that holds it.
func (s *source) batchStart(ctx context.Context, offset int64) (int64, error) {
	// An extent begins with a batch. It is not read, so that a restore can end before a lost object.
	for extent, err := range extents(ctx, s.Partition, offset, min(offset+1, s.info.End)) {
		if err != nil || extent.Base == offset {
			return offset, err
		}
	}
	for batch, err := range batches(ctx, s, offset, min(offset+1, s.info.End)) {
		if _, gap := errors.AsType[*record.GapError](err); gap {
			break
		} else if err != nil {
			return 0, err
		}
		offset = max(batch.BaseOffset(), s.info.Start)
	}
	return offset, nil
}

func (s *source) describe(ctx context.Context, part *PartitionPlan) error {
	if part.From == part.Until {
		return nil
	}
	for _, gap := range s.info.Gaps {
		if gap.From, gap.To = max(gap.From, part.From), min(gap.To, part.Until); gap.From < gap.To {
			part.Gaps = append(part.Gaps, gap)
		}
	}
	for extent, err := range s.Extents(ctx, part.From) {
		if err != nil {
			return err
		}
		if extent.Base >= part.Until {
			break
		}
		part.Bytes += extent.Bytes
		part.Cleaned = part.Cleaned || extent.Cleaned
		part.MinTimestamp, part.MaxTimestamp = earlier(part.MinTimestamp, extent.MinTimestamp), max(part.MaxTimestamp, extent.MaxTimestamp)
	}
	if s.info.InDoubt == 0 {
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

// finish refuses a partition with missing records, and says where its log ends.
// lost says that it was never archived, and may have held records.
func (p *Plan) finish(part *PartitionPlan, lost bool) error {
	if !part.Archived {
		part.MinTimestamp, part.MaxTimestamp = record.NoTimestamp, record.NoTimestamp
	}
	switch {
	case p.Choice.AllowGaps:
	case len(part.Gaps) > 0:
		gap, also := part.Gaps[0], ""
		if part.OnlyCopies != nil {
			also = "; also, " + part.OnlyCopies.describe()
		}
		return topicErrorf("%s-%d has a gap: offsets %d to %d were never archived; choose a range beside it, or give --allow-gaps%s", p.Topic, part.Partition, gap.From, gap.To-1, also)
	case lost:
		return topicErrorf("%s-%d was never archived: give --allow-gaps to restore the topic without it", p.Topic, part.Partition)
	}
	part.End = part.Until
	if p.Choice.ResumeBeyond != nil {
		part.End = part.UsedUpTo + *p.Choice.ResumeBeyond
	}
	return nil
}
