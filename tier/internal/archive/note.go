package archive

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

func (p Partition) notesDir() string { return p.Dir() + "notes/" }

// NoteKey is the key of a note. The object is empty, so a listing reads it, and it cannot be damaged.
func (p Partition) NoteKey(n manifest.Note) string {
	kind := "pruned"
	if n.Removed {
		kind = "removed"
	}
	return fmt.Sprintf("%s%s-%020d", p.notesDir(), kind, n.Floor)
}

// ParseNote is the inverse of NoteKey, and returns false for any other key.
func (p Partition) ParseNote(key string) (manifest.Note, bool) {
	name, inDir := strings.CutPrefix(key, p.notesDir())
	if !inDir {
		return manifest.Note{}, false
	}
	kind, digits, _ := strings.Cut(name, "-")
	floor, err := strconv.ParseUint(digits, 10, 63)
	note := manifest.Note{Floor: int64(floor), Removed: kind == "removed"}
	return note, err == nil && p.NoteKey(note) == key
}

// LoadNotes returns all that the partition's notes say was pruned, and its notes of erased records. It makes one listing.
func (p Partition) LoadNotes(ctx context.Context) (all manifest.Note, erased EraseNotes, _ error) {
	for entry, err := range p.Bucket().List(ctx, p.notesDir(), bucket.ListOptions{}) {
		if err != nil {
			return all, nil, err
		}
		if note, ok := p.ParseNote(entry.Key); ok {
			all = all.Join(note)
		} else if note, ok := p.ParseEraseNote(entry.Key); ok {
			erased = append(erased, note)
		}
	}
	return all, erased, nil
}

// WriteNote stores a note.
func (p Partition) WriteNote(ctx context.Context, n manifest.Note) error {
	_, err := p.store.put(ctx, p.NoteKey(n), strings.NewReader(""), 0, bucket.PutOptions{})
	return err
}
