package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"github.com/tierlog/tierlog/engine/internal/checkpoint"
	"github.com/tierlog/tierlog/engine/internal/segment"
	"github.com/tierlog/tierlog/engine/internal/vfs"
)

// ErrNoPartition matches the error for a topic or partition that a Store lacks.
var ErrNoPartition = errors.New("no such topic or partition")

const (
	maxPartitions = 100_000
	// deletionFile, in any one partition, marks the whole topic as deleted.
	deletionFile = "tierlog-delete-topic"
)

// Store keeps topics and their partitions in several log directories, usually one
// for each disk. It is safe for concurrent use.
type Store struct {
	fs      vfs.FS
	dirs    []string
	logDirs map[string]*logDir // by path
	opts    Options

	// changing is held to create, move, delete or close. mu is held as well to
	// write the fields below, so that a lookup never waits for a move.
	changing sync.Mutex
	mu       sync.Mutex
	topics   map[string]map[int32]*Log // nil once closed
}

// Topic describes a topic of a Store.
type Topic struct {
	Name       string
	ID         string
	Partitions []int32
}

// OpenStore opens every partition in dirs with the same options, creates the
// directories that are missing, and finishes or undoes what a crash interrupted.
func OpenStore(ctx context.Context, dirs []string, opts Options) (*Store, error) {
	if len(dirs) == 0 || slices.Contains(dirs, "") {
		return nil, errors.New("a store needs the path of at least one log directory, and none may be empty")
	}
	if opts.TopicID != "" {
		return nil, errors.New("a store gives each topic an id of its own: leave Options.TopicID empty")
	}
	opts, err := opts.withDefaults()
	if err != nil {
		return nil, err
	}
	s := &Store{fs: opts.fs, opts: opts, logDirs: map[string]*logDir{}, topics: map[string]map[int32]*Log{}}
	for _, dir := range dirs {
		if err := s.addLogDir(dir); err != nil {
			return nil, errors.Join(err, s.Close())
		}
	}
	if err := s.load(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Store) addLogDir(path string) error {
	path, err := filepath.Abs(path)
	if err != nil || s.logDirs[path] != nil {
		return err
	}
	dir, err := openLogDir(s.fs, path)
	if err == nil {
		s.dirs, s.logDirs[path] = append(s.dirs, path), dir
	}
	return err
}

// findPartitions maps each partition on disk to its log directory.
func (s *Store) findPartitions() (map[checkpoint.TopicPartition]string, error) {
	found := map[checkpoint.TopicPartition]string{}
	for _, dir := range s.dirs {
		names, err := s.fs.List(dir)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			topic, number, ok := segment.ParseDirName(name)
			if !ok || topic == segment.MetadataTopic {
				continue
			}
			p := checkpoint.TopicPartition{Topic: topic, Partition: number}
			if other, twice := found[p]; twice {
				return nil, fmt.Errorf("partition %s is in both %s and %s: move the wrong copy away", name, other, dir)
			}
			found[p] = dir
		}
	}
	return found, nil
}

