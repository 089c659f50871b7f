package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/tierlog/tierlog/engine/internal/checkpoint"
	"github.com/tierlog/tierlog/engine/internal/vfs"
	"github.com/tierlog/tierlog/engine/record"
)

const checkpointInterval = 500 * time.Millisecond

// checkpointOffsets are a partition's entries in the four checkpoint files.
type checkpointOffsets [4]int64

// The files are written in this order. Only the first two list an offset of 0.
const (
	highWatermarkEntry = iota
	recoveryPointEntry
	logStartEntry
	cleanedToEntry
)

func checkpointFiles() [4]string {
	return [...]string{checkpoint.HighWatermarkFile, checkpoint.RecoveryPointFile, checkpoint.LogStartFile, checkpoint.CleanerFile}
}

// noEntries, when written, removes a partition's entries.
func noEntries() checkpointOffsets { return checkpointOffsets{-1, -1, -1, -1} }

// checkpointOffsets returns the offsets to write. None is past what would survive a crash.
func (l *Log) checkpointOffsets() checkpointOffsets {
	l.mu.RLock()
	defer l.mu.RUnlock()
	durable := min(l.synced, l.ceiling)
	return checkpointOffsets{min(l.highWatermark, durable), durable, min(l.start, durable), l.cleanedTo}
}

// logDir is a log directory. It keeps a broker out, and writes the checkpoints
// of all the Logs that share it at once. Other logDirs, in this process or
// another, may write the entries of other partitions.
type logDir struct {
	fs     vfs.FS
	path   string
	lock   io.Closer
	stop   context.CancelFunc
	worker sync.WaitGroup
	// staging, if set, is where Install builds this logDir's only Log, which has no checkpoints yet.
	staging string

	// mu is held from collecting offsets to writing them, so that an old, higher
	// offset cannot overwrite one that a truncation has lowered.
	mu   sync.Mutex
	refs int
	logs map[*Log]*entries
}

// entries is what the checkpoint files contain for an open Log.
type entries struct {
	written          checkpointOffsets // noEntries if that is not known
	maxRecoveryPoint int64             // the recovery point on disk is at most this
}

// openLogDir creates the directory if need be. The caller must release it.
func openLogDir(fsys vfs.FS, path string) (*logDir, error) {
	if path == "" {
		return nil, errors.New("the log directory's path is missing")
	}
	if err := vfs.MkdirAll(fsys, path); err != nil {
		return nil, err
	}
	lock, err := fsys.LockShared(filepath.Join(path, checkpoint.LockFile))
	if errors.Is(err, ErrLocked) {
		return nil, fmt.Errorf("%s is %w by a running broker: stop it, or write to another directory", path, ErrLocked)
	}
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	d := &logDir{fs: fsys, path: path, lock: lock, stop: stop, refs: 1, logs: map[*Log]*entries{}}
	d.worker.Go(func() {
		failing := false
		every(ctx, checkpointInterval, func() {
			err := d.flush()
			if err != nil && !failing {
				d.report(err)
			}
			failing = err != nil
		})
	})
	return d, nil
}

func (d *logDir) report(err error) {
	d.mu.Lock()
	logs := slices.Collect(maps.Keys(d.logs))
	d.mu.Unlock()
	for _, l := range logs {
		l.opts.OnError(err)
	}
}

func (d *logDir) partitionPath(name checkpoint.TopicPartition) string {
	return cmp.Or(d.staging, filepath.Join(d.path, dirName(name)))
}

// release drops a reference. Dropping the last one unlocks the directory.
func (d *logDir) release() {
	d.mu.Lock()
	d.refs--
	last := d.refs == 0
	d.mu.Unlock()
	if last {
		d.stop()
		d.worker.Wait()
		_ = d.lock.Close() // nothing was written through it
	}
}

func (d *logDir) attach(l *Log) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.refs++
	d.logs[l] = &entries{written: noEntries(), maxRecoveryPoint: l.checkpointOffsets()[recoveryPointEntry]}
}

func (d *logDir) detach(l *Log) {
	d.mu.Lock()
	delete(d.logs, l)
	d.mu.Unlock()
	d.release()
}

// flush writes the offsets that have changed. The caller must not hold a Log's mu.
func (d *logDir) flush() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	changed := map[checkpoint.TopicPartition]checkpointOffsets{}
	for l, e := range d.logs {
		if now := l.checkpointOffsets(); now != e.written {
			changed[l.name] = now
		}
	}
	if len(changed) == 0 {
		return nil
	}
	err := d.write(changed)
	for l, e := range d.logs {
		switch now, ok := changed[l.name]; {
		case ok && err == nil:
			*e = entries{now, now[recoveryPointEntry]}
		case ok:
			*e = entries{noEntries(), max(e.maxRecoveryPoint, now[recoveryPointEntry])}
		}
	}
	return err
}

// forget removes the entries of a partition that is not open.
func (d *logDir) forget(name checkpoint.TopicPartition) error {
	return d.write(map[checkpoint.TopicPartition]checkpointOffsets{name: noEntries()})
}

// write merges entries into the files, durably.
func (d *logDir) write(changed map[checkpoint.TopicPartition]checkpointOffsets) error {
	if d.staging != "" {
		return nil
	}
	lock, err := d.fs.LockDir(d.path, true)
	if err != nil {
		return err
	}
	defer lock.Close()
	for i, file := range checkpointFiles() {
		old, err := d.readOffsets(file)
		if err != nil {
			return err
		}
		offsets := map[checkpoint.TopicPartition]int64{}
		maps.Copy(offsets, old)
		for name, m := range changed {
			offsets[name] = m[i]
			if m[i] < 0 || m[i] == 0 && i >= logStartEntry {
				delete(offsets, name)
			}
		}
		if !maps.Equal(offsets, old) {
			if err := vfs.Replace(d.fs, filepath.Join(d.path, file), checkpoint.FormatOffsets(offsets)); err != nil {
				return err
			}
		}
	}
	return d.fs.SyncDir(d.path)
}

// read returns a partition's entries, with 0 for those it lacks.
func (d *logDir) read(name checkpoint.TopicPartition) (m checkpointOffsets, err error) {
	if d.staging != "" {
		return m, nil
	}
	for i, file := range checkpointFiles() {
		offsets, err := d.readOffsets(file)
		if err != nil {
			return m, err
		}
		m[i] = max(0, offsets[name])
	}
	return m, nil
}

func (d *logDir) readOffsets(file string) (map[checkpoint.TopicPartition]int64, error) {
	return parseFile(d.fs, filepath.Join(d.path, file), checkpoint.ParseOffsets)
}

// parseFile returns the zero value for a file that does not exist.
func parseFile[T any](fsys vfs.FS, path string, parse func([]byte) (T, error)) (value T, err error) {
	data, err := vfs.ReadFile(fsys, path)
	if errors.Is(err, fs.ErrNotExist) {
		return value, nil
	}
	if err != nil {
		return value, err
	}
	value, err = parse(data)
	if err != nil {
		return value, &record.CorruptError{File: path, Position: -1, Err: err}
	}
	return value, nil
}

// recoveryPointMayExceed reports whether l's recovery point on disk may be past offset. If it is
// not, a truncation writes no checkpoint, and so works on a full disk.
func (d *logDir) recoveryPointMayExceed(l *Log, offset int64) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.logs[l].maxRecoveryPoint > offset
}
