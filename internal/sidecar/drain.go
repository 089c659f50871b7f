package sidecar

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/tierlog/tierlog/internal/pause"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
)

// errUnfinished matches the error of a sidecar that stopped with records still to archive.
var errUnfinished = errors.New("stopped before everything was archived")

// refused says whether the archive will accept no writes until an operator acts.
func refused(err error) bool {
	return errors.Is(err, tier.ErrOtherCluster) || errors.Is(err, bucket.ErrUnconditional) || errors.Is(err, tier.ErrNewerFormat) ||
		errors.Is(err, tier.ErrNeedsKeyring) || errors.Is(err, tier.ErrNeedsUpgrade)
}

// drain runs passes until nothing is left, or nothing more can be done.
func (s *sidecar) drain(ctx context.Context) error {
	s.Log.Info("draining", "timeout", s.DrainTimeout.String())
	run := s.offloader.Run
	if s.Offload.Active {
		run = s.offloader.Drain
	}
	out := outcome{outage: context.Cause(ctx)}
	for ctx.Err() == nil {
		out = s.pass(ctx, run)
		// This is the last chance, so retry even a denied request: the credentials may be renewed.
		failed := out.outage != nil ||
			out.Extents == 0 && slices.ContainsFunc(out.Partitions, func(p tier.PartitionReport) bool { return tier.RequestFailed(p.Err) })
		if !failed && !out.More || refused(out.outage) {
			break
		}
		if failed {
			pause.For(ctx, time.Second)
		}
	}
	return s.whatIsLeft(out)
}

// whatIsLeft returns an error unless the last pass shows that all is archived.
func (s *sidecar) whatIsLeft(out outcome) error {
	switch {
	case !s.begun && s.Cluster == nil && errors.Is(out.unreadable, fs.ErrNotExist): // the broker never started
		return nil
	case out.outage != nil || out.unreadable != nil:
		return fmt.Errorf("%w: %w", errUnfinished, errors.Join(out.outage, out.unreadable))
	case len(out.DeletedReplicas) > 0:
		return fmt.Errorf("%w: the archive lacks records of %d deleted replicas, such as %s", errUnfinished, len(out.DeletedReplicas), out.DeletedReplicas[0].PartitionID)
	}
	for _, p := range out.Partitions {
		// A follower that stops cleanly is often ahead of the watermark, and its leader has those records.
		if past := p.PastWatermark; past.From < past.To && !p.CleanShutdown {
			return fmt.Errorf("%w: the broker did not shut down cleanly, and there are records past the last high watermark that it checkpointed, such as offsets %d-%d of %s: start the broker, and the sidecar again",
				errUnfinished, past.From, past.To-1, p.PartitionID)
		}
	}
	left := slices.DeleteFunc(out.Partitions, func(p tier.PartitionReport) bool {
		due := p.LagOffsets > 0 && (s.Offload.Active || p.End < p.RolledEnd)
		return p.Err == nil && (!due || p.Leased)
	})
	if len(left) > 0 {
		return fmt.Errorf("%w: records are left in %d of the partitions, such as %s", errUnfinished, len(left), left[0].PartitionID)
	}
	return nil
}
