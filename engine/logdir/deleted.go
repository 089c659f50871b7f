package logdir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/tierlog/tierlog/engine/internal/checkpoint"
	"github.com/tierlog/tierlog/engine/internal/segment"
	"github.com/tierlog/tierlog/engine/internal/vfs"
)

// Deleted lists the replicas that the broker has renamed to <name>-delete, because
// their topic was deleted or the partition moved. It removes them after
// file.delete.delay.ms, a minute by default. Their high watermark is the last that
// these Dirs saw under the same topic id, or -1. A stopped broker's -delete directories,
// and <name>-stray directories, may stay for long: they are listed only if a watermark was seen.
func (d *Dirs) Deleted(ctx context.Context) ([]*Partition, error) {
	return d.list(ctx, (*logDir).deletedPartitions)
}

func (d *logDir) deletedPartitions() ([]*Partition, error) {
	d.seen.forgetOld()
	names, err := vfs.OS.List(d.path)
	if err != nil {
		return nil, readError(d.path, err)
	}
	var deleted []*Partition
	var errs []error
	directories := map[checkpoint.TopicPartition]int{}
	for _, name := range names {
		if topic, number, ok := segment.ParseDirName(name); ok {
			directories[checkpoint.TopicPartition{Topic: topic, Partition: number}]++
		}
		p, err := d.deletedPartition(name)
		if p != nil {
			directories[p.name]++
			deleted = append(deleted, p)
		} else if !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	for _, p := range deleted {
		p.nameReused = directories[p.name] > 1
	}
	return deleted, errors.Join(errs...)
}

// deletedPartition returns nil if Deleted does not list that directory.
func (d *logDir) deletedPartition(name string) (*Partition, error) {
	topic, number, stray, ok := segment.ParseDeletedDirName(name)
	if !ok || topic == segment.MetadataTopic {
		return nil, nil
	}
	p := d.newPartition(name, topic, number)
	p.deleted = true
	id, err := readIdentity(p.path)
	if err != nil {
		return nil, err
	}
	if seen, ok := d.seen.get(number, id); ok {
		p.name.Topic = seen.topic
		return p, nil
	}
	if lock, err := d.lock(); err != nil || !lock.held || stray {
		return nil, err
	}
	if len(name) >= segment.MaxDirNameLength {
		return nil, fmt.Errorf("%s is being deleted, and cannot be archived because its topic's name may be cut short: copy it now if you need its records", p.path)
	}
	return p, nil
}

// OpenDeletedSegments opens the .log.deleted files, by base offset. The broker
// keeps such a file for file.delete.delay.ms after retention has deleted its
// segment. Truncation and the cleaner leave them too, so one may hold records
// that were never committed. The caller closes them.
func (p *Partition) OpenDeletedSegments(ctx context.Context) (map[int64]Segment, error) {
	names, err := p.readDir(p.path)
	if err != nil {
		return nil, err
	}
	slices.Sort(names) // the oldest is the first to be removed
	segments := map[int64]Segment{}
	for _, name := range names {
		base, suffix, ok := segment.ParseFileName(name)
		if !ok || suffix != segment.Log+segment.Deleted {
			continue
		}
		s, err := p.openSegmentFiles(base, segment.Deleted)
		if err == nil {
			segments[base], err = s, ctx.Err()
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			for _, opened := range segments {
				_ = opened.Close()
			}
			return nil, err
		}
	}
	return segments, nil
}
