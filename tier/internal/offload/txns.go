package offload

import (
	"slices"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// extentTxns sorts the transactions that end in one extent into those that the
// extent's index stores and those that the manifest stores.
type extentTxns struct {
	tracker record.TxnTracker
	// inherited are the open transactions that began before the extent.
	inherited []manifest.OpenTxn
	// unconfirmed are the inherited transactions of which no batch has been seen on
	// the replica yet. The cleaner may have removed their markers.
	unconfirmed []manifest.OpenTxn
	// crossing are the ended transactions that began before the extent, or are in doubt.
	crossing []manifest.Txn
}

func newExtentTxns(open []manifest.OpenTxn) *extentTxns {
	t := &extentTxns{tracker: record.TxnTracker{Archived: true}}
	for _, txn := range open {
		t.tracker.Begin(record.Txn{ProducerID: txn.ProducerID, FirstOffset: txn.First})
	}
	t.inherited, t.unconfirmed = t.open(), t.open()
	return t
}

// apply takes the next batch. It returns the transaction that the batch aborts,
// if that began in this extent.
func (t *extentTxns) apply(batch record.Batch) (*record.Txn, error) {
	if batch.Transactional() && !batch.Control() {
		t.confirm(batch.ProducerID())
	}
	txn, err := t.tracker.Apply(batch)
	if txn == nil {
		return nil, err
	}
	inherited := t.removeInherited(txn.ProducerID)
	switch {
	case inherited || txn.Outcome == record.NoMarker:
		t.crossing = append(t.crossing, manifest.Txn{ProducerID: txn.ProducerID, First: txn.FirstOffset, Last: batch.LastOffset(), Outcome: manifest.OutcomeOf(txn.Outcome)})
	case txn.Outcome == record.Abort:
		return txn, nil
	}
	return nil, nil
}

// confirm records that the replica has a batch of the producer's open transaction.
func (t *extentTxns) confirm(producer int64) { t.unconfirmed = without(t.unconfirmed, producer) }

// endInDoubt ends an inherited transaction whose marker may have been in the hole
// that begins at offset.
func (t *extentTxns) endInDoubt(txn manifest.OpenTxn, offset int64) {
	t.tracker.Forget(txn.ProducerID)
	t.removeInherited(txn.ProducerID)
	t.crossing = append(t.crossing, manifest.Txn{ProducerID: txn.ProducerID, First: txn.First, Last: offset, Outcome: manifest.InDoubt})
}

func (t *extentTxns) removeInherited(producer int64) (found bool) {
	before := len(t.inherited)
	t.inherited, t.unconfirmed = without(t.inherited, producer), without(t.unconfirmed, producer)
	return len(t.inherited) < before
}

// without leaves txns unchanged, so that a caller may be ranging over it.
func without(txns []manifest.OpenTxn, producer int64) []manifest.OpenTxn {
	i := slices.IndexFunc(txns, func(txn manifest.OpenTxn) bool { return txn.ProducerID == producer })
	if i < 0 {
		return txns
	}
	return slices.Concat(txns[:i], txns[i+1:])
}

func (t *extentTxns) open() (open []manifest.OpenTxn) {
	for _, txn := range t.tracker.Open() {
		open = append(open, manifest.OpenTxn{ProducerID: txn.ProducerID, First: txn.FirstOffset})
	}
	return open
}
