// Package sidecar is the offload pass on a timer. It outlasts a store that is
// down and a broker that has not started, and drains when it is told to stop.
package sidecar

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/tierlog/tierlog/cmd/internal/metrics"
	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
)

const (
	maxBackoff = time.Minute
	hurryEvery = 20 * time.Millisecond
)

// ErrLeft matches the error of a Run that stopped with records still to archive.
var ErrLeft = errors.New("stopped before everything was archived")

// Options say what a sidecar does. All but Chores are required.
type Options struct {
	LogDirs []string
	// Select chooses the partitions to archive.
	Select  func([]*logdir.Partition) []logdir.Source
	Offload tier.OffloadOptions
	// Interval is the rest between passes.
	Interval time.Duration
	// DrainTimeout bounds all that Run does once its context has ended.
	DrainTimeout time.Duration
	// StoreFault tells a failed request from a fault in a partition's own data.
	StoreFault func(error) bool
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
	dirs *logdir.Dirs
}

// Run archives until ctx ends, and then drains. It returns sooner only for what
// no waiting can mend, such as an archive of another cluster.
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
	startChores := sync.OnceFunc(func() {
		for _, chore := range s.Chores {
			background.Go(func() { chore.repeat(ctx, s.Log) })
		}
	})

	for failures := 0; ctx.Err() == nil; {
		out := s.passUntil(work, ctx.Done())
		rest := s.Interval
		switch {
		case out.fatal != nil:
			return out.fatal
		case out.outage != nil:
			rest = backoff(s.Interval, failures)
			failures++
		default:
			if failures = 0; out.More {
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
	return s.pass(ctx, s.offloader.Run)
}

// outcome is a pass's report, and what went wrong beyond single partitions.
type outcome struct {
	tier.OffloadReport
	// unreadable is about the log directories, and outage about the store.
	unreadable, outage, fatal error
}

func (s *sidecar) pass(ctx context.Context, run func(context.Context, []logdir.Source) (tier.OffloadReport, error)) (out outcome) {
	if s.dirs == nil {
		if s.dirs, out.unreadable = logdir.Open(s.LogDirs...); out.unreadable != nil && !errors.Is(out.unreadable, fs.ErrNotExist) {
			return outcome{fatal: out.unreadable}
		}
	}
	var sources []logdir.Source
	if s.dirs != nil {
		var partitions []*logdir.Partition
		partitions, out.unreadable = s.dirs.Partitions(ctx)
		sources = s.Select(partitions)
	}
	if len(sources) > 0 {
		out.OffloadReport, out.outage = run(ctx, sources)
	}
	s.Metrics.Observe(out.OffloadReport, errors.Join(out.unreadable, out.outage))
	if errors.Is(out.outage, tier.ErrOtherCluster) || errors.Is(out.outage, bucket.ErrUnconditional) || errors.Is(out.outage, tier.ErrNewerFormat) {
		return outcome{fatal: out.outage}
	}
	// With few partitions at work, a store that is down fails them and not the pass.
	if i := slices.IndexFunc(out.Partitions, func(p tier.PartitionReport) bool { return s.StoreFault(p.Err) }); i >= 0 && out.outage == nil && out.Extents == 0 {
		out.outage = out.Partitions[i].Err
	}
	s.journal.record(out)
	return out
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
		if out = s.pass(ctx, run); out.fatal != nil {
			return out.fatal
		}
		if out.outage == nil && !out.More || out.outage != nil && !sleep(ctx, time.Second) {
			break
		}
	}
	switch {
	case s.dirs == nil && !slices.ContainsFunc(s.LogDirs, mayExist):
		return nil
	case out.outage != nil || out.unreadable != nil:
		return fmt.Errorf("%w: %w", ErrLeft, errors.Join(out.outage, out.unreadable))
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

func mayExist(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func (c Chore) repeat(ctx context.Context, log *slog.Logger) {
	var last trouble
	for {
		err := c.Do(ctx)
		if ctx.Err() != nil {
			return
		}
		last.note(log, err, c.Name+" failed", c.Name+" works again")
		if !sleep(ctx, c.Every) {
			return
		}
	}
}

// backoff doubles with each failure in a row. The jitter keeps a cluster's
// sidecars from all coming back to the store at once.
func backoff(interval time.Duration, failures int) time.Duration {
	d := min(min(interval, maxBackoff)<<min(failures, 20), maxBackoff)
	return d - rand.N(d/4+1)
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
