// Package sidecar is the offload pass on a timer. It outlasts every fault, since
// to exit would make its broker's pod unready, and drains when it is told to stop.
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
	"github.com/tierlog/tierlog/internal/metrics"
	"github.com/tierlog/tierlog/tier"
)

const (
	// watermarkEvery is well below the 5 s for which a checkpoint stands.
	watermarkEvery = time.Second
	// salvageEvery is well below the minute for which a broker keeps what it deletes.
	salvageEvery = 10 * time.Second
	// checkLogDirsEvery bounds how long a disk that was added goes unnoticed.
	checkLogDirsEvery = time.Minute
)

// Options say what a sidecar does. All but CheckLogDirs, Chores, Explain and
// OnRollback are required.
type Options struct {
	// LogDirs is called for each pass, since a disk may be added to the broker.
	LogDirs func() ([]string, error)
	// CheckLogDirs is a chore. While its last answer matches cluster.ErrLogDirLeftOut,
	// every pass fails, as it does for a log directory that cannot be read.
	CheckLogDirs func(context.Context, *logdir.Dirs) error
	// Select chooses the partitions to archive.
	Select  func([]*logdir.Partition) []logdir.Source
	Offload tier.OffloadOptions
	// Interval is the rest between passes.
	Interval time.Duration
	// DrainTimeout bounds all that Run does once its context has ended.
	DrainTimeout time.Duration
	// Explain adds to an error the setting that mends it.
	Explain func(error) string
	// OnRollback is called after a pass that found the archive rolled back or emptied.
	OnRollback func()
	Chores     []Chore
	Metrics    *metrics.Offload
	Log        *slog.Logger
}

type sidecar struct {
	Options
	offloader *tier.Offloader
	journal   *journal
	// dirs is nil until the broker has made one of its log directories.
	dirs atomic.Pointer[logdir.Dirs]
	// paths are those of dirs.
	paths []string
	// begun says that there have been partitions to archive.
	begun   bool
	leftOut atomic.Pointer[leftOut]
}

// Run archives until ctx ends, and then drains.
func Run(ctx context.Context, archive *tier.Archive, opts Options) error {
	s := &sidecar{Options: opts, offloader: archive.NewOffloader(opts.Offload), journal: newJournal(opts.Log)}
	var background sync.WaitGroup
	defer background.Wait()
	// Passes outlive ctx, or a signal would throw away the uploads in flight.
	work, abandon := context.WithCancelCause(context.WithoutCancel(ctx))
	defer abandon(nil)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	background.Go(func() {
		<-ctx.Done()
		if sleep(work, s.DrainTimeout) {
			abandon(fmt.Errorf("the drain timeout of %s ran out", s.DrainTimeout))
		}
	})
	background.Go(func() {
		for sleep(work, watermarkEvery) {
			if dirs := s.dirs.Load(); dirs != nil {
				dirs.NoteWatermarks(work)
			}
		}
	})
	if s.CheckLogDirs != nil {
		s.Chores = append(slices.Clip(s.Chores), Chore{Name: "checking the log directories", Every: checkLogDirsEvery, Do: s.checkLogDirs})
	}
	startChores := sync.OnceFunc(func() {
		for _, chore := range s.Chores {
			background.Go(func() { chore.repeat(ctx, s.Log) })
		}
	})

	for failures := 0; ctx.Err() == nil; {
		out := s.pass(work, func(work context.Context, sources []logdir.Source) (tier.OffloadReport, error) {
			return s.runAndSalvage(work, ctx.Done(), sources)
		})
		rest := s.Interval
		switch {
		case out.outage != nil:
			rest = backoff(s.Interval, failures)
			failures++
		default:
			failures = 0
			if out.More {
				rest = 0
			}
			if len(out.Partitions) > 0 {
				startChores()
			}
		}
		sleep(ctx, rest)
	}
	return s.drain(work)
}

// runAndSalvage is Offloader.RunUntil. While that takes long, as with a backlog, it
// salvages what the broker deletes meanwhile, and keeps the metrics current.
func (s *sidecar) runAndSalvage(ctx context.Context, stop <-chan struct{}, sources []logdir.Source) (tier.OffloadReport, error) {
	var salvaging sync.WaitGroup
	defer salvaging.Wait()
	running, done := context.WithCancel(ctx)
	defer done()
	salvaging.Go(func() {
		for sleep(running, salvageEvery) {
			sources, unreadable := s.sources(ctx)
			report, err := s.offloader.Salvage(ctx, sources)
			s.Metrics.ObserveSalvage(report, errors.Join(unreadable, err))
			s.journal.recordSalvage(report)
		}
	})
	return s.offloader.RunUntil(ctx, stop, sources)
}

// outcome is a pass's report, and what went wrong beyond single partitions.
type outcome struct {
	tier.OffloadReport
	// unreadable is about the log directories, and outage about the store.
	unreadable, outage error
}

func (s *sidecar) pass(ctx context.Context, run func(context.Context, []logdir.Source) (tier.OffloadReport, error)) (out outcome) {
	var sources []logdir.Source
	sources, out.unreadable = s.sources(ctx)
	// A pass over no sources still reports the last ones that were deleted.
	s.begun = s.begun || len(sources) > 0
	if s.begun {
		out.OffloadReport, out.outage = run(ctx, sources)
	}
	s.Metrics.Observe(out.OffloadReport, errors.Join(out.unreadable, out.outage))
	if s.OnRollback != nil && slices.ContainsFunc(out.Partitions, func(p tier.PartitionReport) bool { return p.RolledBack }) {
		s.OnRollback()
	}
	// With few partitions at work, a store that is down fails them and not the pass.
	if i := slices.IndexFunc(out.Partitions, func(p tier.PartitionReport) bool { return tier.StoreDown(p.Err) }); i >= 0 && out.outage == nil && out.Extents == 0 {
		out.outage = out.Partitions[i].Err
	}
	if out.outage != nil && s.Explain != nil {
		out.outage = explained{out.outage, s.Explain(out.outage)}
	}
	s.journal.record(out)
	return out
}

// explained is an error with advice added to its text.
type explained struct {
	cause error
	text  string
}

func (e explained) Error() string { return e.text }
func (e explained) Unwrap() error { return e.cause }
