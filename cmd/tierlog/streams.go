package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/tier"
)

// partitionPoll is how often a follower looks for new partitions.
const partitionPoll = time.Second

// localTopic is what the log directories hold of the topic to consume.
type localTopic struct {
	id         string
	partitions map[int32]*logdir.Partition
	// absent explains why the topic, or the partition asked for, is not among them.
	absent error
}

// findLocal lists the topic's replicas. Those of another id than --topic-id do not count.
func (c *consumeCommand) findLocal(ctx context.Context) (localTopic, error) {
	local := localTopic{id: c.topicID, partitions: map[int32]*logdir.Partition{}}
	if !c.logDirs.given() {
		return local, nil
	}
	paths, err := c.logDirs.paths()
	if err != nil {
		return local, err
	}
	dirs, err := logdir.Open(paths...)
	if err != nil {
		return local, err
	}
	all, err := dirs.Partitions(ctx)
	if err != nil {
		return local, err
	}
	var others []string
	for _, p := range all {
		topic, number := p.Name()
		if topic != c.topic {
			others = append(others, topic)
			continue
		}
		state, err := p.State(ctx)
		switch twin := local.partitions[number]; {
		case err != nil:
			return local, err
		case c.topicID != "" && state.TopicID != c.topicID:
			others = append(others, topic+" with id "+state.TopicID)
		case twin != nil:
			return local, fmt.Errorf("%s and %s are the same partition: give only one of their log directories", twin.Path(), p.Path())
		case local.id != "" && state.TopicID != local.id:
			return local, fmt.Errorf("the partitions of topic %q have different ids, %s and %s: choose one with --topic-id", topic, local.id, state.TopicID)
		default:
			local.id, local.partitions[number] = state.TopicID, p
		}
	}
	switch {
	case len(all) == 0:
		local.absent = errors.New("the log directories hold no partitions")
	case len(local.partitions) == 0:
		local.absent = fmt.Errorf("topic %q is not in the log directories, which have %s", c.topic, human.SomeOf(slices.Compact(others)))
	case c.onePartition() && local.partitions[c.partition] == nil:
		local.absent = fmt.Errorf("partition %d of topic %q is not in the log directories, which have partitions %v", c.partition, c.topic, slices.Sorted(maps.Keys(local.partitions)))
	}
	return local, nil
}

func (c *consumeCommand) onePartition() bool { return c.settings.Origin("partition") != "" }

func notArchived(err error) bool {
	return errors.Is(err, tier.ErrNotArchived) || errors.Is(err, tier.ErrNoArchive)
}

// choosePartitions returns the topic id and the partitions to read. archive may be nil.
func (c *consumeCommand) choosePartitions(ctx context.Context, archive *tier.Archive, local localTopic) (string, []int32, error) {
	switch {
	case archive == nil && local.absent != nil:
		return "", nil, local.absent
	case c.onePartition():
		return local.id, []int32{c.partition}, nil
	case archive == nil:
		return local.id, slices.Sorted(maps.Keys(local.partitions)), nil
	}
	present, err := c.presentPartitions(ctx, archive, local)
	return present.TopicID, present.Partitions, err
}

// presentPartitions returns the history to read, with the partitions of the archive
// and of the log directories.
func (c *consumeCommand) presentPartitions(ctx context.Context, archive *tier.Archive, local localTopic) (tier.History, error) {
	var history tier.History
	topic, err := archive.Topic(ctx, c.topic)
	if err == nil {
		history, err = topic.History(local.id)
	}
	if err != nil && (!notArchived(err) || len(local.partitions) == 0) {
		return tier.History{}, errors.Join(err, local.also(err))
	}
	numbers := slices.AppendSeq(slices.Clone(history.Partitions), maps.Keys(local.partitions))
	slices.Sort(numbers)
	return tier.History{TopicID: cmp.Or(local.id, history.TopicID), Partitions: slices.Compact(numbers)}, nil
}

// also returns what to add to an archive's error.
func (l localTopic) also(err error) error {
	if l.absent == nil || !notArchived(err) {
		return nil
	}
	return fmt.Errorf("and %w", l.absent)
}

