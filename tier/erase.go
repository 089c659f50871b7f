package tier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/tierlog/tierlog/tier/internal/rewrite"
)

// EraseOptions say what Erase removes.
type EraseOptions struct {
	// Topic is erased from under every topic id that it has had.
	Topic string
	// Keys are compared byte for byte with the records' keys. A null key matches none.
	Keys [][]byte
	// DryRun reports, and changes nothing.
	DryRun bool
}

// EraseReport says what Erase did.
type EraseReport struct {
	Partitions []ErasedPartition `json:"partitions"`
	// NotFound are the indexes in EraseOptions.Keys of the keys that no record had.
	NotFound []int `json:"notFound"`
}

// ErasedPartition is the outcome of Erase for one partition, with its superseded histories.
type ErasedPartition struct {
	PartitionID
	// Records counts those that had one of the keys. Extents counts the ones that were rewritten: for those
	// records, for pruned ones, or for those that an interrupted Erase had found.
	Records int64 `json:"records"`
	Extents int64 `json:"extents"`
	// Unnamed counts the objects that no manifest named, and that were replaced by copies without the records.
	Unnamed int64 `json:"unnamed"`
	// DeletedKept are the keys of the damaged objects that Repair had kept, and that were deleted whole.
	DeletedKept []string `json:"deletedKept,omitempty"`
	BytesRead   int64    `json:"bytesRead"`

	// End and Gaps are what Erase could not reach: records from End on, and in a gap, may be archived later.
	End  int64 `json:"end"`
	Gaps []Gap `json:"gaps"`
	// Versioned says that the bucket still has the old objects, as noncurrent versions.
	Versioned bool `json:"versioned"`
	// Err says why the work is incomplete. Another call goes on with it.
	Err error `json:"-"`
}

// Erase removes every record with one of the keys from a topic's objects, and also the pruned
// records that a kept extent still has. It leaves holes as compaction does. When it returns with
// no error, the old objects have been deleted. A note of each record's offset keeps Offload and Repair
// from bringing it back.
//
// It reads the whole topic once, however many keys there are. It is safe beside writers, readers,
// Prune and Repack. A partition's failure is in its report, and the other partitions continue.
func (a *Archive) Erase(ctx context.Context, opts EraseOptions) (EraseReport, error) {
	report := EraseReport{Partitions: []ErasedPartition{}, NotFound: []int{}}
	if opts.Topic == "" || len(opts.Keys) == 0 {
		return report, errors.New("EraseOptions needs a Topic and Keys")
	}
	ids, err := a.partitionDirs(ctx, opts.Topic)
	if err != nil {
		return report, err
	}
	if !a.store.Format().Upgraded {
		return report, fmt.Errorf("%w, whose writers would archive erased records again", ErrNeedsUpgrade)
	}
	found := make(map[string]*atomic.Bool, len(opts.Keys))
	for _, key := range opts.Keys {
		found[string(key)] = new(atomic.Bool)
	}
	hasKey := func(key []byte) bool {
		seen := found[string(key)]
		if seen != nil {
			seen.Store(true)
		}
		return seen != nil
	}
	for _, id := range ids {
		report.Partitions = append(report.Partitions, ErasedPartition{PartitionID: PartitionID(id), Gaps: []Gap{}})
	}
	err = a.rewriteEach(ctx, ids, rewrite.Options{DryRun: opts.DryRun}, func(ctx context.Context, r *rewrite.Rewriter, i int) error {
		done, err := r.Erase(ctx, ids[i], hasKey)
		versioned, versionErr := a.store.Partition(ids[i]).Versioned(ctx)
		report.Partitions[i] = ErasedPartition{
			PartitionID: PartitionID(ids[i]), Records: done.Records, Extents: done.Extents, Unnamed: done.Unnamed, DeletedKept: done.DeletedKept,
			BytesRead: done.BytesRead, End: done.End, Gaps: newGaps(done.Gaps), Versioned: versioned, Err: cmp.Or(err, versionErr),
		}
		return err
	})
	for i, key := range opts.Keys {
		if err == nil && !found[string(key)].Load() {
			report.NotFound = append(report.NotFound, i)
		}
	}
	return report, err
}
