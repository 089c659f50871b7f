// Package offload copies committed batches from replicas to the archive, in passes.
// It keeps no state that it could not read again from the bucket, so any number of
// passes, on any replicas, may run or crash at any time.
//
// A pass runs a job for each partition, which repeats three stages:
//
//   - plan (plan.go, position.go) decides the next step from plain data;
//   - an upload (upload.go, scan.go) checks segments and stores them as extents;
//   - a manifestWriter (commit.go, lease.go) commits them by compare-and-swap.
//
// Before each step a forkCheck (diverge.go, rewritten.go) makes sure that the replica
// and the archive hold the same history. A dry run differs only in its destination, and a
// source on the network only in how it is read (remote.go).
package offload

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/fetch"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// Options are those of tier.OffloadOptions.
type Options struct {
	Parallel int
	DryRun   bool
	Adopt    bool
	Active   bool
	MaxLag   time.Duration
	Settle   time.Duration
	Lease    time.Duration
	// Slice is how long a pass may run before each partition is limited to one segment.
	Slice       time.Duration
	Progress    func(done, total int64)
	Recheck     time.Duration
	Retention   func(ctx context.Context, topics []string) map[string]Retention
	TopicExists func(ctx context.Context, topic, topicID string) (bool, error)
	// GapsOnly, which a repair sets, uploads nothing past the archive's end.
	GapsOnly bool
}

func (o Options) uploadsAllCommitted() bool { return o.Active && o.MaxLag == 0 }

// Result is one partition's outcome; see tier.PartitionReport.
type Result struct {
	ID                       archive.ID
	Extents                  int
	Bytes, Records           int64
	Start, End               int64
	RolledEnd, HighWatermark int64
	NewGaps, Gaps            []manifest.Gap
	Superseded               bool
	InDoubt                  int
	Waiting                  string
	Leased, More             bool
	LagOffsets, LagBytes     int64
	LagSince                 time.Time
	LagTimestamp, LossAt     time.Time
	AtRisk, Rescued          bool
	Deleted, RolledBack      bool
	BrokerRunning            bool
	Removed, Diverged        bool
	BeganAt                  int64
	BeganLate                bool
	PastWatermark            struct{ From, To int64 }
	CleanShutdown            bool
	Err                      error
}

// Report is the outcome of a pass.
type Report struct {
	// Partitions are in the order of the sources, without those that no longer exist.
	Partitions      []Result
	DeletedReplicas []DeletedReplica
}

// DefaultParallel is the default of Options.Parallel.
const DefaultParallel = 16

// Offloader runs one pass at a time. Only Salvage may run beside another pass.
type Offloader struct {
	// Clock only schedules work. The correctness of a commit never depends on it.
	Clock func() time.Time

	// leaseHolder names this Offloader in the leases that it takes.
	leaseHolder   string
	stopRequested atomic.Bool
	store         *archive.Store
	fetcher       *fetch.Fetcher
	opts          Options
	// recheckNow asks for every manifest to be read again, because one seems rolled back or is corrupt.
	recheckNow atomic.Bool

	// lock guards the fields below. Run and Drain release it while they upload, so that
	// Salvage can run.
	lock *semaphore.Weighted
	// clusterID is the cluster that the archive is known to accept, or nil.
	clusterID       *string
	partitionCaches map[archive.ID]partitionCache
	presentReplicas map[archive.ID]presentReplica
	deletedReplicas map[archive.ID]*watchedReplica
	// lastRecheck is when every manifest was last read.
	lastRecheck time.Time
	// rootDamaged says that the last pass could not read tierlog.json.
	rootDamaged bool
}

// New returns an Offloader without contacting the store.
func New(store *archive.Store, fetcher *fetch.Fetcher, opts Options) *Offloader {
	if opts.Parallel <= 0 {
		opts.Parallel = DefaultParallel
	}
	return &Offloader{
		Clock: time.Now, leaseHolder: archive.Unique(), store: store, fetcher: fetcher, opts: opts,
		lock: semaphore.NewWeighted(1), deletedReplicas: map[archive.ID]*watchedReplica{},
	}
}

// Run makes one pass. Once stop is closed, it starts no more uploads. stop may be nil.
func (o *Offloader) Run(ctx context.Context, stop <-chan struct{}, sources []logdir.Source) (Report, error) {
	o.stopRequested.Store(false)
	p := &pass{Offloader: o, opts: o.opts, stop: stop}
	if p.opts.Lease > 0 {
		p.opts.Settle = 0 // another pass follows soon
	}
	return p.run(ctx, sources)
}

// Drain is Run for a writer that is about to stop. It uploads every committed record, including
// those of the active segment, and ignores other replicas' leases.
func (o *Offloader) Drain(ctx context.Context, sources []logdir.Source) (Report, error) {
	o.stopRequested.Store(false)
	p := &pass{Offloader: o, opts: o.opts}
	p.opts.Active, p.opts.MaxLag, p.opts.Lease, p.opts.Slice = true, 0, 0, 0
	return p.run(ctx, sources)
}

// Salvage is a pass that uploads only what the broker has already deleted. It may
// overlap with a Run, whose uploads can take longer than the broker keeps those files.
func (o *Offloader) Salvage(ctx context.Context, sources []logdir.Source) (Report, error) {
	p := &pass{Offloader: o, opts: o.opts, salvage: true}
	p.opts.Settle, p.opts.Recheck, p.opts.Progress = 0, 0, nil
	return p.run(ctx, sources)
}

// Hurry makes the current pass commit the uploads that it has started, and start no more.
func (o *Offloader) Hurry() { o.stopRequested.Store(true) }
