// Package offload is the one pass that copies committed batches from sources to
// the archive. It keeps nothing that it could not learn again from the bucket,
// so any number of passes, on any replicas, may run and die at any time.
package offload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/fetch"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// Options are those of tier.OffloadOptions.
type Options struct {
	Parallel     int
	DryRun       bool
	Adopt        bool
	Active       bool
	MaxLag       time.Duration
	Settle       time.Duration
	Lease, Slice time.Duration
	Progress     func(done, total int64)
	Recheck      time.Duration
	Retention    func(ctx context.Context, topics []string) map[string]Retention
	TopicExists  func(ctx context.Context, topic, topicID string) (bool, error)
}

func (o Options) takesEverything() bool { return o.Active && o.MaxLag == 0 }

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
	LossAt                   time.Time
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
	// Partitions are in the order of the sources, without those that have vanished.
	Partitions []Result
	Departures []Departure
}

const (
	defaultParallel = 16
	settlePoll      = 200 * time.Millisecond
	// maxStoreFailures in a row end a pass: thousands of partitions should not
	// each wait out a store that is down.
	maxStoreFailures = 16
)

// Offloader runs passes, one at a time, but for Salvage.
type Offloader struct {
	// Clock only ever times work. Nothing that is committed depends on its being right.
	Clock func() time.Time

	holder  string
	hurry   atomic.Bool
	store   *archive.Store
	fetcher *fetch.Fetcher
	opts    Options
	// turn is held by a pass whenever it uses the fields below. A pass that is not
	// a salvage lets go of it while it uploads.
	turn *semaphore.Weighted
	// claimed is the cluster that the archive is known to admit.
	claimed  *string
	memories map[archive.ID]memory
	replicas map[archive.ID]replica
	departed map[archive.ID]*departed
	// rechecked is when the archive was last looked up anew, and suspect says that
	// there is reason to do so at once.
	rechecked time.Time
	suspect   atomic.Bool
	// rootDamaged says that the last pass could not read tierlog.json.
	rootDamaged bool
}

// New makes no request.
func New(store *archive.Store, fetcher *fetch.Fetcher, opts Options) *Offloader {
	if opts.Parallel <= 0 {
		opts.Parallel = defaultParallel
	}
	return &Offloader{Clock: time.Now, holder: archive.Unique(), store: store, fetcher: fetcher, opts: opts, turn: semaphore.NewWeighted(1), departed: map[archive.ID]*departed{}}
}

// pass is what the jobs of one Run share.
type pass struct {
	*Offloader
	opts    Options
	started time.Time
	// salvage says that the pass uploads only what the broker has already deleted.
	salvage       bool
	uploads       *semaphore.Weighted
	progress      progress
	storeFailures atomic.Int32
	abort         context.CancelCauseFunc
	// archiveBegan asks the store at most once.
	archiveBegan func() (time.Time, error)
}

// Run makes one pass.
func (o *Offloader) Run(ctx context.Context, sources []logdir.Source) (Report, error) {
	opts := o.opts
	if opts.Lease > 0 {
		opts.Settle = 0 // another pass follows soon
	}
	return o.run(ctx, sources, opts, false)
}

// Drain is Run for a writer that is about to stop: everything committed is due,
// and nothing is left to another replica.
func (o *Offloader) Drain(ctx context.Context, sources []logdir.Source) (Report, error) {
	opts := o.opts
	opts.Active, opts.MaxLag, opts.Lease, opts.Slice = true, 0, 0, 0
	return o.run(ctx, sources, opts, false)
}

// Salvage is a pass that uploads only what the broker has already deleted. It may
// overlap with a Run, whose uploads can take longer than the broker keeps those files.
func (o *Offloader) Salvage(ctx context.Context, sources []logdir.Source) (Report, error) {
	opts := o.opts
	opts.Settle, opts.Recheck, opts.Progress = 0, 0, nil
	return o.run(ctx, sources, opts, true)
}

// Hurry has the pass in progress start no more uploads.
func (o *Offloader) Hurry() { o.hurry.Store(true) }

func (o *Offloader) run(ctx context.Context, sources []logdir.Source, opts Options, salvage bool) (Report, error) {
	if !salvage {
		o.hurry.Store(false)
	}
	if o.turn.Acquire(ctx, 1) != nil {
		return Report{}, context.Cause(ctx)
	}
	defer o.turn.Release(1)
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	p := &pass{Offloader: o, opts: opts, started: o.Clock(), salvage: salvage, uploads: semaphore.NewWeighted(int64(o.opts.Parallel)), abort: abort}
	p.progress.report = opts.Progress
	p.archiveBegan = sync.OnceValues(func() (time.Time, error) { return o.store.Began(ctx) })

	jobs := withoutCopies(p.survey(ctx, sources))
	p.noteDepartures(ctx, jobs)
	defer func() {
		for _, j := range jobs {
			j.releaseRescued() // of a job that failed before it could run
		}
	}()
	err := p.lookUp(ctx, jobs)
	if err != nil && p.claimed == nil {
		return Report{}, err
	}
	p.askRetention(ctx, jobs)
	sound := where(jobs, func(j *job) bool { return j.Err == nil })
	if salvage {
		p.work(ctx, where(sound, (*job).deletedFirst))
	} else {
		p.keepMemories(jobs)
		o.turn.Release(1)
		p.work(ctx, sound)
		_ = o.turn.Acquire(context.WithoutCancel(ctx), 1) // only a context can fail it
	}
	// A store that is down cancels ctx, and that is when the risk matters most.
	each(p, jobs, func(j *job) { j.reportRisk(context.WithoutCancel(ctx)) })
	each(p, jobs, func(j *job) { j.reportPastWatermark(ctx) })

	report := Report{Partitions: make([]Result, len(jobs)), Departures: p.reportDepartures(ctx, jobs)}
	for i, j := range jobs {
		report.Partitions[i] = j.result()
	}
	p.keepMemories(jobs)
	return report, cmp.Or(err, context.Cause(ctx))
}

