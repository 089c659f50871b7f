package replay

import (
	"context"
	"iter"
	"maps"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/memory"
	"github.com/tierlog/tierlog/tier"
)

const (
	// gather is how long a reply that has enough bytes waits for the other partitions.
	gather = 2 * time.Millisecond
	// recheck is how often a waiting fetch looks at its partitions' views, which takes no request.
	recheck = 100 * time.Millisecond
	// errorPause keeps a client that retries an error at once from doing so in a busy loop.
	errorPause = 250 * time.Millisecond
	// maxSessionRefreshes leaves other sessions their turn among maxRefreshes.
	maxSessionRefreshes = 64
	// refreshBytes is the memory counted for a refresh that is under way.
	refreshBytes = 16 << 10
)

// Request is one fetch.
type Request struct {
	// Partitions must exist, unless they have an ErrorCode already. Those are left alone.
	Partitions []Wanted
	// Committed means read_committed.
	Committed          bool
	MinBytes, MaxBytes int
	// Deadline is when to answer, even with nothing.
	Deadline time.Time
	// Software is the name that the client gave in ApiVersions, if any.
	Software string
}

// Wanted is one partition of a fetch, and its answer.
type Wanted struct {
	// PartitionID has no topic id if the name means whichever topic is current.
	tier.PartitionID
	MaxBytes int32
	Offset   int64
	// Below, unless 0, is the offset from which on no batch is sent.
	Below int64

	ErrorCode int16
	// Exhausted says that no batch is left between Offset and Below, but for a gap that is skipped.
	Exhausted bool
	// These offsets are -1 if they are not known.
	Start, LastStable, HighWatermark int64
	// Batches are shared with other consumers.
	Batches record.Batches
	Aborted []record.AbortedTxn

	position *position
}

// Session is one connection's reads. It takes one Fetch at a time.
type Session struct {
	service *Service
	address string
	client  *memory.Client
	began   time.Time
	wake    chan struct{}

	mu        sync.Mutex
	positions map[tier.PartitionID]*position
	// streaming are the positions that have a stream.
	streaming map[*position]struct{}
	// reads and refreshes count those that are under way.
	reads, refreshes int
	// lastFetch is when the last fetch began, counted from began. No two are equal.
	lastFetch time.Duration
	// Each kind of work goes on after the partition that last had its turn, so that none starves.
	nextRefresh, nextRead, nextSend int
}

// NewSession returns a session, which must be closed. address names its client in the log.
func (s *Service) NewSession(address string) *Session {
	return &Session{
		service: s, address: address, client: s.opts.Budget.NewClient(), began: time.Now(), wake: make(chan struct{}, 1),
		positions: map[tier.PartitionID]*position{}, streaming: map[*position]struct{}{},
	}
}

// Close frees the session's memory. A read that is under way frees its own when it ends.
func (ss *Session) Close() {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	ss.forget(func(*position) bool { return true })
}

func (ss *Session) forget(chosen func(*position) bool) {
	before := len(ss.positions)
	maps.DeleteFunc(ss.positions, func(_ tier.PartitionID, pos *position) bool {
		if chosen(pos) {
			ss.endStream(pos)
			return true
		}
		return false
	})
	ss.service.positions.Add((len(ss.positions) - before) * positionBytes)
}

func (ss *Session) signal() {
	select {
	case ss.wake <- struct{}{}:
	default:
	}
}

// Fetch fills in the answers of req.Partitions. It returns early, with what it has, if ctx ends.
// The claim is the memory of the batches: release it once they have been sent.
func (ss *Session) Fetch(ctx context.Context, req Request) *memory.Claim {
	began := time.Now()
	deadline := req.Deadline
	if refused := ss.begin(req); refused || deadline.Before(began.Add(gather)) {
		deadline = began.Add(gather)
	}
	for ctx.Err() == nil {
		p := ss.advance(req)
		enough := p.bytes > 0 && (p.bytes >= req.MinBytes || ss.client.Waiting())
		now := time.Now()
		if soon := now.Add(gather); enough && soon.Before(deadline) {
			deadline = soon
		}
		if paused := began.Add(errorPause); p.failed && paused.Before(deadline) {
			deadline = paused
		}
		if p.outOfRange || enough && !p.pending || !now.Before(deadline) {
			break
		}
		select {
		case <-ss.wake:
			// A look at every partition for each one that is loaded would take quadratic time.
			time.Sleep(min(time.Duration(len(req.Partitions)/256)*250*time.Microsecond, time.Until(deadline)))
		case <-time.After(min(recheck, deadline.Sub(now))):
		case <-ctx.Done():
		}
	}
	return ss.collect(req)
}

