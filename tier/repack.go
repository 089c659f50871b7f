package tier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/rewrite"
)

// The defaults and the limit of RepackOptions.
const (
	DefaultRepackSize = extent.PackedTarget
	MaxRepackSize     = 64 << 20
	DefaultRepackSpan = 24 * time.Hour
)

// parallelRewrites bounds the partitions that are repacked or erased at a time.
const parallelRewrites = 8

// RepackOptions tune Repack. The zero value repacks the whole archive.
type RepackOptions struct {
	// Topic narrows the work to the histories of one topic.
	Topic string
	// TargetSize is the most batches in a new extent, before compression. An extent of more than half of it is not merged.
	TargetSize int64
	// MaxSpan is how far apart in time the merged extents may be. Pruning by age goes by whole
	// extents, so it keeps a record that much longer at most.
	MaxSpan time.Duration
	// DryRun reports, and changes nothing.
	DryRun bool
}

// RepackedPartition is the outcome of Repack for one partition, with its superseded histories.
type RepackedPartition struct {
	PartitionID
	// Extents and StoredBytes count what was replaced, and the other two what replaced it. A dry
	// run estimates NewExtents, and leaves NewStoredBytes 0.
	Extents        int64 `json:"extents"`
	StoredBytes    int64 `json:"storedBytes"`
	NewExtents     int64 `json:"newExtents"`
	NewStoredBytes int64 `json:"newStoredBytes"`
	// Err says why the work is incomplete. Another call goes on with it.
	Err error `json:"-"`
}

// Repack merges runs of small extents, rewrites those that lack Options.Compression or the newest
// key of Options.Keyring, and deletes the old objects. No answer to a read changes. It is safe beside
// writers, readers and Prune, and can be stopped at any moment. Merging alone needs no Upgrade.
//
// A partition's failure is in its report, and the other partitions continue.
func (a *Archive) Repack(ctx context.Context, opts RepackOptions) ([]RepackedPartition, error) {
	if opts.TargetSize < 0 || opts.TargetSize > MaxRepackSize || opts.MaxSpan < 0 {
		return nil, errors.New("TargetSize must be from 0 to MaxRepackSize, and MaxSpan cannot be negative")
	}
	ids, err := a.partitionDirs(ctx, opts.Topic)
	if err != nil {
		return nil, err
	}
	reports := make([]RepackedPartition, len(ids))
	for i, id := range ids {
		reports[i].PartitionID = PartitionID(id)
	}
	return reports, a.rewriteEach(ctx, ids, rewrite.Options{TargetSize: opts.TargetSize, DryRun: opts.DryRun}, func(ctx context.Context, r *rewrite.Rewriter, i int) error {
		done, err := r.Repack(ctx, ids[i], cmp.Or(opts.MaxSpan, DefaultRepackSpan))
		reports[i] = RepackedPartition{reports[i].PartitionID, done.Extents, done.StoredBytes, done.NewExtents, done.NewStoredBytes, err}
		return err
	})
}

// rewriteEach calls work for each partition, once the archive has admitted this writer. It goes on
// after a partition fails, unless the store is down or unsafe.
func (a *Archive) rewriteEach(ctx context.Context, ids []archive.ID, opts rewrite.Options, work func(ctx context.Context, r *rewrite.Rewriter, i int) error) error {
	claim := a.store.Claim
	if opts.DryRun {
		claim = a.store.CheckClaim
	}
	if err := claim(ctx, "", false); err != nil {
		return err
	}
	opts.Decompress = a.compression == NoCompression
	r, err := rewrite.New(a.store, opts)
	if err != nil {
		return err
	}
	defer r.Close()
	return archive.Each(ctx, parallelRewrites, ids, func(ctx context.Context, i int, _ archive.ID) error {
		if err := work(ctx, r, i); errors.Is(err, bucket.ErrUnavailable) || errors.Is(err, bucket.ErrUnconditional) {
			return err
		}
		return ctx.Err()
	})
}

// partitionDirs returns every partition that has objects, in all histories of one topic or, if topic
// is empty, of all. It goes by listings, so it also finds those that a damaged topic.json lacks.
func (a *Archive) partitionDirs(ctx context.Context, topic string) (ids []archive.ID, err error) {
	if err := a.Check(ctx); err != nil {
		return nil, err
	}
	names, err := []string{topic}, logdir.CheckTopicName(topic)
	if topic == "" {
		names, err = a.store.TopicNames(ctx)
	}
	if err != nil {
		return nil, err
	}
	dirs, _, err := archive.LoadEach(ctx, names, func(ctx context.Context, name string) ([]archive.ID, error) {
		return a.store.PartitionDirs(ctx, name, nil)
	})
	ids = slices.Concat(dirs...)
	if err == nil && topic != "" && len(ids) == 0 {
		err = fmt.Errorf("topic %q is %w", topic, ErrNotArchived)
	}
	return ids, err
}
