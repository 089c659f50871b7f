package consume

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/catalog"
	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/tier"
)

// stream is a partition to print.
type stream struct {
	catalog.Partition
	from int64
	// offsets are the partition's bounds when it was opened.
	offsets record.Offsets
	// sections are what is left to read, and countedTo is the end of the last batch that was read.
	sections  []section
	countedTo int64
	// bytes is about the size of the sections, as far as it is known.
	bytes int64
}

// Open finds the topic's partitions and the offset to start at in each, so that
// a wrong option fails before anything is printed.
func Open(ctx context.Context, opts Options) (*Consumer, error) {
	c := &Consumer{Options: opts, topicID: opts.TopicID, matcher: opts.Filter.compile(), out: bufio.NewWriterSize(opts.Out, 64<<10)}
	c.chunks.New = func() any { return new(chunk) }
	found, err := c.findPartitions(ctx)
	if err != nil {
		return nil, err
	}
	c.topicID = found.topic.ID
	if c.Superseded > 0 && len(found.numbers) > 1 {
		return nil, exit.Usagef("--superseded needs --partition")
	}
	if len(found.replicas) > 0 && len(found.topic.Replicas) == 0 {
		c.Warn("the log directories are not read, because their topic %q was deleted and re-created: --topic-id=%s reads it", c.Topic, found.replicas[0].ID.TopicID)
	}
	if last := len(found.numbers) - 1; c.Archive == nil && c.Partition == nil && int(found.numbers[last]) > last {
		c.Warn("the log directories have only partitions %v of topic %q: give --archive too, or read the others on their brokers", found.numbers, c.Topic)
	}
	c.streams = make([]*stream, len(found.numbers))
	err = catalog.ForEach(found.numbers, func(i int, number int32) (err error) {
		c.streams[i], err = c.openStream(ctx, found, number, c.Start)
		return err
	})
	for i := 0; err == nil && i < len(c.streams); i++ {
		c.bytesPlanned += c.streams[i].bytes
		err = cmp.Or(c.warnOfSuperseded(ctx, c.streams[i]), c.warnOfUncommitted(ctx, c.streams[i]))
	}
	if err == nil {
		err = c.warnOfUnarchived(ctx)
	}
	switch {
	case err == nil && c.Partition == nil:
		c.noteMissing(c.findMissing(ctx, found))
	case catalog.NotArchived(err) && c.Partition != nil:
		// If this search fails too, the first error is the more useful one.
		if missing, _ := c.findMissing(ctx, found); len(missing) > 0 {
			c.noteMissing(missing, nil)
			c.streams, err = nil, nil
		}
	}
	return c, err
}

// partitions are the partitions to read, and where they are.
type partitions struct {
	numbers  []int32
	topic    catalog.Topic
	replicas []catalog.Replica
	// notLocal says that the log directories lack the topic, or the chosen partition.
	notLocal error
}

// explain adds what the log directories have to an error that says "not in the archive".
func (p partitions) explain(err error) error {
	if p.notLocal != nil && catalog.NotArchived(err) {
		return fmt.Errorf("%w and %w", err, p.notLocal)
	}
	return err
}

func (c *Consumer) findPartitions(ctx context.Context) (found partitions, err error) {
	found, err = c.findReplicas(ctx)
	if err != nil || c.Archive == nil && found.notLocal != nil {
		return found, cmp.Or(err, found.notLocal)
	}
	if c.Partition != nil && (c.topicID != "" || len(found.replicas) == 0) {
		// There is no id to choose, so save the lookup. Opening the partition shows whether it exists.
		found.topic, _ = catalog.Find(ctx, nil, c.Topic, c.topicID, found.replicas)
	} else {
		found.topic, err = catalog.Find(ctx, c.Archive, c.Topic, c.topicID, found.replicas)
	}
	found.numbers = found.topic.History().Partitions
	if c.Partition != nil {
		found.numbers = []int32{*c.Partition}
		if errors.Is(err, record.ErrCorrupt) {
			err = nil // with the replicas' topic id, one partition can be read without topic.json
		}
	}
	return found, found.explain(err)
}

// findReplicas lists the topic's replicas, with the chosen topic id if there is one.
// It fails rather than guess which of two to read.
func (c *Consumer) findReplicas(ctx context.Context) (found partitions, err error) {
	var topics []string
	all, err := catalog.Replicas(ctx, c.Dirs, func(topic string) bool {
		if topic != c.Topic {
			topics = append(topics, topic)
		}
		return topic == c.Topic
	})
	if err != nil || c.Dirs == nil {
		return found, err
	}
	var numbers []int32
	for _, r := range all {
		switch twin := slices.Index(numbers, r.ID.Partition); {
		case r.Err != nil:
			return found, r.Err
		case c.topicID != "" && r.ID.TopicID != c.topicID:
			topics = append(topics, c.Topic+" with id "+r.ID.TopicID)
		case twin >= 0:
			return found, fmt.Errorf("%s and %s are the same partition: give only one of their log directories", found.replicas[twin].Files.Path(), r.Files.Path())
		case len(numbers) > 0 && r.ID.TopicID != found.replicas[0].ID.TopicID:
			return found, fmt.Errorf("the partitions of topic %q have different ids, %s and %s: choose one with --topic-id", c.Topic, found.replicas[0].ID.TopicID, r.ID.TopicID)
		default:
			found.replicas, numbers = append(found.replicas, r), append(numbers, r.ID.Partition)
		}
	}
	switch {
	case len(numbers)+len(topics) == 0:
		found.notLocal = errors.New("the log directories have no partitions")
	case len(numbers) == 0:
		found.notLocal = fmt.Errorf("topic %q is not in the log directories, which have %s", c.Topic, human.SomeOf(slices.Compact(topics)))
	case c.Partition != nil && !slices.Contains(numbers, *c.Partition):
		found.notLocal = fmt.Errorf("partition %d of topic %q is not in the log directories, which have partitions %v", *c.Partition, c.Topic, numbers)
	}
	return found, nil
}

func (c *Consumer) openStream(ctx context.Context, found partitions, number int32, start Position) (s *stream, err error) {
	s = &stream{}
	id := tier.PartitionID{Topic: c.Topic, TopicID: found.topic.ID, Partition: number}
	s.Partition, err = catalog.Open(ctx, c.Archive, id, found.topic.Replicas[number])
	if err == nil && c.Superseded > 0 {
		s.Reader, err = c.openSuperseded(ctx, s.Archived, &start)
	}
	if err != nil {
		return s, found.explain(err)
	}
	s.from, err = start.resolve(ctx, s.Reader, c.Isolation)
	if err == nil {
		err = c.plan(ctx, s)
	}
	if err != nil {
		return s, fmt.Errorf("%s: %w", id, err)
	}
	return s, nil
}

// openSuperseded also sets start, if none was given, to the first offset that was replaced.
func (c *Consumer) openSuperseded(ctx context.Context, p *tier.Partition, start *Position) (*tier.Partition, error) {
	info, err := p.Info(ctx)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(info.Superseded, func(s tier.SupersededHistory) bool { return s.ID == c.Superseded })
	if i < 0 {
		return nil, fmt.Errorf("%s has no superseded history %d: tierlog ls lists those it has", p.ID(), c.Superseded)
	}
	if start.anchor == unspecified && start.Time.IsZero() {
		*start = Position{anchor: atOffset, offset: info.Superseded[i].Fork}
	}
	return p.Superseded(ctx, c.Superseded)
}
