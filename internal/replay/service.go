// Package replay answers consumers' fetches and seeks from an archive, within a memory budget.
// It knows nothing of connections or of the wire, and sends batches exactly as they are stored.
//
// All consumers share one view of each partition's offsets, which is refreshed only while one of
// them asks, and ever more rarely while it does not change. A consumer that is caught up therefore
// costs no goroutine and no request of its own. One that is behind gets chunks: each is located in
// the index, admitted by the budget at its exact size, and only then read.
//
// A store that cannot be reached is always a retriable error. It is never reported as
// an unknown topic or an offset out of range, because clients would then skip records.
package replay

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tierlog/tierlog/internal/catalog"
	"github.com/tierlog/tierlog/internal/memory"
	"github.com/tierlog/tierlog/internal/throttle"
	"github.com/tierlog/tierlog/tier"
)

const (
	// maxRefreshes bounds the partitions whose offsets are being loaded.
	maxRefreshes = 128
	// maxReplicaReads bounds the reads of local replicas, and separately their first whole scans.
	// A replica has no trusted index, so each may read one batch that was not admitted.
	maxReplicaReads = 4
)

// Catalog finds where a partition is stored.
type Catalog interface {
	// Open returns a partition's source, by what was known of its topic at most maxAge ago, or
	// as lately as it can afford if that is 0. It returns last, which may be nil, if that is still right.
	// The error matches tier.ErrNotArchived if there is no such partition. id is as the consumer's Wanted has it.
	Open(ctx context.Context, id tier.PartitionID, maxAge time.Duration, last *Source) (*Source, error)
}

// Source is an open partition.
type Source struct {
	// Partition has no Reader if it is neither archived nor in a log directory. It is then empty.
	catalog.Partition
	// Missing says that such a partition had records, so that it is a gap.
	Missing bool
	// scanned says that the replica has been read once, so its last stable offset is cheap to find.
	scanned atomic.Bool
}

// Options set up a Service. All but SkipGaps are required.
type Options struct {
	Catalog Catalog
	Budget  *memory.Budget
	// MaxRefreshInterval is the longest that a quiet partition's new records go unnoticed.
	MaxRefreshInterval time.Duration
	// SkipGaps continues after a gap. Otherwise a fetch fails there.
	SkipGaps bool
	// OnGap is called each time a consumer reaches a gap.
	OnGap func()
	Log   *throttle.Log
}

// Service is safe for concurrent use.
type Service struct {
	archive *tier.Archive
	opts    Options
	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup

	// positions is the memory for what sessions remember of their partitions.
	positions                             *memory.Quota
	refreshes, replicaReads, replicaScans *semaphore.Weighted

	mu         sync.Mutex
	partitions map[tier.PartitionID]*partition
}

// New returns a Service without contacting the store. It must be closed.
func New(archive *tier.Archive, opts Options) *Service {
	s := &Service{
		archive: archive, opts: opts, positions: opts.Budget.NewQuota(2), partitions: map[tier.PartitionID]*partition{},
		refreshes:    semaphore.NewWeighted(maxRefreshes),
		replicaReads: semaphore.NewWeighted(maxReplicaReads),
		replicaScans: semaphore.NewWeighted(maxReplicaReads),
	}
	s.life, s.end = context.WithCancel(context.Background())
	return s
}

// Close stops all reads. Close the sessions first.
func (s *Service) Close() {
	s.end()
	s.running.Wait()
}

// partition returns the state that all consumers of a partition share. It is kept for good,
// so callers must ask only for partitions that exist.
func (s *Service) partition(id tier.PartitionID) *partition {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.partitions[id]
	if p == nil {
		p = &partition{service: s, id: id}
		s.partitions[id] = p
	}
	return p
}
