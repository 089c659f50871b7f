package rewrite

import (
	"context"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/erased"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// noteRecords is how many records make a note full. It then has about 3 MB.
const noteRecords = 50_000

// eraser filters the batches of one extent or object, and writes the notes of what it takes out
// by key. A nil eraser changes nothing.
type eraser struct {
	p      archive.Partition
	filter *erased.Filter
	// notes are all that are known, including those that it has written.
	notes *archive.EraseNotes
	// earlierAt is the time of the latest note that it has not written itself.
	earlierAt int64
	// pending are the records for the note next.
	pending []archive.ErasedRecord
	next    archive.EraseNote
	// noted counts the records in the notes that were written.
	noted *int64
}

func (e *eraser) apply(ctx context.Context, batch record.Batch) (record.Batch, error) {
	if e == nil {
		return batch, nil
	}
	result, err := e.filter.Apply(ctx, batch)
	if err != nil || len(result.ByKey) == 0 {
		return result.Batch, err
	}
	if len(e.pending) == 0 {
		e.next.From = batch.BaseOffset()
	}
	e.pending, e.next.To = append(e.pending, result.ByKey...), batch.NextOffset()
	if len(e.pending) >= noteRecords {
		err = e.flush(ctx)
	}
	return result.Batch, err
}

// flush writes the pending note. It must come before the commit, so that no record is gone without a note.
func (e *eraser) flush(ctx context.Context) error {
	if e == nil || len(e.pending) == 0 {
		return nil
	}
	e.next.At = max(e.next.At, time.Now().UnixMilli())
	note, err := e.p.WriteEraseNote(ctx, e.next, e.pending)
	if err == nil {
		*e.noted += int64(len(e.pending))
		*e.notes, e.pending = append(*e.notes, note), nil
	}
	return err
}

// mark tells writers, readers and repairs that there are new notes. It says that the manifest obeys
// them all only if it obeyed the earlier ones.
func (e *eraser) mark(m *manifest.Manifest) {
	if e == nil {
		return
	}
	at, to := e.notes.Latest()
	if m.ErasedAt < e.earlierAt {
		at = 0
	}
	m.NoteErasure(at, to)
}
