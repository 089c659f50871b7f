package topics

import (
	"slices"

	"github.com/tierlog/tierlog/engine/record"
)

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
