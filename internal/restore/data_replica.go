package restore

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"path/filepath"
	"strconv"
	"time"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
)

const (
	// writeSize is small enough to be copied, checked and written while it is in a core's cache.
	writeSize = 256 << 10
	// Syncing this often keeps the disk busy while the download goes on.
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
	// leftover is the bytes that an interrupted run left, and that this one frees.
	leftover int64
}

// Path is the partition's directory.
func (r *Replica) Path() string {
	return filepath.Join(r.LogDir, fmt.Sprintf("%s-%d", r.Plan.Name, r.Part.Partition))
}

// MarshalJSON gives the form that restore data --json prints.
func (r *Replica) MarshalJSON() ([]byte, error) {
	return json.Marshal(struct {
		Topic           string `json:"topic"`
		TopicID         string `json:"topicId"`
		Partition       int32  `json:"partition"`
		Path            string `json:"path"`
		From            int64  `json:"from"`
		Until           int64  `json:"until"`
		Bytes           int64  `json:"bytes"`
		AlreadyRestored bool   `json:"alreadyRestored"`
	}{r.Plan.Name, r.TopicID, r.Part.Partition, r.Path(), r.Part.From, r.Part.Until, r.Part.Bytes, r.Complete})
}

func (r *Replica) label() string {
	return fmt.Sprintf("restored from %s (%s) by the plan of %s", r.Plan.Topic, r.Plan.TopicID, r.Plan.Made.UTC().Format(time.RFC3339Nano))
}

func (r *Replica) install(ctx context.Context, archive *tier.Archive, progress func(bytes int)) error {
	opts := engine.Options{
		TopicID: r.TopicID, SegmentBytes: r.segmentBytes(), MaxBatchBytes: record.MaxBatchSize,
		Sync: engine.SyncInterval, SyncEvery: syncEvery,
	}
	return engine.Install(ctx, r.LogDir, r.Plan.Name, r.Part.Partition, r.label(), opts, func(log *engine.Log) error {
		return r.fill(ctx, archive, log, progress)
	})
}

// check reads what install would write.
func (r *Replica) check(ctx context.Context, archive *tier.Archive, progress func(bytes int)) error {
	if r.Complete {
		return nil
	}
	for batch, err := range r.Plan.Batches(ctx, archive, r.Part) {
		if err != nil {
			return err
		}
		progress(len(batch))
	}
	return nil
}

// segmentBytes is 0, for the engine's default, unless the topic had its own. A
// follower refuses a fetch above that size, and a fetch can be a whole segment.
func (r *Replica) segmentBytes() int64 {
	configs := r.Plan.saved().Configs
	if n, err := strconv.ParseInt(cmp.Or(configs["internal.segment.bytes"], configs["segment.bytes"]), 10, 64); err == nil && n > 0 {
		return min(n, math.MaxInt32)
	}
	return 0
}

// restoredProducer is the bit that moves a producer id out of the range that a cluster assigns.
const restoredProducer = 1 << 62

// adaptToNewCluster resets a batch's leader epoch and changes its producer id. A new
// cluster assigns the same producer ids again, and a follower learns the old sequence
// numbers from the batches that it fetches. As leader it would then take a new
// producer's records for duplicates, acknowledge them, and drop them.
func adaptToNewCluster(batch record.Batch) {
	batch.SetLeaderEpoch(0)
	if id := batch.ProducerID(); id >= 0 {
		batch.SetProducerID(id | restoredProducer)
	}
}

func (r *Replica) fill(ctx context.Context, archive *tier.Archive, log *engine.Log, progress func(bytes int)) error {
	pending, begun := make([]byte, 0, min(writeSize, r.Part.Bytes)), false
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
		progress(len(pending))
		pending = pending[:0]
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
	return log.DeleteBefore(ctx, r.Part.From)
}
