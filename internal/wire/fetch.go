package wire

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/tierlog/tierlog/internal/replay"
)

// AppendFetchAnswer appends one partition of a Fetch reply, of version 4 or later, to the reply's pieces and its
// last bytes b. The pieces refer to the batches, since a copy would double their memory.
func AppendFetchAnswer(pieces [][]byte, b []byte, version int16, w replay.Wanted) ([][]byte, []byte) {
	appendLen, noTags := kbin.AppendArrayLen, []byte(nil)
	if version >= 12 {
		appendLen, noTags = kbin.AppendCompactArrayLen, []byte{0}
	}
	b = kbin.AppendInt16(kbin.AppendInt32(b, w.Partition), w.ErrorCode)
	b = kbin.AppendInt64(kbin.AppendInt64(b, w.HighWatermark), w.LastStable)
	if version >= 5 {
		b = kbin.AppendInt64(b, w.Start)
	}
	b = appendLen(b, cmp.Or(len(w.Aborted), -1))
	for _, aborted := range w.Aborted {
		b = append(kbin.AppendInt64(kbin.AppendInt64(b, aborted.ProducerID), aborted.FirstOffset), noTags...)
	}
	if version >= 11 {
		b = kbin.AppendInt32(b, -1) // no preferred replica
	}
	// No batches are written as empty and not as null, which some clients cannot read.
	b = appendLen(b, w.Batches.Size())
	if len(w.Batches) > 0 {
		pieces, b = append(append(pieces, b), w.Batches...), b[len(b):]
	}
	return pieces, append(b, noTags...)
}
