// Package filesystem keeps a bucket in a directory, each object as a plain file.
//
// A Put is atomic and durable, and its conditions hold among all processes that
// share the directory, provided that the file system supports flock. Nothing is
// created before the first Put. Names that begin with ".tierlog~" are the
// driver's own: one lock file, and unfinished uploads.
package filesystem

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/internal/contract"
	"github.com/tierlog/tierlog/tier/bucket/internal/keys"
)

const (
	// reserved has a character that no topic name can have.
	reserved     = ".tierlog~"
	lockName     = reserved + "lock"
	uploadPrefix = reserved + "upload."

	// hashLimit is the largest object whose ETag is a hash of its content.
	hashLimit = 64 << 10
)

// Bucket is a bucket.Bucket in a directory.
type Bucket struct {
	root string
	// writer queues this Bucket's writers, so that only one polls the lock file.
	writer chan struct{}
}

var _ bucket.Bucket = (*Bucket)(nil)

// New returns the bucket in dir, which need not exist yet.
func New(dir string) (*Bucket, error) {
	if dir == "" {
		return nil, errors.New("the archive's directory is an empty path")
	}
	root, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	b := &Bucket{root: root, writer: make(chan struct{}, 1)}
	if err := b.checkRoot(); err != nil {
		return nil, err
	}
	return b, nil
}

func (b *Bucket) checkRoot() error {
	info, err := os.Stat(b.root)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case errors.Is(err, syscall.ENOTDIR), err == nil && !info.IsDir():
		return fmt.Errorf("%s is not a directory: check the archive's path", b.root)
	}
	return denied(err)
}

// Get implements bucket.Bucket.
func (b *Bucket) Get(ctx context.Context, key string, opts bucket.GetOptions) (_ *bucket.Object, err error) {
	if err := contract.CheckGet(key, opts); err != nil {
		return nil, err
	}
	name, err := b.path(ctx, key)
	if err != nil {
		return nil, err
	}
	f, info, err := b.open(name)
	if err != nil {
		return nil, denied(err)
	}
	defer func() {
		if err != nil {
			_ = f.Close()
		}
	}()
	etag, err := etagOf(f, info)
	if err != nil {
		return nil, err
	}
	if etag == opts.IfNoneMatch {
		return nil, fmt.Errorf("%s: %w", name, bucket.ErrNotModified)
	}
	length, err := contract.Length(name, opts, info.Size())
	if err != nil {
		return nil, err
	}
	if _, err := f.Seek(opts.Offset, io.SeekStart); err != nil {
		return nil, err
	}
	return &bucket.Object{Body: contract.Exactly(f, length), Length: length, ETag: etag}, nil
}

// path returns a key's file name. Every call starts here, so it also checks ctx.
func (b *Bucket) path(ctx context.Context, key string) (string, error) {
	if err := keys.Check(key); err != nil {
		return "", err
	}
	if strings.Contains("/"+key, "/"+reserved) {
		return "", fmt.Errorf("%q is not a valid key: names that begin with %q are reserved", key, reserved)
	}
	return filepath.Join(b.root, key), ctx.Err()
}

func (b *Bucket) open(name string) (*os.File, fs.FileInfo, error) {
	// Without O_NONBLOCK a stray named pipe would hang the open.
	f, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err == nil {
		var info fs.FileInfo
		info, err = f.Stat()
		if err == nil && info.Mode().IsRegular() {
			return f, info, nil
		}
		_ = f.Close()
	}
	if err := b.ignoreMissing(err); err != nil {
		return nil, nil, err
	}
	return nil, nil, fmt.Errorf("%s: %w", name, bucket.ErrNotFound)
}

// ignoreMissing returns nil if err only means that a path does not exist.
func (b *Bucket) ignoreMissing(err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case errors.Is(err, syscall.ENOTDIR):
		return b.checkRoot()
	}
	return err
}

// etagOf hashes a small file. For a large one it uses the size and modification
// time, which is safe because a Put always sets a later time than the old file's.
func etagOf(f *os.File, info fs.FileInfo) (string, error) {
	if info.Size() > hashLimit {
		return fmt.Sprintf("%x-%x", info.Size(), info.ModTime().UnixNano()), nil
	}
	data := make([]byte, info.Size())
	if _, err := f.ReadAt(data, 0); err != nil {
		return "", fmt.Errorf("read %s: %w", f.Name(), err)
	}
	return fmt.Sprintf("%.16x", sha256.Sum256(data)), nil
}

func denied(err error) error {
	if errors.Is(err, fs.ErrPermission) && !errors.Is(err, bucket.ErrDenied) {
		return fmt.Errorf("%w: %w", bucket.ErrDenied, err)
	}
	return err
}
