// Package rewrite replaces extents by new ones: to merge them, to compress or encrypt them, or to
// erase records. It writes the new objects, swaps them into the manifest by compare-and-swap, and
// then deletes the old ones. No answer changes but for the records that it was told to erase.
//
// repack.go and erase.go choose the extents, replace.go is the mechanism that they share, and
// builder.go makes the new extents and accounts for their transactions.
package rewrite

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/fetch"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

const (
	// builderBytes bounds the batches that all partitions together hold for new extents.
	builderBytes = 2 * extent.PackedTarget
	// parallelScans bounds the objects that are searched at a time. Each needs a read buffer of 4 MiB.
	parallelScans = 8
	// maxConflicts bounds how often in a row a partition's work begins again without progress.
	maxConflicts = 10
)

var errStale = errors.New("another process keeps changing the manifest: run this again")

// Options apply to all that a Rewriter writes.
type Options struct {
	// TargetSize is the most batches in a new extent, unless one batch is larger. Default extent.PackedTarget.
	TargetSize int64
	// Decompress stores new extents without compression. Otherwise they are compressed if the
	// store is set to compress, or if an extent that they replace was.
	Decompress bool
	DryRun     bool
}

// Rewriter is safe for concurrent use, and must be closed.
type Rewriter struct {
	store *archive.Store
	opts  Options
	// fetcher is its own, so that records that are to be erased enter no cache that serves readers.
	fetcher       *fetch.Fetcher
	memory, scans *semaphore.Weighted
}

// New returns a Rewriter without contacting the store.
func New(store *archive.Store, opts Options) (*Rewriter, error) {
	if opts.TargetSize == 0 {
		opts.TargetSize = extent.PackedTarget
	}
	fetcher, err := fetch.New(fetch.Options{CacheBytes: 4 << 20, ReadAheadBytes: 24 << 20, RefreshInterval: time.Second})
	return &Rewriter{store: store, opts: opts, fetcher: fetcher, memory: semaphore.NewWeighted(builderBytes), scans: semaphore.NewWeighted(parallelScans)}, err
}

// Close ends all reads.
func (r *Rewriter) Close() { r.fetcher.Close() }

// packing is how to store batches, of which some were compressed before if compressed is set.
func (r *Rewriter) packing(compressed bool) extent.Packing {
	how := r.store.Packing()
	if compressed && !r.opts.Decompress {
		how.Compression = manifest.Zstd
	}
	return how
}

// job is the work on one partition.
type job struct {
	*Rewriter
	p    archive.Partition
	head archive.Head
	// conflicts counts the steps in a row that another process has undone.
	conflicts int
}

// history returns the i-th of the manifest's histories, or nil.
func (j *job) history(i int) *manifest.History {
	if all := j.head.Doc.Histories(); i < len(all) {
		return all[i]
	}
	return nil
}

// replan returns nil if a step that was planned on one manifest, and has ended with err, should be
// planned again on the newer one that it loads.
func (j *job) replan(ctx context.Context, planned archive.Head, err error) error {
	missing := errors.Is(err, bucket.ErrNotFound)
	if !missing && !errors.Is(err, errStale) {
		return err
	}
	j.conflicts++
	if j.conflicts > maxConflicts {
		return errStale
	}
	if missing {
		j.head, err = j.p.ReloadIfCollected(ctx, planned, err)
	} else {
		j.head, err = j.p.Require(ctx, j.head)
	}
	return err
}
