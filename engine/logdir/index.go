package logdir

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/tierlog/tierlog/engine/internal/segment"
	"github.com/tierlog/tierlog/engine/record"
)

// OffsetEntry is an entry of a .index file: the batches that were appended at
// Position, usually one, end with Offset.
type OffsetEntry struct {
	Offset   int64
	Position int64
}

// TimeEntry is an entry of a .timeindex file: the segment's greatest timestamp
// so far, and an offset in the batch that first reached it.
type TimeEntry struct {
	Timestamp int64
	Offset    int64
}

// TxnEntry is an entry of a .txnindex file: one aborted transaction.
type TxnEntry struct {
	ProducerID  int64
	FirstOffset int64
	// LastOffset is the offset of the abort marker.
	LastOffset int64
	// LastStableOffset is the partition's, once the marker was written.
	LastStableOffset int64
}

// ReadOffsetIndex yields the entries of a segment's .index file, up to any
// preallocated zeros. A torn or impossible entry ends it with an error that
// matches record.ErrCorrupt.
func ReadOffsetIndex(r io.Reader, baseOffset int64) iter.Seq2[OffsetEntry, error] {
	return readIndex(r, segment.OffsetEntrySize, func(b []byte) (OffsetEntry, error) {
		e, err := segment.ParseOffsetEntry(b, baseOffset)
		return OffsetEntry(e), err
	})
}

// ReadTimeIndex is ReadOffsetIndex for a .timeindex file.
func ReadTimeIndex(r io.Reader, baseOffset int64) iter.Seq2[TimeEntry, error] {
	return readIndex(r, segment.TimeEntrySize, func(b []byte) (TimeEntry, error) {
		e, err := segment.ParseTimeEntry(b, baseOffset)
		return TimeEntry(e), err
	})
}

// ReadTxnIndex is ReadOffsetIndex for a .txnindex file.
func ReadTxnIndex(r io.Reader) iter.Seq2[TxnEntry, error] {
	return readIndex(r, segment.TxnEntrySize, func(b []byte) (TxnEntry, error) {
		e, err := segment.ParseTxnEntry(b)
		return TxnEntry(e), err
	})
}

func readIndex[E OffsetEntry | TimeEntry | TxnEntry](r io.Reader, size int, parse func([]byte) (E, error)) iter.Seq2[E, error] {
	return func(yield func(E, error) bool) {
		buffered, b := bufio.NewReader(r), make([]byte, size)
		for pos := 0; ; pos += size {
			var entry E
			n, err := io.ReadFull(buffered, b)
			switch {
			case errors.Is(err, io.EOF), err == nil && segment.Unused(b):
				return
			case errors.Is(err, io.ErrUnexpectedEOF):
				err = fmt.Errorf("%w: the entry at position %d has %d of its %d bytes: %w", record.ErrCorrupt, pos, n, size, err)
			case err == nil:
				entry, err = parse(b)
				if err != nil {
					err = fmt.Errorf("%w: the entry at position %d: %w", record.ErrCorrupt, pos, err)
				}
			}
			if !yield(entry, err) || err != nil {
				return
			}
		}
	}
}
