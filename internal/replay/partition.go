package replay

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
	"unique"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
)

const (
	// A partition is refreshed every minRefreshInterval until it has been quiet for busyFor.
	// From then on each interval is three times the last.
	minRefreshInterval = time.Second
	busyFor            = 20 * time.Second
	// A replica costs no request, so it is looked at this many times as often as the archive.
	replicaChecks = 10
	// A topic is looked up this many times less often than its quiet partitions. A topic whose
	// partition changes has not been re-created.
	topicSlowdown = 4
)

// partition is what all consumers know of one partition.
type partition struct {
	service *Service
	id      tier.PartitionID

	view atomic.Pointer[view]
	// refreshing is set while a session refreshes the view in the background.
	refreshing atomic.Bool
	// publishing is held to replace the view.
	publishing sync.Mutex
}

// view is a partition at one moment. It is never changed.
type view struct {
	// source is nil until the partition has been opened, and when it must be opened again.
	source  *Source
	topicID unique.Handle[string]
	offsets record.Offsets
	// estimated says that offsets.LastStable may be too low.
	estimated bool
	// err is why the last refresh failed. The fields above are then those of an earlier view.
	err error
	// version changes with the fields above.
	version int64

	// checked is when the last refresh began, and changed when one last found something new.
	checked, changed time.Time
	// interval is the time from checked to the next refresh.
	interval time.Duration
	// due is when the replica, or else the archive, is next looked at.
	due     time.Time
	replica replicaMark
}

// replicaMark changes when a replica does.
type replicaMark struct {
	topicID              string
	start, highWatermark int64
}

// end is where a consumer's reading stops.
func (v *view) end(committed bool) int64 {
	if committed {
		return v.offsets.LastStable
	}
	return v.offsets.HighWatermark
}

// refreshInterval is the wait after a refresh that found a partition quiet for so long.
func refreshInterval(quiet, most time.Duration) time.Duration {
	return max(min(2*(quiet-busyFor), most), minRefreshInterval)
}

// refreshIfNeeded refreshes the view, unless it was checked since the given time and only
// its replica is due, which has not changed.
func (p *partition) refreshIfNeeded(ctx context.Context, since time.Time) {
	last, now := p.view.Load(), time.Now()
	if last == nil || last.checked.Before(since) {
		p.refresh(ctx, 0)
		return
	}
	if last.err == nil && now.Before(last.checked.Add(last.interval)) && markOf(ctx, last.source) == last.replica {
		next := *last
		next.schedule(now)
		p.publishing.Lock()
		defer p.publishing.Unlock()
		p.view.CompareAndSwap(last, &next)
		return
	}
	topicAge := last.interval / 2
	if last.source != nil && last.source.Archived != nil { // otherwise only the topic shows when it is archived
		topicAge = topicSlowdown * (last.interval - minRefreshInterval/2)
	}
	p.refresh(ctx, topicAge)
}

// markOf is zero if there is no replica or it cannot be read, which a refresh then reports.
func markOf(ctx context.Context, source *Source) replicaMark {
	if source == nil || source.Replica == nil {
		return replicaMark{}
	}
	state, _ := source.Replica.State(ctx)
	return replicaMark{state.TopicID, state.LogStart, state.HighWatermark}
}

func (v *view) schedule(now time.Time) {
	v.due = v.checked.Add(v.interval)
	if soon := now.Add(v.interval / replicaChecks); v.err == nil && v.source.Replica != nil && soon.Before(v.due) {
		v.due = soon
	}
}

// refresh loads the partition's offsets, and returns the new view. topicAge is how old the
// lookup of the topic may be, or 0 if a consumer is starting.
func (p *partition) refresh(ctx context.Context, topicAge time.Duration) *view {
	began := time.Now()
	next := *cmp.Or(p.view.Load(), &view{})
	next.err = next.load(ctx, p, topicAge)
	if next.err != nil && ctx.Err() != nil {
		return &next // the failure is this caller's alone
	}

	p.publishing.Lock()
	defer p.publishing.Unlock()
	last := cmp.Or(p.view.Load(), &view{})
	if last.checked.After(began) {
		return last
	}
	next.checked, next.version, next.changed = began, last.version, last.changed
	if next.source != last.source || next.offsets != last.offsets || next.estimated != last.estimated {
		next.version, next.changed = last.version+1, began
	}
	next.interval = minRefreshInterval
	if next.err == nil {
		next.interval = refreshInterval(began.Sub(next.changed), p.service.opts.MaxRefreshInterval)
	}
	// The archive answers from memory for a second after its own request, so count from the end.
	next.interval += time.Since(began)
	next.schedule(time.Now())
	p.view.Store(&next)
	return &next
}

func (v *view) load(ctx context.Context, p *partition, topicAge time.Duration) error {
	source, err := p.service.opts.Catalog.Open(ctx, p.id, topicAge, v.source)
	if err != nil {
		return err
	}
	mark := markOf(ctx, source)
	estimated := source.Joined != nil && !source.scanned.Load()
	var offsets record.Offsets
	switch {
	case estimated:
		offsets, _, err = source.Joined.Bounds(ctx)
	case source.Reader != nil:
		offsets, err = source.Reader.Offsets(ctx)
	}
	if errors.Is(err, logdir.ErrChanged) { // the replica's records were replaced
		v.source = nil
	} else if err == nil {
		v.source, v.topicID, v.offsets, v.estimated, v.replica = source, unique.Make(source.ID.TopicID), offsets, estimated, mark
	}
	return err
}

// exactView returns a view with the true last stable offset. That takes a read of the whole
// replica, which only a read_committed consumer past the archive needs.
func (p *partition) exactView(ctx context.Context, v *view) (*view, error) {
	if !v.estimated {
		return v, nil
	}
	if err := p.service.replicaScans.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer p.service.replicaScans.Release(1)
	if _, err := v.source.Reader.Offsets(ctx); err != nil {
		return nil, err
	}
	v.source.scanned.Store(true)
	v = p.refresh(ctx, 0)
	return v, v.err
}