// openStream opens a partition in the archive, in a log directory, or in both.
func (c *consumeCommand) openStream(ctx context.Context, archive *tier.Archive, local localTopic, id tier.PartitionID, start position, isolation record.Isolation) (stream, error) {
	s := stream{id: id, replica: local.partitions[id.Partition]}
	if s.replica != nil {
		s.reader = s.replica.Reader()
	}
	if archive != nil {
		archived, err := archive.Partition(ctx, id)
		if err == nil && c.superseded > 0 {
			archived, start, err = c.openSuperseded(ctx, archived)
		}
		s.archived = archived
		switch {
		case s.replica != nil && notArchived(err):
		case err != nil:
			return s, errors.Join(err, local.also(err))
		case s.replica != nil:
			s.reader = tier.Join(archived, s.reader)
		default:
			s.reader = archived
		}
	}
	var err error
	if s.from, err = start.resolve(ctx, s.reader, isolation); err != nil {
		return s, fmt.Errorf("%s: %w", id, err)
	}
	return s, nil
}

// watchPartitions passes each partition that is added to the topic to follow, until
// ctx ends or it meets damage. Other errors may pass, so a run of them is one warning.
func (c *consumeCommand) watchPartitions(ctx context.Context, archive *tier.Archive, streams []stream, isolation record.Isolation, warn func(error), follow func(stream)) error {
	known := map[int32]bool{}
	for _, s := range streams {
		known[s.id.Partition] = true
	}
	for failing := false; ; {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(partitionPoll):
		}
		added, err := c.openAdded(ctx, archive, known, isolation)
		for _, s := range added {
			known[s.id.Partition] = true
			follow(s)
		}
		if errors.Is(err, record.ErrCorrupt) {
			return err
		}
		if err != nil && !failing && ctx.Err() == nil {
			warn(err)
		}
		failing = err != nil
	}
}

// openAdded opens those of the partitions that are not known which it can.
func (c *consumeCommand) openAdded(ctx context.Context, archive *tier.Archive, known map[int32]bool, isolation record.Isolation) (added []stream, err error) {
	local, err := c.findLocal(ctx)
	if err != nil {
		return nil, err
	}
	topicID, numbers, err := c.choosePartitions(ctx, archive, local)
	for _, number := range slices.DeleteFunc(numbers, func(n int32) bool { return known[n] }) {
		// --offset does not apply, or it would skip what came before this look.
		s, failure := c.openStream(ctx, archive, local, tier.PartitionID{Topic: c.topic, TopicID: topicID, Partition: number}, position{time: c.start.time}, isolation)
		if failure == nil {
			added = append(added, s)
		} else if !notArchived(failure) { // a partition is listed before it has a manifest
			err = errors.Join(err, failure)
		}
	}
	return added, err
}

// openSuperseded also returns where to start, which by default is the fork.
func (c *consumeCommand) openSuperseded(ctx context.Context, p *tier.Partition) (*tier.Partition, position, error) {
	start := c.start
	info, err := p.Info(ctx)
	if err != nil {
		return nil, start, err
	}
	i := slices.IndexFunc(info.Superseded, func(s tier.SupersededHistory) bool { return s.ID == c.superseded })
	if i < 0 {
		return nil, start, fmt.Errorf("%s has no superseded history %d: tierlog ls lists those it has", p.ID(), c.superseded)
	}
	if !start.given() {
		start = position{anchor: atOffset, offset: info.Superseded[i].Fork}
	}
	p, err = p.Superseded(ctx, c.superseded)
	return p, start, err
}

// warnPastWatermark names the records that a stopped replica holds but does not offer.
func (c *consumeCommand) warnPastWatermark(ctx context.Context, s stream) error {
	if s.replica == nil {
		return nil
	}
	from, to, err := s.replica.PastWatermark(ctx)
	if err != nil || from == to {
		return err
	}
	offsets, err := s.reader.Offsets(ctx)
	if from = max(from, offsets.HighWatermark); err == nil && from < to {
		c.say("%s: offsets %s lie past the last high watermark that was written down, and are left out: start the broker or writer again to settle them", s.id, human.Offsets(from, to))
	}
	return err
}
