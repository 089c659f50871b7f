package offload

import (
	"cmp"
	"slices"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// tracker follows transactions through the batches of one extent.
type tracker struct {
	producers map[int64]openTxn
	// crossing are the finished transactions that began before the extent, or are in doubt.
	crossing []manifest.Txn
}

type openTxn struct {
	first int64
	// inherited says that it began before the extent.
	inherited bool
	// confirmed says that the replica still has some of it, and so its marker.
	confirmed bool
}

func newTracker(open []manifest.OpenTxn) *tracker {
	t := &tracker{producers: make(map[int64]openTxn, len(open))}
	for _, txn := range open {
		t.producers[txn.ProducerID] = openTxn{first: txn.First, inherited: true}
	}
	return t
}

// observe takes the next batch. It returns the transaction that the batch
// aborts, if that began in this extent.
func (t *tracker) observe(batch record.Batch) (*manifest.Txn, error) {
	if !batch.Transactional() && !batch.Control() {
		return nil, nil
	}
	producer := batch.ProducerID()
	txn, open := t.producers[producer]
	if !batch.Control() {
		if !open {
			txn.first = batch.BaseOffset()
		}
		txn.confirmed = true
		t.producers[producer] = txn
		return nil, nil
	}
	marker, err := batch.Marker()
	if err != nil || !open {
		return nil, err
	}
	ended := manifest.Txn{ProducerID: producer, First: txn.first, Last: batch.LastOffset()}
	switch {
	case marker == record.Commit:
		ended.Outcome = manifest.Committed
	case marker == record.Abort:
		ended.Outcome = manifest.Aborted
	case batch.Count() == 0:
		ended.Outcome = manifest.InDoubt // the cleaner has emptied the marker
	default:
		return nil, nil
	}
	delete(t.producers, producer)
	switch {
	case txn.inherited || ended.Outcome == manifest.InDoubt:
		t.crossing = append(t.crossing, ended)
	case ended.Outcome == manifest.Aborted:
		return &ended, nil
	}
	return nil, nil
}

// confirm records whether the replica still holds a transaction. If not, its
// marker may have stood in the hole that begins at offset.
func (t *tracker) confirm(producer int64, held bool, offset int64) {
	txn := t.producers[producer]
	if held {
		txn.confirmed = true
		t.producers[producer] = txn
		return
	}
	delete(t.producers, producer)
	t.crossing = append(t.crossing, manifest.Txn{ProducerID: producer, First: txn.first, Last: offset, Outcome: manifest.InDoubt})
}

func (t *tracker) unconfirmed() []manifest.OpenTxn {
	return t.list(func(txn openTxn) bool { return !txn.confirmed })
}

func (t *tracker) open() []manifest.OpenTxn {
	return t.list(func(openTxn) bool { return true })
}

// inherited lists the transactions from before the extent that are still open.
func (t *tracker) inherited() []manifest.OpenTxn {
	return t.list(func(txn openTxn) bool { return txn.inherited })
}

func (t *tracker) list(keep func(openTxn) bool) []manifest.OpenTxn {
	var out []manifest.OpenTxn
	for producer, txn := range t.producers {
		if keep(txn) {
			out = append(out, manifest.OpenTxn{ProducerID: producer, First: txn.first})
		}
	}
	slices.SortFunc(out, func(a, b manifest.OpenTxn) int { return cmp.Compare(a.ProducerID, b.ProducerID) })
	return out
}
