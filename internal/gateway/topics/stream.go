package topics

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/tierlog/tierlog/engine/record"
)

const (
	// cursorCost is about what a cursor holds besides its read-ahead: two blocks.
	cursorCost = 512 << 10
	// maxChunk bounds one partition's part of a reply, whatever the client allows.
	maxChunk = 16 << 20

	// Closing a cursor wastes the rest of its block and its read-ahead. So when
	// cursors are short, streams take turns that are long enough to pay for that.
	turnBytes = 4 << 20
	turnTime  = 5 * time.Second

	// An unused stream gives its memory back after idleStream, or after
	// idleContended if others are waiting for it.
	idleStream    = 30 * time.Second
	idleContended = 2 * time.Second
	// stablePoll is the wait while an open transaction holds records back.
	stablePoll = 200 * time.Millisecond
)

var (
	errBelowStart = errors.New("the offset lies below the partition's start")
	errRecreated  = errors.New("the topic was made again, so the offset belongs to another history")
)

// ask is what a consumer wants of a partition.
type ask struct {
	offset    int64
	committed bool
}

// stream is one connection's read of one partition. It makes each chunk in the
// background, so that a store slower than the client's patience still gets it
// ready for a later fetch.
type stream struct {
	service   *Service
	topic     string
	partition int32
	wake      chan<- struct{}

	mu sync.Mutex
	// topicID is that of the history being read, until the consumer is told of another.
	topicID string
	sent    sentBatch
	// skippedMissing says that the consumer has gone on in a partition that was never archived.
	skippedMissing bool
	// heldAt is the last stable offset that the consumer was last logged to wait at.
	heldAt *int64

	ask     ask
	used    time.Time
	ready   *chunk
	offsets *record.Offsets // as last seen
	// stop is set while a chunk is being made, and kept belongs to that work then.
	stop context.CancelFunc
	kept *position
}

// position is a cursor that stands at offset, with a batch that it has read ahead.
// It holds one of the service's turns.
type position struct {
	reader  record.Reader
	cursor  record.Cursor
	offset  int64
	pending record.Batch
	// failure stands in for pending.
	failure error
	opened  time.Time
	sent    int
}

// want makes sure that a chunk for a is ready or on its way.
func (st *stream) want(a ask, limit int64) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.used = time.Now(); a != st.ask {
		st.ask = a
		st.abandon()
	}
	st.begin(limit)
}

// anticipate begins the chunk that follows one which has just been sent whole, so
// that it is made while the consumer works. That is a guess, so it takes only
// memory that nobody needs.
func (st *stream) anticipate(limit int64) {
	st.mu.Lock()
	defer st.mu.Unlock()
	s := st.service
	if st.kept != nil && !s.contended() && s.replies.inUse() < s.replies.size/2 {
		st.ask.offset = st.kept.offset
		st.begin(limit)
	}
}

// begin makes a chunk for st.ask, unless one is ready or on its way. It needs mu.
func (st *stream) begin(limit int64) {
	if st.ready != nil || st.stop != nil {
		return
	}
	s := st.service
	ctx, stop := context.WithCancel(s.life)
	at, a := st.kept, st.ask
	st.stop, st.kept = stop, nil
	s.running.Go(func() {
		defer stop()
		c, at := st.make(ctx, at, a, min(limit, maxChunk, s.replies.size/8))
		st.mu.Lock()
		defer st.mu.Unlock()
		if ctx.Err() != nil {
			s.release(&c)
			s.drop(at)
			return
		}
		st.stop, st.kept, st.ready, st.used = nil, at, &c, time.Now()
		st.signal()
	})
}

func (st *stream) signal() {
	select {
	case st.wake <- struct{}{}:
	default:
	}
}

// abandon gives up the chunk that is ready or on its way. It needs mu.
func (st *stream) abandon() {
	if st.stop != nil {
		st.stop()
	}
	if st.ready != nil {
		st.service.release(st.ready)
	}
	st.stop, st.ready = nil, nil
}

// clear gives back all that the stream holds. It needs mu.
func (st *stream) clear() {
	st.abandon()
	st.service.drop(st.kept)
	st.kept = nil
}

// make returns a chunk with at least one batch, or an error. It waits for records
// without holding memory.
func (st *stream) make(ctx context.Context, at *position, a ask, limit int64) (chunk, *position) {
	s := st.service
	for from := a.offset; ; {
		reader, key, err := s.reader(ctx, st.topic, st.partition)
		c := chunk{err: err}
		if err == nil {
			c.offsets, c.err = reader.Offsets(ctx)
		}
		if c.err == nil {
			st.mu.Lock()
			if st.topicID = cmp.Or(st.topicID, key.id.TopicID); st.topicID != key.id.TopicID {
				c.err = errRecreated
			}
			st.offsets = new(c.offsets)
			st.mu.Unlock()
		}
		end := visibleEnd(c.offsets, a.committed)
		if at != nil && (at.reader != reader || at.offset != from || c.err != nil || from >= end) {
			s.drop(at)
			at = nil
		}
		switch {
		case c.err != nil:
		case key.missing:
			if c.err = st.meetMissingPartition(); c.err == nil {
				c.err = waitFor(ctx, reader, c.offsets, from)
			}
		case from < c.offsets.Start:
			c.err = s.belowStart(ctx, key)
		case from >= end:
			if from < c.offsets.HighWatermark {
				st.noteHeldBack(c.offsets)
			}
			// A consumer ahead of the archive waits for it, too.
			if from > c.offsets.HighWatermark {
				c.err = st.checkHistory(ctx, reader, c.offsets, from, nil)
			}
			if c.err == nil {
				c.err = waitFor(ctx, reader, c.offsets, from)
			}
		default:
			from, at = st.read(ctx, &c, reader, at, ask{from, a.committed}, limit)
			if c.err == nil && len(c.data) == 0 && from < end {
				// Compaction has left nothing up to the end, or an election has moved
				// that end back. So the next read begins at the same offset.
				c.err = waitFor(ctx, reader, c.offsets, end)
			}
		}
		if c.err != nil || len(c.data) > 0 {
			s.failed(key, c.err)
			return c, at
		}
	}
}