func (s *Store) load(ctx context.Context) error {
	if err := s.recoverMoves(); err != nil {
		return err
	}
	found, err := s.findPartitions()
	if err != nil {
		return err
	}
	deleted := map[string]int32{}
	for p, dir := range found {
		if there, err := s.exists(filepath.Join(dir, dirName(p), deletionFile)); err != nil {
			return err
		} else if there {
			deleted[p.Topic] = p.Partition
		}
	}
	for topic, marked := range deleted {
		if err := s.removeTopic(topic, marked); err != nil {
			return err
		}
	}
	for p, dir := range found {
		if _, gone := deleted[p.Topic]; !gone {
			if err := s.open(ctx, dir, p, ""); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Store) open(ctx context.Context, dir string, p checkpoint.TopicPartition, topicID string) error {
	opts := s.opts
	opts.TopicID = topicID
	l, err := openLog(ctx, s.logDirs[dir], p.Topic, p.Partition, opts)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.topics[p.Topic] == nil {
		s.topics[p.Topic] = map[int32]*Log{}
	}
	s.topics[p.Topic][p.Partition] = l
	return nil
}

// CreateTopic creates whichever of the partitions 0 to partitions-1 do not exist yet, all with one
// topic id. Each goes in the directory with the fewest partitions. It is safe to call at every
// start, and again after a failure.
func (s *Store) CreateTopic(ctx context.Context, topic string, partitions int32) error {
	if err := segment.CheckTopicName(topic); err != nil {
		return err
	}
	if partitions < 1 || partitions > maxPartitions || topic == segment.MetadataTopic {
		return fmt.Errorf("cannot create topic %q with %d partitions: give 1 to %d, and a name that Kafka does not reserve", topic, partitions, maxPartitions)
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	if s.topics == nil {
		return ErrClosed
	}
	found, err := s.findPartitions()
	if err != nil {
		return err
	}
	load := map[string]int{}
	for p, dir := range found {
		load[dir]++
		if p.Topic == topic && s.topics[topic][p.Partition] == nil {
			return fmt.Errorf("%s is not open in this store: open the store again", filepath.Join(dir, dirName(p)))
		}
	}
	for number := range partitions {
		if s.topics[topic][number] != nil {
			continue
		}
		dir := slices.MinFunc(s.dirs, func(a, b string) int { return cmp.Compare(load[a], load[b]) })
		if err := s.open(ctx, dir, checkpoint.TopicPartition{Topic: topic, Partition: number}, s.topicID(topic)); err != nil {
			return err
		}
		load[dir]++
	}
	return nil
}

// topicID is empty for a topic without partitions.
func (s *Store) topicID(topic string) string {
	for _, l := range s.topics[topic] {
		return l.topicID
	}
	return ""
}

// Log returns a partition's log, which the Store will close.
func (s *Store) Log(topic string, partition int32) (*Log, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.topics == nil {
		return nil, ErrClosed
	}
	if l := s.topics[topic][partition]; l != nil {
		return l, nil
	}
	return nil, fmt.Errorf("partition %d of topic %q: %w", partition, topic, ErrNoPartition)
}

// Topics lists the topics, in order of name.
func (s *Store) Topics() []Topic {
	s.mu.Lock()
	defer s.mu.Unlock()
	var topics []Topic
	for _, name := range slices.Sorted(maps.Keys(s.topics)) {
		topics = append(topics, Topic{Name: name, ID: s.topicID(name), Partitions: slices.Sorted(maps.Keys(s.topics[name]))})
	}
	return topics
}

// DeleteTopic closes a topic's logs and removes them. After a failure or a crash
// the next OpenStore finds all of the topic, or none.
func (s *Store) DeleteTopic(ctx context.Context, topic string) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	logs := s.topics[topic]
	switch {
	case s.topics == nil:
		return ErrClosed
	case logs == nil:
		return fmt.Errorf("topic %q: %w", topic, ErrNoPartition)
	case ctx.Err() != nil:
		return ctx.Err()
	}
	s.mu.Lock()
	delete(s.topics, topic)
	s.mu.Unlock()
	marked := slices.Min(slices.Collect(maps.Keys(logs)))
	marker := filepath.Join(logs[marked].Path(), deletionFile)
	for _, l := range logs {
		_ = l.Close() // a log that has failed can be deleted too
	}
	if err := vfs.ReplaceDurably(s.fs, marker, nil); err != nil {
		return err
	}
	return s.removeTopic(topic, marked)
}

// removeTopic removes a topic's partitions. The one with the deletionFile goes last.
func (s *Store) removeTopic(topic string, marked int32) error {
	found, err := s.findPartitions()
	if err != nil {
		return err
	}
	last := checkpoint.TopicPartition{Topic: topic, Partition: marked}
	for p, dir := range found {
		if p.Topic == topic && p != last {
			if err := s.removePartition(dir, p); err != nil {
				return err
			}
		}
	}
	return s.removePartition(found[last], last)
}

func (s *Store) removePartition(dir string, p checkpoint.TopicPartition) error {
	path, toDelete := filepath.Join(dir, dirName(p)), filepath.Join(dir, uniqueDirName(p)+deleteSuffix)
	lock, err := s.fs.LockDir(path, false)
	if err != nil {
		return fmt.Errorf("cannot delete %s: %w", path, err)
	}
	defer lock.Close()
	// Remove the checkpoint entries first, or a new topic of this name could inherit them.
	for _, d := range s.logDirs {
		if err := d.forget(p); err != nil {
			return err
		}
	}
	if err := s.rename(path, toDelete); err != nil {
		return err
	}
	return vfs.RemoveAll(s.fs, toDelete)
}

// Close closes every log.
func (s *Store) Close() error {
	s.changing.Lock()
	defer s.changing.Unlock()
	s.mu.Lock()
	topics := s.topics
	s.topics = nil
	s.mu.Unlock()
	var errs []error
	for _, logs := range topics {
		for _, l := range logs {
			errs = append(errs, l.Close())
		}
	}
	for _, dir := range s.logDirs {
		dir.release()
	}
	s.logDirs = nil
	return errors.Join(errs...)
}
