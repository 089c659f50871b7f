package tier

import (
	"context"
	"fmt"
	"time"

	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// maxTrimExtents bounds the extents that one call of Trimmable checks.
const maxTrimExtents = 1000

// TieringPolicy says that Kafka's retention by time is off for a topic, and that its records are
// deleted from the brokers only once they are archived. The archive keeps it, and "tierlog tier" acts on it.
type TieringPolicy struct {
	TopicID string
	// LocalRetentionMs is how long records stay on the brokers.
	LocalRetentionMs int64
	// RetentionMs is the retention.ms that applied before. Overridden says that the topic set
	// it, and not the broker.
	RetentionMs string
	Overridden  bool
	// LogStarts are the partitions' log starts once retention was off. Until they are set, nothing is trimmed.
	LogStarts []int64
}

// TieringPolicies returns the policies, by the names of their topics. Their LogStarts must not be
// changed. The error matches record.ErrCorrupt if they are lost or damaged.
func (a *Archive) TieringPolicies(ctx context.Context) (map[string]TieringPolicy, error) {
	stored, err := a.store.TieringPolicies(ctx)
	return publicPolicies(stored), err
}

func publicPolicies(stored map[string]archive.TieringPolicy) map[string]TieringPolicy {
	policies := make(map[string]TieringPolicy, len(stored))
	for topic, policy := range stored {
		policies[topic] = TieringPolicy(policy)
	}
	return policies
}

// UpdateTieringPolicies lets change edit the policies. It calls change again after a conflict with another writer.
func (a *Archive) UpdateTieringPolicies(ctx context.Context, change func(byTopic map[string]TieringPolicy)) error {
	return a.store.UpdateTieringPolicies(ctx, func(stored map[string]archive.TieringPolicy) {
		policies := publicPolicies(stored)
		change(policies)
		clear(stored)
		for topic, policy := range policies {
			stored[topic] = archive.TieringPolicy(policy)
		}
	})
}

// TrimState says why a partition's log start on the brokers is where it is.
type TrimState struct {
	// AccountedTo is the highest log start with a known cause. A trim raises it before it deletes.
	AccountedTo int64
	// DeletedBelow is the offset below which a person deleted the records. The archive may still have them.
	DeletedBelow int64
	// Trimmer began the last trim, at TrimmedAt in Unix milliseconds.
	Trimmer   string
	TrimmedAt int64
}

// TrimState returns a partition's state, which is zero at first. id must have its topic id.
func (a *Archive) TrimState(ctx context.Context, id PartitionID) (TrimState, error) {
	state, err := a.store.TrimState(ctx, archive.ID(id))
	return TrimState(state), err
}

// UpdateTrimState stores what change makes of a partition's state, and returns the stored one. It
// calls change again after a conflict with another writer.
func (a *Archive) UpdateTrimState(ctx context.Context, id PartitionID, change func(*TrimState)) (TrimState, error) {
	state, err := a.store.UpdateTrimState(ctx, archive.ID(id), func(stored archive.TrimState) archive.TrimState {
		state := TrimState(stored)
		change(&state)
		return archive.TrimState(state)
	})
	return TrimState(state), err
}

// Trim is how far a broker's log may be deleted.
type Trim struct {
	// To is the new log start. It is the present one if nothing may be deleted.
	To int64
	// LastEpoch is the leader epoch that the archive has at the offset before To, or -1 if it is not known.
	// The caller must check that the leader has the same.
	LastEpoch int32
	// NextAt is the time of the extent at To, if that is only too new. Otherwise it is zero.
	NextAt time.Time
}

// Trimmable reloads the manifest, and returns how far a log that starts at logStart has only records
// that are archived or were pruned, and are older than before. It goes by whole extents, whose objects it
// has just seen, and stops at an open transaction. An extent stamped in the future is as old as its upload.
//
// If a gap or a missing object is in the way, it returns the trim up to there together with an error.
func (p *Partition) Trimmable(ctx context.Context, logStart int64, before time.Time) (trim Trim, err error) {
	trim = Trim{To: logStart, LastEpoch: -1}
	if err := p.Refresh(ctx); err != nil {
		return trim, err
	}
	err = p.reader.View(ctx, func(h *manifest.History, pages manifest.PageLoader) (err error) {
		doc := p.reader.Known().Doc
		trim.To, trim.NextAt, err = p.oldPrefix(ctx, doc, h, pages, logStart, before)
		trim.To = max(min(trim.To, h.LastStable()), logStart)
		trim.LastEpoch = epochBefore(h.Epochs, trim.To)
		return err
	})
	return trim, err
}

// oldPrefix returns the end of the extents from logStart on that are older than before, and the time of the next.
func (p *Partition) oldPrefix(ctx context.Context, doc *manifest.Manifest, h *manifest.History, pages manifest.PageLoader, logStart int64, before time.Time) (to int64, next time.Time, _ error) {
	notArchived := func(from, end int64) error {
		return fmt.Errorf("offsets %d to %d are not in the archive, so they and all later ones stay on the brokers", from, end-1)
	}
	// Pruned offsets have no time of their own, so they go with the first extent after them.
	to, covered, checked := logStart, max(logStart, doc.PrunedBelow()), 0
	for e, err := range h.Walk(ctx, pages, func(s manifest.Summary) bool { return s.End > logStart }) {
		if err == nil && e.Base > covered {
			err = notArchived(covered, e.Base)
		}
		if err != nil || checked == maxTrimExtents {
			return to, before, err
		}
		at := time.UnixMilli(e.MaxTimestamp)
		stamped := e.MaxTimestamp >= 0 && at.Before(time.Now())
		if e.Object != "" && (!stamped || at.Before(before)) {
			uploaded, err := p.objects.Uploaded(ctx, e)
			if err != nil {
				return to, next, err
			}
			if !stamped {
				at = uploaded
			}
		}
		if e.Object != "" && !at.Before(before) {
			return to, at, nil
		}
		to, covered, checked = e.End, e.End, checked+1
	}
	switch uploaded := time.UnixMilli(doc.AdvancedAt); {
	case covered < h.End:
		return to, next, notArchived(covered, h.End)
	case to < h.End && uploaded.Before(before): // all that is left was pruned
		return h.End, next, nil
	}
	return to, next, nil
}

// epochBefore returns the leader epoch of the offset before end, or -1.
func epochBefore(epochs []manifest.Epoch, end int64) int32 {
	last := int32(-1)
	for _, epoch := range epochs {
		if epoch.Start < end {
			last = epoch.Epoch
		}
	}
	return last
}