// noteHeldBack logs once that a consumer waits at an open transaction. If the topic
// is no longer being archived, nothing will ever end that transaction.
func (st *stream) noteHeldBack(offsets record.Offsets) {
	st.mu.Lock()
	noted := st.heldAt != nil && *st.heldAt == offsets.LastStable
	st.heldAt = &offsets.LastStable
	st.mu.Unlock()
	if !noted {
		st.service.warn("a read_committed consumer waits at an open transaction", st.topic, st.partition,
			fmt.Errorf("offsets %d to %d are held back until its marker is archived; isolation.level=read_uncommitted reads them", offsets.LastStable, offsets.HighWatermark-1))
	}
}

func waitFor(ctx context.Context, reader record.Reader, offsets record.Offsets, offset int64) error {
	brief, cancel := context.WithTimeout(ctx, catalogAge)
	defer cancel()
	var err error
	if offset >= offsets.HighWatermark {
		err = reader.Wait(brief, offset)
	} else {
		select {
		case <-brief.Done():
		case <-time.After(stablePoll):
		}
	}
	if brief.Err() != nil {
		return ctx.Err()
	}
	return err
}

// read fills c, and returns the offset that it got to and the cursor to keep.
func (st *stream) read(ctx context.Context, c *chunk, reader record.Reader, at *position, a ask, limit int64) (int64, *position) {
	s := st.service
	// The turn comes first: whoever holds reply memory must not wait for one.
	if at == nil {
		if at, c.err = s.open(ctx, reader, a.offset); c.err != nil {
			return a.offset, nil
		}
	}
	at.peek(ctx)
	if at.pending != nil {
		if c.err = st.checkHistory(ctx, reader, c.offsets, a.offset, at.pending); c.err != nil {
			s.drop(at)
			return a.offset, nil
		}
	}
	// The first batch goes whole, so it is paid for whole.
	limit = max(limit, min(int64(len(at.pending)), s.replies.size))
	if c.err = s.replies.take(ctx, limit); c.err != nil {
		return a.offset, at
	}
	defer func() {
		c.held = min(limit, int64(cap(c.data)))
		s.replies.give(limit - c.held)
	}()
	end := visibleEnd(c.offsets, a.committed)
	transactional, sound := st.copy(ctx, c, at, end, limit)
	if a.committed && transactional {
		if c.aborted, c.err = reader.Aborted(ctx, a.offset, at.offset); c.err != nil {
			c.data = nil
		} else {
			c.hideDoubts()
		}
	}
	at.sent += len(c.data)
	turnOver := s.turns.contended() && (at.sent >= turnBytes || time.Since(at.opened) >= turnTime)
	if sound && at.offset < end && !turnOver {
		return at.offset, at
	}
	s.drop(at)
	return at.offset, nil
}

// copy takes whole batches below end, the first of any size. What precedes an
// error or a gap is sent first. The cursor is not sound afterwards.
func (st *stream) copy(ctx context.Context, c *chunk, at *position, end, limit int64) (transactional, sound bool) {
	for at.offset < end {
		at.peek(ctx)
		err := at.failure
		at.failure = nil
		gap, lost := errors.AsType[*record.GapError](err)
		switch {
		case err != nil && len(c.data) > 0:
			return transactional, false
		case lost:
			if c.err = st.meetGap(err); c.err != nil {
				return false, false
			}
			at.offset = gap.To
			continue
		case err == io.EOF, err == nil && at.pending.NextOffset() > end: //nolint:errorlint // A dropped connection may wrap io.EOF.
			return transactional, false
		case err != nil:
			c.err = err
			return false, false
		case len(c.data) > 0 && int64(len(c.data)+len(at.pending)) > limit:
			return transactional, true
		}
		if c.data == nil {
			// Size it by this batch's bytes for each offset, to spare copies and waste.
			perOffset := int64(len(at.pending))/(at.pending.NextOffset()-at.pending.BaseOffset()) + 1
			c.data = st.service.newBuffer(min(limit, min(end-at.offset, limit)*perOffset))
		}
		c.data = append(c.data, at.pending...)
		transactional = transactional || at.pending.Transactional()
		at.offset, at.pending = at.pending.NextOffset(), nil
	}
	return transactional, true
}

func (at *position) peek(ctx context.Context) {
	if at.pending == nil && at.failure == nil {
		at.pending, at.failure = at.cursor.Next(ctx)
	}
}

// open waits for a turn, and opens a cursor at offset.
func (s *Service) open(ctx context.Context, reader record.Reader, offset int64) (*position, error) {
	if err := s.turns.take(ctx, 1); err != nil {
		return nil, err
	}
	cursor, err := reader.Read(ctx, offset)
	if err != nil {
		s.turns.give(1)
		return nil, err
	}
	return &position{reader: reader, cursor: cursor, offset: offset, opened: time.Now()}, nil
}

// drop closes a cursor, if there is one, and ends its turn.
func (s *Service) drop(at *position) {
	if at != nil {
		_ = at.cursor.Close()
		s.turns.give(1)
	}
}
