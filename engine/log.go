package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"sync"
	"time"

	"github.com/tierlog/tierlog/engine/internal/checkpoint"
	"github.com/tierlog/tierlog/engine/internal/segment"
	"github.com/tierlog/tierlog/engine/internal/vfs"
)

// ErrLocked matches an error for a partition that another Log has open, or a
// log directory that a running broker has locked.
var ErrLocked = vfs.ErrLocked

// ErrClosed is the error of a Log that has been closed.
var ErrClosed = errors.New("the log is closed")

// noCeiling is Log.ceiling while no truncation is pending.
const noCeiling = math.MaxInt64

// Log is one partition, open for writing. Its methods are safe for concurrent use.
//
// A failed write, as on a full disk, is undone and the Log stays usable. After a
// failed sync the unsynced records may or may not be on disk, so every later change
// fails until the Log is closed and opened again.
type Log struct {
	fs       vfs.FS
	opts     Options
	name     checkpoint.TopicPartition
	topicID  string
	recovery Recovery

	stop      context.CancelFunc
	workers   sync.WaitGroup
	closeOnce sync.Once
	scratch   sync.Pool

	// The locks, in the order in which they are taken. logDir.mu comes between files and mu.
	maintenance chan struct{} // held to delete, replace or move rolled segments
	writing     sync.Mutex    // held to change the active segment
	files       sync.RWMutex  // held to keep the files on disk in step with segments
	mu          sync.RWMutex  // guards what follows

	// Changing these fields takes both writing and mu, so either is enough to read them.
	dir         *logDir
	path        string
	lock        io.Closer
	file        vfs.File        // the active segment
	index       segment.Indexer // of the active segment
	activeSince time.Time
	saved       int64 // the offset of the last snapshot
	txns        txnState
	epochs      []checkpoint.Epoch // never empty, and never changed in place
	owner       string
	writes      uint64 // counts the changes to file; unlike an offset it never falls
	ceiling     int64  // records past it may be truncated, so no watermark or checkpoint passes it

	segments       []logSegment // the last is the active one
	size           int64
	start          int64
	highWatermark  int64
	cleanedTo      int64
	cleaning       bool
	synced         int64
	syncedWrites   uint64
	syncing        chan struct{} // closed when the sync in flight ends
	advanced       chan struct{} // closed to wake the callers of Wait; nil if there are none
	generation     uint64        // incremented when cursors' file positions may have become invalid
	lastTruncation *truncation
	writeErr       error // why the log cannot be changed
	readErr        error // why it cannot be read either
}

// Open creates or recovers the partition logDir/<topic>-<partition>. Several
// Logs, in any processes, may share a log directory; a broker may not.
func Open(ctx context.Context, logDir, topic string, partition int32, opts Options) (*Log, error) {
	opts, err := opts.withDefaults()
	if err := errors.Join(err, checkName(topic, partition), ctx.Err()); err != nil {
		return nil, err
	}
	dir, err := openLogDir(opts.fs, logDir)
	if err != nil {
		return nil, err
	}
	defer dir.release()
	return openLog(ctx, dir, topic, partition, opts)
}

func checkName(topic string, partition int32) error {
	if partition < 0 {
		return fmt.Errorf("partition %d is negative", partition)
	}
	return segment.CheckTopicName(topic)
}

// openLog opens a partition of a log directory that may be shared. The Log
// takes its own reference to dir, and uses its file system.
func openLog(ctx context.Context, dir *logDir, topic string, partition int32, opts Options) (*Log, error) {
	opts, err := opts.withDefaults()
	if err := errors.Join(err, checkName(topic, partition)); err != nil {
		return nil, err
	}
	l := &Log{
		fs: dir.fs, opts: opts, dir: dir, name: checkpoint.TopicPartition{Topic: topic, Partition: partition},
		maintenance: make(chan struct{}, 1), ceiling: noCeiling, lastTruncation: new(truncation),
	}
	l.path = dir.partitionPath(l.name)
	l.scratch.New = func() any { return new(scratch) }
	if err := vfs.MkdirAll(l.fs, l.path); err != nil {
		return nil, err
	}
	l.lock, err = lockPartition(l.fs, l.path)
	if err != nil {
		return nil, err
	}
	if err := l.recover(ctx); err != nil {
		return nil, errors.Join(err, l.closeFiles())
	}
	dir.attach(l)
	l.startWorkers(context.WithoutCancel(ctx))
	return l, nil
}

