package repair

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// leaseWatch tells a live lease from one that a dead writer or a rollback has left.
type leaseWatch struct {
	// first is the lease that the manifest had before the listing, or nil.
	first *manifest.Lease
	// deadline is when that lease has expired, unless it was renewed.
	deadline time.Time
}

func watchLease(m *manifest.Manifest, written time.Time, period time.Duration) leaseWatch {
	w := leaseWatch{deadline: time.Now().Add(period - max(min(time.Since(written), period), 0))}
	if m != nil {
		w.first = m.Lease
	}
	return w
}

// withoutInFlight leaves out the unnamed objects past the manifest's end, if a writer with a
// live lease may be about to commit them. Until that is known it waits for the manifest to
// change, and returns errWaited.
func (j *job) withoutInFlight(ctx context.Context, m *manifest.Manifest, objects []*object, named map[*object]*piece) ([]*object, error) {
	if m.Lease == nil {
		return objects, nil
	}
	rest := slices.DeleteFunc(slices.Clone(objects), func(o *object) bool {
		return named[o] == nil && !o.gone && (o.base >= m.End || o.content != nil && o.content.extent.End > m.End)
	})
	switch {
	case len(rest) == len(objects):
	case time.Now().Before(j.lease.deadline):
		return nil, cmp.Or(j.awaitChange(ctx), errWaited)
	case j.lease.first != nil && *j.lease.first == *m.Lease:
		return objects, nil
	}
	j.result.Deferred += len(objects) - len(rest)
	return rest, nil
}

// awaitChange returns when the manifest has changed, or the lease has expired.
func (j *job) awaitChange(ctx context.Context) error {
	if j.opts.OnWait != nil && !j.saidWaiting {
		j.saidWaiting = true
		j.opts.OnWait(j.p.ID, time.Until(j.lease.deadline))
	}
	for time.Now().Before(j.lease.deadline) {
		if err := archive.Sleep(ctx, min(time.Second, j.opts.Lease/8, time.Until(j.lease.deadline))); err != nil {
			return err
		}
		if changed, err := j.manifestChanged(ctx); changed || err != nil {
			return err
		}
	}
	return nil
}
