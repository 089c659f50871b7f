package topics

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/catalog"
	"github.com/tierlog/tierlog/tier"
)

// lookupAge is how long a new topic or partition may go unnoticed.
const lookupAge = 2 * time.Second

// Topic is a topic as clients see it.
type Topic struct {
	Name, ID   string
	Partitions int32
}

// servedTopic is a Topic, and where its partitions are stored.
type servedTopic struct {
	Topic
	stored catalog.Topic
	// missing are the partitions that are neither archived nor in a log directory.
	missing []int32
}

// partitionKey changes when a partition is first archived, or gains or loses its replica.
type partitionKey struct {
	id                tier.PartitionID
	replica           *logdir.Partition
	archived, missing bool
}

// List returns the topics that can be read, in order of name.
func (s *Service) List(ctx context.Context) ([]Topic, error) {
	return s.listing.get(ctx, struct{}{}, func(ctx context.Context) ([]Topic, error) {
		archived, err := s.archive.Topics(ctx)
		if errors.Is(err, record.ErrCorrupt) && len(archived) > 0 {
			s.warn("a damaged topic is not listed", "", -1, err)
		} else if err != nil && !errors.Is(err, tier.ErrNoArchive) {
			return nil, err
		}
		replicas, err := s.replicasByTopic(ctx)
		if err != nil {
			return nil, err
		}
		for name := range replicas {
			if !slices.ContainsFunc(archived, func(t tier.Topic) bool { return t.Name == name }) {
				archived = append(archived, tier.Topic{Name: name})
			}
		}
		list := make([]Topic, len(archived))
		err = catalog.ForEach(archived, func(i int, topic tier.Topic) error {
			stored, err := catalog.Resolve(topic, "", replicas[topic.Name])
			served, err := s.describe(ctx, stored, err)
			if catalog.NotArchived(err) {
				return nil
			}
			list[i] = served.Topic
			return err
		})
		list = slices.DeleteFunc(list, func(t Topic) bool { return t.Name == "" })
		slices.SortFunc(list, func(a, b Topic) int { return cmp.Compare(a.Name, b.Name) })
		return list, err
	})
}

// Lookup finds one topic. The error matches tier.ErrNotArchived if there is none.
func (s *Service) Lookup(ctx context.Context, name string) (Topic, error) {
	served, err := s.lookup(ctx, name)
	return served.Topic, err
}

func (s *Service) lookup(ctx context.Context, name string) (servedTopic, error) {
	if logdir.CheckTopicName(name) != nil {
		return servedTopic{}, fmt.Errorf("a topic with an invalid name is %w", tier.ErrNotArchived)
	}
	return s.topics.get(ctx, name, func(ctx context.Context) (servedTopic, error) {
		replicas, err := s.replicasByTopic(ctx)
		if err != nil {
			return servedTopic{}, err
		}
		stored, err := catalog.Find(ctx, s.archive, name, "", replicas[name])
		return s.describe(ctx, stored, err)
	})
}

// describe takes the catalog's result for a name, and counts the topic's partitions.
// Clients cannot give a topic id, so a name that needs one is an unknown topic to them.
func (s *Service) describe(ctx context.Context, stored catalog.Topic, err error) (servedTopic, error) {
	_, ambiguous := errors.AsType[*tier.AmbiguousTopicError](err)
	if ambiguous {
		s.warn("a topic is not served", stored.Name, -1, err)
	}
	if ambiguous || catalog.NotArchived(err) {
		return servedTopic{}, fmt.Errorf("topic %q is %w", stored.Name, tier.ErrNotArchived)
	} else if err != nil {
		return servedTopic{}, err
	}
	present := stored.History()
	missing, err := s.missingPartitions(ctx, stored.Name, present)
	highest := slices.Max(slices.Concat([]int32{-1}, present.Partitions, missing))
	return servedTopic{Topic{stored.Name, stored.ID, highest + 1}, stored, missing}, err
}

// replicasByTopic leaves out Kafka's internal topics, which are served only from the archive.
func (s *Service) replicasByTopic(ctx context.Context) (map[string][]catalog.Replica, error) {
	return s.replicas.get(ctx, struct{}{}, func(ctx context.Context) (map[string][]catalog.Replica, error) {
		replicas, err := catalog.Replicas(ctx, s.opts.Dirs, func(topic string) bool { return !strings.HasPrefix(topic, "__") })
		if err != nil {
			s.warn("a log directory cannot be read", "", -1, err)
		}
		byTopic := map[string][]catalog.Replica{}
		for _, r := range replicas {
			if r.Err != nil {
				s.warn("a replica cannot be read", r.ID.Topic, r.ID.Partition, r.Err)
			} else {
				byTopic[r.ID.Topic] = append(byTopic[r.ID.Topic], r)
			}
		}
		return byTopic, ctx.Err()
	})
}

// reader returns a partition's reader, which all consumers share.
func (s *Service) reader(ctx context.Context, topic string, n int32) (record.Reader, partitionKey, error) {
	t, err := s.lookup(ctx, topic)
	key := partitionKey{
		id: tier.PartitionID{Topic: topic, TopicID: t.ID, Partition: n}, replica: t.stored.Replicas[n],
		archived: slices.Contains(t.stored.Archived, n), missing: slices.Contains(t.missing, n),
	}
	switch {
	case err != nil:
		return nil, key, err
	case n < 0 || n >= t.Partitions:
		return nil, key, errNoSuchPartition
	case !key.archived && key.replica == nil:
		return emptyPartition{}, key, nil
	}
	reader, err := s.readers.get(ctx, key, func(ctx context.Context) (record.Reader, error) {
		if !key.archived {
			p, err := catalog.Open(ctx, nil, key.id, key.replica)
			return p.Reader, err
		}
		p, err := catalog.Open(ctx, s.archive, key.id, key.replica)
		if err == nil && p.Archived == nil { // do not keep the replica alone under this key
			err = fmt.Errorf("%s is %w", key.id, tier.ErrNotArchived)
		}
		return p.Reader, err
	})
	return reader, key, err
}

// belowStart returns the error for an offset below a reader's start. If the reader has only
// a replica, it asks the store first: the lookup may have missed the archive in an outage.
func (s *Service) belowStart(ctx context.Context, key partitionKey) error {
	if key.archived {
		return errBelowStart
	}
	_, err := s.archive.Partition(ctx, key.id)
	if errors.Is(err, tier.ErrNotArchived) {
		return errBelowStart
	}
	return cmp.Or(err, errors.New("the partition was archived just now, and a retry will read its archive"))
}

// reopenIfChanged discards a partition's reader if err says that its replica's records were replaced.
func (s *Service) reopenIfChanged(key partitionKey, err error) {
	if errors.Is(err, logdir.ErrChanged) {
		s.readers.forget(key)
	}
}
