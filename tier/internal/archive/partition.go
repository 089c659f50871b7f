package archive

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// Head is a version of a manifest. Its Doc is shared, and never changed.
type Head = Version[manifest.Manifest]

// Partition gives access to one partition's objects. It has no state.
type Partition struct {
	store *Store
	ID    ID
}

// Partition returns a Partition without contacting the store. id must have passed Check.
func (s *Store) Partition(id ID) Partition { return Partition{store: s, ID: id} }

// Bucket returns the bucket, for reading.
func (p Partition) Bucket() bucket.Bucket { return p.store.bucket }

// Dir is the prefix of all the partition's keys.
func (p Partition) Dir() string {
	return fmt.Sprintf("%s%s/%s/%d/", topicsDir, p.ID.Topic, p.ID.TopicID, p.ID.Partition)
}

// ManifestKey is the key of the manifest.
func (p Partition) ManifestKey() string { return p.Dir() + "manifest.json" }

// LogKey is the key of an extent's batches.
func (p Partition) LogKey(object string) string { return p.Dir() + object + ".log" }

// IndexKey is the key of an extent's index.
func (p Partition) IndexKey(object string) string { return p.Dir() + object + ".idx" }

// MarkerKey is the key of an empty object that exists while an extent may have an unfinished
// multipart upload.
func (p Partition) MarkerKey(object string) string { return p.Dir() + object + ".upload" }

// PageKey is the key of a page.
func (p Partition) PageKey(object string) string { return p.Dir() + "pages/" + object + ".json" }

func (p Partition) manifest() document[manifest.Manifest] {
	return document[manifest.Manifest]{store: p.store, key: p.ManifestKey(), decode: func(data []byte) (*manifest.Manifest, error) {
		m, err := manifest.Decode(data)
		if err == nil && (ID{m.Topic, m.TopicID, m.Partition}) != p.ID {
			return nil, fmt.Errorf("it is the manifest of %s-%d, topic id %s", m.Topic, m.Partition, m.TopicID)
		}
		return m, err
	}}
}

// Load returns the current manifest, by a conditional GET if known is not zero.
// Its Doc is nil if there is none.
func (p Partition) Load(ctx context.Context, known Head) (Head, error) {
	return p.manifest().load(ctx, known)
}

// Require is Load for a partition that topic.json lists, so that a missing
// manifest is damage.
func (p Partition) Require(ctx context.Context, known Head) (Head, error) {
	head, err := p.Load(ctx, known)
	if err == nil && head.Doc == nil {
		err = Damaged(p.ManifestKey(), errDeleted)
	}
	return head, err
}

// Initial is the manifest of a partition that is first seen at offset start.
func (p Partition) Initial(start int64) *manifest.Manifest {
	return &manifest.Manifest{
		Format: p.store.Format(),
		Topic:  p.ID.Topic, TopicID: p.ID.TopicID, Partition: p.ID.Partition, Sequence: 1, Commit: Unique(),
		AdvancedAt: time.Now().UnixMilli(), History: manifest.History{Start: start, End: start},
	}
}

// Create stores m as the first manifest, or returns the one that came first.
func (p Partition) Create(ctx context.Context, m *manifest.Manifest) (Head, error) {
	return p.manifest().swap(ctx, Head{}, func(old *manifest.Manifest) (*manifest.Manifest, []byte, error) {
		if old != nil {
			return nil, nil, ErrUnchanged
		}
		data, err := m.Encode()
		return m, data, err
	})
}

// Change edits a copy of the current manifest. After a conflict it runs again on the newer
// version, which may already contain its edit. It must check for that, and then return
// ErrUnchanged.
type Change func(m *manifest.Manifest, pages manifest.PageStore) error

// Commit replaces head by compare-and-swap. Even with an error, it returns the
// newest version that it saw.
func (p Partition) Commit(ctx context.Context, head Head, change Change) (Head, error) {
	token := Unique()
	for {
		after, err := p.manifest().swap(ctx, head, func(old *manifest.Manifest) (*manifest.Manifest, []byte, error) {
			if old.Commit == token {
				return nil, nil, ErrUnchanged
			}
			m := old.Clone()
			if err := change(m, p.Pages(old.Fence)); err != nil {
				return nil, nil, err
			}
			m.Sequence, m.Commit = old.Sequence+1, token
			m.Upgraded = m.Upgraded || p.store.upgraded.Load()
			data, err := m.Encode()
			if err != nil {
				return nil, nil, fmt.Errorf("refusing to write %s: %w", p.ManifestKey(), err)
			}
			return m, data, nil
		})
		if !errors.Is(err, bucket.ErrNotFound) {
			return after, err
		}
		// An object of an outdated manifest may have been collected.
		head, err = p.ReloadIfCollected(ctx, after, err)
		if err != nil {
			return after, err
		}
	}
}

// ReloadIfCollected handles a missing object that head names. If there is a newer manifest, a
// prune may have deleted the object, and it returns that manifest. Otherwise it reports damage.
func (p Partition) ReloadIfCollected(ctx context.Context, head Head, notFound error) (Head, error) {
	newer, err := p.Require(ctx, head)
	if err == nil && newer.ETag == head.ETag {
		err = Damaged(p.ManifestKey(), fmt.Errorf("an object that it names is missing: %s", notFound.Error()))
	}
	return newer, err
}

// View calls read with head. If read finds an object missing, View calls it again with a newer
// manifest. It returns the version last used.
func (p Partition) View(ctx context.Context, head Head, read func(*manifest.Manifest) error) (Head, error) {
	for {
		err := read(head.Doc)
		if !errors.Is(err, bucket.ErrNotFound) {
			return head, err
		}
		head, err = p.ReloadIfCollected(ctx, head, err)
		if err != nil {
			return head, err
		}
	}
}

// LoadPage reads a page. The error matches bucket.ErrNotFound if it is gone.
func (p Partition) LoadPage(ctx context.Context, ref manifest.PageRef) (manifest.Tree, error) {
	page, _, err := Load(ctx, p.store, p.PageKey(ref.Object), bucket.GetOptions{}, manifest.MaxDocumentSize,
		func(data []byte) (manifest.Tree, error) { return manifest.DecodePage(ref, data) })
	return page, err
}

// Pages returns the partition's pages, with fence in the names of new ones.
func (p Partition) Pages(fence int64) manifest.PageStore { return pageWriter{p, fence} }

type pageWriter struct {
	Partition
	fence int64
}

func (w pageWriter) SavePage(ctx context.Context, base int64, data []byte) (string, error) {
	object := manifest.ObjectName(base, w.fence, Unique())
	_, err := w.store.put(ctx, w.PageKey(object), bytes.NewReader(data), int64(len(data)), bucket.PutOptions{})
	return object, err
}
