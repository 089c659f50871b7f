package engine

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"sort"
	"time"

	"github.com/tierlog/tierlog/engine/internal/segment"
	"github.com/tierlog/tierlog/engine/internal/vfs"
	"github.com/tierlog/tierlog/engine/record"
)

// logSegment is all that a Log keeps in memory of a segment. Only the active
// one holds a file open.
type logSegment struct {
	base int64
	// end is the offset past the last batch. After compaction it may be below
	// the next segment's base.
	end          int64
	size         int64
	maxTimestamp int64
	modTime      time.Time
	aborts       int   // entries in the transaction index
	firstAborted int64 // the lowest first offset among them
}

func describeSegment(x *segment.Indexer, modTime time.Time) logSegment {
	s := logSegment{base: x.Base, firstAborted: math.MaxInt64}
	s.update(x, modTime)
	return s
}

func (s *logSegment) update(x *segment.Indexer, modTime time.Time) {
	s.end, s.size, s.maxTimestamp, s.modTime = x.End, x.Size, x.Newest.Timestamp, modTime
	for ; s.aborts*segment.TxnEntrySize < len(x.Txns); s.aborts++ {
		e, _ := segment.ParseTxnEntry(x.Txns[s.aborts*segment.TxnEntrySize:]) // an Indexer has only valid entries
		s.firstAborted = min(s.firstAborted, e.FirstOffset)
	}
}

// segmentAt returns the index of the last segment that begins at or below
// offset, or else 0. It needs l.mu.
func (l *Log) segmentAt(offset int64) int {
	return max(0, sort.Search(len(l.segments), func(i int) bool { return l.segments[i].base > offset })-1)
}

// setSegments needs l.mu.
func (l *Log) setSegments(segments []logSegment) {
	l.segments, l.size = segments, 0
	for _, s := range segments {
		l.size += s.size
	}
}

// indexFile is the contents of one of a segment's indexes.
type indexFile struct {
	suffix string
	data   []byte
}

func indexFiles(x *segment.Indexer, times []byte) [3]indexFile {
	return [...]indexFile{{segment.OffsetIndex, x.Offsets}, {segment.TimeIndex, times}, {segment.TxnIndex, x.Txns}}
}

// absent reports whether the file should not exist: Kafka creates a transaction index only when it
// has an entry.
func (f indexFile) absent() bool { return f.suffix == segment.TxnIndex && len(f.data) == 0 }

func (f indexFile) replace(fsys vfs.FS, dir string, base int64) error {
	if f.absent() {
		return vfs.RemoveIfExists(fsys, segmentPath(dir, base, f.suffix))
	}
	return vfs.Replace(fsys, segmentPath(dir, base, f.suffix), f.data)
}

// view is a segment as it was at one moment, open for reading.
type view struct {
	logSegment
	fs    vfs.FS
	dir   string
	file  vfs.File
	index *segment.Indexer // nil if the indexes are on disk
}

// viewOf returns a view of segment i, not yet opened. It needs l.mu.
func (l *Log) viewOf(i int) view {
	v := view{logSegment: l.segments[i], fs: l.fs, dir: l.path}
	if i == len(l.segments)-1 && l.file != nil {
		index := l.index
		v.index = &index
	}
	return v
}

// open opens the segment's file. l.files or the maintenance lock must have been held since viewOf.
func (v *view) open() (err error) {
	v.file, err = vfs.Open(v.fs, segmentPath(v.dir, v.base, segment.Log))
	return err
}

// lastEntry returns the last entry of an index that before accepts, or nil. An
// index is only a hint, so one that cannot be read has none.
func (v *view) lastEntry(suffix string, size int, before func(entry []byte) bool) []byte {
	if v.index != nil {
		entries := v.index.Offsets
		if suffix == segment.TimeIndex {
			entries = v.index.Times
		}
		return segment.LastEntry(bytes.NewReader(entries), int64(len(entries)), size, before)
	}
	f, info, err := vfs.OpenStat(v.fs, segmentPath(v.dir, v.base, suffix), os.O_RDONLY)
	if err != nil {
		return nil
	}
	defer f.Close()
	return segment.LastEntry(f, info.Size(), size, before)
}

// locate returns the position of the last indexed batch that ends at or below
// offset and begins at or below pos, or else 0.
func (v *view) locate(offset, pos int64) int64 {
	if offset <= v.base {
		return 0
	}
	entry := v.lastEntry(segment.OffsetIndex, segment.OffsetEntrySize, func(b []byte) bool {
		e, err := segment.ParseOffsetEntry(b, v.base)
		return err == nil && e.Offset <= offset && e.Position <= pos
	})
	if entry == nil {
		return 0
	}
	e, _ := segment.ParseOffsetEntry(entry, v.base)
	header := make(record.Batch, record.HeaderSize)
	if v.readHeader(header, e.Position) != nil || header.LastOffset() != e.Offset {
		return 0
	}
	return e.Position
}

func (v *view) readHeader(header record.Batch, pos int64) error {
	_, err := v.file.ReadAt(header, pos)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	size, sizeErr := record.BatchSize(header)
	if err != nil || sizeErr != nil || pos+int64(size) > v.size {
		return &record.CorruptError{File: v.file.Name(), Position: pos, Err: errors.New("no whole batch begins here")}
	}
	return nil
}

// seek returns the position and the header of the first batch that ends past
// offset or past the position limit. Without one it returns v.size and nil.
func (v *view) seek(offset, limit int64) (int64, record.Batch, error) {
	if offset >= v.end && limit >= v.size {
		return v.size, nil, nil
	}
	header := make(record.Batch, record.HeaderSize)
	for pos := v.locate(offset, limit); pos < v.size; pos += int64(header.Size()) {
		if err := v.readHeader(header, pos); err != nil {
			return 0, nil, err
		}
		if header.NextOffset() > offset || pos+int64(header.Size()) > limit {
			return pos, header, nil
		}
	}
	return v.size, nil, nil
}

// matchesLog reports whether the log agrees with an entry of its time index.
func (v *view) matchesLog(e segment.TimeEntry) bool {
	_, header, err := v.seek(e.Offset, v.size)
	return err == nil && header != nil && header.MaxTimestamp() == e.Timestamp
}

// batchScanner reads a segment's batches, and checks their offsets, which the
// CRC does not cover.
type batchScanner struct {
	scanner    *record.Scanner
	name       string
	size       int64
	floor, end int64
}

func (v *view) scan(pos int64) batchScanner {
	name := v.file.Name()
	return batchScanner{scanner: record.NewScanner(name, v.file, pos, v.size), name: name, size: v.size, floor: v.base, end: v.end}
}

func (s *batchScanner) more() bool { return s.scanner != nil && s.scanner.Position() < s.size }

// next returns the next batch. Call it only while more is true, and not after an error.
func (s *batchScanner) next() (record.Batch, error) {
	pos := s.scanner.Position()
	b, err := s.scanner.Next()
	switch {
	case errors.Is(err, io.EOF):
		err = errOnlyZeros
	case err != nil:
		return nil, err
	case b.BaseOffset() < s.floor || b.NextOffset() > s.end:
		err = fmt.Errorf("a batch has offsets %d to %d, outside the expected range of %d to %d", b.BaseOffset(), b.LastOffset(), s.floor, s.end-1)
	default:
		_, err = b.Marker()
	}
	if err == nil {
		s.floor = b.NextOffset()
		return b, nil
	}
	return nil, &record.CorruptError{File: s.name, Position: pos, Err: err}
}

var errOnlyZeros = errors.New("found only zeros where a batch should be")
