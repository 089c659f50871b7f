package engine

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/tierlog/tierlog/engine/internal/checkpoint"
	"github.com/tierlog/tierlog/engine/internal/segment"
	"github.com/tierlog/tierlog/engine/internal/vfs"
	"github.com/tierlog/tierlog/engine/record"
)

// setCleanedTo durably raises the cleaner's checkpoint. It needs the
// maintenance lock or l.writing.
func (l *Log) setCleanedTo(offset int64) error {
	l.mu.Lock()
	l.cleanedTo = max(l.cleanedTo, offset)
	l.mu.Unlock()
	return l.dir.flush()
}

// setCleaning sets State.Cleaning: segments are being replaced, so CleanedTo may be too low.
func (l *Log) setCleaning(cleaning bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cleaning = cleaning
}

// segmentWriter builds a segment and its indexes, under names that end in .cleaned.
type segmentWriter struct {
	fs     vfs.FS
	dir    string
	file   vfs.File
	buffer *bufio.Writer
	// The caller adds the segment's aborted transactions with index.Abort.
	index segment.Indexer
}

func (l *Log) newSegmentWriter(base int64) (*segmentWriter, error) {
	w := &segmentWriter{fs: l.fs, dir: l.Path(), index: l.newIndexer(base)}
	file, err := vfs.Create(l.fs, w.path(segment.Log))
	if err != nil {
		return nil, err
	}
	w.file, w.buffer = file, bufio.NewWriterSize(io.NewOffsetWriter(file, 0), 256<<10)
	return w, nil
}

func (w *segmentWriter) path(kind string) string {
	return segmentPath(w.dir, w.index.Base, kind+segment.Cleaned)
}

func (w *segmentWriter) append(b record.Batch) error {
	w.index.Add(b)
	_, err := w.buffer.Write(b)
	return err
}

// finish syncs and closes the files, but does not sync their directory. There
// is a transaction index only if it has an entry.
func (w *segmentWriter) finish(modTime time.Time) (logSegment, error) {
	err := w.buffer.Flush()
	if err == nil {
		err = w.fs.SetModTime(w.path(segment.Log), modTime)
	}
	if err == nil {
		err = w.file.Sync()
	}
	err = errors.Join(err, w.file.Close())
	for _, index := range indexFiles(&w.index, w.index.SealedTimes()) {
		if err == nil && !index.absent() {
			err = vfs.WriteFile(w.fs, w.path(index.suffix), index.data)
		}
	}
	return describeSegment(&w.index, modTime), err
}

// discard removes the files, finished or not.
func (w *segmentWriter) discard() (err error) {
	_ = w.file.Close() // finish may have closed it
	for _, kind := range []string{segment.Log, segment.OffsetIndex, segment.TimeIndex, segment.TxnIndex} {
		err = errors.Join(err, vfs.RemoveIfExists(w.fs, w.path(kind)))
	}
	return err
}

// replaceSegments replaces consecutive rolled segments with one that has the first one's base
// offset. It needs the maintenance lock. While swap renames and removes the files, readers wait and
// appends continue. If swap fails, the log fails too, and recovery decides which files count.
func (l *Log) replaceSegments(run []logSegment, with logSegment, swap func() error) error {
	l.files.Lock()
	defer l.files.Unlock()
	l.mu.RLock()
	i := l.segmentAt(with.base)
	intact := i+len(run) < len(l.segments) && slices.Equal(l.segments[i:i+len(run)], run)
	l.mu.RUnlock()
	if !intact {
		return fmt.Errorf("the segments of %s from offset %d changed while they were rewritten", l.path, with.base)
	}
	if err := swap(); err != nil {
		return l.failAll(err)
	}
	l.mu.Lock()
	l.setSegments(slices.Replace(l.segments, i, i+len(run), with))
	l.generation++
	l.mu.Unlock()
	for _, s := range run[1:] {
		if err := l.removeIndexesAndSnapshot(s.base); err != nil {
			return err
		}
	}
	return nil
}

// relocate switches the log to a copy of its directory, staged in another log directory. It needs
// the maintenance lock.
//
// First, with appends paused and every file saved, catchUp completes and syncs the copy. If that
// fails, the log stays where it is. Then, with reads paused too and the new directory's checkpoints
// written, commit durably gives the copy the partition's name. If that fails, the log fails too.
// The caller removes the partition from the old directory's checkpoints.
func (l *Log) relocate(to *logDir, staged string, catchUp, commit func() error) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	if err := l.saveProgress(); err != nil {
		return err
	}
	if err := catchUp(); err != nil {
		return err
	}
	if err := to.write(map[checkpoint.TopicPartition]checkpointOffsets{l.name: l.checkpointOffsets()}); err != nil {
		return err
	}
	lock, err := l.fs.LockDir(staged, false)
	if err != nil {
		return err
	}
	l.files.Lock()
	path := to.partitionPath(l.name)
	var file vfs.File
	err = commit()
	if err == nil {
		file, err = l.fs.OpenFile(segmentPath(path, l.index.Base, segment.Log), os.O_RDWR)
	}
	if err != nil {
		err = l.failAll(err)
		l.files.Unlock()
		return errors.Join(err, lock.Close())
	}
	_ = l.closeFiles() // they are synced, and no longer used
	from := l.dir
	l.mu.Lock()
	l.dir, l.path, l.lock, l.file = to, path, lock, file
	l.generation++
	l.mu.Unlock()
	l.files.Unlock()
	to.attach(l)
	from.detach(l)
	return nil
}
