// Package orphan finds the objects of a partition that its manifest does not name, and decides
// whether each is garbage, an upload in flight, or possibly the only copy of a record. It changes
// nothing.
package orphan

import (
	"context"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

const (
	// abandonedAfter is how long a writer may be inactive before it counts as dead.
	abandonedAfter = time.Hour
	// commitsPerRenewal bounds the commits that others, such as a pruner, are
	// expected to make between two renewals of a lease.
	commitsPerRenewal = 3
)

// Kind says what an Orphan is.
type Kind int

// The kinds. An Upload is an unfinished multipart upload, and a Marker is the empty object that
// points to one.
const (
	Log Kind = iota
	Index
	Page
	Marker
	Upload
)

// Orphan is an object or an unfinished upload that the manifest does not name.
type Orphan struct {
	Kind Kind
	Key  string
	// Name, with the Base and Fence in it, is shared by an extent's objects.
	Name        string
	Base, Fence int64
	Size        int64
	// Written is by the store's clock.
	Written  time.Time
	UploadID string
}

// Listing is a partition's objects, compared with a manifest that was loaded after
// they were listed. It leaves out any key that tierlog would not have made.
type Listing struct {
	Head    archive.Head
	Orphans []Orphan
	Notes   []manifest.Note
	Erased  archive.EraseNotes

	p archive.Partition
	// manifestWritten is the manifest's modification time in the listing.
	manifestWritten time.Time
	// logs is the last result of a search for only copies.
	logs map[string]Redundancy
}

// List finds a partition's orphans. Unfinished uploads are optional, since listing them needs a
// permission that readers lack.
func List(ctx context.Context, p archive.Partition, known archive.Head, withUploads bool) (*Listing, error) {
	l := &Listing{p: p, Head: known}
	if err := l.addObjects(ctx, p.Dir()); err != nil {
		return nil, err
	}
	if withUploads {
		if err := l.addUploads(ctx); err != nil {
			return nil, err
		}
	}
	return l, l.reload(ctx)
}

// reload is Update with the stored manifest.
func (l *Listing) reload(ctx context.Context) error {
	head, err := l.p.Require(ctx, l.Head)
	if err != nil {
		return err
	}
	return l.Update(ctx, head)
}

// addObjects adds the partition's objects whose keys begin with prefix.
func (l *Listing) addObjects(ctx context.Context, prefix string) error {
	for entry, err := range l.p.Bucket().List(ctx, prefix, bucket.ListOptions{}) {
		if err != nil {
			return err
		}
		if note, isNote := l.p.ParseNote(entry.Key); isNote {
			l.Notes = append(l.Notes, note)
		} else if note, isNote := l.p.ParseEraseNote(entry.Key); isNote {
			l.Erased = append(l.Erased, note)
		} else if o, ours := ParseKey(l.p, entry.Key); ours {
			o.Size, o.Written = entry.Size, entry.ModTime
			l.Orphans = append(l.Orphans, o)
		} else if entry.Key == l.p.ManifestKey() {
			l.manifestWritten = entry.ModTime
		}
	}
	return nil
}

// ParseKey describes an extent's object or a page by its key, and returns false for any other key.
func ParseKey(p archive.Partition, key string) (Orphan, bool) {
	o := Orphan{Key: key, Name: strings.TrimSuffix(path.Base(key), path.Ext(key))}
	switch key {
	case p.LogKey(o.Name):
		o.Kind = Log
	case p.IndexKey(o.Name):
		o.Kind = Index
	case p.PageKey(o.Name):
		o.Kind = Page
	case p.MarkerKey(o.Name):
		o.Kind = Marker
	default:
		return Orphan{}, false
	}
	var ours bool
	o.Base, o.Fence, ours = manifest.ParseObjectName(o.Name)
	return o, ours
}

func (l *Listing) addUploads(ctx context.Context) error {
	// MinIO finds an unfinished upload only by its whole key, which a marker gives.
	prefixes := []string{l.p.Dir()}
	for _, o := range l.Orphans {
		if o.Kind == Marker {
			prefixes = append(prefixes, l.p.LogKey(o.Name))
		}
	}
	seen := map[[2]string]bool{}
	for _, prefix := range prefixes {
		for upload, err := range l.p.Bucket().Uploads(ctx, prefix) {
			if err != nil {
				return err
			}
			o, ours := ParseKey(l.p, upload.Key)
			if upload.Key == l.p.ManifestKey() && time.Since(upload.Started) > abandonedAfter {
				// This key has no fence. Aborting is safe: a live writer would only retry.
				o, ours = Orphan{Key: upload.Key, Fence: -1}, true
			}
			if id := [2]string{upload.Key, upload.ID}; ours && !seen[id] {
				seen[id] = true
				o.Kind, o.Written, o.UploadID = Upload, upload.Started, upload.ID
				l.Orphans = append(l.Orphans, o)
			}
		}
	}
	return nil
}

// Update switches to a later manifest, and drops the orphans that it names.
func (l *Listing) Update(ctx context.Context, head archive.Head) (err error) {
	var names map[string]bool
	l.Head, err = l.p.View(ctx, head, func(m *manifest.Manifest) error {
		names = map[string]bool{}
		for _, h := range m.Histories() {
			if err := h.Objects(ctx, l.p, names); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	l.Orphans = slices.DeleteFunc(l.Orphans, func(o Orphan) bool { return names[o.Name] && o.Kind != Marker && o.Kind != Upload })
	return nil
}

// Committable reports whether a commit might still add o. No commit adds an object with an earlier
// fence, or one that begins below the floor. A fence above the manifest's means that the manifest
// was rolled back, and may reach that fence again.
func (l *Listing) Committable(o Orphan) bool {
	m := l.Head.Doc
	return !m.Removed && o.Fence >= m.Fence && o.Base >= m.Floor
}

// nextToCommit reports whether o is what an active writer would commit next.
func (l *Listing) nextToCommit(o Orphan) bool {
	return o.Kind != Page && l.Committable(o) && o.Fence == l.Head.Doc.Fence && !l.Head.Doc.Covers(o.Base)
}

// hasLiveLease reports whether the manifest has a lease whose holder seems alive. A lease has no
// time in it, but each renewal rewrites the manifest and stores its sequence in Beat. If the
// holder is dead, either the manifest gets old or its sequence moves away from Beat.
func (l *Listing) hasLiveLease() bool {
	m := l.Head.Doc
	return m.Lease != nil && time.Since(l.manifestWritten) < abandonedAfter && m.Sequence-(m.Lease.Beat+1) <= commitsPerRenewal
}

// Uploading reports whether a writer seems to be active: it has a lease, or it has recently
// written an object.
func (l *Listing) Uploading() bool {
	return l.hasLiveLease() || slices.ContainsFunc(l.Orphans, func(o Orphan) bool { return l.nextToCommit(o) && o.recent() })
}

// UnderLease says whether the holder of a lease may be about to commit o.
func (l *Listing) UnderLease(o Orphan) bool { return l.hasLiveLease() && l.nextToCommit(o) }

func (o Orphan) recent() bool { return time.Since(o.Written) < abandonedAfter }
