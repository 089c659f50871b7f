package record

import (
	"cmp"
	"maps"
	"slices"
)

// Txn is one producer's transaction in one partition.
type Txn struct {
	ProducerID int64
	// ProducerEpoch is the epoch of the transaction's latest data batch.
	ProducerEpoch int16
	FirstOffset   int64
	// Outcome is NoMarker while the transaction is open, and if it ended in doubt.
	Outcome Marker
}

// TxnTracker follows which transactions are open as a partition's batches go by.
// The zero value is ready to use. It is not safe for concurrent use.
//
// It applies the rules of Kafka's ProducerAppendInfo. A transactional data batch
// opens a transaction, even if the cleaner has removed all its records. Only a
// commit or abort marker ends it. An emptied marker (a control batch whose record
// the cleaner has removed) is ignored, because the cleaner empties a marker only
// after it has removed every batch of the transaction.
type TxnTracker struct {
	// Archived must be set if some of the transactions come from an archive, which
	// keeps batches that the cleaner has since removed from the broker. An emptied
	// marker then ends its producer's transaction in doubt. Left open, that
	// transaction would take the outcome of the producer's next one.
	Archived bool

	open map[int64]Txn
}

// Begin adds a transaction that was already open before the first batch.
func (t *TxnTracker) Begin(txn Txn) {
	if t.open == nil {
		t.open = map[int64]Txn{}
	}
	t.open[txn.ProducerID] = txn
}

// Apply takes the next batch, and returns the transaction that it ends, or nil.
// A malformed marker is an error that matches ErrCorrupt, and changes nothing.
func (t *TxnTracker) Apply(b Batch) (*Txn, error) {
	if !b.Control() {
		if b.Transactional() {
			first := b.BaseOffset()
			if txn, open := t.open[b.ProducerID()]; open {
				first = txn.FirstOffset
			}
			t.Begin(Txn{ProducerID: b.ProducerID(), ProducerEpoch: b.ProducerEpoch(), FirstOffset: first})
		}
		return nil, nil
	}
	marker, err := b.Marker()
	ends := marker != NoMarker || t.Archived && b.Count() == 0
	txn, open := t.open[b.ProducerID()]
	if err != nil || !open || !ends {
		return nil, err
	}
	t.Forget(txn.ProducerID)
	txn.Outcome = marker
	return &txn, nil
}

// Forget drops a producer's open transaction, for when its marker may be lost.
func (t *TxnTracker) Forget(producerID int64) { delete(t.open, producerID) }

// Open returns the open transactions, ordered by producer id.
func (t *TxnTracker) Open() []Txn {
	return slices.SortedFunc(maps.Values(t.open), func(a, b Txn) int { return cmp.Compare(a.ProducerID, b.ProducerID) })
}

// LastStable returns the first offset of the oldest open transaction, or end if
// that is lower.
func (t *TxnTracker) LastStable(end int64) int64 {
	for _, txn := range t.open {
		end = min(end, txn.FirstOffset)
	}
	return end
}
