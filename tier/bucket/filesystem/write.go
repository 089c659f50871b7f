package filesystem

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/internal/contract"
)

// Put implements bucket.Bucket.
func (b *Bucket) Put(ctx context.Context, key string, body io.ReaderAt, size int64, opts bucket.PutOptions) (string, error) {
	if err := contract.CheckPut(key, size, opts); err != nil {
		return "", err
	}
	name, err := b.path(ctx, key)
	if err != nil {
		return "", err
	}
	etag, err := b.put(ctx, name, body, size, opts)
	return etag, denied(err)
}

func (b *Bucket) put(ctx context.Context, name string, body io.ReaderAt, size int64, opts bucket.PutOptions) (etag string, err error) {
	f, err := b.begin(ctx, name)
	if err != nil {
		return "", err
	}
	defer func() {
		// Sync has already reported any error that Close could.
		_ = f.Close()
		if err != nil {
			// What cannot be removed is left for Abort.
			_ = os.Remove(f.Name())
			b.removeEmptyDirs(ctx, name)
		}
	}()
	if err := contract.Copy(ctx, f, body, size); err != nil {
		return "", fmt.Errorf("write %s: %w", name, err)
	}
	// The kernel's own modification time is only as precise as its clock tick.
	if err := os.Chtimes(f.Name(), time.Time{}, time.Now()); err != nil {
		return "", err
	}
	if err := f.Sync(); err != nil {
		return "", err
	}
	if err := b.syncAncestors(name); err != nil {
		return "", err
	}
	err = b.locked(ctx, func() error {
		etag, err = b.commit(f, name, opts)
		return err
	})
	if err != nil {
		return "", err
	}
	// The directory is gone only if a Delete has already followed this Put.
	return etag, b.ignoreMissing(syncDir(filepath.Dir(name)))
}

// begin creates an upload's file, which also keeps its directory from being removed.
func (b *Bucket) begin(ctx context.Context, name string) (f *os.File, err error) {
	if err := b.checkRoot(); err != nil {
		return nil, err
	}
	if err := makeDurableDir(b.root); err != nil {
		return nil, err
	}
	err = b.locked(ctx, func() error {
		if err := os.MkdirAll(filepath.Dir(name), 0o777); err != nil {
			return err
		}
		f, err = os.OpenFile(uploadPath(name, rand.Text()), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666)
		return err
	})
	return f, err
}

// commit checks the condition and moves the upload into place. It needs the lock.
func (b *Bucket) commit(upload *os.File, name string, opts bucket.PutOptions) (string, error) {
	conflict := fmt.Errorf("%s: %w", name, bucket.ErrConflict)
	var replaced time.Time
	switch old, info, err := b.open(name); {
	case errors.Is(err, bucket.ErrNotFound):
		if opts.IfMatch != "" {
			return "", conflict
		}
	case err != nil:
		return "", err
	default:
		etag, err := etagOf(old, info)
		_ = old.Close()
		if err != nil {
			return "", err
		}
		if opts.IfAbsent || (opts.IfMatch != "" && opts.IfMatch != etag) {
			return "", conflict
		}
		replaced = info.ModTime()
	}
	info, err := setModTimeAfter(upload, replaced)
	if err != nil {
		return "", err
	}
	etag, err := etagOf(upload, info)
	if err != nil {
		return "", err
	}
	return etag, os.Rename(upload.Name(), name)
}

// setModTimeAfter makes f's time later than t, by the smallest step that the file
// system records, even if the clock has gone back.
func setModTimeAfter(f *os.File, t time.Time) (fs.FileInfo, error) {
	for step := time.Microsecond; step < time.Minute; step *= 10 {
		info, err := f.Stat()
		if err != nil || info.ModTime().After(t) {
			return info, err
		}
		if err := os.Chtimes(f.Name(), time.Time{}, t.Add(step)); err != nil {
			return nil, err
		}
		if err := f.Sync(); err != nil {
			return nil, err
		}
	}
	return nil, fmt.Errorf("%s: the file system does not keep modification times", f.Name())
}

// syncAncestors syncs the directories above a new object, even those that already
// existed: the process that created them may have been killed before it synced.
func (b *Bucket) syncAncestors(name string) error {
	if _, err := os.Lstat(name); err == nil {
		return nil
	}
	for dir := filepath.Dir(name); dir != b.root; dir = filepath.Dir(dir) {
		if err := syncDir(filepath.Dir(dir)); err != nil {
			return err
		}
	}
	return nil
}

func makeDurableDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeDurableDir(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o777); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncDir(filepath.Dir(dir))
}

func syncDir(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// Delete implements bucket.Bucket.
func (b *Bucket) Delete(ctx context.Context, key string) error {
	name, err := b.path(ctx, key)
	if err != nil {
		return err
	}
	return denied(b.remove(ctx, name))
}

// Abort implements bucket.Bucket. A Put that is still writing the upload fails.
func (b *Bucket) Abort(ctx context.Context, upload bucket.Upload) error {
	name, err := b.path(ctx, upload.Key)
	if err != nil {
		return err
	}
	if strings.ContainsAny(upload.ID, "./") {
		return fmt.Errorf("%q is not the id of an upload", upload.ID)
	}
	return denied(b.remove(ctx, uploadPath(name, upload.ID)))
}

func (b *Bucket) remove(ctx context.Context, name string) error {
	// Check first, so that deleting a missing object does not create the lock file.
	if info, err := os.Stat(name); err != nil || info.IsDir() {
		return b.ignoreMissing(err)
	}
	if err := b.locked(ctx, func() error { return os.Remove(name) }); err != nil {
		return b.ignoreMissing(err)
	}
	if err := b.ignoreMissing(syncDir(filepath.Dir(name))); err != nil {
		return err
	}
	b.removeEmptyDirs(ctx, name)
	return nil
}

// removeEmptyDirs removes the empty directories above name. List ignores any that stay.
func (b *Bucket) removeEmptyDirs(ctx context.Context, name string) {
	_ = b.locked(ctx, func() error {
		for dir := filepath.Dir(name); dir != b.root; dir = filepath.Dir(dir) {
			if err := syscall.Rmdir(dir); err != nil {
				return err
			}
		}
		return nil
	})
}

func uploadPath(name, id string) string {
	return filepath.Join(filepath.Dir(name), uploadPrefix+id+"."+filepath.Base(name))
}