// lockPartition keeps other writers out of a partition's directory.
func lockPartition(fsys vfs.FS, path string) (io.Closer, error) {
	lock, err := fsys.LockDir(path, false)
	if errors.Is(err, ErrLocked) {
		err = fmt.Errorf("%s is %w by another writer: close that one first", path, ErrLocked)
	}
	return lock, err
}

// Close syncs the log, writes its indexes and checkpoints, and releases its
// locks. It waits for a compaction or a move that the caller began. A second
// Close does nothing.
func (l *Log) Close() (err error) {
	l.closeOnce.Do(func() {
		l.stop()
		l.workers.Wait()
		l.maintenance <- struct{}{}
		defer l.unlockMaintenance()
		l.writing.Lock()
		defer l.writing.Unlock()

		err = l.saveProgress()
		l.mu.Lock()
		l.writeErr, l.readErr = ErrClosed, ErrClosed
		l.wake()
		l.mu.Unlock()
		err = errors.Join(err, l.dir.flush())
		l.dir.detach(l)
		err = errors.Join(err, l.closeFiles())
	})
	return err
}

func (l *Log) closeFiles() (err error) {
	if l.file != nil {
		err = l.file.Close()
	}
	return errors.Join(err, l.lock.Close())
}

// Path is the partition's directory.
func (l *Log) Path() string {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.path
}

// Size is the size in bytes of the log's segments, without their indexes.
func (l *Log) Size() int64 {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.size
}

func segmentPath(dir string, base int64, suffix string) string {
	return filepath.Join(dir, segment.FileName(base, suffix))
}

// writable returns the reason, if there is one, why the log cannot be changed.
func (l *Log) writable() error {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.writeErr
}

// lockWriting takes l.writing, unless it returns an error.
func (l *Log) lockWriting(ctx context.Context) error {
	l.writing.Lock()
	err := cmp.Or(ctx.Err(), l.writable())
	if err != nil {
		l.writing.Unlock()
	}
	return err
}

// lockMaintenance takes the maintenance lock, unless it returns an error. While it is held, no one
// else deletes, replaces, truncates or moves segments below the high watermark. Appends continue,
// and may roll the active segment.
func (l *Log) lockMaintenance(ctx context.Context) error {
	select {
	case l.maintenance <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	err := errors.Join(ctx.Err(), l.writable())
	if err != nil {
		l.unlockMaintenance()
	}
	return err
}

func (l *Log) unlockMaintenance() { <-l.maintenance }

// failWrites makes every later change fail, because the state of the disk is unknown.
func (l *Log) failWrites(cause error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.writeErr == nil {
		l.writeErr = fmt.Errorf("%s has failed, and must be closed and opened again: %w", l.path, cause)
		l.wake()
	}
	return l.writeErr
}

// failAll makes reads fail as well, because the files may no longer match l.segments.
func (l *Log) failAll(cause error) error {
	err := l.failWrites(cause)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.readErr = err
	return err
}

// syncDir makes the partition's directory entries durable.
func (l *Log) syncDir() error {
	if err := l.fs.SyncDir(l.Path()); err != nil {
		return l.failWrites(err)
	}
	return nil
}

// replaceFile durably writes one of the partition's small files.
func (l *Log) replaceFile(name string, data []byte) error {
	if err := vfs.Replace(l.fs, filepath.Join(l.path, name), data); err != nil {
		return err
	}
	return l.syncDir()
}
