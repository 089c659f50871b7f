// Package repair makes an archive's manifests, pages, indexes, topic lists and root again, from its
// .log objects and its notes of what was pruned.
//
// A job repairs one partition, in attempts that have three stages:
//
//   - a survey (survey.go, scan.go, salvage.go) loads what the manifest still knows into drafts, and
//     scans the objects that it does not explain;
//   - a plan (plan.go) works out which leader epochs form each history (lineage.go), puts the objects
//     where they fit (place.go), and follows the transactions through them (txns.go);
//   - a commit (job.go, write.go) stores the indexes and pages, and replaces the manifest by
//     compare-and-swap.
//
// It deletes no record but those that an erase has noted (erased.go): a damaged .log is moved, and any other that fits nowhere becomes part of a
// superseded history.
package repair

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/fetch"
	"github.com/tierlog/tierlog/tier/internal/rewrite"
)

const (
	// parallelObjects bounds the objects that are read at a time, over all partitions. Each needs
	// a read buffer of 4 MiB.
	parallelObjects    = 12
	parallelPartitions = 8
)

// ErrNothingThere says that the archive, or the chosen topic, has no partition.
var ErrNothingThere = errors.New("nothing to repair")

// Options are those of tier.RepairOptions.
type Options struct {
	Topic        string
	Deep, DryRun bool
	FillStart    bool
	Lease        time.Duration
	Sources      []logdir.Source
	Progress     func(done, total int64)
	OnWait       func(archive.ID, time.Duration)
}

// Report is the outcome of Run; see tier.RepairReport.
type Report struct {
	Findings   []Finding
	Partitions []Result
	Unknown    []string
}

// repairer is what the jobs of one Run share.
type repairer struct {
	store         *archive.Store
	fetcher       *fetch.Fetcher
	rewriter      *rewrite.Rewriter
	opts          Options
	slots         *semaphore.Weighted
	progress      progress
	retainedByAll atomic.Int64
}

// Run repairs the partitions, then the topic lists, then the root, so that no document names one
// that is still lost. It changes nothing until it has listed every topic.
func Run(ctx context.Context, store *archive.Store, fetcher *fetch.Fetcher, opts Options) (report Report, _ error) {
	r := &repairer{store: store, fetcher: fetcher, opts: opts, slots: semaphore.NewWeighted(parallelObjects)}
	r.progress.report = opts.Progress
	var err error
	r.rewriter, err = rewrite.New(store, rewrite.Options{})
	if err != nil {
		return report, err
	}
	defer r.rewriter.Close()
	root, err := store.InspectRoot(ctx)
	if err != nil {
		return report, err
	}
	if len(opts.Sources) > 0 && root.Doc != nil { // before it records a gap that it could not fill
		if err := store.CheckClaim(ctx, "", false); err != nil {
			return report, err
		}
	}
	topics, err := r.listTopics(ctx)
	if err != nil {
		return report, err
	}
	err = r.repairPartitions(ctx, topics)
	for _, t := range topics {
		t.results = slices.DeleteFunc(t.results, func(r Result) bool { return !r.exists })
		report.Partitions = append(report.Partitions, t.results...)
	}
	if err != nil {
		return report, err
	}
	noTopic := len(report.Partitions) == 0 && !slices.ContainsFunc(topics, func(t *topic) bool { return t.hasDocument })
	if noTopic && (root.ETag == "" || opts.Topic != "") {
		return report, ErrNothingThere
	}
	for _, t := range topics {
		if err := r.repairTopic(ctx, t, &report); err != nil {
			return report, err
		}
	}
	if slices.ContainsFunc(topics, func(t *topic) bool { return t.doc == nil && len(t.results) > 0 }) {
		report.Unknown = append(report.Unknown, "whether there were topics or partitions with no .log, so only an offload lists those again")
	}
	if root.Doc == nil && !allFailed(report.Partitions) {
		if err := r.repairRoot(ctx, &report); err != nil {
			return report, err
		}
	}
	return report, r.fillGaps(ctx, report.Partitions)
}

func allFailed(results []Result) bool {
	return len(results) > 0 && !slices.ContainsFunc(results, func(r Result) bool { return r.Err == nil })
}

// repairPartitions goes on after a partition fails, unless the store is down or unsafe.
func (r *repairer) repairPartitions(ctx context.Context, topics []*topic) error {
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(parallelPartitions)
	for _, t := range topics {
		t.results = make([]Result, len(t.ids))
		for i, id := range t.ids {
			g.Go(func() error {
				if ctx.Err() != nil {
					return ctx.Err()
				}
				t.results[i] = (&job{repairer: r, p: r.store.Partition(id), listed: t.doc.Lists(id)}).run(ctx)
				err := t.results[i].Err
				if errors.Is(err, bucket.ErrUnconditional) || errors.Is(err, bucket.ErrUnavailable) {
					return err
				}
				return ctx.Err()
			})
		}
	}
	return g.Wait()
}

// progress sums up the bytes that all jobs scan.
type progress struct {
	report      func(done, total int64)
	mu          sync.Mutex
	done, total int64
}

func (p *progress) add(done, total int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.done, p.total = p.done+done, p.total+total
	if p.report != nil {
		p.report(p.done, p.total)
	}
}
