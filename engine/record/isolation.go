package record

import (
	"context"
	"fmt"
	"strings"
)

// Isolation says what a consumer sees of transactions: Kafka's isolation.level.
type Isolation uint8

const (
	// ReadCommitted hides aborted transactions, and stops at the last stable offset.
	ReadCommitted Isolation = iota
	// ReadUncommitted shows every record below the high watermark.
	ReadUncommitted
)

// String returns Kafka's name for the level.
func (i Isolation) String() string {
	if i == ReadUncommitted {
		return "read_uncommitted"
	}
	return "read_committed"
}

// ParseIsolation returns the level of that name, in any letter case and with
// "-" or "_".
func ParseIsolation(name string) (Isolation, error) {
	for _, level := range []Isolation{ReadCommitted, ReadUncommitted} {
		if strings.EqualFold(strings.ReplaceAll(strings.TrimSpace(name), "-", "_"), level.String()) {
			return level, nil
		}
	}
	return ReadCommitted, fmt.Errorf("unknown isolation level %q: use read_committed or read_uncommitted", name)
}

// limit is the first offset that a consumer at this level may not see.
func (i Isolation) limit(o Offsets) int64 {
	if i == ReadUncommitted {
		return o.HighWatermark
	}
	return o.LastStable
}

// An archive loads an index for each extent in the range that Aborted is asked
// about. So the first call covers one batch, and the range doubles from
// minAbortWindow offsets to maxAbortWindow as the consumer continues.
const (
	minAbortWindow = 1 << 8
	maxAbortWindow = 1 << 16
)

// abortFilter finds the batches of aborted transactions. It uses offset
// ranges and not markers, since a transaction in doubt has none.
type abortFilter struct {
	reader     Reader
	byProducer map[int64][]AbortedTxn // each ordered by first offset
	knownTo    int64
	window     int64
}

// hides reports whether the data batch b is aborted. Batches come in offset
// order, and [from, stable) is the readable range, which b overlaps.
func (f *abortFilter) hides(ctx context.Context, b Batch, from, stable int64) (bool, error) {
	if !b.Transactional() {
		return false, nil
	}
	if end := min(b.NextOffset(), stable); end > f.knownTo {
		if err := f.load(ctx, max(from, b.BaseOffset()), end+min(f.window, stable-end)); err != nil {
			return false, err
		}
	}
	txns := f.byProducer[b.ProducerID()]
	for len(txns) > 0 && txns[0].LastOffset < b.BaseOffset() {
		txns = txns[1:]
		f.byProducer[b.ProducerID()] = txns
	}
	// The ranges are ordered by first offset, so only the first needs checking, even if they overlap.
	return len(txns) > 0 && txns[0].FirstOffset <= b.LastOffset(), nil
}

func (f *abortFilter) load(ctx context.Context, from, to int64) error {
	txns, err := f.reader.Aborted(ctx, from, to)
	if err != nil {
		return err
	}
	f.byProducer = make(map[int64][]AbortedTxn)
	for _, txn := range txns {
		f.byProducer[txn.ProducerID] = append(f.byProducer[txn.ProducerID], txn)
	}
	f.knownTo = to
	f.window = min(max(2*f.window, minAbortWindow), maxAbortWindow)
	return nil
}
