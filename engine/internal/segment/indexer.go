package segment

import (
	"encoding/binary"

	"github.com/tierlog/tierlog/engine/record"
)

// Indexer builds the bytes of a segment's three indexes, by Kafka's rules. It
// only ever appends to them, so a copy of an Indexer stays valid.
type Indexer struct {
	Base int64
	// End is the offset past the last batch, and Size the position.
	End, Size int64
	// Newest is the greatest timestamp, and the batch that first reached it.
	Newest TimeEntry

	Offsets, Times, Txns []byte

	interval    int64
	indexedAt   int64 // the position in the last offset entry
	indexedTime int64 // the timestamp in the last time entry
}

// NewIndexer begins an empty segment. The interval is index.interval.bytes.
func NewIndexer(base int64, interval int) Indexer {
	return Indexer{
		Base: base, End: base, Newest: TimeEntry{record.NoTimestamp, base},
		interval: int64(interval), indexedTime: record.NoTimestamp,
	}
}

// Add indexes the next batch. It reads only the header.
func (x *Indexer) Add(b record.Batch) {
	if b.MaxTimestamp() > x.Newest.Timestamp {
		x.Newest = TimeEntry{b.MaxTimestamp(), b.LastOffset()}
	}
	if x.Size-x.indexedAt > x.interval {
		x.Offsets = binary.BigEndian.AppendUint32(x.Offsets, uint32(b.LastOffset()-x.Base))
		x.Offsets = binary.BigEndian.AppendUint32(x.Offsets, uint32(x.Size))
		x.indexedAt = x.Size
		x.Times, x.indexedTime = x.SealedTimes(), x.Newest.Timestamp
	}
	x.End, x.Size = b.NextOffset(), x.Size+int64(b.Size())
}

// SealedTimes is the time index of a rolled segment: Times, ending with Newest.
// It is valid until the next Add.
func (x *Indexer) SealedTimes() []byte {
	if x.Newest.Timestamp <= x.indexedTime {
		return x.Times
	}
	times := binary.BigEndian.AppendUint64(x.Times, uint64(x.Newest.Timestamp))
	return binary.BigEndian.AppendUint32(times, uint32(x.Newest.Offset-x.Base))
}

// Abort adds an entry to the transaction index.
func (x *Indexer) Abort(e TxnEntry) {
	x.Txns = binary.BigEndian.AppendUint16(x.Txns, 0)
	for _, field := range [...]int64{e.ProducerID, e.FirstOffset, e.LastOffset, e.LastStableOffset} {
		x.Txns = binary.BigEndian.AppendUint64(x.Txns, uint64(field))
	}
}

// Full reports whether an index has reached segment.index.bytes. The time index
// keeps room for the entry that a roll adds.
func (x *Indexer) Full(limit int) bool {
	return len(x.Offsets)+OffsetEntrySize > limit || len(x.Times)+2*TimeEntrySize > limit
}

// Resume loads the stored entries for offsets below end into a new Indexer. It reports false if
// they are incomplete or out of order. The caller then adds the batches from position Size on. The
// first of them must end at offset End-1, unless Size is 0.
func (x *Indexer) Resume(offsets, times, txns []byte, end int64) bool {
	if len(offsets)%OffsetEntrySize != 0 || len(times)%TimeEntrySize != 0 || len(txns)%TxnEntrySize != 0 {
		return false
	}
	for n := OffsetEntrySize; n <= len(offsets); n += OffsetEntrySize {
		e, err := ParseOffsetEntry(offsets[n-OffsetEntrySize:], x.Base)
		if err != nil || e.Offset < x.End || e.Position <= x.Size {
			return false
		}
		if e.Offset >= end {
			break
		}
		x.Offsets, x.End, x.Size, x.indexedAt = offsets[:n:n], e.Offset+1, e.Position, e.Position
	}
	for n := TimeEntrySize; n <= len(times); n += TimeEntrySize {
		e, err := ParseTimeEntry(times[n-TimeEntrySize:], x.Base)
		if err != nil || e.Timestamp <= x.Newest.Timestamp || e.Offset < x.Newest.Offset {
			return false
		}
		if e.Offset >= x.End {
			break
		}
		x.Times, x.Newest, x.indexedTime = times[:n:n], e, e.Timestamp
	}
	for n, next := TxnEntrySize, x.Base; n <= len(txns); n += TxnEntrySize {
		e, err := ParseTxnEntry(txns[n-TxnEntrySize:])
		if err != nil || e.LastOffset < next || e.FirstOffset < 0 || e.FirstOffset > e.LastOffset {
			return false
		}
		if e.LastOffset >= end {
			break
		}
		x.Txns, next = txns[:n:n], e.LastOffset+1
	}
	return true
}
