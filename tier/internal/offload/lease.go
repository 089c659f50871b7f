package offload

import (
	"context"
	"errors"
	"time"

	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// A lease only spares replicas from uploading the same bytes. No commit depends
// on it, and it holds no time: it lapses for a watcher that has seen it unchanged
// for long enough by its own clock.

var errLeased = errors.New("another replica is uploading it")

// sighting is another writer's lease, and since when it has looked so.
type sighting struct {
	lease manifest.Lease
	since time.Time
}

func (j *job) leasing() bool { return j.opts.Lease > 0 && !j.opts.DryRun && !j.lastChance() }

func (j *job) holdsLease(m *manifest.Manifest) bool {
	return m.Lease != nil && m.Lease.Holder == j.holder
}

// yield returns errLeased while another writer's lease stands.
func (j *job) yield(m *manifest.Manifest) error {
	if !j.leasing() || m.Lease == nil || j.holdsLease(m) {
		return nil
	}
	if j.seen.lease != *m.Lease {
		j.seen = sighting{lease: *m.Lease, since: j.Clock()}
	}
	if j.Clock().Sub(j.seen.since) < j.opts.Lease {
		return errLeased
	}
	return nil
}

// acquire takes the lease for an upload that was planned on the current head.
func (j *job) acquire(ctx context.Context) error {
	planned := j.head.Doc.Sequence
	if !j.leasing() || j.holdsLease(j.head.Doc) {
		return nil
	}
	return j.commit(ctx, func(m *manifest.Manifest, _ manifest.PageStore) error {
		if m.Sequence != planned {
			return errStale
		}
		m.Lease = &manifest.Lease{Holder: j.holder, Beat: m.Sequence}
		return nil
	})
}

// carryLease renews or ends the job's lease, as part of another change.
func (j *job) carryLease(m *manifest.Manifest, keep bool) {
	if !j.holdsLease(m) {
		return
	}
	if m.Lease = nil; keep {
		m.Lease = &manifest.Lease{Holder: j.holder, Beat: m.Sequence}
	}
}

// touchLease renews or ends the job's lease. If that fails, the lease lapses.
func (j *job) touchLease(ctx context.Context, keep bool) {
	if j.head.Doc == nil || !j.holdsLease(j.head.Doc) {
		return
	}
	_ = j.commit(ctx, func(m *manifest.Manifest, _ manifest.PageStore) error {
		if !j.holdsLease(m) {
			return archive.ErrUnchanged
		}
		j.carryLease(m, keep)
		return nil
	})
}

// renewals ticks three times in the life of a lease, or never.
func (j *job) renewals() <-chan time.Time {
	if !j.leasing() {
		return nil
	}
	return time.Tick(max(j.opts.Lease/3, time.Millisecond))
}

// await receives from c, and keeps the lease alive meanwhile.
func await[T any](ctx context.Context, j *job, renewals <-chan time.Time, c <-chan T) (T, bool) {
	for {
		select {
		case v, ok := <-c:
			return v, ok
		case <-renewals:
			j.touchLease(ctx, true)
		}
	}
}
