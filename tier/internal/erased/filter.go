// Package erased takes records out of batches: those that an erase was told to remove, and those
// that its notes list, so that they do not come back from another copy.
package erased

import (
	"cmp"
	"context"
	"slices"
	"sort"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/archive"
)

// Filter takes batches in order of offset. It has in memory only the notes that overlap the current
// batch, and decodes a batch only if it may have to change it.
type Filter struct {
	// HasKey, if set, selects further records by their key, which is not nil.
	HasKey func(key []byte) bool
	// Floor selects the records below it.
	Floor int64

	p archive.Partition
	// later are the notes that no batch has reached yet, in order.
	later   archive.EraseNotes
	current []loadedNote

	decoder record.Decoder
	encoder record.Encoder
	kept    []record.Record
	byKey   []archive.ErasedRecord
	out     []byte
}

type loadedNote struct {
	to      int64
	records []archive.ErasedRecord
}

// NewFilter returns a Filter that obeys notes.
func NewFilter(p archive.Partition, notes archive.EraseNotes) *Filter {
	return &Filter{p: p, later: slices.SortedFunc(slices.Values(notes), func(a, b archive.EraseNote) int { return cmp.Compare(a.From, b.From) })}
}

// Result is what a Filter leaves of a batch. It is valid until the Filter's next call.
type Result struct {
	// Batch has the header's offsets, epoch and producer, even if no record is left.
	Batch   record.Batch
	Changed bool
	// ByKey are the records that only HasKey selected. No note lists them yet.
	ByKey []archive.ErasedRecord
	// Noted counts the batch's offsets that a note lists, whether or not it still had their records.
	Noted int
}

// Apply filters the next batch. A control batch never changes.
func (f *Filter) Apply(ctx context.Context, b record.Batch) (Result, error) {
	noted, err := f.notedIn(ctx, b)
	unchanged := Result{Batch: b, Noted: len(noted)}
	if err != nil || b.Control() || len(noted) == 0 && f.HasKey == nil && b.BaseOffset() >= f.Floor {
		return unchanged, err
	}
	f.kept, f.byKey = f.kept[:0], f.byKey[:0]
	for r, err := range f.decoder.Records(b) {
		if err != nil {
			return unchanged, err
		}
		hasKey := f.HasKey != nil && r.Key != nil && f.HasKey(r.Key)
		switch id := (archive.ErasedRecord{Offset: r.Offset, Epoch: b.LeaderEpoch(), Timestamp: r.Timestamp}); {
		case r.Offset < f.Floor || noted[id]:
		case hasKey:
			f.byKey = append(f.byKey, id)
		default:
			f.kept = append(f.kept, r)
		}
	}
	if len(f.kept) == int(b.Count()) {
		return unchanged, nil
	}
	horizon, _ := b.DeleteHorizon()
	f.out, err = f.encoder.AppendSubset(f.out[:0], b, f.kept, horizon)
	return Result{Batch: f.out, Changed: true, ByKey: f.byKey, Noted: len(noted)}, err
}

// notedIn returns the records that the notes list at a batch's offsets and leader epoch.
func (f *Filter) notedIn(ctx context.Context, b record.Batch) (noted map[archive.ErasedRecord]bool, _ error) {
	f.current = slices.DeleteFunc(f.current, func(n loadedNote) bool { return n.to <= b.BaseOffset() })
	for ; len(f.later) > 0 && f.later[0].From < b.NextOffset(); f.later = f.later[1:] {
		if n := f.later[0]; n.To > b.BaseOffset() {
			records, err := f.p.LoadEraseNote(ctx, n)
			if err != nil {
				return nil, err
			}
			f.current = append(f.current, loadedNote{n.To, records})
		}
	}
	for _, n := range f.current {
		first := sort.Search(len(n.records), func(i int) bool { return n.records[i].Offset >= b.BaseOffset() })
		for _, r := range n.records[first:] {
			if r.Offset >= b.NextOffset() {
				break
			}
			if r.Epoch != b.LeaderEpoch() {
				continue
			}
			if noted == nil {
				noted = map[archive.ErasedRecord]bool{}
			}
			noted[r] = true
		}
	}
	return noted, nil
}
