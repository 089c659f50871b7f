package archive

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// replacedDir has a copy of each object that a repair has replaced. Nothing reads it.
const replacedDir = "replaced/"

// Found is an object as a repair found it: sound, missing or damaged.
type Found[T any] struct {
	// Doc is nil unless it is sound, and ETag is empty if it is missing.
	Version[T]
	Key    string
	Damage error

	store *Store
	data  []byte
}

// inspect is Load for which a missing or damaged object is no error.
func inspect[T any](ctx context.Context, s *Store, key string, limit int64, decode func([]byte) (*T, error)) (Found[T], error) {
	found := Found[T]{Key: key, store: s}
	var err error
	found.Doc, found.ETag, err = Load(ctx, s, key, bucket.GetOptions{}, limit, func(data []byte) (*T, error) {
		found.data = data
		return decode(data)
	})
	damage, damaged := errors.AsType[*record.CorruptError](err)
	switch {
	case errors.Is(err, bucket.ErrNotFound):
		return Found[T]{Key: key, store: s}, nil
	case damaged && errors.Is(err, bucket.ErrTooLarge):
		return found, fmt.Errorf("%s: move it out of the archive, and run this again", damage.Err.Error())
	case damaged:
		found.Doc, found.Damage = nil, damage.Err
		return found, nil
	}
	return found, err
}

func (d document[T]) inspect(ctx context.Context) (Found[T], error) {
	return inspect(ctx, d.store, d.key, manifest.MaxDocumentSize, d.decode)
}

// InspectRoot reads tierlog.json for a repair.
func (s *Store) InspectRoot(ctx context.Context) (Found[Root], error) { return s.root().inspect(ctx) }

// InspectTopic reads topic.json for a repair.
func (s *Store) InspectTopic(ctx context.Context, name string) (Found[Topic], error) {
	return s.topic(name).inspect(ctx)
}

// InspectManifest reads the manifest for a repair.
func (p Partition) InspectManifest(ctx context.Context) (Found[manifest.Manifest], error) {
	return p.manifest().inspect(ctx)
}

// InspectIndex reads an index for a repair.
func (p Partition) InspectIndex(ctx context.Context, object string) (Found[extent.Index], error) {
	return inspect(ctx, p.store, p.IndexKey(object), extent.MaxIndexSize, extent.ParseIndex)
}

// MissingIndex is InspectIndex for an index that a listing did not show.
func (p Partition) MissingIndex(object string) Found[extent.Index] {
	return Found[extent.Index]{Key: p.IndexKey(object), store: p.store}
}

// KeptAs is the key under which Replace keeps the object, or "" if it is missing.
func (f Found[T]) KeptAs() string {
	if f.ETag == "" {
		return ""
	}
	return fmt.Sprintf("%s%s.%08x", replacedDir, f.Key, manifest.Checksum(f.data))
}

// Replace keeps a copy of the object, and then stores data in its place. The error
// matches bucket.ErrConflict if the object has changed since it was found.
func (f Found[T]) Replace(ctx context.Context, data []byte) error {
	if f.ETag != "" {
		if bytes.Equal(data, f.data) {
			return nil
		}
		if _, err := f.store.put(ctx, f.KeptAs(), bytes.NewReader(f.data), int64(len(f.data)), bucket.PutOptions{}); err != nil {
			return err
		}
	}
	_, err := f.store.put(ctx, f.Key, bytes.NewReader(data), int64(len(data)), bucket.PutOptions{IfAbsent: f.ETag == "", IfMatch: f.ETag})
	return err
}

// SetAsideKey is where SetAside moves a .log that was written at that time.
func (p Partition) SetAsideKey(object string, written time.Time) string {
	return fmt.Sprintf("%s%s.%d", replacedDir, p.LogKey(object), written.Unix())
}

// SetAside moves a damaged .log out of the partition.
func (p Partition) SetAside(ctx context.Context, object string, size int64, written time.Time) error {
	err := p.Log(manifest.Extent{Object: object, Size: size}).WithCopy(ctx, 0, func(body io.ReaderAt) error {
		_, err := p.store.put(ctx, p.SetAsideKey(object, written), body, size, bucket.PutOptions{Bulk: true})
		return err
	})
	if err != nil {
		return err
	}
	return p.Bucket().Delete(ctx, p.LogKey(object))
}

// KeptLogs returns the .log objects that SetAside has moved. They are not opened yet.
func (p Partition) KeptLogs(ctx context.Context) (logs []extent.Object, _ error) {
	for entry, err := range p.Bucket().List(ctx, replacedDir+p.Dir(), bucket.ListOptions{}) {
		if err != nil {
			return nil, err
		}
		if strings.Contains(path.Base(entry.Key), ".log.") {
			logs = append(logs, extent.Object{Bucket: p.Bucket(), Codec: p.store.codec, Key: entry.Key, Stored: entry.Size, Renamed: true})
		}
	}
	return logs, nil
}

// DeleteReplaced deletes what repairs have kept of one history.
func (s *Store) DeleteReplaced(ctx context.Context, topic, topicID string) error {
	for entry, err := range s.bucket.List(ctx, replacedDir+topicsDir+topic+"/"+topicID+"/", bucket.ListOptions{}) {
		if err == nil {
			err = s.bucket.Delete(ctx, entry.Key)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
