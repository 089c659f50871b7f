// Package topics answers the gateway's questions about records: which topics
// there are, ListOffsets and Fetch. Batches go out as stored.
//
// A store that cannot be reached is always a retriable error. It never reads as
// an unknown topic or an offset out of range, since clients would skip records.
package topics

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/semaphore"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
)

// Options set up a Service.
type Options struct {
	// Dirs, if set, adds each partition's local tail to its archive.
	Dirs *logdir.Dirs
	// MemoryBytes bounds the replies that are being made or sent, and the buffers
	// of open cursors. Only a batch larger than a reply may go past it.
	MemoryBytes int64
	// SkipGaps reads on behind a gap. Otherwise a fetch fails there.
	SkipGaps bool
	Logger   *slog.Logger
	// OnGap is told each time a consumer meets a gap.
	OnGap func(topic string, partition int32)
}

// Service is safe for concurrent use.
type Service struct {
	archive *tier.Archive
	opts    Options
	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup

	// These divide MemoryBytes. The last two count cursors.
	replies *budget
	turns   *budget
	seeks   *semaphore.Weighted
	buffers sync.Pool // of *[]byte

	listing    memo[struct{}, []Topic]
	entries    memo[string, entry]
	missing    memo[missingKey, []int32]
	local      memo[struct{}, localTopics]
	partitions memo[partitionKey, record.Reader]

	mu      sync.Mutex
	streams map[*stream]struct{}
	logged  map[string]time.Time
}

// New makes no request.
func New(archive *tier.Archive, opts Options) *Service {
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	if opts.OnGap == nil {
		opts.OnGap = func(string, int32) {}
	}
	half := max(opts.MemoryBytes/2, 2*cursorCost)
	cursors := half / cursorCost
	seeks := max(cursors/8, 1)
	s := &Service{
		archive: archive, opts: opts, replies: newBudget(half), turns: newBudget(cursors - seeks), seeks: semaphore.NewWeighted(seeks),
		streams: map[*stream]struct{}{}, logged: map[string]time.Time{},
	}
	s.life, s.end = context.WithCancel(context.Background())
	s.running.Go(s.sweep)
	return s
}

// Close stops all reads. Close the sessions first.
func (s *Service) Close() {
	s.end()
	s.running.Wait()
}

// MemoryInUse is the part of MemoryBytes that replies and their cursors hold.
func (s *Service) MemoryInUse() int64 { return s.replies.inUse() + s.turns.inUse()*cursorCost }

// contended reports whether a stream is waiting for memory.
func (s *Service) contended() bool { return s.replies.contended() || s.turns.contended() }

var errNoSuchPartition = errors.New("no such partition")

// code turns an error into Kafka's, and logs what an operator should know of.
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
		// Clients hand this one to the application, and keep their position.
		code = kerr.CorruptMessage.Code
	}
	s.warn("a read failed", topic, partition, err)
	return code
}

// warn logs at most once in ten seconds for each topic and message, as clients retry at once.
func (s *Service) warn(message, topic string, partition int32, err error) {
	const quiet, remembered = 10 * time.Second, 1024
	s.mu.Lock()
	key := message + "\x00" + topic
	due := time.Since(s.logged[key]) >= quiet
	if due {
		if len(s.logged) >= remembered {
			clear(s.logged)
		}
		s.logged[key] = time.Now()
	}
	s.mu.Unlock()
	if due {
		s.opts.Logger.Warn(message, "topic", topic, "partition", partition, "error", err.Error())
	}
}
