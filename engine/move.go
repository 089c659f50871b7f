package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tierlog/tierlog/engine/internal/checkpoint"
	"github.com/tierlog/tierlog/engine/internal/segment"
	"github.com/tierlog/tierlog/engine/internal/vfs"
)

// A move copies a partition to <unique>-future, and then, with appends paused:
//
//  1. completes the copy, its moveFile and its checkpoint entries;
//  2. renames the partition to <unique>-delete, which commits the move;
//  3. renames the copy to the partition's name.
//
// So after a crash, a -future directory is the partition only if its -delete directory exists.
const (
	futureSuffix = "-future"
	deleteSuffix = "-delete"
	// moveFile contains the partition's full name, which <unique> may have shortened.
	moveFile  = "tierlog-move"
	copyChunk = 8 << 20
)

func dirName(p checkpoint.TopicPartition) string { return fmt.Sprintf("%s-%d", p.Topic, p.Partition) }

// uniqueDirName returns <topic>-<partition>.<random id>, as Kafka names a replica that is being
// moved or deleted. It leaves room for a suffix in 255 bytes.
func uniqueDirName(p checkpoint.TopicPartition) string {
	return fmt.Sprintf("%.200s-%d.%s", p.Topic, p.Partition, strings.ToLower(rand.Text()))
}

// Move moves a partition to another of the store's directories. Its Log and the
// Log's cursors keep working. Appends wait only while the last bytes are copied;
// retention, compaction and truncation wait for the whole move. After a crash the
// next OpenStore finds the partition whole, in one directory or the other.
func (s *Store) Move(ctx context.Context, topic string, partition int32, dir string) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	if !slices.Contains(s.dirs, dir) {
		return fmt.Errorf("%s is not a directory of this store, which has %s", dir, strings.Join(s.dirs, ", "))
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	l, err := s.Log(topic, partition)
	if err != nil || filepath.Dir(l.Path()) == dir {
		return err
	}
	p := checkpoint.TopicPartition{Topic: topic, Partition: partition}
	unique, from := uniqueDirName(p), filepath.Dir(l.Path())
	m := &move{
		Store: s, partition: p, from: from, to: dir, copied: map[string]int64{},
		source: l.Path(), toDelete: filepath.Join(from, unique+deleteSuffix),
		future: filepath.Join(dir, unique+futureSuffix), target: filepath.Join(dir, dirName(p)),
	}
	if err := m.run(ctx, l); err != nil {
		return fmt.Errorf("move %s to %s: %w", m.source, dir, err)
	}
	return nil
}

type move struct {
	*Store
	partition                        checkpoint.TopicPartition
	from, to                         string // log directories
	source, toDelete, future, target string // partition directories
	copied                           map[string]int64
	// switching says that step 2 has been tried, so that only OpenStore can tell
	// which copy counts if the move fails.
	switching bool
}

func (m *move) run(ctx context.Context, l *Log) error {
	if err := l.lockMaintenance(ctx); err != nil {
		return err
	}
	defer l.unlockMaintenance()
	if there, err := m.exists(m.target); there || err != nil {
		return cmp.Or(err, fmt.Errorf("%s already exists", m.target))
	}
	err := m.copyAhead(ctx, l)
	if err == nil {
		err = l.relocate(m.logDirs[m.to], m.future, func() error { return m.catchUp(ctx) }, m.commit)
	}
	switch {
	case err == nil:
		return errors.Join(m.logDirs[m.from].forget(m.partition), vfs.RemoveAll(m.fs, m.toDelete), m.fs.Remove(filepath.Join(m.target, moveFile)))
	case m.switching:
		return err
	}
	return errors.Join(err, vfs.RemoveAll(m.fs, m.future), m.logDirs[m.to].forget(m.partition))
}

// copyAhead copies what cannot change under the maintenance lock: the batches
// written so far, and the indexes of rolled segments. A second round takes what
// was appended during the first.
func (m *move) copyAhead(ctx context.Context, l *Log) error {
	if err := vfs.MkdirAll(m.fs, m.future); err != nil {
		return err
	}
	lock, err := m.fs.LockDir(m.future, false)
	if err != nil {
		return err
	}
	defer lock.Close()
	for range 2 {
		l.mu.RLock()
		segments := slices.Clone(l.segments)
		l.mu.RUnlock()
		for i, s := range segments {
			if err := m.copyFile(ctx, segment.FileName(s.base, segment.Log), s.size); err != nil {
				return err
			}
			if i == len(segments)-1 {
				break
			}
			for _, suffix := range []string{segment.OffsetIndex, segment.TimeIndex} {
				if err := m.copyFile(ctx, segment.FileName(s.base, suffix), math.MaxInt64); err != nil && !errors.Is(err, fs.ErrNotExist) {
					return err
				}
			}
		}
	}
	return nil
}

