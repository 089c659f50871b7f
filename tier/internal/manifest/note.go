package manifest

import "context"

// Note says what was deleted on purpose. It is stored apart from the manifest, so that it
// outlives a manifest that is lost or rolled back.
type Note struct {
	// Floor is the offset below which everything was pruned.
	Floor int64
	// Removed says that the whole history was removed.
	Removed bool
}

// Note returns what the manifest says was deleted.
func (m *Manifest) Note() Note { return Note{Floor: m.Floor, Removed: m.Removed} }

// Join returns a note of all that either says.
func (n Note) Join(other Note) Note {
	return Note{Floor: max(n.Floor, other.Floor), Removed: n.Removed || other.Removed}
}

// Includes reports whether n says all that other does.
func (n Note) Includes(other Note) bool { return n.Join(other) == n }

// Obey prunes or removes what the note says was deleted, which may reach past End.
func (m *Manifest) Obey(ctx context.Context, pages PageStore, n Note) error {
	if n.Floor > m.End {
		m.Skip(n.Floor)
		m.Epochs = nil // elections in the pruned offsets would look like forks
	}
	if n.Removed {
		m.Remove()
		return nil
	}
	return m.Prune(ctx, pages, n.Floor)
}
