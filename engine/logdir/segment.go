package logdir

import (
	"context"
	"fmt"
	"os"

	"github.com/tierlog/tierlog/engine/internal/segment"
	"github.com/tierlog/tierlog/engine/internal/vfs"
	"github.com/tierlog/tierlog/engine/record"
)

// segmentFile is the Segment of a broker's .log file.
type segmentFile struct {
	file       vfs.File
	info       os.FileInfo
	baseOffset int64
	indexPath  string
}

func (s *segmentFile) ReadAt(b []byte, pos int64) (int, error) { return s.file.ReadAt(b, pos) }
func (s *segmentFile) Close() error                            { return s.file.Close() }
func (s *segmentFile) Path() string                            { return s.file.Name() }
func (s *segmentFile) Size() int64                             { return s.info.Size() }

// sameFile reports whether a and b are the same file of a log directory.
func sameFile(a, b Segment) bool {
	x, _ := a.(*segmentFile)
	y, _ := b.(*segmentFile)
	return x != nil && y != nil && os.SameFile(x.info, y.info)
}

func (s *segmentFile) Recheck(ctx context.Context, size int64) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	info, err := s.file.Stat()
	if err != nil {
		return err
	}
	if info.Size() < size {
		return fmt.Errorf("%w: %s was truncated to %d bytes, after %d were read", ErrChanged, s.Path(), info.Size(), size)
	}
	return nil
}

func (s *segmentFile) Locate(offset int64) int64 {
	if offset <= s.baseOffset {
		return 0
	}
	if entry, ok := s.lookUp(offset); ok && s.matchesLog(entry) {
		return entry.Position
	}
	return 0
}

// lookUp returns an index entry at or below offset: the last, if the index is valid.
func (s *segmentFile) lookUp(offset int64) (found segment.OffsetEntry, ok bool) {
	index, info, err := vfs.OpenStat(vfs.OS, s.indexPath, os.O_RDONLY)
	if err != nil {
		return found, false
	}
	defer index.Close()
	entry := segment.LastEntry(index, info.Size(), segment.OffsetEntrySize, func(b []byte) bool {
		e, err := segment.ParseOffsetEntry(b, s.baseOffset)
		return err == nil && e.Offset <= offset && !segment.Unused(b)
	})
	if entry != nil {
		found, _ = segment.ParseOffsetEntry(entry, s.baseOffset)
	}
	return found, entry != nil
}

// matchesLog reports whether valid batches run from the entry's position to exactly its offset.
// There may be several: a follower or the cleaner appends many at once, and some brokers then pair
// the first batch's position with the last batch's offset.
func (s *segmentFile) matchesLog(entry segment.OffsetEntry) bool {
	scanner := record.NewScanner(s.Path(), s.file, entry.Position, s.Size())
	for next := s.baseOffset; ; {
		batch, err := scanner.Next()
		if err != nil || batch.BaseOffset() < next {
			return false
		}
		if batch.LastOffset() >= entry.Offset {
			return batch.LastOffset() == entry.Offset
		}
		next = batch.NextOffset()
	}
}
