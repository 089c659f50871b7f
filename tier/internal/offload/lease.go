package offload

import (
	"context"
	"time"

	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// A lease only keeps replicas from uploading the same bytes. No commit depends on
// it. It stores no expiry time: another writer treats it as expired after seeing
// it unchanged for Options.Lease, by that writer's own clock.

// observedLease is another writer's lease, and since when it has been unchanged.
type observedLease struct {
	lease manifest.Lease
	since time.Time
}

func (w *manifestWriter) leasing() bool {
	return w.pass.opts.Lease > 0 && !w.replica.aboutToBeRemoved()
}

func (w *manifestWriter) holdsLease(m *manifest.Manifest) bool {
	return m.Lease != nil && m.Lease.Holder == w.pass.leaseHolder
}

// leasedToAnother says whether another writer has an unexpired lease.
func (w *manifestWriter) leasedToAnother() bool {
	m := w.head.Doc
	if !w.leasing() || m.Lease == nil || w.holdsLease(m) {
		return false
	}
	if w.otherLease.lease != *m.Lease {
		w.otherLease = observedLease{lease: *m.Lease, since: w.pass.Clock()}
	}
	return w.pass.Clock().Sub(w.otherLease.since) < w.pass.opts.Lease
}

// takeLease takes the lease for an upload that was planned on the current head.
func (w *manifestWriter) takeLease(ctx context.Context) error {
	planned := w.head.Doc.Sequence
	if !w.leasing() || w.holdsLease(w.head.Doc) {
		return nil
	}
	return w.commit(ctx, func(m *manifest.Manifest, _ manifest.PageStore) error {
		if m.Sequence != planned {
			return errStale
		}
		m.Lease = &manifest.Lease{Holder: w.pass.leaseHolder, Beat: m.Sequence}
		return nil
	})
}

// updateLease renews or ends this writer's lease, as part of another change.
func (w *manifestWriter) updateLease(m *manifest.Manifest, keep bool) {
	if !w.holdsLease(m) {
		return
	}
	m.Lease = nil
	if keep {
		m.Lease = &manifest.Lease{Holder: w.pass.leaseHolder, Beat: m.Sequence}
	}
}

// commitLease renews or ends this writer's lease. If that fails, the lease expires.
func (w *manifestWriter) commitLease(ctx context.Context, keep bool) {
	if w.head.Doc == nil || !w.holdsLease(w.head.Doc) {
		return
	}
	_ = w.commit(ctx, func(m *manifest.Manifest, _ manifest.PageStore) error {
		if !w.holdsLease(m) {
			return archive.ErrUnchanged
		}
		w.updateLease(m, keep)
		return nil
	})
}

// renewals ticks three times per lease period, or never if no lease is used.
func (w *manifestWriter) renewals() <-chan time.Time {
	if !w.leasing() {
		return nil
	}
	return time.Tick(max(w.pass.opts.Lease/3, time.Millisecond))
}

// await receives from c, and keeps the lease alive meanwhile.
func await[T any](ctx context.Context, w *manifestWriter, renewals <-chan time.Time, c <-chan T) (T, bool) {
	for {
		select {
		case v, ok := <-c:
			return v, ok
		case <-renewals:
			w.commitLease(ctx, true)
		}
	}
}
