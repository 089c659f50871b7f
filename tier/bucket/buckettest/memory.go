// Package buckettest provides a conformance suite for bucket drivers, and an
// in-memory bucket for testing code that uses one.
package buckettest

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"iter"
	"strings"
	"sync"
	"time"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/internal/contract"
	"github.com/tierlog/tierlog/tier/bucket/internal/keys"
)

// Memory is a bucket.Bucket in memory, usable inside testing/synctest. As in S3,
// equal content has an equal ETag, so a stale one can become valid again.
type Memory struct {
	mu      sync.Mutex
	objects map[string]object
}

type object struct {
	data    []byte
	etag    string
	modTime time.Time
}

var _ bucket.Bucket = (*Memory)(nil)

// NewMemory returns an empty bucket.
func NewMemory() *Memory { return &Memory{objects: map[string]object{}} }

// Get implements bucket.Bucket.
func (m *Memory) Get(ctx context.Context, key string, opts bucket.GetOptions) (*bucket.Object, error) {
	if err := cmp.Or(contract.CheckGet(key, opts), ctx.Err()); err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	obj, ok := m.objects[key]
	if !ok {
		return nil, fmt.Errorf("%s: %w", key, bucket.ErrNotFound)
	}
	if obj.etag == opts.IfNoneMatch {
		return nil, fmt.Errorf("%s: %w", key, bucket.ErrNotModified)
	}
	length, err := contract.Length(key, opts, int64(len(obj.data)))
	if err != nil {
		return nil, err
	}
	body := bytes.NewReader(obj.data[opts.Offset:][:length])
	return &bucket.Object{Body: io.NopCloser(body), Length: length, ETag: obj.etag}, nil
}

// Put implements bucket.Bucket.
func (m *Memory) Put(ctx context.Context, key string, body io.ReaderAt, size int64, opts bucket.PutOptions) (string, error) {
	if err := contract.CheckPut(key, size, opts); err != nil {
		return "", err
	}
	data := bytes.NewBuffer(make([]byte, 0, size))
	if err := contract.Copy(ctx, data, body, size); err != nil {
		return "", fmt.Errorf("write %s: %w", key, err)
	}
	etag := fmt.Sprintf("%.16x", sha256.Sum256(data.Bytes()))
	m.mu.Lock()
	defer m.mu.Unlock()
	if old, exists := m.objects[key]; (opts.IfAbsent && exists) || (opts.IfMatch != "" && opts.IfMatch != old.etag) {
		return "", fmt.Errorf("%s: %w", key, bucket.ErrConflict)
	}
	m.objects[key] = object{data.Bytes(), etag, time.Now()}
	return etag, nil
}

// List implements bucket.Bucket. The order varies from call to call.
func (m *Memory) List(ctx context.Context, prefix string, opts bucket.ListOptions) iter.Seq2[bucket.Entry, error] {
	return contract.Seq(func(yield func(bucket.Entry) bool) error {
		if err := cmp.Or(keys.CheckPrefix(prefix), ctx.Err()); err != nil {
			return err
		}
		for _, entry := range m.entries(prefix, opts) {
			if !yield(entry) {
				break
			}
		}
		return nil
	})
}

func (m *Memory) entries(prefix string, opts bucket.ListOptions) map[string]bucket.Entry {
	m.mu.Lock()
	defer m.mu.Unlock()
	entries := map[string]bucket.Entry{}
	for key, obj := range m.objects {
		rest, ok := strings.CutPrefix(key, prefix)
		if !ok {
			continue
		}
		entry := bucket.Entry{Key: key, Size: int64(len(obj.data)), ModTime: obj.modTime}
		if dir, _, deeper := strings.Cut(rest, "/"); deeper && opts.Shallow {
			entry = bucket.Entry{Key: prefix + dir + "/"}
		}
		entries[entry.Key] = entry
	}
	return entries
}

// Delete implements bucket.Bucket.
func (m *Memory) Delete(ctx context.Context, key string) error {
	if err := cmp.Or(keys.Check(key), ctx.Err()); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.objects, key)
	return nil
}

// Uploads implements bucket.Bucket. A Put to memory leaves nothing unfinished.
func (m *Memory) Uploads(ctx context.Context, prefix string) iter.Seq2[bucket.Upload, error] {
	return contract.Seq(func(func(bucket.Upload) bool) error { return cmp.Or(keys.CheckPrefix(prefix), ctx.Err()) })
}

// Abort implements bucket.Bucket.
func (m *Memory) Abort(ctx context.Context, upload bucket.Upload) error {
	return cmp.Or(keys.Check(upload.Key), ctx.Err())
}
