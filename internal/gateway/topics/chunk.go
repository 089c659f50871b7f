package topics

import (
	"slices"

	"github.com/tierlog/tierlog/engine/record"
)

// pooledBuffer is the least size that is worth keeping for another chunk.
const pooledBuffer = 256 << 10

// chunk is one partition's part of a reply.
type chunk struct {
	data    []byte
	aborted []record.AbortedTxn
	offsets record.Offsets
	err     error
	// held is its share of the replies' budget.
	held int64
}

// newBuffer reuses only a buffer of just that size, as the budget was charged for
// no more. A consumer that is catching up asks for the same each time.
func (s *Service) newBuffer(size int64) []byte {
	if size >= pooledBuffer {
		if old, ok := s.buffers.Get().(*[]byte); ok && int64(cap(*old)) == size {
			return (*old)[:0]
		}
	}
	return make([]byte, 0, size)
}

// release takes back a chunk's memory. Nothing may use its data afterwards.
func (s *Service) release(c *chunk) {
	if cap(c.data) >= pooledBuffer {
		s.buffers.Put(new(c.data))
	}
	s.replies.give(c.held)
}

// hideDoubts ends the chunk before any batch that a transaction in doubt would
// hide wrongly. A client hides a producer's batches from a listed transaction's
// first offset up to an abort marker, within one reply, and such a transaction
// has no marker.
func (c *chunk) hideDoubts() {
	for position := 0; position < len(c.data); position += record.Batch(c.data[position:]).Size() {
		base := record.Batch(c.data[position:]).BaseOffset()
		over := func(t record.AbortedTxn) bool { return t.InDoubt && t.LastOffset < base }
		if position == 0 {
			c.aborted = slices.DeleteFunc(c.aborted, func(t record.AbortedTxn) bool { return t.LastOffset < base })
		} else if slices.ContainsFunc(c.aborted, over) {
			c.data = c.data[:position]
			return
		}
	}
}

// within returns the whole batches that fit in limit, and the first of any size
// if the reply has none yet.
func (c *chunk) within(limit int64, first bool) []byte {
	if int64(len(c.data)) <= limit {
		return c.data
	}
	var n int
	for n < len(c.data) {
		next := n + record.Batch(c.data[n:]).Size()
		if int64(next) > limit && (n > 0 || !first) {
			break
		}
		n = next
	}
	return c.data[:n]
}
