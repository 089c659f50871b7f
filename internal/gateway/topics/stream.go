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
	// cursorCost is about the memory of a cursor without its read-ahead: two blocks.
	cursorCost = 512 << 10
	// maxChunk bounds one partition's part of a reply, whatever the client allows.
	maxChunk = 16 << 20

	// Closing a cursor wastes the rest of its block and its read-ahead. So when
	// others wait for a cursor slot, a stream first keeps its own for this many bytes or this long.
	slotBytes = 4 << 20
	slotTime  = 5 * time.Second

	// An unused stream gives its memory back after idleStream, or after
	// idleContended if others are waiting for it.
	idleStream    = 30 * time.Second
	idleContended = 2 * time.Second
	// stablePoll is the wait while an open transaction holds records back.
	stablePoll = 200 * time.Millisecond
)

var (
	errBelowStart = errors.New("the offset is below the partition's start")
	errRecreated  = errors.New("the topic was deleted and re-created, so the offset belongs to the old topic")
)

// fetchAt is where a consumer fetches, and whether it is read_committed.
type fetchAt struct {
	offset    int64
	committed bool
}

// stream is one connection's read of one partition. It builds each chunk in the
// background, so if the store takes longer than fetch.max.wait.ms, a later fetch
// still gets the chunk.
type stream struct {
	service   *Service
	topic     string
	partition int32
	wake      chan<- struct{}

	mu sync.Mutex
	// topicID is the id being read. It is reset once the consumer has been sent errRecreated.
	topicID string
	sent    sentBatch
	// skippedMissing says that the consumer has already skipped the gap of a partition that was never archived.
	skippedMissing bool
	// heldAt is the last stable offset at which noteHeldBack last logged.
	heldAt *int64

	fetch   fetchAt
	used    time.Time
	ready   *chunk
	offsets *record.Offsets // as last seen
	// stop cancels the chunk that is being built. Meanwhile that goroutine has the cursor, and kept is nil.
	stop context.CancelFunc
	kept *position
}

// position is an open cursor at offset, with the next batch if that was already read.
// It takes one of the service's cursor slots.
type position struct {
	reader  record.Reader
	cursor  record.Cursor
	offset  int64
	pending record.Batch
	// failure is the error from reading pending.
	failure error
	opened  time.Time
	sent    int
}

// want makes sure that a chunk for fetch is ready or being built.
func (st *stream) want(fetch fetchAt, limit int64) {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.used = time.Now()
	if fetch != st.fetch {
		st.fetch = fetch
		st.abandon()
	}
	st.begin(limit)
}

// prefetch starts on the next chunk after one was sent in full, so that it is built
// while the consumer works. The consumer may never ask for it, so it takes only spare memory.
func (st *stream) prefetch(limit int64) {
	st.mu.Lock()
	defer st.mu.Unlock()
	s := st.service
	if st.kept != nil && !s.contended() && s.replies.inUse() < s.replies.size/2 {
		st.fetch.offset = st.kept.offset
		st.begin(limit)
	}
}

