package proxy

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/catalog"
	"github.com/tierlog/tierlog/internal/tiering"
	"github.com/tierlog/tierlog/tier"
)

const (
	// A partition's state is loaded again after reloadAge, and is not used after staleAge. That bounds
	// how long records are served once a person has deleted them through another instance.
	reloadAge = 2 * time.Second
	staleAge  = 5 * time.Second
	// retryPause follows a load that failed.
	retryPause = time.Second
)

// partition is what the store says of one partition of a live topic id.
type partition struct {
	mu    sync.Mutex
	state partitionState
	// loading is closed when the load under way ends. There is none if it is nil.
	loading chan struct{}
	// retryAt is set after a failure.
	retryAt time.Time
	// deletions counts those noted here, so that a load that began earlier is not believed.
	deletions int
}

// partitionState says what may be served below the broker's log start.
type partitionState struct {
	// known is false while the store has not answered for the log start that was asked about.
	known bool
	// absent says that the partition is not served from the archive.
	absent bool
	// floor is the offset below which a person has deleted the records.
	floor int64
	// opened was refreshed after the broker gave logStart. A trim comes after its records are archived,
	// so opened then had the leader's own history up to there.
	opened   *tier.Partition
	logStart int64
	// end is where the archive ended then.
	end    int64
	loaded time.Time
}

func (a *archive) partition(id tier.PartitionID) *partition {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.partitions[id] == nil {
		a.partitions[id] = &partition{}
	}
	return a.partitions[id]
}

func (p *partition) current() partitionState {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.state
}

func (p *partition) endsAt(end int64) bool { return p.current().end == end }

// state returns what is known for a log start, and begins a load if that is not enough or is getting
// old. The channel is nil unless a load is under way.
func (a *archive) state(id tier.PartitionID, logStart int64) (_ partitionState, loading <-chan struct{}) {
	p := a.partition(id)
	p.mu.Lock()
	defer p.mu.Unlock()
	state, age := p.state, time.Since(p.state.loaded)
	state.known = state.logStart >= logStart && age < staleAge
	if (!state.known || age >= reloadAge) && p.loading == nil && time.Now().After(p.retryAt) && a.tiered.Load() != nil {
		p.loading = make(chan struct{})
		deletions := p.deletions
		a.work.Go(func() {
			loaded, err := a.load(a.server.life, id, logStart, state)
			if err != nil && a.server.life.Err() == nil {
				a.server.warnings.Topic("a partition waits for the archive", id.Topic, err, slog.Int("partition", int(id.Partition)))
			}
			p.mu.Lock()
			defer p.mu.Unlock()
			if err != nil {
				p.retryAt = time.Now().Add(retryPause)
			} else if deletions == p.deletions {
				p.state = loaded
			}
			close(p.loading)
			p.loading = nil
		})
	}
	return state, p.loading
}

// states returns the state of each partition. If none is known, it waits for the first until the deadline.
func (a *archive) states(ctx context.Context, partitions []*archivedPartition, deadline time.Time) []partitionState {
	states := make([]partitionState, len(partitions))
	for waited := false; ; waited = true {
		var first <-chan struct{}
		for i, p := range partitions {
			var loading <-chan struct{}
			states[i], loading = a.state(p.PartitionID, p.live.start)
			first = cmp.Or(first, loading)
		}
		if waited || first == nil || slices.ContainsFunc(states, func(s partitionState) bool { return s.known }) {
			return states
		}
		select {
		case <-first:
		case <-time.After(time.Until(deadline)):
		case <-ctx.Done():
		}
	}
}

// awaitState returns a partition's state once it is known, and fails if a load does or ctx ends.
func (a *archive) awaitState(ctx context.Context, id tier.PartitionID, logStart int64) (partitionState, error) {
	for {
		state, loading := a.state(id, logStart)
		if state.known {
			return state, nil
		} else if loading == nil {
			return state, errors.New("the store has not answered")
		}
		select {
		case <-loading:
		case <-ctx.Done():
			return state, ctx.Err()
		}
	}
}

func (a *archive) load(ctx context.Context, id tier.PartitionID, logStart int64, last partitionState) (partitionState, error) {
	if err := a.loads.Acquire(ctx, 1); err != nil {
		return last, err
	}
	defer a.loads.Release(1)
	policy := a.tiered.Load().byName[id.Topic]
	tiered := policy.TopicID == id.TopicID
	if !tiered {
		policy = tier.TieringPolicy{}
	}
	trims, noticed, err := tiering.Account(ctx, a.stored, a.server.opts.Cluster, policy, id, logStart)
	if err != nil {
		return last, err
	}
	if noticed {
		a.server.opts.Logger.Warn("someone deleted records of a tiered topic, so they are no longer served", "topic", id.Topic, "partition", id.Partition, "below", logStart)
	}
	state := partitionState{floor: trims.DeletedBelow, opened: last.opened, logStart: logStart}
	if state.opened == nil {
		state.opened, err = a.stored.Partition(ctx, id)
	} else if logStart > last.logStart {
		err = state.opened.Refresh(ctx)
	}
	// A tiered partition that is not archived yet is waited for.
	state.absent = !tiered && (catalog.NotArchived(err) || !a.mayServeID(id.Topic, id.TopicID))
	if err == nil {
		var offsets record.Offsets
		offsets, err = state.opened.Offsets(ctx)
		state.end = offsets.End
	}
	state.loaded = time.Now()
	if state.absent {
		return state, nil
	}
	return state, err
}

// noteDeletion stores that a client has deleted a partition's records below offset.
func (a *archive) noteDeletion(ctx context.Context, id tier.PartitionID, offset int64) (floor int64, _ error) {
	state, err := tiering.NoteDeletion(ctx, a.stored, id, offset)
	p := a.partition(id)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.deletions++
	p.state.loaded = time.Time{}
	return state.DeletedBelow, err
}
