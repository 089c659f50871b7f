package replay

import (
	"context"
	"errors"
	"io"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/timeseek"
	"github.com/tierlog/tierlog/tier"
)

// The special timestamps of ListOffsets.
const (
	Latest   = -1
	Earliest = -2
	Greatest = -3
)

// seekBytes is the memory counted for a seek by time, which reads and inflates a batch.
const seekBytes = 2 << 20

// Seek answers ListOffsets for a partition that exists, with an offset and timestamp of -1 if there is no
// such record. Calls may be concurrent.
func (ss *Session) Seek(ctx context.Context, id tier.PartitionID, timestamp int64, committed bool) (_ record.TimeOffset, errorCode int16) {
	p := ss.service.partition(id)
	hit, found, err := p.seek(ctx, timestamp, committed)
	if !found || err != nil {
		hit = record.TimeOffset{Offset: -1, Timestamp: -1}
	}
	return hit, p.code(ss.address, err)
}

func (p *partition) seek(ctx context.Context, timestamp int64, committed bool) (hit record.TimeOffset, found bool, err error) {
	v := p.refresh(ctx, 0)
	switch {
	case v.err != nil, timestamp < Greatest:
		return hit, false, v.err
	case timestamp == Earliest:
		return record.TimeOffset{Offset: v.offsets.Start, Timestamp: -1}, true, nil
	case timestamp == Latest:
		hit = record.TimeOffset{Offset: v.offsets.HighWatermark, Timestamp: -1}
	default:
		hit, found, err = p.seekTime(ctx, v, timestamp)
		if !found || err != nil {
			return hit, false, err
		}
	}
	if committed && hit.Offset >= v.offsets.LastStable {
		v, err = p.exactView(ctx, v)
		if err != nil {
			return hit, false, err
		}
	}
	if timestamp == Latest {
		return record.TimeOffset{Offset: v.end(committed), Timestamp: -1}, true, nil
	}
	return hit, hit.Offset < v.end(committed), nil
}

func (p *partition) seekTime(ctx context.Context, v *view, timestamp int64) (record.TimeOffset, bool, error) {
	if v.source.Reader == nil {
		return record.TimeOffset{}, false, nil
	}
	budget := p.service.opts.Budget
	claim := budget.NewClaim()
	if err := claim.Grow(ctx, min(seekBytes, budget.MaxShare())); err != nil {
		return record.TimeOffset{}, false, err
	}
	defer claim.Release()
	if timestamp == Greatest {
		return seekGreatest(ctx, v.source.Reader, v.offsets)
	}
	return timeseek.Start(ctx, v.source.Reader, v.offsets, timestamp)
}

func seekGreatest(ctx context.Context, reader record.Reader, offsets record.Offsets) (record.TimeOffset, bool, error) {
	timestamp, err := reader.MaxTimestamp(ctx)
	if err != nil || timestamp < 0 {
		return record.TimeOffset{}, false, err
	}
	if hit, found, err := reader.SeekTime(ctx, timestamp); found || err != nil {
		return hit, found, err
	}
	// The batch with that timestamp was compacted, pruned or superseded, so scan for the greatest that is left.
	cursor, err := reader.Read(ctx, offsets.Start)
	if err != nil {
		return record.TimeOffset{}, false, err
	}
	defer cursor.Close()
	for timestamp = 0; ; {
		batch, err := cursor.Next(ctx)
		switch _, gap := errors.AsType[*record.GapError](err); {
		case errors.Is(err, io.EOF):
			return reader.SeekTime(ctx, timestamp)
		case err != nil && !gap:
			return record.TimeOffset{}, false, err
		case err == nil && batch.Count() > 0:
			timestamp = max(timestamp, batch.MaxTimestamp())
		}
	}
}
