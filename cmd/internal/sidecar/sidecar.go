// Package sidecar is the offload pass on a timer. It outlasts every fault, since
// to exit would make its broker's pod unready, and drains when it is told to stop.
package sidecar

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlog/tierlog/cmd/internal/cluster"
	"github.com/tierlog/tierlog/cmd/internal/metrics"
	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
)

const (
	hurryEvery = 20 * time.Millisecond
	// watermarkEvery is well below the 5 s for which a checkpoint stands.
	watermarkEvery = time.Second
	// salvageEvery is well below the minute for which a broker keeps what it deletes.
	salvageEvery = 10 * time.Second
	// checkLogDirsEvery bounds how long a disk that was added goes unnoticed.
	checkLogDirsEvery = time.Minute
)

// ErrLeft matches the error of a Run that stopped with records still to archive.
var ErrLeft = errors.New("stopped before everything was archived")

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
	// StoreFault tells a failed request from a fault in a partition's own data.
	StoreFault func(error) bool
	// Explain adds to an error the setting that mends it.
	Explain func(error) string
	// OnRollback is called after a pass that found the archive rolled back or emptied.
	OnRollback func()
	Chores     []Chore
	Metrics    *metrics.Offload
	Log        *slog.Logger
}

// Chore is work on a timer of its own. It is first done after a pass has shown
// that the archive is this cluster's, and its failure stops nothing.
type Chore struct {
	Name  string
	Every time.Duration
	Do    func(context.Context) error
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

// leftOut is what CheckLogDirs last found of dirs. err is nil if they were complete.
type leftOut struct {
	dirs *logdir.Dirs
	err  error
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
		out := s.passUntil(work, ctx.Done())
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

// passUntil makes a pass that begins no more uploads once stop is closed.
func (s *sidecar) passUntil(ctx context.Context, stop <-chan struct{}) outcome {
	// The wait keeps a late Hurry from reaching the drain.
	var hurrying sync.WaitGroup
	defer hurrying.Wait()
	passing, passed := context.WithCancel(ctx)
	defer passed()
	hurrying.Go(func() {
		select {
		case <-passing.Done():
			return
		case <-stop:
		}
		// Hurry reaches only a pass in progress, and this one may still be listing.
		for again := true; again; again = sleep(passing, hurryEvery) {
			s.offloader.Hurry()
		}
	})
	return s.pass(ctx, s.runAndSalvage)
}

// runAndSalvage is Offloader.Run. While that takes long, as with a backlog, it
// salvages what the broker deletes meanwhile, and keeps the metrics current.
func (s *sidecar) runAndSalvage(ctx context.Context, sources []logdir.Source) (tier.OffloadReport, error) {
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
	return s.offloader.Run(ctx, sources)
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
	if i := slices.IndexFunc(out.Partitions, func(p tier.PartitionReport) bool { return s.StoreFault(p.Err) }); i >= 0 && out.outage == nil && out.Extents == 0 {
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

// sources lists the replicas to archive, deleted ones included.
func (s *sidecar) sources(ctx context.Context) ([]logdir.Source, error) {
	paths, err := s.LogDirs()
	if err == nil && !slices.Equal(paths, s.paths) {
		var dirs *logdir.Dirs
		if dirs, err = logdir.Open(paths...); err == nil {
			if s.paths != nil {
				s.Log.Info("the broker's log directories have changed", "logDirs", paths)
			}
			s.dirs.Store(dirs)
			s.paths = paths
		}
	}
	if s.dirs.Load() == nil {
		return nil, err
	}
	// If the new paths cannot be used, the old ones are still archived.
	dirs := s.dirs.Load()
	replicas, listErr := dirs.Replicas(ctx)
	if found := s.leftOut.Load(); found != nil && found.dirs == dirs {
		listErr = errors.Join(listErr, found.err)
	}
	return s.Select(replicas), errors.Join(err, listErr)
}

// checkLogDirs keeps its last finding while the broker does not answer.
func (s *sidecar) checkLogDirs(ctx context.Context) error {
	dirs := s.dirs.Load()
	err := s.CheckLogDirs(ctx, dirs)
	if err != nil && !errors.Is(err, cluster.ErrLogDirLeftOut) {
		return err
	}
	s.leftOut.Store(&leftOut{dirs, err})
	return nil
}

// refused says whether the archive will take nothing until an operator acts.
func refused(err error) bool {
	return errors.Is(err, tier.ErrOtherCluster) || errors.Is(err, bucket.ErrUnconditional) || errors.Is(err, tier.ErrNewerFormat)
}

// drain makes last passes until nothing is left, or nothing more can be done.
func (s *sidecar) drain(ctx context.Context) error {
	s.Log.Info("draining", "timeout", s.DrainTimeout.String())
	run := s.offloader.Run
	if s.Offload.Active {
		run = s.offloader.Drain
	}
	out := outcome{outage: context.Cause(ctx)}
	for ctx.Err() == nil {
		out = s.pass(ctx, run)
		if out.outage == nil && !out.More || refused(out.outage) || out.outage != nil && !sleep(ctx, time.Second) {
			break
		}
	}
	switch {
	case !s.begun && errors.Is(out.unreadable, fs.ErrNotExist): // the broker never started
		return nil
	case out.outage != nil || out.unreadable != nil:
		return fmt.Errorf("%w: %w", ErrLeft, errors.Join(out.outage, out.unreadable))
	case len(out.DeletedReplicas) > 0:
		return fmt.Errorf("%w: the archive lacks records of %d deleted replicas, such as %s", ErrLeft, len(out.DeletedReplicas), out.DeletedReplicas[0].PartitionID)
	}
	for _, p := range out.Partitions {
		// A follower that stops cleanly is often ahead of the watermark, and its leader has those records.
		if past := p.PastWatermark; past.From < past.To && !p.CleanShutdown {
			return fmt.Errorf("%w: the broker did not shut down cleanly, and records lie past the last high watermark that it wrote down, such as offsets %d-%d of %s: start the broker, and the sidecar again",
				ErrLeft, past.From, past.To-1, p.PartitionID)
		}
	}
	left := slices.DeleteFunc(out.Partitions, func(p tier.PartitionReport) bool {
		due := p.LagOffsets > 0 && (s.Offload.Active || p.End < p.RolledEnd)
		return p.Err == nil && (!due || p.Leased)
	})
	if len(left) > 0 {
		return fmt.Errorf("%w: records are left in %d of the partitions, such as %s", ErrLeft, len(left), left[0].PartitionID)
	}
	return nil
}

func (c Chore) repeat(ctx context.Context, log *slog.Logger) {
	note := LogChanges(log, c.Name)
	for {
		err := c.Do(ctx)
		if ctx.Err() != nil {
			return
		}
		note(err)
		if !sleep(ctx, c.Every) {
			return
		}
	}
}