func (p *pass) keepMemories(jobs []*job) {
	p.memories = make(map[archive.ID]memory, len(jobs))
	for _, j := range jobs {
		if j.known != nil && !p.opts.DryRun {
			p.memories[j.ID] = j.memory
		}
	}
}

// lookUp finds the partitions in the archive: new ones, and all at a recheck. If
// the archive itself is refused, every job fails with that error. Damage to
// tierlog.json stops only a first pass: once the archive is known to be this
// cluster's, to stop would turn it into a loss of records.
func (p *pass) lookUp(ctx context.Context, jobs []*job) error {
	recheck := p.recheckDue()
	err := p.claim(ctx, jobs, recheck || p.rootDamaged)
	p.rootDamaged = p.claimed != nil && errors.Is(err, record.ErrCorrupt)
	if err != nil && !p.rootDamaged {
		for _, j := range jobs {
			j.Err = cmp.Or(j.Err, err)
		}
		return err
	}
	if recheck {
		p.rechecked = p.started
		p.suspect.Store(false)
	}
	for _, j := range jobs {
		if recheck || j.unchecked {
			j.forget()
		}
	}
	p.enrol(ctx, jobs)
	recallUnchecked(jobs)
	return err
}

// survey makes a job for each source that exists.
func (p *pass) survey(ctx context.Context, sources []logdir.Source) []*job {
	jobs := make([]*job, len(sources))
	for i, source := range sources {
		jobs[i] = &job{pass: p, source: source, state: logdir.State{HighWatermark: -1}}
		jobs[i].ID.Topic, jobs[i].ID.Partition = source.Name()
	}
	each(p, jobs, func(j *job) {
		state, err := j.source.State(ctx)
		if j.Err = err; err == nil {
			j.state, j.ID.TopicID = state, state.TopicID
			j.Err = j.ID.Check()
			j.objects, j.memory = p.store.Partition(j.ID), p.memories[j.ID]
		}
	})
	return where(jobs, func(j *job) bool { return !errors.Is(j.Err, fs.ErrNotExist) })
}

// claim makes sure that the sources and the archive are of one cluster.
func (p *pass) claim(ctx context.Context, jobs []*job, recheck bool) error {
	var cluster string
	for _, j := range jobs {
		if id := j.state.ClusterID; id != "" && cluster != "" && id != cluster {
			return fmt.Errorf("the log directories are of two clusters, %q and %q: give each cluster an archive of its own", cluster, id)
		}
		cluster = cmp.Or(cluster, j.state.ClusterID)
	}
	claimed := p.claimed != nil && (cluster == "" || cluster == *p.claimed)
	if claimed && !recheck || len(jobs) == 0 && p.claimed != nil {
		return nil
	}
	if p.opts.DryRun {
		root, err := p.store.Root(ctx)
		if p.opts.Adopt && errors.Is(err, archive.ErrRootLost) {
			return nil
		}
		if err != nil || p.opts.Adopt {
			return err
		}
		return root.Admits(cluster)
	}
	// A recheck must not take back an archive that another cluster has adopted since.
	if err := p.store.Claim(ctx, cluster, p.opts.Adopt && !claimed); err != nil {
		return err
	}
	p.claimed = &cluster
	return nil
}

// work runs the jobs, and then again those that a short wait may unblock.
func (p *pass) work(ctx context.Context, jobs []*job) {
	for deadline := p.started.Add(p.opts.Settle); ; {
		each(p, jobs, func(j *job) { j.urgent = j.opts.Active && j.activeIsUrgent(ctx) })
		for _, j := range jobs {
			j.expect()
		}
		slices.SortStableFunc(jobs, byThreat)
		each(p, jobs, func(j *job) { j.run(ctx) })
		jobs = where(jobs, (*job).unsettled)
		if len(jobs) == 0 || p.hurry.Load() || !p.Clock().Before(deadline) || archive.Sleep(ctx, settlePoll) != nil {
			return
		}
		each(p, jobs, func(j *job) { j.finish(j.look(ctx)) })
		jobs = where(jobs, func(j *job) bool { return j.Err == nil })
	}
}

// stored watches the outcome of a store operation, and returns it.
func (p *pass) stored(err error) error {
	switch {
	case errors.Is(err, bucket.ErrUnconditional):
		p.abort(err)
	case err == nil:
		p.storeFailures.Store(0)
	case errors.Is(err, record.ErrCorrupt), errors.Is(err, manifest.ErrNewerFormat), errors.Is(err, bucket.ErrDenied),
		errors.Is(err, logdir.ErrChanged), errors.Is(err, errStale), errors.Is(err, context.Canceled):
		// These concern one partition, not the store.
	case p.storeFailures.Add(1) >= maxStoreFailures:
		p.abort(err)
	}
	return err
}

func each[T any](p *pass, items []T, do func(T)) {
	var g errgroup.Group
	g.SetLimit(p.opts.Parallel)
	for _, item := range items {
		g.Go(func() error { do(item); return nil })
	}
	_ = g.Wait()
}

func where(jobs []*job, keep func(*job) bool) []*job {
	return slices.DeleteFunc(slices.Clone(jobs), func(j *job) bool { return !keep(j) })
}
