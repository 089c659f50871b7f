package record

import (
	"encoding/binary"
	"fmt"
)

// Marker is the outcome of a transaction, which a control batch records.
type Marker uint8

// The outcomes. These are not the numbers that Kafka stores.
const (
	// NoMarker is the result for a data batch, a control batch that the cleaner has
	// emptied, or one of another type.
	NoMarker Marker = iota
	Abort
	Commit
)

// A control record's key is a 16-bit version and a 16-bit type.
const (
	controlKeySize = 4
	controlAbort   = 0
	controlCommit  = 1
)

func (m Marker) String() string {
	switch m {
	case NoMarker:
		return "none"
	case Abort:
		return "abort"
	case Commit:
		return "commit"
	}
	return fmt.Sprintf("marker %d", uint8(m))
}

// Marker returns the outcome that the batch gives its producer's transaction.
func (b Batch) Marker() (Marker, error) {
	if !b.Control() {
		return NoMarker, nil
	}
	for r, err := range b.Records() {
		if err != nil {
			return NoMarker, err
		}
		if len(r.Key) < controlKeySize || int16(binary.BigEndian.Uint16(r.Key)) < 0 {
			return NoMarker, damagef("the control batch at offset %d has a malformed key", b.BaseOffset())
		}
		switch binary.BigEndian.Uint16(r.Key[2:]) {
		case controlAbort:
			return Abort, nil
		case controlCommit:
			return Commit, nil
		}
	}
	return NoMarker, nil
}

// AppendMarker appends the control batch that ends the transaction of
// opts.Producer. As in Kafka it is transactional, is not compressed and has no
// sequence number, whatever opts says. It panics unless m is Abort or Commit.
func AppendMarker(dst []byte, m Marker, timestamp int64, opts BatchOptions) []byte {
	var key [controlKeySize]byte
	switch m {
	case Abort:
		key[3] = controlAbort
	case Commit:
		key[3] = controlCommit
	default:
		panic("record: AppendMarker needs Abort or Commit")
	}
	var value [6]byte // version 0, coordinator epoch 0
	if p := opts.Producer; p != nil {
		opts.Producer = &Producer{ID: p.ID, Epoch: p.Epoch, Sequence: -1}
	}
	records := []Record{{Timestamp: timestamp, Key: key[:], Value: value[:]}}
	start := len(dst)
	dst = appendRecords(appendHeader(dst, records, attrTransactional|attrControl, opts), records)
	Batch(dst[start:]).seal()
	return dst
}
