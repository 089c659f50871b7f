package topics

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
)

const (
	// catalogAge is how long a new topic or partition may go unseen.
	catalogAge = 2 * time.Second
	// parallelMerges bounds the store's work for one list of topics.
	parallelMerges = 16
)

// Topic is what a bare name means now.
type Topic struct {
	Name, ID   string
	Partitions int32
}

// entry is a topic, and where its partitions are.
type entry struct {
	Topic
	archived []int32
	local    map[int32]*logdir.Partition
	// missing are the partitions that the topic has had, and that neither side holds.
	missing []int32
}

type localTopics map[string]entry

// partitionKey changes when a partition gains or loses a side.
type partitionKey struct {
	id       tier.PartitionID
	archived bool
	local    *logdir.Partition
	missing  bool
}

// isAnswer tells the store's "no" from its silence.
func isAnswer(err error) bool { return errors.Is(err, tier.ErrNotArchived) }

// List returns the topics that can be read, in order of name.
func (s *Service) List(ctx context.Context) ([]Topic, error) {
	return s.listing.get(ctx, s, struct{}{}, catalogAge, func(ctx context.Context) ([]Topic, error) {
		archived, err := s.archive.Topics(ctx)
		if errors.Is(err, record.ErrCorrupt) && len(archived) > 0 {
			s.warn("a damaged topic is left out", "", -1, err)
		} else if err != nil && !errors.Is(err, tier.ErrNoArchive) {
			return nil, err
		}
		local, err := s.localTopics(ctx)
		if err != nil {
			return nil, err
		}
		for name := range local {
			if !slices.ContainsFunc(archived, func(t tier.Topic) bool { return t.Name == name }) {
				archived = append(archived, tier.Topic{Name: name})
			}
		}
		list := make([]Topic, len(archived))
		var merges errgroup.Group
		merges.SetLimit(parallelMerges)
		for i, topic := range archived {
			merges.Go(func() error {
				e, err := s.merge(ctx, topic, local[topic.Name])
				if isAnswer(err) {
					return nil
				}
				list[i] = e.Topic
				return err
			})
		}
		if err := merges.Wait(); err != nil {
			return nil, err
		}
		list = slices.DeleteFunc(list, func(t Topic) bool { return t.Name == "" })
		slices.SortFunc(list, func(a, b Topic) int { return cmp.Compare(a.Name, b.Name) })
		return list, nil
	})
}

// Lookup finds one topic. The error matches tier.ErrNotArchived if there is none.
func (s *Service) Lookup(ctx context.Context, name string) (Topic, error) {
	e, err := s.entry(ctx, name)
	return e.Topic, err
}

func (s *Service) entry(ctx context.Context, name string) (entry, error) {
	if logdir.CheckTopicName(name) != nil {
		return entry{}, fmt.Errorf("such a topic is %w", tier.ErrNotArchived)
	}
	return s.entries.get(ctx, s, name, catalogAge, func(ctx context.Context) (entry, error) {
		topic, err := s.archive.Topic(ctx, name)
		if err != nil && !isAnswer(err) && !errors.Is(err, tier.ErrNoArchive) {
			return entry{}, err
		}
		local, err := s.localTopics(ctx)
		if err != nil {
			return entry{}, err
		}
		topic.Name = name
		return s.merge(ctx, topic, local[name])
	})
}

// merge picks a name's history: the archive's current one, or else the broker's.
// A replica of another history adds nothing.
func (s *Service) merge(ctx context.Context, topic tier.Topic, local entry) (entry, error) {
	e := entry{Topic: Topic{Name: topic.Name, ID: cmp.Or(topic.Current, local.ID)}}
	if e.ID == "" {
		if len(topic.Histories) > 0 {
			s.warn("a topic is not served", topic.Name, -1, &tier.AmbiguousTopicError{Topic: topic})
		}
		return e, fmt.Errorf("topic %q is %w", topic.Name, tier.ErrNotArchived)
	}
	if history, err := topic.History(e.ID); err == nil && len(history.Partitions) > 0 {
		e.archived, e.Partitions = history.Partitions, slices.Max(history.Partitions)+1
	}
	if local.ID == e.ID {
		e.local, e.Partitions = local.local, max(e.Partitions, local.Partitions)
	}
	present := slices.AppendSeq(slices.Clone(e.archived), maps.Keys(e.local))
	slices.Sort(present)
	missing, err := s.missingPartitions(ctx, e.Name, tier.History{TopicID: e.ID, Partitions: slices.Compact(present)})
	if len(missing) > 0 {
		e.missing, e.Partitions = missing, max(e.Partitions, slices.Max(missing)+1)
	}
	return e, err
}

