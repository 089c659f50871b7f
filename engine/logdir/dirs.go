package logdir

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/tierlog/tierlog/engine/internal/checkpoint"
	"github.com/tierlog/tierlog/engine/internal/segment"
	"github.com/tierlog/tierlog/engine/internal/vfs"
)

// Dirs is a broker's log directories. It keeps no file open, and is safe for
// concurrent use.
type Dirs struct {
	dirs []*logDir
}

// Open checks that each path is a log directory, as in the broker's log.dirs.
// One that is named twice counts once. One that is missing or cannot be read, as
// on a failed disk, is left for Partitions to report, unless none can be read.
func Open(paths ...string) (*Dirs, error) {
	if len(paths) == 0 || slices.Contains(paths, "") {
		return nil, errors.New("a log directory's path is missing: give the directories in the broker's log.dirs")
	}
	var (
		d          Dirs
		seen       []fs.FileInfo
		unreadable []error
	)
	for _, path := range paths {
		info, err := os.Stat(path)
		var entries []fs.DirEntry
		switch {
		case err != nil:
		case !info.IsDir():
			return nil, fmt.Errorf("%s is a file, not a log directory: give a directory from the broker's log.dirs", path)
		case slices.ContainsFunc(seen, func(other fs.FileInfo) bool { return os.SameFile(info, other) }):
			continue
		default:
			seen = append(seen, info)
			entries, err = os.ReadDir(path)
		}
		if err != nil {
			unreadable = append(unreadable, readError(path, err))
		} else if err := checkIsLogDir(path, entries); err != nil {
			return nil, err
		}
		d.dirs = append(d.dirs, newLogDir(path))
	}
	if len(unreadable) == len(d.dirs) {
		// Prefer the error of a missing directory, since callers may wait for it to appear.
		missing := slices.IndexFunc(unreadable, func(err error) bool { return errors.Is(err, fs.ErrNotExist) })
		return nil, unreadable[max(missing, 0)]
	}
	return &d, nil
}

func readError(path string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("log directory %s: %w: check it against the broker's log.dirs", path, errors.Unwrap(err))
	}
	return fmt.Errorf("cannot read the log directory: %w", err)
}

// Partitions lists the replicas, by topic and number. Internal topics are among
// them; KRaft's metadata log and deleted, future and stray replicas are not. A
// partition that is in two of the directories is listed twice.
//
// A replica is the same *Partition in every call, for as long as its directory
// exists. If a log directory cannot be read, Partitions returns the partitions
// of the others together with an error.
func (d *Dirs) Partitions(ctx context.Context) ([]*Partition, error) {
	return d.list(ctx, (*logDir).partitions)
}

// Replicas lists all that an offload can archive: Partitions, and then Deleted. A
// log directory that is empty is an error here, since its volume may not be
// mounted. That error matches fs.ErrNotExist, as the one for a missing directory does.
func (d *Dirs) Replicas(ctx context.Context) ([]*Partition, error) {
	partitions, err := d.Partitions(ctx)
	deleted, deletedErr := d.Deleted(ctx)
	errs := []error{cmp.Or(err, deletedErr)}
	for _, dir := range d.dirs {
		if slices.ContainsFunc(partitions, func(p *Partition) bool { return p.dir == dir }) {
			continue
		}
		if names, err := vfs.OS.List(dir.path); err == nil && !slices.ContainsFunc(names, isContent) {
			errs = append(errs, fmt.Errorf("log directory %s is empty, so no broker has used it (meta.properties: %w): check that its volume is mounted", dir.path, fs.ErrNotExist))
		}
	}
	return append(partitions, deleted...), errors.Join(errs...)
}

func (d *Dirs) list(ctx context.Context, listOne func(*logDir) ([]*Partition, error)) ([]*Partition, error) {
	var (
		all  []*Partition
		errs []error
	)
	for _, dir := range d.dirs {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		partitions, err := listOne(dir)
		all, errs = append(all, partitions...), append(errs, err)
	}
	slices.SortStableFunc(all, func(a, b *Partition) int {
		return cmp.Or(cmp.Compare(a.name.Topic, b.name.Topic), cmp.Compare(a.name.Partition, b.name.Partition))
	})
	return all, errors.Join(errs...)
}

type offsets = map[checkpoint.TopicPartition]int64

// logDir is one log directory, with the files that its partitions share.
type logDir struct {
	path                             string
	owner                            *sharedFile[Broker]
	watermarks, logStarts, cleanedTo *sharedFile[offsets]
	seen                             seenWatermarks

	mu    sync.Mutex
	known map[string]*Partition // by directory name
}

func newLogDir(path string) *logDir {
	offsetFile := func(name string) *sharedFile[offsets] {
		return &sharedFile[offsets]{path: filepath.Join(path, name), parse: checkpoint.ParseOffsets}
	}
	return &logDir{
		path:       path,
		owner:      &sharedFile[Broker]{path: filepath.Join(path, checkpoint.MetaFile), parse: parseMetaProperties},
		watermarks: offsetFile(checkpoint.HighWatermarkFile),
		logStarts:  offsetFile(checkpoint.LogStartFile),
		cleanedTo:  offsetFile(checkpoint.CleanerFile),
	}
}

func (d *logDir) lock() (brokerLock, error) {
	return probeLock(filepath.Join(d.path, checkpoint.LockFile), brokersOnly)
}

func (d *logDir) partitions() ([]*Partition, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	entries, err := os.ReadDir(d.path)
	if err != nil {
		return nil, readError(d.path, err)
	}
	var partitions []*Partition
	known := make(map[string]*Partition, len(d.known))
	for _, entry := range entries {
		topic, number, ok := segment.ParseDirName(entry.Name())
		// A symbolic link may well lead to a directory; if not, State says so.
		if !ok || topic == segment.MetadataTopic || entry.Type().IsRegular() {
			continue
		}
		p := d.known[entry.Name()]
		if p == nil {
			p = d.newPartition(entry.Name(), topic, number)
		}
		known[entry.Name()] = p
		partitions = append(partitions, p)
	}
	d.known = known
	return partitions, nil
}

func (d *logDir) newPartition(dirName, topic string, number int32) *Partition {
	return &Partition{
		dir:     d,
		path:    filepath.Join(d.path, dirName),
		name:    checkpoint.TopicPartition{Topic: topic, Partition: number},
		readDir: vfs.OS.List,
	}
}
