package topics

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/catalog"
	"github.com/tierlog/tierlog/internal/replay"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
)

const (
	// lookupAge is how long a new topic or partition goes unnoticed at least.
	lookupAge = 2 * time.Second
	// topicsPerSecond is about how many topics are looked up again while clients ask for all of them.
	topicsPerSecond = 2
	// The newest snapshot shows partitions that were never archived. Finding it takes three
	// requests, so it is read after minSnapshotAge at first, and then ever more rarely.
	minSnapshotAge = 30 * time.Second
	maxSnapshotAge = 15 * time.Minute
)

// Topic is a topic as clients see it.
type Topic struct {
	Name, ID   string
	Partitions int32
	// WireID is ID as Kafka sends it, and zero if Kafka gave the topic none. A history that is
	// served under another name has its own, since clients take an id to mean one name.
	WireID [16]byte
}

// servedTopic is a Topic, and where its partitions are stored.
type servedTopic struct {
	Topic
	// absent says that there is no such topic.
	absent bool
	stored catalog.Topic
	// missing are the partitions that are neither archived nor in a log directory.
	missing []int32
	// found is when the topic was first seen as it is now, and counted when missing was worked out.
	found, counted time.Time
}

func errAbsent(name string) error { return fmt.Errorf("topic %q is %w", name, tier.ErrNotArchived) }

// Lookup finds one topic. The error matches tier.ErrNotArchived if there is none.
func (s *Service) Lookup(ctx context.Context, name string) (Topic, error) {
	served, err := s.lookup(ctx, name, 0)
	return served.Topic, err
}

// Known returns a topic as it was last looked up, without a request.
func (s *Service) Known(name string) (_ Topic, known bool) {
	last, known := s.topics.last(name)
	return last.value.Topic, known && !last.value.absent
}

// turnAge is the age at which a topic is looked up again in its turn. It grows with the number of
// topics, and differs among them, so that they do not all come due at once.
func (s *Service) turnAge(name string) time.Duration {
	age := time.Duration(s.topics.len()) * time.Second / topicsPerSecond
	return max(age-age/512*time.Duration(crc32.ChecksumIEEE([]byte(name))%256), lookupAge)
}

// lookup finds a topic, as it was at most maxAge ago. With a maxAge of 0 a client is waiting to
// learn of it, and gets an answer as new as lookupAge unless such lookups are too many.
func (s *Service) lookup(ctx context.Context, name string, maxAge time.Duration) (servedTopic, error) {
	if logdir.CheckTopicName(name) != nil {
		return servedTopic{}, fmt.Errorf("a topic with an invalid name is %w", tier.ErrNotArchived)
	}
	last, known := s.topics.last(name)
	switch {
	case maxAge > 0, known && time.Since(last.at) < lookupAge, s.early.Allow():
	case known:
		maxAge = s.turnAge(name)
	default: // one listing answers for any number of made-up names
		if names, err := s.allNames(ctx); err == nil && !containsSorted(names, name) {
			return servedTopic{}, errAbsent(name)
		}
	}
	served, err := s.get(ctx, name, maxAge)
	if err == nil && served.absent {
		if !known {
			s.topics.forget(name) // made-up names must not fill the memory
		}
		err = errAbsent(name)
	}
	return served, err
}

func containsSorted[T cmp.Ordered](sorted []T, value T) bool {
	_, found := slices.BinarySearch(sorted, value)
	return found
}

func (s *Service) get(ctx context.Context, name string, maxAge time.Duration) (servedTopic, error) {
	maxAge = max(maxAge, lookupAge)
	return s.topics.get(ctx, name, maxAge, func(ctx context.Context) (servedTopic, error) {
		last, known := s.topics.last(name)
		served, err := s.find(ctx, name)
		if err != nil {
			return served, err
		}
		served.found = time.Now()
		if before := last.value; known && before.sameAs(served) {
			served.found, served.counted, served.missing = before.found, before.counted, before.missing
		}
		// A topic that is looked up rarely has its snapshot read as much more rarely.
		snapshotAge := max(min(served.counted.Sub(served.found), maxSnapshotAge), maxAge*(minSnapshotAge/lookupAge))
		if !served.absent && time.Since(served.counted) >= snapshotAge {
			served.counted = time.Now()
			served.missing, err = s.missingPartitions(ctx, served.stored)
		}
		served.Partitions = slices.Max(slices.Concat([]int32{-1}, served.stored.History().Partitions, served.missing)) + 1
		return served, err
	})
}

func (t servedTopic) sameAs(other servedTopic) bool {
	return t.absent == other.absent && t.ID == other.ID && slices.Equal(t.stored.History().Partitions, other.stored.History().Partitions)
}

