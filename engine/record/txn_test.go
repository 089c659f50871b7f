package record

import (
	"errors"
	"slices"
	"testing"
)

// Without Archived, each case is what Kafka's ProducerAppendInfo.append does.
func TestOnlyACommitOrAbortMarkerEndsATransaction(t *testing.T) {
	at := func(offset int64) BatchOptions {
		return BatchOptions{BaseOffset: offset, Producer: &Producer{ID: 7, Epoch: int16(offset)}, Transactional: true}
	}
	data := func(offset int64) Batch { return encode(t, at(offset), Record{}) }
	marker := func(m Marker) Batch { return AppendMarker(nil, m, 0, at(5)) }
	control := func(key ...byte) Batch { return patched(encode(t, at(5), Record{Key: key}), posAttributes, 0, 0x30) }
	emptied := func(b Batch) Batch {
		out, err := new(Encoder).AppendSubset(nil, b, nil, NoTimestamp)
		if err != nil {
			t.Fatal(err)
		}
		return out
	}
	txn := func(outcome Marker) []Txn {
		return []Txn{{ProducerID: 7, ProducerEpoch: 3, FirstOffset: 3, Outcome: outcome}}
	}
	for name, c := range map[string]struct {
		archived    bool
		batches     []Batch
		ended, open []Txn
		err         error
	}{
		"commit":                   {batches: []Batch{data(3), marker(Commit)}, ended: txn(Commit)},
		"abort":                    {batches: []Batch{data(3), marker(Abort)}, ended: txn(Abort)},
		"two data batches":         {batches: []Batch{data(3), data(4)}, open: []Txn{{ProducerID: 7, ProducerEpoch: 4, FirstOffset: 3}}},
		"no transaction":           {batches: []Batch{encode(t, BatchOptions{}, Record{})}},
		"marker alone":             {batches: []Batch{marker(Abort)}},
		"emptied data batch":       {batches: []Batch{emptied(data(3))}, open: txn(NoMarker)},
		"emptied marker":           {batches: []Batch{data(3), emptied(marker(Abort))}, open: txn(NoMarker)},
		"emptied marker alone":     {batches: []Batch{emptied(marker(Abort))}},
		"emptied marker, archived": {archived: true, batches: []Batch{data(3), emptied(marker(Abort))}, ended: txn(NoMarker)},
		"other control record":     {archived: true, batches: []Batch{data(3), control(0, 0, 0, 2)}, open: txn(NoMarker)},
		"marker without the flag":  {batches: []Batch{data(3), patched(marker(Commit), posAttributes, 0, 0x20)}, ended: txn(Commit)},
		"malformed marker":         {batches: []Batch{data(3), control(0, 0)}, open: txn(NoMarker), err: ErrCorrupt},
	} {
		tracker := TxnTracker{Archived: c.archived}
		var ended []Txn
		var failure error
		for _, b := range c.batches {
			txn, err := tracker.Apply(b)
			failure = errors.Join(failure, err)
			if txn != nil {
				ended = append(ended, *txn)
			}
		}
		stable := int64(6)
		if len(c.open) > 0 {
			stable = 3
		}
		if !errors.Is(failure, c.err) || !slices.Equal(ended, c.ended) || !slices.Equal(tracker.Open(), c.open) || tracker.LastStable(6) != stable {
			t.Errorf("%s: ended %+v, open %+v, last stable offset %d, error %v", name, ended, tracker.Open(), tracker.LastStable(6), failure)
		}
	}
}
