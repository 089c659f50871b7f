package main

import (
	"context"
	"errors"
	"io"
	"math"
	"slices"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/verdict"
	"github.com/tierlog/tierlog/tier"
)

var errNoLeader = errors.New("the cluster gave no offsets for it: it may have no leader")

// partitionLag is what a log holds and the archive does not.
type partitionLag struct {
	Offsets int64 `json:"offsets"`
	// Bytes is null without a log directory.
	Bytes *int64 `json:"bytes"`
	// Seconds is the age of the first such record, or null if that cannot be told.
	Seconds *float64 `json:"seconds"`
}

func (l *partitionLag) age() time.Duration { return secondsToDuration(*l.Seconds) }

func secondsToDuration(seconds float64) time.Duration {
	return time.Duration(min(seconds, math.MaxInt64/2e9) * float64(time.Second))
}

func (l *partitionLag) setAge(millis int64) {
	l.Seconds = new(max(0, float64(time.Now().UnixMilli()-millis)/1000))
}

// compareWithCluster looks for what the lag cannot show: offsets below the
// archive's start, and an archive whose newest records are not the cluster's.
func (p *partitionStatus) compareWithCluster(ctx context.Context, client *cluster.Client, archived *tier.Partition) error {
	if p.live == nil {
		return nil
	}
	start, hasLeader := p.live.StartOffsets[p.Partition]
	if !hasLeader {
		return errNoLeader
	}
	lineage, err := archived.Lineage(ctx)
	if err != nil {
		return err
	}
	p.pruned, p.BeforeArchive = verdict.BelowArchive(start, lineage.PrunedBelow, p.Archived.Start)
	if lineage.End <= start || lineage.LastEpoch < 0 && p.Archived.Extents == 0 {
		return nil
	}
	if lineage.LastEpoch < 0 {
		return errors.New("the archive has no leader epoch to compare with the cluster's: offload from a replica that has its leader-epoch-checkpoint")
	}
	at, diverged, err := client.Divergence(ctx, p.live, p.Partition, lineage.LastEpoch, lineage.End)
	if diverged {
		p.DivergedAt = &at
	}
	return err
}

// measureLag takes offsets from the cluster if it can, since one replica may be
// behind, or have deleted what its leader still has.
func (p *partitionStatus) measureLag(ctx context.Context, client *cluster.Client) error {
	if p.live == nil && p.replica == nil {
		return nil
	}
	start := p.state.LogStart
	if p.live != nil {
		var hasLeader bool
		start, hasLeader = p.live.StartOffsets[p.Partition]
		if !hasLeader {
			return errNoLeader
		}
	}
	from := start
	if p.Archived != nil {
		from = max(start, p.Archived.End)
		if p.DivergedAt != nil {
			from = max(start, *p.DivergedAt)
		}
		if start > p.Archived.End {
			p.PendingGap = &tier.Gap{From: p.Archived.End, To: start}
		}
	}

	lag := &partitionLag{}
	if p.replica != nil {
		if err := lag.measureReplica(ctx, p.replica, p.state, from); err != nil {
			return err
		}
	}
	if p.live != nil {
		lag.Offsets = max(0, p.live.EndOffsets[p.Partition]-from)
		if lag.Seconds == nil || p.state.LogStart > from {
			timestamp, found, err := client.FirstRecord(ctx, p.live, p.Partition, from, true)
			if err != nil {
				return err
			}
			if !found {
				lag.Seconds = new(0.0)
			} else if timestamp >= 0 {
				lag.setAge(timestamp)
			}
		}
	}
	if lag.Offsets == 0 {
		lag.Seconds = new(0.0)
	}
	p.Lag = lag
	return nil
}

// measureReplica counts to the end of the log, because a running broker's
// checkpoint of the high watermark is stale, and would hide lag. It reads around
// the first offset that waits and around the last, and nothing between.
func (l *partitionLag) measureReplica(ctx context.Context, replica logdir.Source, state logdir.State, from int64) error {
	l.Bytes = new(int64)
	if len(state.Segments) == 0 {
		return nil
	}
	for at, err := range state.Walk(ctx, replica.OpenSegment, from, math.MaxInt64) {
		if err != nil {
			return err
		}
		timestamp, found, err := cluster.FirstInBatch(at.Batch, from)
		if err != nil {
			return err
		}
		if !found {
			continue
		}
		// No record came after its file was last written, whatever it claims.
		if written := at.Info.ModTime.UnixMilli(); timestamp < 0 || timestamp > written {
			timestamp = written
		}
		l.setAge(timestamp)
		*l.Bytes = max(0, at.Info.Size-at.Position)
		for _, later := range state.Segments[slices.Index(state.Segments, at.Info)+1:] {
			*l.Bytes += later.Size
		}
		break
	}
	end, err := logdir.SegmentEnd(ctx, replica.OpenSegment, state.Segments[len(state.Segments)-1].BaseOffset)
	l.Offsets = max(0, end-from)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return nil // the broker is writing the last batch
	}
	return err
}
