package topics

import (
	"slices"

	"github.com/tierlog/tierlog/engine/record"
)

// pooledBuffer is the smallest buffer that is worth reusing.
const pooledBuffer = 256 << 10

// chunk is one partition's part of a reply.
type chunk struct {
	data    []byte
	aborted []record.AbortedTxn
	offsets record.Offsets
	err     error
	// charged is how much of the replies' budget it has taken.
	charged int64
}

// newBuffer reuses only a buffer of exactly that size, because the budget was charged
// for no more. A consumer that is catching up asks for the same size each time.
func (s *Service) newBuffer(size int64) []byte {
	if size >= pooledBuffer {
		if old, ok := s.buffers.Get().(*[]byte); ok && int64(cap(*old)) == size {
			return (*old)[:0]
		}
	}
	return make([]byte, 0, size)
}

// release frees a chunk's memory. Nothing may use its data afterwards.
func (s *Service) release(c *chunk) {
	if cap(c.data) >= pooledBuffer {
		s.buffers.Put(new(c.data))
	}
	s.replies.release(c.charged)
}

// cutAfterInDoubt ends the chunk after a transaction in doubt, which is sent as aborted
// but has no abort marker. A client drops the producer's batches until it sees that
// marker or the reply ends, so it would also drop the producer's later, committed ones.
func (c *chunk) cutAfterInDoubt() {
	for position := 0; position < len(c.data); position += record.Batch(c.data[position:]).Size() {
		base := record.Batch(c.data[position:]).BaseOffset()
		ended := func(t record.AbortedTxn) bool { return t.InDoubt && t.LastOffset < base }
		if position == 0 {
			c.aborted = slices.DeleteFunc(c.aborted, func(t record.AbortedTxn) bool { return t.LastOffset < base })
		} else if slices.ContainsFunc(c.aborted, ended) {
			c.data = c.data[:position]
			return
		}
	}
}

// within returns the whole batches that fit in limit. As in Kafka, the first batch
// of a reply is returned even if it is larger.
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
