package consume

import (
	"container/heap"
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
)

// Sort is the order in which the partitions' records are printed. Each partition's are always in order of offset.
type Sort string

// The orders.
const (
	ByPartition Sort = "partition"
	ByTime      Sort = "time"
	Unsorted    Sort = "none"
)

const (
	// parallelStreams bounds the partitions that are read at a time. Each has a cursor, and a few chunks.
	parallelStreams = 16
	// A stream of more than largeStream bytes counts as largeSlots, so that its share of the read-ahead allows large requests.
	largeStream, largeSlots = 32 << 20, 4
	chunkSize               = 256 << 10
	queuedChunks            = 3
	// mergeBytes is what the chunks of all partitions take together while they are merged.
	mergeBytes = 48 << 20
)

func (s *stream) slots() int64 {
	if s.bytes > largeStream {
		return largeSlots
	}
	return 1
}

// sendTo returns a reading's emit function.
func sendTo(ctx context.Context, queue chan<- *chunk) func(*chunk) bool {
	return func(k *chunk) bool {
		select {
		case queue <- k:
			return true
		case <-ctx.Done():
			return false
		}
	}
}

// readInto reads a whole stream.
func (c *Consumer) readInto(ctx context.Context, s *stream, queue chan<- *chunk) {
	(&reading{Consumer: c, stream: s, chunkSize: chunkSize, queue: queue, emit: sendTo(ctx, queue)}).run(ctx)
}

// printByPartition reads ahead in the partitions that follow the one that is being printed.
func (c *Consumer) printByPartition(ctx context.Context, readers *sync.WaitGroup) error {
	free := int64(parallelStreams)
	if c.Count > 0 && c.Filter.selectsAll() {
		free = 1 // the first may have enough
	}
	var queues []chan *chunk
	for i := range c.streams {
		for len(queues) < len(c.streams) && free > 0 {
			s, queue := c.streams[len(queues)], make(chan *chunk, queuedChunks)
			queues, free = append(queues, queue), free-s.slots()
			readers.Go(func() {
				defer close(queue)
				c.readInto(ctx, s, queue)
			})
		}
		if err := c.printAll(ctx, queues[i]); err != nil {
			return err
		}
		free += c.streams[i].slots()
	}
	return nil
}

func (c *Consumer) printUnsorted(ctx context.Context, readers *sync.WaitGroup) error {
	queue := make(chan *chunk, parallelStreams)
	readers.Go(func() {
		defer close(queue)
		var streams sync.WaitGroup
		defer streams.Wait()
		slots := semaphore.NewWeighted(parallelStreams)
		for _, s := range c.streams {
			if slots.Acquire(ctx, s.slots()) != nil {
				return
			}
			streams.Go(func() {
				defer slots.Release(s.slots())
				c.readInto(ctx, s, queue)
			})
		}
	})
	return c.printAll(ctx, queue)
}

// printByTime always prints the earliest of the partitions' next records.
func (c *Consumer) printByTime(ctx context.Context, readers *sync.WaitGroup) error {
	slots := semaphore.NewWeighted(parallelStreams)
	var heads merging
	for i, s := range c.streams {
		queue := make(chan *chunk, 1)
		heads = append(heads, &head{order: i, queue: queue})
		readers.Go(func() {
			defer close(queue)
			if len(c.streams) <= parallelStreams {
				c.readInto(ctx, s, queue)
			} else {
				c.readInTurns(ctx, s, slots, queue)
			}
		})
	}
	waiting := heads
	for heads = nil; ; {
		for _, h := range waiting {
			if more, err := c.advance(ctx, h); err != nil {
				return err
			} else if more {
				heap.Push(&heads, h)
			}
		}
		for waiting = nil; len(waiting) == 0; {
			if len(heads) == 0 {
				return nil
			}
			h := heads[0]
			if err := c.printLines(h.chunk, h.next, h.next+1); err != nil {
				return err
			}
			if h.next++; h.next < len(h.chunk.lines) {
				heap.Fix(&heads, 0)
			} else {
				waiting = merging{heap.Pop(&heads).(*head)}
			}
		}
	}
}

// readInTurns is readInto for one of many streams that must all be open. It has a cursor only while it
// has a slot, and fills one chunk each time.
func (c *Consumer) readInTurns(ctx context.Context, s *stream, slots *semaphore.Weighted, queue chan<- *chunk) {
	var ready []*chunk
	r := &reading{Consumer: c, stream: s, chunkSize: mergeBytes / 3 / len(c.streams), queue: queue, emit: func(k *chunk) bool {
		ready = append(ready, k)
		return false
	}}
	for ended := false; !ended && slots.Acquire(ctx, 1) == nil; ready = nil {
		ended = r.run(ctx)
		slots.Release(1)
		for _, k := range ready {
			sendTo(ctx, queue)(k)
		}
	}
}

// head is a stream's next line in a merge.
type head struct {
	order int
	queue <-chan *chunk
	chunk *chunk
	next  int
}

// advance moves to the stream's next chunk that has a line, if there is one.
func (c *Consumer) advance(ctx context.Context, h *head) (more bool, err error) {
	for err == nil {
		if h.chunk != nil {
			if err := c.finish(h.chunk); err != nil {
				return false, err
			}
		}
		h.chunk, err = c.receive(ctx, h.queue)
		h.next = 0
		if h.chunk == nil || len(h.chunk.lines) > 0 {
			break
		}
	}
	return h.chunk != nil, err
}

// merging is a heap of heads.
type merging []*head

func (m merging) Len() int      { return len(m) }
func (m merging) Swap(i, j int) { m[i], m[j] = m[j], m[i] }
func (m *merging) Push(h any)   { *m = append(*m, h.(*head)) }

func (m merging) Less(i, j int) bool {
	a, b := m[i].chunk.lines[m[i].next].timestamp, m[j].chunk.lines[m[j].next].timestamp
	return a < b || a == b && m[i].order < m[j].order
}

func (m *merging) Pop() any {
	last := (*m)[len(*m)-1]
	*m = (*m)[:len(*m)-1]
	return last
}
