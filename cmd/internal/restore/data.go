package restore

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
)

const (
	// A write is copied, checked and written while it is still in a core's cache.
	writeSize = 256 << 10
	// Syncing on the way keeps the disk busy while the download goes on.
	syncEvery = 100 * time.Millisecond
)

// Replica is a partition directory to fill.
type Replica struct {
	LogDir string
	// TopicID is the restored topic's.
	TopicID string
	Plan    *Plan
	Part    PartitionPlan
	// Complete says that an earlier run has filled it.
	Complete bool
	leftover int64
}

// Path is the partition's directory.
func (r *Replica) Path() string {
	return filepath.Join(r.LogDir, fmt.Sprintf("%s-%d", r.Plan.Name, r.Part.Partition))
}

func (r *Replica) label() string {
	return fmt.Sprintf("restored from %s (%s) by the plan of %s", r.Plan.Topic, r.Plan.TopicID, r.Plan.Made.UTC().Format(time.RFC3339Nano))
}

// Data is the work of one run, found fit to begin. To make one writes nothing.
type Data struct {
	Replicas []*Replica
	Plans    []*Plan
	// Unplanned are the partitions that are left alone, as their topic has no plan.
	Unplanned []string
	// Skipped are the chosen topics that are not restored. Write and Check may add some.
	Skipped []Skipped
	unsaved []localPlan
}

// skip takes a topic out of the work. An error that concerns more than that topic is returned.
func (d *Data) skip(topic string, err error) error {
	if !concernsOneTopic(err) {
		return err
	}
	d.Skipped = append(d.Skipped, Skip(topic, err))
	d.Replicas = slices.DeleteFunc(d.Replicas, func(r *Replica) bool { return r.Plan.Name == topic })
	d.Plans = slices.DeleteFunc(d.Plans, func(p *Plan) bool { return p.Name == topic })
	return nil
}

func (d *Data) skips(topic string) bool {
	return slices.ContainsFunc(d.Skipped, func(s Skipped) bool { return s.Topic == topic })
}

// Bytes is about how much is left to write.
func (d *Data) Bytes() (total int64) {
	for _, r := range d.Replicas {
		if !r.Complete {
			total += r.Part.Bytes
		}
	}
	return total
}

// Write fills the replicas. It skips a topic whose batches cannot be read, and
// stops at any other error. progress is told of each step's bytes, from several goroutines.
func (d *Data) Write(ctx context.Context, archive *tier.Archive, parallel int, progress func(bytes int64)) error {
	for _, plan := range d.unsaved {
		if err := plan.save(); err != nil {
			return err
		}
	}
	return d.eachReplica(ctx, parallel, func(ctx context.Context, r *Replica) error {
		opts := engine.Options{
			TopicID: r.TopicID, SegmentBytes: r.segmentBytes(), MaxBatchBytes: record.MaxBatchSize,
			Sync: engine.SyncInterval, SyncEvery: syncEvery,
		}
		return engine.Install(ctx, r.LogDir, r.Plan.Name, r.Part.Partition, r.label(), opts, func(log *engine.Log) error {
			return r.fill(ctx, archive, log, progress)
		})
	})
}

// Check is Write without the writing: it reads the same batches, and skips the same topics.
func (d *Data) Check(ctx context.Context, archive *tier.Archive, parallel int, progress func(bytes int64)) error {
	return d.eachReplica(ctx, parallel, func(ctx context.Context, r *Replica) error {
		if r.Complete {
			return nil
		}
		left := r.Part.Bytes
		for batch, err := range r.Plan.Batches(ctx, archive, r.Part) {
			if err != nil {
				return err
			}
			step := min(left, int64(len(batch)))
			progress(step)
			left -= step
		}
		progress(left)
		return nil
	})
}

// eachReplica begins no more replicas of a topic once one has failed.
func (d *Data) eachReplica(ctx context.Context, parallel int, do func(context.Context, *Replica) error) error {
	var mu sync.Mutex // guards d
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(parallel)
	for _, r := range slices.Clone(d.Replicas) {
		g.Go(func() error {
			mu.Lock()
			skipped := d.skips(r.Plan.Name)
			mu.Unlock()
			if skipped {
				return nil
			}
			err := do(ctx, r)
			mu.Lock()
			defer mu.Unlock()
			if err == nil || d.skips(r.Plan.Name) {
				return nil
			}
			return d.skip(r.Plan.Name, err)
		})
	}
	return g.Wait()
}

// segmentBytes is 0, for the engine's default, unless the topic had its own. A
// follower refuses a fetch above that size, and a fetch can be a whole segment.
func (r *Replica) segmentBytes() int64 {
	if r.Plan.Snapshot != nil {
		configs := r.Plan.Snapshot.Configs
		if n, err := strconv.ParseInt(cmp.Or(configs["internal.segment.bytes"], configs["segment.bytes"]), 10, 64); err == nil && n > 0 {
			return min(n, math.MaxInt32)
		}
	}
	return 0
}

// restoredProducer is the bit that takes a producer id out of the range that a
// cluster hands out.
const restoredProducer = 1 << 62

// adaptToNewCluster changes what a batch says of the cluster that wrote it. A new
// cluster gives out the same producer ids again, and a replica that Kafka copies
// learns the old sequences from the batches. As leader it would then acknowledge a
// new producer's records as duplicates, and drop them.
func adaptToNewCluster(batch record.Batch) {
	batch.SetLeaderEpoch(0)
	if id := batch.ProducerID(); id >= 0 {
		batch.SetProducerID(id | restoredProducer)
	}
}

func (r *Replica) fill(ctx context.Context, archive *tier.Archive, log *engine.Log, progress func(int64)) error {
	pending, begun, left := make([]byte, 0, min(writeSize, r.Part.Bytes)), false, r.Part.Bytes
	flush := func() error {
		if !begun {
			start := r.Part.From
			begun = true
			if len(pending) > 0 {
				start = min(start, record.Batch(pending).BaseOffset())
			}
			if start > 0 {
				if err := log.Reset(ctx, start, nil); err != nil {
					return err
				}
			}
		}
		err := log.AppendAsFollower(ctx, pending)
		step := min(left, int64(len(pending)))
		progress(step)
		pending, left = pending[:0], left-step
		return err
	}
	for batch, err := range r.Plan.Batches(ctx, archive, r.Part) {
		if err == nil && len(pending) > 0 && len(pending)+len(batch) > writeSize {
			err = flush()
		}
		if err != nil {
			return err
		}
		pending = append(pending, batch...)
		adaptToNewCluster(pending[len(pending)-len(batch):])
	}
	if err := flush(); err != nil {
		return err
	}
	progress(left) // the plan counts whole extents
	return log.DeleteBefore(ctx, r.Part.From)
}