func (m *move) catchUp(ctx context.Context) error {
	names, err := m.fs.List(m.source)
	if err != nil {
		return err
	}
	for _, name := range names {
		if name == moveFile {
			continue
		}
		if err := m.copyFile(ctx, name, math.MaxInt64); err != nil {
			return err
		}
	}
	return vfs.ReplaceDurably(m.fs, filepath.Join(m.future, moveFile), []byte(dirName(m.partition)))
}

func (m *move) commit() error {
	m.switching = true
	if err := m.rename(m.source, m.toDelete); err != nil {
		return err
	}
	return m.rename(m.future, m.target)
}

// copyFile copies up to limit bytes. It resumes where it stopped, so a file that
// is copied twice must only have grown.
func (m *move) copyFile(ctx context.Context, name string, limit int64) (err error) {
	in, info, err := vfs.OpenStat(m.fs, filepath.Join(m.source, name), os.O_RDONLY)
	if err != nil {
		return err
	}
	defer in.Close()
	pos, begun := m.copied[name]
	limit = min(limit, info.Size())
	if begun && pos == limit {
		return nil
	}
	path := filepath.Join(m.future, name)
	out, err := m.fs.OpenFile(path, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.Close()) }()
	for pos < limit {
		n, err := io.CopyN(io.NewOffsetWriter(out, pos), io.NewSectionReader(in, pos, copyChunk), min(copyChunk, limit-pos))
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		pos += n
	}
	m.copied[name] = pos
	// Retention uses the file's modification time if its records have no timestamps.
	return errors.Join(m.fs.SetModTime(path, info.ModTime()), out.Sync())
}

func (s *Store) rename(from, to string) error {
	if err := s.fs.Rename(from, to); err != nil {
		return err
	}
	return s.fs.SyncDir(filepath.Dir(to))
}

func (s *Store) exists(path string) (bool, error) {
	_, err := s.fs.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// recoverMoves finishes the moves that were committed, undoes the others, and
// removes the -delete directories.
func (s *Store) recoverMoves() error {
	var futures []string
	toDelete := map[string]string{} // paths by unique name
	for _, dir := range s.dirs {
		names, err := s.fs.List(dir)
		if err != nil {
			return err
		}
		for _, name := range names {
			if unique, ok := strings.CutSuffix(name, deleteSuffix); ok && isUniqueDirName(unique) {
				toDelete[unique] = filepath.Join(dir, name)
			} else if unique, ok := strings.CutSuffix(name, futureSuffix); ok && isUniqueDirName(unique) {
				futures = append(futures, filepath.Join(dir, name))
			}
		}
	}
	for _, future := range futures {
		if err := s.recoverMove(future, toDelete[strings.TrimSuffix(filepath.Base(future), futureSuffix)]); err != nil {
			return err
		}
	}
	for _, path := range toDelete {
		if err := vfs.RemoveAll(s.fs, path); err != nil {
			return err
		}
	}
	return nil
}

func isUniqueDirName(name string) bool {
	_, _, ok := segment.ParseDirName(strings.TrimSuffix(name, filepath.Ext(name)))
	return ok && filepath.Ext(name) != ""
}

func (s *Store) recoverMove(future, original string) error {
	lock, err := s.fs.LockDir(future, false)
	if err != nil {
		return fmt.Errorf("another store may be writing %s: %w", future, err)
	}
	defer lock.Close()
	name, err := vfs.ReadFile(s.fs, filepath.Join(future, moveFile))
	if errors.Is(err, fs.ErrNotExist) && original == "" {
		return vfs.RemoveAll(s.fs, future)
	}
	if err != nil {
		return err
	}
	topic, number, ok := segment.ParseDirName(string(name))
	if !ok {
		return fmt.Errorf("%s does not name a partition", filepath.Join(future, moveFile))
	}
	p, dir := checkpoint.TopicPartition{Topic: topic, Partition: number}, filepath.Dir(future)
	if original != "" {
		if err := s.logDirs[filepath.Dir(original)].forget(p); err != nil {
			return err
		}
		return s.rename(future, filepath.Join(dir, dirName(p)))
	}
	found, err := s.findPartitions()
	if err != nil {
		return err
	}
	if found[p] == "" {
		return fmt.Errorf("%s is a copy of %s from a directory that was not given: give them all, or if that one is lost rename the copy to %[2]s", future, name)
	}
	if found[p] != dir {
		if err := s.logDirs[dir].forget(p); err != nil {
			return err
		}
	}
	return vfs.RemoveAll(s.fs, future)
}
