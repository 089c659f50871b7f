package engine

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tierlog/tierlog/engine/internal/segment"
	"github.com/tierlog/tierlog/engine/internal/vfs"
	"github.com/tierlog/tierlog/engine/record"
)

// swap replaces a run of segments with their compacted form, as a broker does,
// so that a broker and the engine can each finish the other's swap:
//
//  1. The new files are written and synced as *.cleaned.
//  2. They are renamed to *.swap, the log last. That rename commits: a crash
//     before it leaves the old segments, and one after it the new.
//  3. The segments that the new log spans are removed.
//  4. The new files take their plain names, again the log last.
type swap struct {
	fs   vfs.FS
	dir  string
	base int64
}

func (s swap) path(suffix string) string { return segmentPath(s.dir, s.base, suffix) }

// rename moves the files from one stage to the next. An index that is missing
// was moved before a crash.
func (s swap) rename(from, to string) error {
	for _, index := range []string{segment.OffsetIndex, segment.TimeIndex, segment.TxnIndex} {
		if err := s.fs.Rename(s.path(index+from), s.path(index+to)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := s.fs.SyncDir(s.dir); err != nil {
		return err
	}
	if err := s.fs.Rename(s.path(segment.Log+from), s.path(segment.Log+to)); err != nil {
		return err
	}
	return s.fs.SyncDir(s.dir)
}

// commit is step 2.
func (s swap) commit() error { return s.rename(segment.Cleaned, segment.Swap) }

// finish is steps 3 and 4, for a new segment that spans the offsets below end.
// It may be repeated.
func (s swap) finish(end int64) error {
	names, err := s.fs.List(s.dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		if base, _, ok := segment.ParseFileName(name); ok && s.base < base && base < end {
			if err := s.fs.Remove(filepath.Join(s.dir, name)); err != nil {
				return err
			}
		}
	}
	return s.rename(segment.Swap, "")
}

// end reads the offset past the last batch of the committed log.
func (s swap) end() (int64, error) {
	f, info, err := vfs.OpenStat(s.fs, s.path(segment.Log+segment.Swap), os.O_RDONLY)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	end := s.base
	for scanner := record.NewScanner(f.Name(), f, 0, info.Size()); ; {
		b, err := scanner.Next()
		if errors.Is(err, io.EOF) {
			return end, nil
		}
		if err != nil {
			return 0, err
		}
		end = b.NextOffset()
	}
}

// finishSwaps completes the swaps that were committed before a crash, and removes
// the files of those that were not.
func finishSwaps(fsys vfs.FS, dir string) error {
	names, err := fsys.List(dir)
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(name string) bool {
		return !strings.HasSuffix(name, segment.Cleaned) && !strings.HasSuffix(name, segment.Swap)
	})
	if len(names) == 0 {
		return nil
	}
	// A process that died may have left its committing rename unsynced.
	if err := fsys.SyncDir(dir); err != nil {
		return err
	}
	for _, name := range names {
		if base, suffix, ok := segment.ParseFileName(name); ok && suffix == segment.Log+segment.Swap {
			s := swap{fsys, dir, base}
			end, err := s.end()
			if err != nil {
				return err
			}
			if err := s.finish(end); err != nil {
				return err
			}
		}
	}
	for _, name := range names {
		if err := vfs.RemoveIfExists(fsys, filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return fsys.SyncDir(dir)
}
