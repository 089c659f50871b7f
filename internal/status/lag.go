package status

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/internal/catalog"
	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/tier"
)

// Lag is what a log has and the archive does not have yet.
type Lag struct {
	Offsets int64 `json:"offsets"`
	// Bytes is null without a log directory.
	Bytes *int64 `json:"bytes"`
	// Seconds is the age of the first such record by its timestamp, or null if that is unknown.
	Seconds *float64 `json:"seconds"`
	// writtenBy is when that record's segment was last written. It is zero without a log directory.
	writtenBy time.Time
}

// Duration converts a report's seconds. An absurd timestamp does not make it overflow.
func Duration(seconds float64) time.Duration {
	return time.Duration(min(seconds, math.MaxInt64/2e9) * float64(time.Second))
}

func (l *Lag) setAge(timestamp int64) {
	l.Seconds = new(max(0, float64(time.Now().UnixMilli()-timestamp)/1000))
}

// estimateLagBytes also goes by the leader's bytes per offset, since a replica may be behind its leader.
func (p *Partition) estimateLagBytes() (bytes int64) {
	if p.Live != nil {
		if offsets := p.Live.EndOffsets[p.Partition] - p.Live.StartOffsets[p.Partition]; offsets > 0 {
			bytes = int64(float64(p.Live.Sizes[p.Partition]) * float64(p.Lag.Offsets) / float64(offsets))
		}
	}
	if p.Lag.Bytes != nil {
		bytes = max(bytes, *p.Lag.Bytes)
	}
	return bytes
}

// compareWithCluster looks for what the lag cannot show: offsets below the
// archive's start, and an archive whose newest records are not the cluster's.
func (p *Partition) compareWithCluster(ctx context.Context, client *cluster.Client, archived *tier.Partition) error {
	start := p.Live.StartOffsets[p.Partition]
	lineage, err := archived.Lineage(ctx)
	if err != nil {
		return err
	}
	p.pruned, p.BeforeArchive = belowArchive(start, lineage.PrunedBelow, p.Archived.Start)
	if lineage.End <= start || lineage.LastEpoch < 0 && p.Archived.Extents == 0 {
		return nil
	}
	if lineage.LastEpoch < 0 {
		return errors.New("the archive has no leader epoch to compare with the cluster's: offload from a replica that has its leader-epoch-checkpoint")
	}
	at, diverged, err := client.Divergence(ctx, p.Live, p.Partition, lineage.LastEpoch, lineage.End)
	if diverged {
		p.DivergedAt = &at
	}
	return err
}

// belowArchive divides the offsets from the cluster's log start to the archive's
// start into those that were pruned on purpose and the rest. Either may be nil.
func belowArchive(logStart, prunedBelow, archiveStart int64) (pruned, unexplained *tier.Gap) {
	return between(logStart, prunedBelow), between(max(logStart, prunedBelow), archiveStart)
}

// between returns the offsets [from, to), or nil if there are none.
func between(from, to int64) *tier.Gap {
	if from >= to {
		return nil
	}
	return &tier.Gap{From: from, To: to}
}

// measureLag takes offsets from the cluster if it can, since one replica may be
// behind, or have deleted what its leader still has.
func (p *Partition) measureLag(ctx context.Context, client *cluster.Client) error {
	var start int64
	switch {
	case p.Live != nil:
		start = p.Live.StartOffsets[p.Partition]
	case p.replica != nil:
		start = p.replica.State.LogStart
	default:
		return nil
	}
	from := start
	if p.Archived != nil {
		from, p.PendingGap = max(start, *cmp.Or(p.DivergedAt, &p.Archived.End)), between(p.Archived.End, start)
	}

	lag := &Lag{}
	if p.replica != nil {
		if err := lag.measureReplica(ctx, p.replica, from); err != nil {
			return err
		}
	}
	if p.Live != nil {
		lag.Offsets = max(0, p.Live.EndOffsets[p.Partition]-from)
		if lag.Seconds == nil || p.replica.State.LogStart > from {
			timestamp, found, err := client.FirstRecord(ctx, p.Live, p.Partition, from, true)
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

// measureReplica applies logdir.State.Lag up to the log end offset, because a running
// broker's high watermark checkpoint is stale and would hide lag. It reads only the
// end of the log and the first unarchived record, because retention uses its timestamp.
func (l *Lag) measureReplica(ctx context.Context, replica *catalog.Replica, from int64) error {
	l.Bytes = new(int64)
	state, open := replica.State, replica.Files.OpenSegment
	if len(state.Segments) == 0 {
		return nil
	}
	end, err := logdir.SegmentEnd(ctx, open, state.Segments[len(state.Segments)-1].BaseOffset)
	if err != nil && !errors.Is(err, io.ErrUnexpectedEOF) { // the broker may be writing the last batch
		return err
	}
	state.HighWatermark = end
	l.Offsets = state.Lag(from, end).Offsets
	for at, err := range state.Walk(ctx, open, from, end) {
		if err != nil {
			return err
		}
		timestamp, found, err := cluster.FirstInBatch(at.Batch, from)
		if err != nil {
			return err
		}
		if found {
			wholeSegments := state.Lag(at.Info.BaseOffset, end)
			*l.Bytes = max(0, wholeSegments.Bytes-at.Position)
			l.writtenBy = wholeSegments.WrittenBy
			// Whatever its timestamp, a record is no newer than its file.
			if written := wholeSegments.WrittenBy.UnixMilli(); timestamp < 0 || timestamp > written {
				timestamp = written
			}
			l.setAge(timestamp)
			break
		}
	}
	return nil
}
