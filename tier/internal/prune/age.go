package prune

import (
	"context"
	"errors"
	"time"

	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/keyring"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// clockSkew is how far a timestamp may be ahead of another clock without looking wrong.
const clockSkew = time.Hour

// expired reports whether all of an extent's records are older than rule.Before. If only a
// timestamp that looks wrong prevents that, it also returns the extent, with that timestamp as its
// MaxTimestamp.
func (rule Rule) expired(ctx context.Context, p archive.Partition, h *manifest.History, e manifest.Extent) (bool, *manifest.Extent, error) {
	if rule.ageCountedFrom(e).Before(rule.Before) {
		return true, nil, nil
	}
	if ahead, err := rule.stampedAhead(ctx, p, h, e); err != nil || !ahead {
		return false, nil, err
	}
	if base, _, _ := manifest.ParseObjectName(e.Object); base == e.Base || !rule.ReadRecords {
		return false, &e, nil
	}
	// The timestamp covers the whole object, so it may be that of a pruned record.
	_, stamped, young, err := firstRecordSince(ctx, p, e, rule.Before.UnixMilli())
	switch {
	case errors.Is(err, keyring.ErrMissing):
		return false, &e, nil
	case err != nil || !young:
		return err == nil, nil, err
	case stamped < implausibleFrom(e).UnixMilli():
		return false, nil, nil
	}
	e.MaxTimestamp = stamped
	return false, &e, nil
}

// ageCountedFrom is the time from which an extent's age is counted.
func (rule Rule) ageCountedFrom(e manifest.Extent) time.Time {
	if rule.distrustsTimestamp(e) {
		return time.UnixMilli(e.ArchivedAt)
	}
	return newest(e)
}

func (rule Rule) distrustsTimestamp(e manifest.Extent) bool {
	return rule.Distrust1970 && newest(e).UTC().Year() == 1970
}

func newest(e manifest.Extent) time.Time {
	if e.MaxTimestamp < 0 {
		return time.UnixMilli(e.ArchivedAt)
	}
	return time.UnixMilli(e.MaxTimestamp)
}

// implausibleFrom is the time from which a timestamp in the extent cannot be right.
func implausibleFrom(e manifest.Extent) time.Time {
	return time.UnixMilli(min(e.ArchivedAt, time.Now().UnixMilli())).Add(clockSkew)
}

// stampedAhead reports whether an extent's newest timestamp looks wrong. Either it is in the
// future, or it is later than the extent's own upload and keeps a later, expired extent from being
// pruned.
func (rule Rule) stampedAhead(ctx context.Context, pages manifest.PageLoader, h *manifest.History, e manifest.Extent) (bool, error) {
	switch {
	case e.MaxTimestamp < implausibleFrom(e).UnixMilli():
		return false, nil
	case newest(e).After(time.Now().Add(clockSkew)):
		return true, nil
	}
	mayBeOld := func(s manifest.Summary) bool { return s.End > e.End && s.MinTimestamp < rule.Before.UnixMilli() }
	for later, err := range h.Walk(ctx, pages, mayBeOld) {
		if err != nil || later.Size > 0 && rule.ageCountedFrom(later).Before(rule.Before) {
			return err == nil, err
		}
	}
	return false, nil
}

// NewestRecord returns the offset and the timestamp of an extent's newest record.
// If the record cannot be read, the offset is the extent's first.
func NewestRecord(ctx context.Context, p archive.Partition, e manifest.Extent) (int64, time.Time) {
	offset, _, found, err := firstRecordSince(ctx, p, e, e.MaxTimestamp)
	if err != nil || !found {
		offset = e.Base
	}
	return offset, newest(e).UTC()
}

// firstRecordSince finds an extent's first record at or after timestamp.
func firstRecordSince(ctx context.Context, p archive.Partition, e manifest.Extent, timestamp int64) (offset, stamped int64, found bool, err error) {
	x, err := p.LoadIndex(ctx, e)
	if err != nil {
		return 0, 0, false, err
	}
	entry, reached := x.FindTime(timestamp)
	if !reached {
		return 0, 0, false, nil
	}
	for batch, err := range p.Log(e).Batches(ctx, x, x.Entry(max(entry, x.FindOffset(e.Base))).Position) {
		if err != nil {
			return 0, 0, false, err
		}
		if batch.MaxTimestamp() < timestamp {
			continue
		}
		for r, err := range batch.Records() {
			if err != nil || r.Timestamp >= timestamp && e.Base <= r.Offset && r.Offset < e.End {
				return r.Offset, r.Timestamp, err == nil, err
			}
		}
	}
	return 0, 0, false, nil
}
