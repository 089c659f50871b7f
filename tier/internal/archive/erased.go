package archive

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

const erasePrefix = "erased-"

// EraseNote is what the key of a note of erased records says.
type EraseNote struct {
	Key string
	// [From, To) encloses the batches of its records.
	From, To int64
	// At is in Unix milliseconds.
	At int64
}

// ErasedRecord names a record without a trace of its content. The leader epoch and the timestamp
// tell it from another history's record at the same offset.
type ErasedRecord struct {
	Offset    int64 `json:"offset"`
	Epoch     int32 `json:"epoch"`
	Timestamp int64 `json:"timestamp"`
}

type eraseDocument struct {
	At      int64          `json:"at"`
	Records []ErasedRecord `json:"records"`
}

// ParseEraseNote returns false for a key that is not of such a note.
func (p Partition) ParseEraseNote(key string) (EraseNote, bool) {
	name, ours := strings.CutPrefix(key, p.notesDir()+erasePrefix)
	parts := strings.Split(name, "-")
	if !ours || len(parts) != 4 || !strings.HasSuffix(name, ".json") {
		return EraseNote{}, false
	}
	from, fromErr := strconv.ParseInt(parts[0], 10, 64)
	to, toErr := strconv.ParseInt(parts[1], 10, 64)
	at, atErr := strconv.ParseInt(parts[2], 10, 64)
	return EraseNote{Key: key, From: from, To: to, At: at}, cmp.Or(fromErr, toErr, atErr) == nil
}

// WriteEraseNote stores a note of records, which are in order of offset, and returns n with its key.
func (p Partition) WriteEraseNote(ctx context.Context, n EraseNote, records []ErasedRecord) (EraseNote, error) {
	n.Key = fmt.Sprintf("%s%s%020d-%020d-%d-%s.json", p.notesDir(), erasePrefix, n.From, n.To, n.At, Unique())
	data, err := manifest.Seal(&eraseDocument{At: n.At, Records: records})
	if err == nil {
		_, err = p.store.put(ctx, n.Key, bytes.NewReader(data), int64(len(data)), bucket.PutOptions{})
	}
	return n, err
}

// LoadEraseNote returns a note's records, in order of offset.
func (p Partition) LoadEraseNote(ctx context.Context, n EraseNote) ([]ErasedRecord, error) {
	doc, _, err := Load(ctx, p.store, n.Key, bucket.GetOptions{}, manifest.MaxDocumentSize, manifest.Unseal[eraseDocument])
	if damage, damaged := errors.AsType[*record.CorruptError](err); damaged {
		err = fmt.Errorf("%w (delete it, and erase the same keys again)", damage)
	}
	if err != nil {
		return nil, err
	}
	slices.SortFunc(doc.Records, func(a, b ErasedRecord) int { return cmp.Compare(a.Offset, b.Offset) })
	return doc.Records, nil
}

// EraseNotes are a partition's notes of erased records.
type EraseNotes []EraseNote

// Overlap reports whether one of them may list a record in [from, to).
func (notes EraseNotes) Overlap(from, to int64) bool {
	return slices.ContainsFunc(notes, func(n EraseNote) bool { return n.From < to && from < n.To })
}

// Latest returns their greatest At and their greatest To, or zeros.
func (notes EraseNotes) Latest() (at, to int64) {
	for _, n := range notes {
		at, to = max(at, n.At), max(to, n.To)
	}
	return at, to
}
