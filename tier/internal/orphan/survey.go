// Package orphan finds the objects of a partition that its manifest does not name,
// and tells garbage from uploads in flight and from the only copy of a record.
// It changes nothing.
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
	// abandonedAfter is how long a writer may show no sign of life.
	abandonedAfter = time.Hour
	// commitsPerRenewal bounds the commits that others, such as a pruner, are
	// expected to make between two renewals of a lease.
	commitsPerRenewal = 3
)

// Kind says what an Orphan is.
type Kind int

// The kinds. An Upload is an unfinished one, and a Marker the object that names it.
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

// Survey is a listing of a partition, compared with a manifest that was loaded
// after it. It leaves out any key that tierlog would not have made.
type Survey struct {
	Head    archive.Head
	Orphans []Orphan

	p archive.Partition
	// manifestWritten is from the listing.
	manifestWritten time.Time
}

// Take surveys a partition. Unfinished uploads are optional, since listing them
// takes a right that readers lack.
func Take(ctx context.Context, p archive.Partition, known archive.Head, withUploads bool) (*Survey, error) {
	s := &Survey{p: p, Head: known}
	if err := s.list(ctx, p.Dir()); err != nil {
		return nil, err
	}
	if withUploads {
		if err := s.listUploads(ctx); err != nil {
			return nil, err
		}
	}
	head, err := p.Require(ctx, known)
	if err != nil {
		return nil, err
	}
	return s, s.Update(ctx, head)
}

// list adds the partition's objects whose keys begin with prefix.
func (s *Survey) list(ctx context.Context, prefix string) error {
	for entry, err := range s.p.Bucket().List(ctx, prefix, bucket.ListOptions{}) {
		if err != nil {
			return err
		}
		if o, ours := parseKey(s.p, entry.Key); ours {
			o.Size, o.Written = entry.Size, entry.ModTime
			s.Orphans = append(s.Orphans, o)
		} else if entry.Key == s.p.ManifestKey() {
			s.manifestWritten = entry.ModTime
		}
	}
	return nil
}

func parseKey(p archive.Partition, key string) (Orphan, bool) {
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
	o.Fence, _ = manifest.ObjectFence(o.Name)
	o.Base, ours = manifest.ObjectBase(o.Name)
	return o, ours
}

func (s *Survey) listUploads(ctx context.Context) error {
	// MinIO finds an unfinished upload only by its whole key, which a marker gives.
	prefixes := []string{s.p.Dir()}
	for _, o := range s.Orphans {
		if o.Kind == Marker {
			prefixes = append(prefixes, s.p.LogKey(o.Name))
		}
	}
	seen := map[[2]string]bool{}
	for _, prefix := range prefixes {
		for upload, err := range s.p.Bucket().Uploads(ctx, prefix) {
			if err != nil {
				return err
			}
			o, ours := parseKey(s.p, upload.Key)
			if upload.Key == s.p.ManifestKey() && time.Since(upload.Started) > abandonedAfter {
				// This key has no fence. A writer that was still alive would only try again.
				o, ours = Orphan{Key: upload.Key, Fence: -1}, true
			}
			if id := [2]string{upload.Key, upload.ID}; ours && !seen[id] {
				seen[id] = true
				o.Kind, o.Written, o.UploadID = Upload, upload.Started, upload.ID
				s.Orphans = append(s.Orphans, o)
			}
		}
	}
	return nil
}

// Update moves on to a later manifest, and drops the orphans that it names.
func (s *Survey) Update(ctx context.Context, head archive.Head) (err error) {
	var names map[string]bool
	s.Head, err = s.p.View(ctx, head, func(m *manifest.Manifest) error {
		names = map[string]bool{}
		for _, h := range m.Histories() {
			if err := h.Objects(ctx, s.p, names); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	s.Orphans = slices.DeleteFunc(s.Orphans, func(o Orphan) bool { return names[o.Name] && o.Kind != Marker && o.Kind != Upload })
	return nil
}

// Committable says whether a commit might still name o. None adds an object of an
// earlier fence, or one that begins below the floor. A later fence than the
// manifest's shows that an older manifest was put back, and may be reached again.
func (s *Survey) Committable(o Orphan) bool {
	m := s.Head.Doc
	return !m.Removed && o.Fence >= m.Fence && o.Base >= m.Floor
}

// awaited says whether o is what a writer at work would commit next.
func (s *Survey) awaited(o Orphan) bool {
	return o.Kind != Page && s.Committable(o) && o.Fence == s.Head.Doc.Fence && !s.Head.Doc.Covers(o.Base)
}

// leased says whether the manifest has the lease of a writer that seems alive. A
// lease holds no time, but each renewal rewrites the manifest and notes its
// sequence. So a dead writer's falls behind in time, or else in commits.
func (s *Survey) leased() bool {
	m := s.Head.Doc
	return m.Lease != nil && time.Since(s.manifestWritten) < abandonedAfter && m.Sequence-(m.Lease.Beat+1) <= commitsPerRenewal
}

// Uploading says whether a writer seems to be at work. One that takes no lease
// shows only by what it has lately written.
func (s *Survey) Uploading() bool {
	return s.leased() || slices.ContainsFunc(s.Orphans, func(o Orphan) bool { return s.awaited(o) && o.young() })
}

// UnderLease says whether the holder of a lease may be about to commit o.
func (s *Survey) UnderLease(o Orphan) bool { return s.leased() && s.awaited(o) }

func (o Orphan) young() bool { return time.Since(o.Written) < abandonedAfter }
