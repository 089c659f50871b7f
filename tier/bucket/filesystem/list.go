package filesystem

import (
	"context"
	"io/fs"
	"iter"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/internal/contract"
	"github.com/tierlog/tierlog/tier/bucket/internal/keys"
)

// List implements bucket.Bucket. As in S3, a directory that contains no object does
// not exist.
func (b *Bucket) List(ctx context.Context, prefix string, opts bucket.ListOptions) iter.Seq2[bucket.Entry, error] {
	return contract.Seq(func(yield func(bucket.Entry) bool) error {
		return b.walk(ctx, prefix, func(f file) step {
			if f.uploadID != "" {
				return next
			}
			entry, then := bucket.Entry{Key: f.key, Size: f.info.Size(), ModTime: f.info.ModTime()}, next
			if dir, _, deeper := strings.Cut(f.key[len(prefix):], "/"); deeper && opts.Shallow {
				entry, then = bucket.Entry{Key: prefix + dir + "/"}, skipSubdir
			}
			if !yield(entry) {
				return stop
			}
			return then
		})
	})
}

// Uploads implements bucket.Bucket. It includes Puts that are still running, and
// Started is the time of an upload's last write.
func (b *Bucket) Uploads(ctx context.Context, prefix string) iter.Seq2[bucket.Upload, error] {
	return contract.Seq(func(yield func(bucket.Upload) bool) error {
		return b.walk(ctx, prefix, func(f file) step {
			if f.uploadID != "" && !yield(bucket.Upload{Key: f.key, ID: f.uploadID, Started: f.info.ModTime()}) {
				return stop
			}
			return next
		})
	})
}

// file is an object, or an upload to key.
type file struct {
	key, uploadID string
	info          fs.FileInfo
}

// step is how a walk continues after a file.
type step int

const (
	next       step = iota
	skipSubdir      // continue with the next entry of the directory where the walk began
	stop
)

// walk visits the files whose keys begin with prefix. It follows symbolic links,
// as Get does, and skips files that are deleted meanwhile.
func (b *Bucket) walk(ctx context.Context, prefix string, visit func(file) step) error {
	if err := keys.CheckPrefix(prefix); err != nil {
		return err
	}
	top, _ := path.Split(prefix)
	var walkDir func(dir string) (step, error)
	walkDir = func(dir string) (step, error) {
		if err := ctx.Err(); err != nil {
			return stop, err
		}
		entries, err := os.ReadDir(filepath.Join(b.root, dir))
		if err != nil {
			return next, b.ignoreMissing(err)
		}
		for _, entry := range entries {
			f := file{key: dir + entry.Name()}
			if rest, ok := strings.CutPrefix(entry.Name(), uploadPrefix); ok {
				id, base, _ := strings.Cut(rest, ".")
				f = file{key: dir + base, uploadID: id}
			}
			// An ext4 volume's root has a lost+found that only its owner may read.
			if entry.Name() == lockName || f.key == "lost+found" || !strings.HasPrefix(f.key, prefix) {
				continue
			}
			then := next
			f.info, err = os.Stat(filepath.Join(b.root, dir, entry.Name()))
			switch {
			case err != nil:
				err = b.ignoreMissing(err)
			case f.info.IsDir():
				then, err = walkDir(dir + entry.Name() + "/")
			case f.info.Mode().IsRegular():
				then = visit(f)
			}
			if err != nil || then == stop || (then == skipSubdir && dir != top) {
				return then, err
			}
		}
		return next, nil
	}
	_, err := walkDir(top)
	return denied(err)
}
