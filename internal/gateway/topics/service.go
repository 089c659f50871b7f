// Package topics lists the gateway's topics, and answers ListOffsets and Fetch.
// It sends batches exactly as they are stored.
//
// A store that cannot be reached is always a retriable error. It is never reported as
// an unknown topic or an offset out of range, because clients would then skip records.
package topics

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/semaphore"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/catalog"
	"github.com/tierlog/tierlog/tier"
)

// Options set up a Service.
type Options struct {
	// Dirs, if set, has the replicas that partitions continue into after their archive.
	Dirs *logdir.Dirs
	// MemoryBytes bounds the replies that are being built or sent, and the buffers
	// of open cursors. Only a batch larger than a reply may exceed it.
	MemoryBytes int64
	// SkipGaps continues after a gap. Otherwise a fetch fails there.
	SkipGaps bool
	Logger   *slog.Logger
	// OnGap is called each time a consumer reaches a gap.
	OnGap func()
}

// Service is safe for concurrent use.
type Service struct {
	archive *tier.Archive
	opts    Options
	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup

	// MemoryBytes is divided among replies, the cursors of fetches and the cursors of seeks.
	replies *budget
	cursors *budget
	seeks   *semaphore.Weighted
	buffers sync.Pool // of *[]byte

	listing  *refreshed[struct{}, []Topic]
	topics   *refreshed[string, servedTopic]
	missing  *refreshed[missingKey, []int32]
	replicas *refreshed[struct{}, map[string][]catalog.Replica]
	readers  *refreshed[partitionKey, record.Reader]

	mu      sync.Mutex
	streams map[*stream]struct{}
	logged  map[string]time.Time
}

// New returns a Service without contacting the store. It must be closed.
func New(archive *tier.Archive, opts Options) *Service {
	half := max(opts.MemoryBytes/2, 2*cursorCost)
	slots := half / cursorCost
	seeks := max(slots/8, 1)
	s := &Service{
		archive: archive, opts: opts, replies: newBudget(half), cursors: newBudget(slots - seeks), seeks: semaphore.NewWeighted(seeks),
		streams: map[*stream]struct{}{}, logged: map[string]time.Time{},
	}
	s.life, s.end = context.WithCancel(context.Background())
	s.listing = newRefreshed[struct{}, []Topic](s, lookupAge)
	s.topics = newRefreshed[string, servedTopic](s, lookupAge)
	s.missing = newRefreshed[missingKey, []int32](s, missingAge)
	s.replicas = newRefreshed[struct{}, map[string][]catalog.Replica](s, lookupAge)
	s.readers = newRefreshed[partitionKey, record.Reader](s, math.MaxInt64)
	s.running.Go(s.clearIdleStreams)
	return s
}

// Close stops all reads. Close the sessions first.
func (s *Service) Close() {
	s.end()
	s.running.Wait()
}

// MemoryInUse is the part of MemoryBytes that replies and their cursors use.
func (s *Service) MemoryInUse() int64 { return s.replies.inUse() + s.cursors.inUse()*cursorCost }

// contended reports whether a stream is waiting for memory.
func (s *Service) contended() bool { return s.replies.contended() || s.cursors.contended() }

var errNoSuchPartition = errors.New("no such partition")

// code returns Kafka's error code for err, and logs the errors that an operator should see.
func (s *Service) code(topic string, partition int32, err error) int16 {
	code := kerr.ReplicaNotAvailable.Code
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errNoSuchPartition), errors.Is(err, tier.ErrNotArchived):
		return kerr.UnknownTopicOrPartition.Code
	case errors.Is(err, errBelowStart):
		return kerr.OffsetOutOfRange.Code
	case errors.Is(err, errRecreated):
		code = kerr.OffsetOutOfRange.Code
	case errors.Is(err, context.Canceled):
		return code
	case isGap(err), errors.Is(err, record.ErrCorrupt):
		// Clients pass this code to the application, and keep their position.
		code = kerr.CorruptMessage.Code
	}
	s.warn("a read failed", topic, partition, err)
	return code
}

// warn logs at most once in ten seconds for each topic and message, as clients retry at once.
func (s *Service) warn(message, topic string, partition int32, err error) {
	const interval, maxKeys = 10 * time.Second, 1024
	s.mu.Lock()
	key := message + "\x00" + topic
	due := time.Since(s.logged[key]) >= interval
	if due {
		if len(s.logged) >= maxKeys {
			clear(s.logged)
		}
		s.logged[key] = time.Now()
	}
	s.mu.Unlock()
	if due {
		s.opts.Logger.Warn(message, "topic", topic, "partition", partition, "error", err.Error())
	}
}
