// Package topics knows the gateway's topics: which there are, where each partition is
// stored, and their saved configs. It is the catalog that package replay reads by.
//
// However many topics there are, repeated lookups cost the store a few requests a second.
// A store that cannot be reached is never reported as an unknown topic.
package topics

import (
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/internal/catalog"
	"github.com/tierlog/tierlog/internal/throttle"
	"github.com/tierlog/tierlog/tier"
)

// Options set up a Service.
type Options struct {
	// Dirs, if set, has the replicas that partitions continue into after their archive.
	Dirs *logdir.Dirs
	// Histories are served beside the current topics, by the names that they map from.
	Histories map[string]History
	Log       *throttle.Log
}

// Service is safe for concurrent use.
type Service struct {
	archive *tier.Archive
	opts    Options

	names    *refreshed[[]string]
	listing  *refreshed[[]Topic]
	topics   *refreshed[servedTopic]
	configs  *refreshed[[]Config]
	replicas *refreshed[map[string][]catalog.Replica]
	// early limits the lookups that go to the store before their topic's turn.
	early *rate.Limiter
	// firstListed is when List first succeeded, or nil.
	firstListed atomic.Pointer[time.Time]
}

// New returns a Service without contacting the store. It must be closed.
func New(archive *tier.Archive, opts Options) *Service {
	return &Service{
		archive: archive, opts: opts, early: rate.NewLimiter(1, 50),
		names: newRefreshed[[]string](), listing: newRefreshed[[]Topic](), topics: newRefreshed[servedTopic](),
		configs: newRefreshed[[]Config](), replicas: newRefreshed[map[string][]catalog.Replica](),
	}
}

// Close stops all lookups.
func (s *Service) Close() {
	s.listing.close()
	s.configs.close()
	s.topics.close()
	s.names.close()
	s.replicas.close()
}
