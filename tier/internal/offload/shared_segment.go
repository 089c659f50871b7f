package offload

import (
	"sync"
	"sync/atomic"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/tier/internal/pagecache"
)

// sharedSegment is a segment that several extents are read from. It is closed with its last user.
type sharedSegment struct {
	logdir.Segment
	users atomic.Int32
	// uncached is what was not in the page cache before the segment was read.
	uncached pagecache.Absent
}

// use returns a user's segment, which may be closed more than once.
func (s *sharedSegment) use() logdir.Segment {
	s.users.Add(1)
	return usedSegment{s.Segment, sync.OnceValue(func() error {
		if s.users.Add(-1) > 0 {
			return nil
		}
		s.uncached.Evict()
		return s.Close()
	})}
}

type usedSegment struct {
	logdir.Segment
	close func() error
}

func (s usedSegment) Close() error { return s.close() }