// find asks the archive and the log directories for a name. Clients cannot give a topic id,
// so a name that needs one is an unknown topic to them.
func (s *Service) find(ctx context.Context, name string) (servedTopic, error) {
	replicas, err := s.replicasByTopic(ctx)
	if err != nil {
		return servedTopic{}, err
	}
	history, named := s.opts.Histories[name]
	topic := cmp.Or(history.Topic, name)
	stored, err := catalog.Find(ctx, s.archive, topic, history.TopicID, replicas[topic])
	_, ambiguous := errors.AsType[*tier.AmbiguousTopicError](err)
	switch {
	case ambiguous:
		s.opts.Log.Topic("a re-created topic is not served until offload or sidecar, with --bootstrap-server, has noted which id is current", name, err)
	case named && catalog.NotArchived(err):
		s.opts.Log.Topic("a topic is not served: check --history", name, err)
	case !catalog.NotArchived(err):
		return servedTopic{Topic: Topic{Name: name, ID: stored.ID, WireID: wireID(name, stored)}, stored: stored}, err
	}
	return servedTopic{absent: true}, nil
}

func wireID(name string, stored catalog.Topic) [16]byte {
	if name != stored.Name {
		sum := sha256.Sum256([]byte(name + "/" + stored.ID))
		return [16]byte(sum[:])
	}
	if raw, err := base64.RawURLEncoding.DecodeString(stored.ID); err == nil && len(raw) == 16 {
		return [16]byte(raw)
	}
	return [16]byte{}
}

// missingPartitions returns the partitions that the topic has had and that are not stored.
// It fails while the store is down: a count that is too low would change how
// clients hash keys and assign partitions.
func (s *Service) missingPartitions(ctx context.Context, stored catalog.Topic) ([]int32, error) {
	missing, err := s.archive.MissingPartitions(ctx, stored.Name, stored.History())
	if errors.Is(err, record.ErrCorrupt) || errors.Is(err, bucket.ErrDenied) {
		s.opts.Log.Topic("cannot check whether a topic had more partitions", stored.Name, err)
	} else if err != nil {
		return nil, err
	}
	if len(missing) > 0 {
		s.opts.Log.Topic("a topic has a gap", stored.Name, fmt.Errorf("partitions %v were never archived", missing))
	}
	return missing, nil
}

// replicasByTopic leaves out Kafka's internal topics, which are served only from the archive.
func (s *Service) replicasByTopic(ctx context.Context) (map[string][]catalog.Replica, error) {
	return s.replicas.get(ctx, "", lookupAge, func(ctx context.Context) (map[string][]catalog.Replica, error) {
		replicas, err := catalog.Replicas(ctx, s.opts.Dirs, func(topic string) bool { return !strings.HasPrefix(topic, "__") })
		if err != nil {
			s.opts.Log.Topic("a log directory cannot be read", "", err)
		}
		byTopic := map[string][]catalog.Replica{}
		for _, r := range replicas {
			if r.Err != nil {
				s.opts.Log.Topic("a replica cannot be read", r.ID.Topic, r.Err, slog.Int("partition", int(r.ID.Partition)))
			} else {
				byTopic[r.ID.Topic] = append(byTopic[r.ID.Topic], r)
			}
		}
		return byTopic, ctx.Err()
	})
}

// Open implements replay.Catalog.
func (s *Service) Open(ctx context.Context, named tier.PartitionID, maxAge time.Duration, last *replay.Source) (*replay.Source, error) {
	topic, n := named.Topic, named.Partition
	t, err := s.lookup(ctx, topic, maxAge)
	if err != nil {
		return nil, err
	}
	if n < 0 || n >= t.Partitions {
		return nil, fmt.Errorf("partition %d of topic %q is %w", n, topic, tier.ErrNotArchived)
	}
	id := tier.PartitionID{Topic: t.stored.Name, TopicID: t.ID, Partition: n}
	replica, archived, missing := t.stored.Replicas[n], containsSorted(t.stored.Archived, n), containsSorted(t.missing, n)
	if last != nil && last.ID == id && last.Replica == replica && (last.Archived != nil) == archived && last.Missing == missing {
		return last, nil
	}
	source := &replay.Source{Partition: catalog.Partition{ID: id}, Missing: missing}
	if archived {
		source.Partition, err = catalog.Open(ctx, s.archive, id, replica)
		if err == nil && source.Archived == nil { // the replica alone is not the whole partition
			err = fmt.Errorf("%s is %w", id, tier.ErrNotArchived)
		}
	} else if replica != nil {
		source.Partition, err = catalog.Open(ctx, nil, id, replica)
	}
	return source, err
}
