package offload

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/outage"
)

// settlePoll is how often a pass that waits for a broker's checkpoint reads it again.
const settlePoll = 200 * time.Millisecond

// pass is what the jobs of one Run share.
type pass struct {
	*Offloader
	opts Options
	stop <-chan struct{}
	// salvage says that the pass uploads only what the broker has already deleted.
	salvage bool
	// claimedInPass says that this pass has found or made tierlog.json.
	claimedInPass bool

	started                     time.Time
	destination                 destination
	health                      storeHealth
	uploadSlots, remoteBacklogs *semaphore.Weighted
	progress                    progress
	// archiveBegan returns when the archive was created. It asks the store at most once.
	archiveBegan func() (time.Time, error)
}

func (p *pass) run(ctx context.Context, sources []logdir.Source) (Report, error) {
	if p.lock.Acquire(ctx, 1) != nil {
		return Report{}, context.Cause(ctx)
	}
	defer p.lock.Release(1)
	ctx, p.health.abortPass = context.WithCancelCause(ctx)
	defer p.health.abortPass(nil)
	p.started, p.progress.report = p.Clock(), p.opts.Progress
	p.uploadSlots, p.remoteBacklogs = semaphore.NewWeighted(int64(p.opts.Parallel)), semaphore.NewWeighted(maxRemoteBacklogs)
	p.archiveBegan = sync.OnceValues(func() (time.Time, error) { return p.store.Began(ctx) })
	p.destination = storeDestination{p.store}
	if p.opts.DryRun {
		p.destination, p.opts.Lease = &dryRun{store: p.store}, 0
	}

	jobs := withoutRedundantDeleted(p.newJobs(ctx, sources))
	p.noteDeletedReplicas(ctx, jobs)
	defer func() {
		for _, j := range jobs {
			j.replica.closeRescued() // in case the job failed before it ran
		}
	}()
	err := p.lookUp(ctx, jobs)
	if err != nil && p.clusterID == nil {
		return Report{}, err
	}
	p.askRetention(ctx, jobs)
	ready := where(jobs, (*job).ok)
	if p.salvage {
		p.runJobs(ctx, where(ready, func(j *job) bool { return j.position().brokerDeletedFirst() }))
	} else {
		p.keepPartitionCaches(jobs)
		p.lock.Release(1)
		p.runJobs(ctx, ready)
		_ = p.lock.Acquire(context.WithoutCancel(ctx), 1) // only a context can fail it
	}
	each(p, jobs, func(j *job) {
		// A store that is down cancels ctx, and that is when the risk matters most.
		j.reportRisk(context.WithoutCancel(ctx))
		j.reportPastWatermark(ctx)
	})

	report := Report{Partitions: make([]Result, len(jobs)), DeletedReplicas: p.reportDeletedReplicas(ctx, jobs)}
	for i, j := range jobs {
		report.Partitions[i] = j.result()
	}
	p.keepPartitionCaches(jobs)
	return report, cmp.Or(err, context.Cause(ctx))
}

// newJobs makes a job for each source that still exists.
func (p *pass) newJobs(ctx context.Context, sources []logdir.Source) []*job {
	jobs := make([]*job, len(sources))
	for i, source := range sources {
		jobs[i] = &job{pass: p, replica: replica{source: source, state: logdir.State{HighWatermark: -1}}}
		jobs[i].replica.remote, _ = source.(remoteLog)
		jobs[i].ID.Topic, jobs[i].ID.Partition = source.Name()
	}
	each(p, jobs, func(j *job) {
		state, err := j.replica.source.State(ctx)
		if err != nil {
			j.Err = err
			return
		}
		j.replica.state, j.ID.TopicID = state, state.TopicID
		j.Err, j.partitionCache = j.ID.Check(), p.partitionCaches[j.ID]
		j.writer = manifestWriter{
			pass: p, objects: p.store.Partition(j.ID), destination: p.destination.partition(j.ID),
			replica: &j.replica, partitionCache: &j.partitionCache, result: &j.Result,
		}
	})
	return where(jobs, func(j *job) bool { return !errors.Is(j.Err, fs.ErrNotExist) })
}

// runJobs runs the jobs, and reruns those that wait for a broker until opts.Settle is over.
func (p *pass) runJobs(ctx context.Context, jobs []*job) {
	deadline := p.started.Add(p.opts.Settle)
	for {
		each(p, jobs, func(j *job) { j.urgent = p.opts.Active && j.activeIsUrgent(ctx) })
		for _, j := range jobs {
			p.progress.setRemaining(&j.bytesLeft, j.position().bytesDue(j.target()))
		}
		slices.SortStableFunc(jobs, func(a, b *job) int { return a.priority().compare(b.priority()) })
		each(p, jobs, func(j *job) { j.runInTurn(ctx) })
		jobs = where(jobs, (*job).waitsForBroker)
		if len(jobs) == 0 || p.stopping() || !p.Clock().Before(deadline) || archive.Sleep(ctx, settlePoll) != nil {
			return
		}
		each(p, jobs, func(j *job) { j.recordError(j.replica.refresh(ctx)) })
		jobs = where(jobs, (*job).ok)
	}
}

// stopping reports whether the pass must begin no more uploads.
func (p *pass) stopping() bool {
	select {
	case <-p.stop:
		return true
	default:
		return p.stopRequested.Load()
	}
}

func (p *pass) keepPartitionCaches(jobs []*job) {
	p.partitionCaches = make(map[archive.ID]partitionCache, len(jobs))
	for _, j := range jobs {
		if j.archived != nil && !p.opts.DryRun {
			p.partitionCaches[j.ID] = j.partitionCache
		}
	}
}

// A pass ends after maxStoreFailures in a row, so that thousands of partitions do
// not each wait for a store that is down.
const maxStoreFailures = 16

// storeHealth ends a pass whose store is down or unsafe.
type storeHealth struct {
	failures  atomic.Int32
	abortPass context.CancelCauseFunc
}

// observe counts the outcome of a store operation, and returns it.
func (h *storeHealth) observe(err error) error {
	switch {
	case errors.Is(err, bucket.ErrUnconditional):
		h.abortPass(err)
	case err == nil:
		h.failures.Store(0)
	case outage.RuledOut(err), errors.Is(err, errStale):
		// These concern one partition, not the store.
	case h.failures.Add(1) >= maxStoreFailures:
		h.abortPass(err)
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
