package fetch

import (
	"fmt"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// LastRead describes the last batch that a cursor returned. The cursor uses it to check that a
// history continues what it has read. The zero value matches any history.
type LastRead struct {
	end   int64
	epoch int32
}

// LastReadOf returns the LastRead of a cursor that has just returned b.
func LastReadOf(b record.Batch) LastRead {
	return LastRead{end: b.NextOffset(), epoch: b.LeaderEpoch()}
}

// EpochDiffers reports whether next has another leader epoch than the last batch.
func (l LastRead) EpochDiffers(next record.Batch) bool {
	return l.end > 0 && next.LeaderEpoch() != l.epoch
}

// CheckEpochs returns an error that matches record.ErrOutOfRange if a history with these leader
// epochs has replaced the last batch. Continuing in that history would skip the records that
// replaced it.
func (l LastRead) CheckEpochs(epochs []manifest.Epoch) error {
	for _, e := range epochs {
		if l.epoch >= 0 && e.Epoch > l.epoch && e.Start < l.end {
			return fmt.Errorf("%w: an unclean election replaced the records from offset %d on, and this read had reached %d: read again from %d",
				record.ErrOutOfRange, e.Start, l.end, e.Start)
		}
	}
	return nil
}

// CheckNext returns an error that matches record.ErrOutOfRange if next cannot
// follow the batch in one history.
func (l LastRead) CheckNext(next record.Batch) error {
	if l.end > 0 && (next.LeaderEpoch() < l.epoch || next.BaseOffset() < l.end) {
		return fmt.Errorf("%w: the batch at offset %d, of leader epoch %d, belongs to another history than the records read up to offset %d, of epoch %d: read again from an earlier offset",
			record.ErrOutOfRange, next.BaseOffset(), next.LeaderEpoch(), l.end, l.epoch)
	}
	return nil
}
