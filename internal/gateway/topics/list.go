package topics

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/catalog"
	"github.com/tierlog/tierlog/tier"
)

// newFor is how long a topic that has just appeared is looked up ahead of its turn. Its
// partitions come one by one, as each broker's sidecar makes a pass.
const newFor = 10 * time.Minute

// listingAge is how long a new topic goes unlisted. A listing takes a request for each thousand topics.
func (s *Service) listingAge() time.Duration {
	names, _ := s.names.last("")
	return max(time.Duration(len(names.value))*time.Second/500, lookupAge)
}

// allNames returns, in order, every name that may have a topic.
func (s *Service) allNames(ctx context.Context) ([]string, error) {
	return s.names.get(ctx, "", s.listingAge(), s.loadNames)
}

func (s *Service) loadNames(ctx context.Context) ([]string, error) {
	if err := s.archive.Check(ctx); err != nil && !errors.Is(err, tier.ErrNoArchive) {
		return nil, err
	}
	names, err := s.archive.TopicNames(ctx)
	if err != nil {
		return nil, err
	}
	replicas, err := s.replicasByTopic(ctx)
	names = slices.AppendSeq(slices.AppendSeq(names, maps.Keys(replicas)), maps.Keys(s.opts.Histories))
	slices.Sort(names)
	return slices.Compact(names), err
}

// List returns the topics that can be read, in order of name.
func (s *Service) List(ctx context.Context) ([]Topic, error) {
	return s.listing.get(ctx, "", s.listingAge(), func(ctx context.Context) ([]Topic, error) {
		names, err := s.names.refresh(ctx, "", s.loadNames)
		if err != nil {
			return nil, err
		}
		list := make([]Topic, len(names))
		err = catalog.ForEach(names, func(i int, name string) error {
			served, err := s.get(ctx, name, s.ageInList(name))
			if errors.Is(err, record.ErrCorrupt) {
				s.opts.Log.Topic("a damaged topic is not listed", name, err)
				return nil
			}
			list[i] = served.Topic
			return err
		})
		if err == nil {
			s.firstListed.CompareAndSwap(nil, new(time.Now()))
		}
		return slices.DeleteFunc(list, func(t Topic) bool { return t.Name == "" }), err
	})
}

// ageInList is how old a topic's lookup may be in the list of all topics.
func (s *Service) ageInList(name string) time.Duration {
	last, _ := s.topics.last(name)
	first, found := s.firstListed.Load(), last.value.found
	isNew := first != nil && (last.value.absent || found.After(*first)) && time.Since(found) < newFor
	if isNew && time.Since(last.at) >= lookupAge && s.early.Allow() {
		return lookupAge
	}
	return s.turnAge(name)
}