func (s *Service) localTopics(ctx context.Context) (localTopics, error) {
	if s.opts.Dirs == nil {
		return localTopics{}, nil
	}
	return s.local.get(ctx, s, struct{}{}, catalogAge, func(ctx context.Context) (localTopics, error) {
		partitions, err := s.opts.Dirs.Partitions(ctx)
		if err != nil {
			s.warn("a log directory cannot be read", "", -1, err)
		}
		topics := localTopics{}
		for _, p := range partitions {
			name, n := p.Name()
			if strings.HasPrefix(name, "__") {
				continue // served only if the operator has archived it
			}
			state, err := p.State(ctx)
			if err != nil {
				s.warn("a replica cannot be read", name, n, err)
				continue
			}
			e, ok := topics[name]
			if !ok {
				e = entry{Topic: Topic{Name: name, ID: state.TopicID}, local: map[int32]*logdir.Partition{}}
			}
			if e.ID == state.TopicID {
				e.local[n], e.Partitions = p, max(e.Partitions, n+1)
			}
			topics[name] = e
		}
		return topics, ctx.Err()
	})
}

// reader opens a partition, once for all consumers.
func (s *Service) reader(ctx context.Context, topic string, n int32) (record.Reader, partitionKey, error) {
	e, err := s.entry(ctx, topic)
	key := partitionKey{
		id:       tier.PartitionID{Topic: topic, TopicID: e.ID, Partition: n},
		archived: slices.Contains(e.archived, n), local: e.local[n], missing: slices.Contains(e.missing, n),
	}
	switch {
	case err != nil:
		return nil, key, err
	case n < 0 || n >= e.Partitions:
		return nil, key, errNoSuchPartition
	case !key.archived && key.local == nil:
		return emptyPartition{}, key, nil
	}
	reader, err := s.partitions.get(ctx, s, key, math.MaxInt64, func(ctx context.Context) (record.Reader, error) {
		if !key.archived {
			return openReplica(ctx, key)
		}
		archived, err := s.archive.Partition(ctx, key.id)
		switch {
		case err != nil:
			return nil, err
		case key.local == nil:
			return archived, nil
		}
		replica, err := openReplica(ctx, key)
		if err != nil {
			return nil, err
		}
		return tier.Join(archived, replica), nil
	})
	return reader, key, err
}

// openReplica fails if the topic was made again after the catalog was read. A reader
// keeps to the topic id of its first look, so that look comes before the comparison.
func openReplica(ctx context.Context, key partitionKey) (record.Reader, error) {
	reader := key.local.Reader()
	if err := reader.Wait(ctx, -1); err != nil {
		return nil, err
	}
	state, err := key.local.State(ctx)
	if err == nil && state.TopicID != key.id.TopicID {
		return nil, fmt.Errorf("%w: %s now belongs to another topic of that name", logdir.ErrChanged, key.local.Path())
	}
	return reader, err
}

// belowStart is the error for an offset below a reader's start. One that has only
// the local log may lack the archive just because the store was out of reach.
func (s *Service) belowStart(ctx context.Context, key partitionKey) error {
	if key.archived {
		return errBelowStart
	}
	_, err := s.archive.Partition(ctx, key.id)
	if isAnswer(err) {
		return errBelowStart
	}
	return cmp.Or(err, errors.New("the partition's archive has only just appeared"))
}

// failed has a partition opened anew if its replica's history has changed.
func (s *Service) failed(key partitionKey, err error) {
	if errors.Is(err, logdir.ErrChanged) {
		s.partitions.mu.Lock()
		defer s.partitions.mu.Unlock()
		delete(s.partitions.slots, key)
	}
}
