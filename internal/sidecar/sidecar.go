// Package sidecar runs the offload pass in a loop, and saves snapshots, trims and prunes on
// timers. It retries after every failure, since exiting would make its broker's pod
// unready. When told to stop, it first archives what is left (it drains).
package sidecar

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/metrics"
	"github.com/tierlog/tierlog/internal/offload"
	"github.com/tierlog/tierlog/internal/pause"
	"github.com/tierlog/tierlog/internal/prune"
	"github.com/tierlog/tierlog/tier"
)

const (
	// watermarkEvery is well below the 5 s after which a broker rewrites its checkpoint.
	watermarkEvery = time.Second
	// salvageEvery is well below the minute for which a broker keeps deleted files.
	salvageEvery = 10 * time.Second
)

// Options say what a sidecar does.
type Options struct {
	offload.Job
	// Open opens the archive, which Location names in the log.
	Open     func() (*tier.Archive, error)
	Location string
	Registry *metrics.Registry
	// Listen is the address for the metrics and probes, or empty for none.
	Listen string
	// LogDirs is called for each pass, since a disk may be added to the broker. It returns none with Cluster.
	LogDirs func() ([]string, error)
	// Prune is nil if there are no prune rules.
	Prune *prune.Job
	// Interval is the pause between passes.
	Interval, SnapshotInterval, PruneInterval time.Duration
	// DrainTimeout bounds all that Run does once its context has ended.
	DrainTimeout time.Duration
	Log          *slog.Logger
}

type sidecar struct {
	Options
	offloader *tier.Offloader
	passLog   *passLog
	tasks     []task
	// dirs is nil until the broker has created one of its log directories.
	dirs atomic.Pointer[logDirs]
	// latest are the sources that were last listed.
	latest atomic.Pointer[[]logdir.Source]
	// begun says that there have been partitions to archive.
	begun bool
	// rollbacks counts the passes that found the archive rolled back or emptied.
	rollbacks atomic.Int64
	// topicIDs are those of the last pass, by name, and recreated signals a change.
	topicIDs  map[string]string
	recreated chan struct{}
	// filterWarnings were logged for these topics.
	topics, filterWarnings []string
}

func newSidecar(archive *tier.Archive, opts Options) *sidecar {
	passOptions := opts.PassOptions(archive, logChanges(opts.Log, "reading the topics' retention"))
	s := &sidecar{Options: opts, offloader: archive.NewOffloader(passOptions), passLog: &passLog{log: opts.Log, partitions: -1, fromCluster: opts.Cluster != nil}}
	s.topicIDs, s.recreated = map[string]string{}, make(chan struct{}, 1)
	if s.Kafka != nil {
		s.tasks = append(s.tasks, s.snapshotTask(archive), s.trimTask(archive, s.Interval))
	} else if passOptions.Recheck > 0 {
		s.tasks = append(s.tasks, s.trimTask(archive, passOptions.Recheck)) // It can only report that nothing is trimmed.
	}
	if s.Kafka != nil && s.Cluster == nil {
		s.tasks = append(s.tasks, task{name: "checking the log directories", every: checkLogDirsEvery, do: s.checkLogDirs})
	}
	if s.Prune != nil {
		s.tasks = append(s.tasks, s.pruneTask(archive))
	}
	return s
}

// run archives until ctx ends, and then drains.
func (s *sidecar) run(ctx context.Context) error {
	var background sync.WaitGroup
	defer background.Wait()
	// Passes outlive ctx, or a signal would throw away the uploads in flight.
	work, abandon := context.WithCancelCause(context.WithoutCancel(ctx))
	defer abandon(nil)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	background.Go(func() {
		<-ctx.Done()
		if pause.For(work, s.DrainTimeout) {
			abandon(fmt.Errorf("the drain timeout of %s ran out", s.DrainTimeout))
		}
	})
	background.Go(func() {
		for pause.For(work, watermarkEvery) {
			if dirs := s.dirs.Load(); dirs != nil {
				dirs.NoteWatermarks(work)
			}
		}
	})
	startTasks := sync.OnceFunc(func() {
		for _, t := range s.tasks {
			background.Go(func() { t.repeat(ctx, s.Log) })
		}
	})

	for failures := 0; ctx.Err() == nil; {
		out := s.pass(work, func(work context.Context, sources []logdir.Source) (tier.OffloadReport, error) {
			return s.runAndSalvage(work, ctx.Done(), sources)
		})
		if out.outage != nil {
			pause.For(ctx, backoff(s.Interval, failures))
			failures++
			continue
		}
		failures = 0
		if len(out.Partitions) > 0 {
			startTasks()
		}
		if !out.More {
			pause.For(ctx, s.Interval)
		}
	}
	return s.drain(work)
}

// runAndSalvage is Offloader.RunUntil. A pass over a backlog can take long, so meanwhile
// it archives the files that the broker is about to remove, and keeps the metrics current.
func (s *sidecar) runAndSalvage(ctx context.Context, stop <-chan struct{}, sources []logdir.Source) (tier.OffloadReport, error) {
	var salvaging sync.WaitGroup
	defer salvaging.Wait()
	running, done := context.WithCancel(ctx)
	defer done()
	salvaging.Go(func() {
		for pause.For(running, salvageEvery) {
			sources, unreadable := s.sources(ctx)
			report, err := s.offloader.Salvage(ctx, sources)
			s.Metrics.ObserveSalvage(report, errors.Join(unreadable, err))
			s.passLog.recordSalvage(report)
		}
	})
	return s.offloader.RunUntil(ctx, stop, sources)
}

// outcome is a pass's report, and what went wrong beyond single partitions.
type outcome struct {
	tier.OffloadReport
	// unreadable is about the log directories or the cluster, and outage about the store.
	unreadable, outage error
}

func (s *sidecar) pass(ctx context.Context, run func(context.Context, []logdir.Source) (tier.OffloadReport, error)) (out outcome) {
	var sources []logdir.Source
	sources, out.unreadable = s.sources(ctx)
	// Once there have been sources, run even with none, to report the deletion of the last ones.
	s.begun = s.begun || len(sources) > 0
	if s.begun {
		out.OffloadReport, out.outage = run(ctx, sources)
	}
	s.Metrics.Observe(out.OffloadReport, errors.Join(out.unreadable, out.outage))
	s.noteTopicIDs(out.OffloadReport)
	if slices.ContainsFunc(out.Partitions, func(p tier.PartitionReport) bool { return p.RolledBack }) {
		s.rollbacks.Add(1)
	}
	// If only a few partitions had work, a store that is down shows as their errors, not as the pass's.
	if i := slices.IndexFunc(out.Partitions, func(p tier.PartitionReport) bool { return tier.StoreDown(p.Err) }); i >= 0 && out.outage == nil && out.Extents == 0 {
		out.outage = out.Partitions[i].Err
	}
	out.outage = exit.Explain(out.outage)
	s.passLog.record(out)
	return out
}