// begin starts a chunk for st.fetch, unless one is ready or being built. The caller holds mu.
func (st *stream) begin(limit int64) {
	if st.ready != nil || st.stop != nil {
		return
	}
	s := st.service
	ctx, stop := context.WithCancel(s.life)
	at, fetch := st.kept, st.fetch
	st.stop, st.kept = stop, nil
	s.running.Go(func() {
		defer stop()
		c, at := st.build(ctx, at, fetch, min(limit, maxChunk, s.replies.size/8))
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

// abandon discards the chunk that is ready or being built. The caller holds mu.
func (st *stream) abandon() {
	if st.stop != nil {
		st.stop()
	}
	if st.ready != nil {
		st.service.release(st.ready)
	}
	st.stop, st.ready = nil, nil
}

// clear frees the stream's chunk and cursor. The caller holds mu.
func (st *stream) clear() {
	st.abandon()
	st.service.drop(st.kept)
	st.kept = nil
}

// build returns a chunk with at least one batch or an error, and the cursor to keep.
// It uses no memory while it waits for records.
func (st *stream) build(ctx context.Context, at *position, fetch fetchAt, limit int64) (chunk, *position) {
	s := st.service
	for from := fetch.offset; ; {
		reader, key, err := s.reader(ctx, st.topic, st.partition)
		c := chunk{err: err}
		if err == nil {
			c.offsets, c.err = reader.Offsets(ctx)
		}
		if c.err == nil {
			st.mu.Lock()
			st.topicID = cmp.Or(st.topicID, key.id.TopicID)
			if st.topicID != key.id.TopicID {
				c.err = errRecreated
			}
			st.offsets = new(c.offsets)
			st.mu.Unlock()
		}
		end := visibleEnd(c.offsets, fetch.committed)
		if at != nil && (at.reader != reader || at.offset != from || c.err != nil || from >= end) {
			s.drop(at)
			at = nil
		}
		switch {
		case c.err != nil:
		case key.missing:
			c.err = st.reportMissingPartition()
			if c.err == nil {
				c.err = waitFor(ctx, reader, c.offsets, from)
			}
		case from < c.offsets.Start:
			c.err = s.belowStart(ctx, key)
		case from >= end:
			if from < c.offsets.HighWatermark {
				st.noteHeldBack(c.offsets)
			}
			// A consumer that is ahead of the archive waits too, unless an election replaced what it read.
			if from > c.offsets.HighWatermark {
				c.err = st.checkHistory(ctx, reader, c.offsets, from, nil)
			}
			if c.err == nil {
				c.err = waitFor(ctx, reader, c.offsets, from)
			}
		default:
			from, at = st.read(ctx, &c, reader, at, fetchAt{from, fetch.committed}, limit)
			if c.err == nil && len(c.data) == 0 && from < end {
				// Compaction has left nothing up to the end, or an election has moved
				// that end back. So the next read begins at the same offset.
				c.err = waitFor(ctx, reader, c.offsets, end)
			}
		}
		if c.err != nil || len(c.data) > 0 {
			s.reopenIfChanged(key, c.err)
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

// waitFor waits until offset may be readable, or until it is time to look the topic up again.
func waitFor(ctx context.Context, reader record.Reader, offsets record.Offsets, offset int64) error {
	brief, cancel := context.WithTimeout(ctx, lookupAge)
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
func (st *stream) read(ctx context.Context, c *chunk, reader record.Reader, at *position, fetch fetchAt, limit int64) (int64, *position) {
	s := st.service
	// Take a cursor slot before reply memory; the other order can deadlock.
	if at == nil {
		at, c.err = s.open(ctx, reader, fetch.offset)
		if c.err != nil {
			return fetch.offset, nil
		}
	}
	at.peek(ctx)
	if at.pending != nil {
		c.err = st.checkHistory(ctx, reader, c.offsets, fetch.offset, at.pending)
		if c.err != nil {
			s.drop(at)
			return fetch.offset, nil
		}
	}
	// The first batch is sent even if it exceeds the limit, so take memory for all of it.
	limit = max(limit, min(int64(len(at.pending)), s.replies.size))
	c.err = s.replies.acquire(ctx, limit)
	if c.err != nil {
		return fetch.offset, at
	}
	defer func() {
		c.charged = min(limit, int64(cap(c.data)))
		s.replies.release(limit - c.charged)
	}()
	end := visibleEnd(c.offsets, fetch.committed)
	transactional, reusable := st.copy(ctx, c, at, end, limit)
	if fetch.committed && transactional {
		c.aborted, c.err = reader.Aborted(ctx, fetch.offset, at.offset)
		if c.err != nil {
			c.data = nil
		} else {
			c.cutAfterInDoubt()
		}
	}
	at.sent += len(c.data)
	yieldSlot := s.cursors.contended() && (at.sent >= slotBytes || time.Since(at.opened) >= slotTime)
	if reusable && at.offset < end && !yieldSlot {
		return at.offset, at
	}
	s.drop(at)
	return at.offset, nil
}

// copy adds whole batches below end to c, up to limit but at least one. If an error or a gap
// follows them, it returns the batches alone; the next fetch opens a new cursor and gets the error.
func (st *stream) copy(ctx context.Context, c *chunk, at *position, end, limit int64) (transactional, reusable bool) {
	for at.offset < end {
		at.peek(ctx)
		err := at.failure
		at.failure = nil
		gap, lost := errors.AsType[*record.GapError](err)
		switch {
		case err != nil && len(c.data) > 0:
			return transactional, false
		case lost:
			c.err = st.reportGap(err)
			if c.err != nil {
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
			// Estimate the size from this batch's bytes per offset, to avoid both regrowing and waste.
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

// open waits for a cursor slot, and opens a cursor at offset.
func (s *Service) open(ctx context.Context, reader record.Reader, offset int64) (*position, error) {
	if err := s.cursors.acquire(ctx, 1); err != nil {
		return nil, err
	}
	cursor, err := reader.Read(ctx, offset)
	if err != nil {
		s.cursors.release(1)
		return nil, err
	}
	return &position{reader: reader, cursor: cursor, offset: offset, opened: time.Now()}, nil
}

// drop closes a cursor, if there is one, and frees its slot.
func (s *Service) drop(at *position) {
	if at != nil {
		_ = at.cursor.Close()
		s.cursors.release(1)
	}
}