// begin finds each partition's position, and reports whether any partition is refused.
func (ss *Session) begin(req Request) (refused bool) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	ss.lastFetch = max(time.Since(ss.began), ss.lastFetch+1)
	var unknown []*Wanted
	for i := range req.Partitions {
		w := &req.Partitions[i]
		w.Start, w.LastStable, w.HighWatermark = -1, -1, -1
		if w.ErrorCode != 0 {
			refused = true
		} else if pos := ss.positions[w.PartitionID]; pos != nil {
			refused = !ss.name(w, pos) || refused
		} else {
			unknown = append(unknown, w)
		}
	}
	if len(unknown) > 0 && !ss.reserve(len(unknown)) {
		ss.service.opts.Log.Warn("consumers read more partitions than the gateway can follow: raise --memory-bytes", "")
		for _, w := range unknown {
			w.ErrorCode = kerr.ReplicaNotAvailable.Code
		}
		return refused
	}
	for _, w := range unknown {
		p := ss.service.partition(w.PartitionID)
		if ss.positions[p.id] == nil {
			ss.positions[p.id] = &position{partition: p, since: time.Since(ss.began)}
		} else { // it is asked for twice
			ss.service.positions.Add(-positionBytes)
		}
		refused = !ss.name(w, ss.positions[p.id]) || refused
	}
	return refused
}

// reserve counts n more positions, if the session may have them. If need be, it forgets
// those that the current fetch does not name.
func (ss *Session) reserve(n int) bool {
	quota := ss.service.positions
	try := func() bool {
		return int64((len(ss.positions)+n)*positionBytes) <= quota.Limit()/2 && quota.TryAdd(n*positionBytes)
	}
	if try() {
		return true
	}
	ss.forget(func(pos *position) bool { return pos.named != ss.lastFetch })
	return try()
}

// name notes that the current fetch asks for a position. It refuses one that is asked for twice.
func (ss *Session) name(w *Wanted, pos *position) bool {
	if pos.named == ss.lastFetch {
		w.ErrorCode = kerr.InvalidRequest.Code
		return false
	}
	pos.named, w.position = ss.lastFetch, pos
	if pos.stream != nil {
		for _, c := range pos.stream.chunks {
			if c.keep() {
				ss.leaveIdle(c)
			}
		}
	}
	return true
}

// keep reports whether the chunk has batches, and keeps the budget from taking them back.
func (c *chunk) keep() bool {
	if len(c.batches) > 0 && !c.claim.Busy() {
		c.drop()
	}
	return len(c.batches) > 0
}

// inTurn yields the partitions that have a position, from the given index on and round to it.
func (req Request) inTurn(first int) iter.Seq2[int, *Wanted] {
	return func(yield func(int, *Wanted) bool) {
		for n := range req.Partitions {
			i := (first + n) % len(req.Partitions)
			if w := &req.Partitions[i]; w.position != nil && !yield(i, w) {
				return
			}
		}
	}
}

// usableView returns the position's view, or nil if there is none as new as the session's interest in it.
func (ss *Session) usableView(pos *position) *view {
	if v := pos.partition.view.Load(); v != nil && v.checked.Sub(ss.began) >= pos.since {
		return v
	}
	return nil
}

// startRefreshes refreshes those of the request's partitions that are due, in the background.
func (ss *Session) startRefreshes(req Request) {
	s, now := ss.service, time.Now()
	for i, w := range req.inTurn(ss.nextRefresh) {
		if ss.refreshes >= maxSessionRefreshes {
			return
		}
		p, since := w.position.partition, ss.began.Add(w.position.since)
		if v := ss.usableView(w.position); v != nil && now.Before(v.due) || p.refreshing.Load() || p.refreshing.Swap(true) {
			continue
		}
		ss.refreshes, ss.nextRefresh = ss.refreshes+1, i+1
		if ss.usableView(w.position) == nil && len(req.Partitions) <= maxReads {
			ss.prefetch(p, w.Offset, ss.chunkBytes(int64(w.MaxBytes), len(req.Partitions)))
		}
		claim := s.opts.Budget.NewClaim()
		claim.Resize(refreshBytes)
		s.running.Go(func() {
			defer claim.Release()
			if s.refreshes.Acquire(s.life, 1) == nil {
				p.refreshIfNeeded(s.life, since)
				s.refreshes.Release(1)
			}
			p.refreshing.Store(false)
			ss.mu.Lock()
			defer ss.mu.Unlock()
			ss.refreshes--
			ss.signal()
		})
	}
}
