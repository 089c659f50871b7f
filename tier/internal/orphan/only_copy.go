package orphan

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/tierlog/tierlog/tier/internal/archive"
)

// OnlyCopy is a .log that may be the only copy of its records; see tier.OnlyCopy.
type OnlyCopy struct {
	Key      string
	From, To int64
	Bytes    int64
	Overdue  bool
	NeedsKey bool
}

// FindOnlyCopies returns, in order of offset, the .log objects that a collection keeps.
func FindOnlyCopies(ctx context.Context, p archive.Partition) ([]OnlyCopy, error) {
	l, err := List(ctx, p, archive.Head{}, false)
	if err != nil {
		return nil, err
	}
	return l.onlyCopies(ctx)
}

// FindOnlyCopiesAt returns only those that begin at base, and that no lease holder may be about to
// commit. If no object begins there, it makes one request.
func FindOnlyCopiesAt(ctx context.Context, p archive.Partition, base int64) ([]OnlyCopy, error) {
	l := &Listing{p: p}
	if err := l.addObjects(ctx, fmt.Sprintf("%s%020d.", p.Dir(), base)); err != nil || len(l.Orphans) == 0 {
		return nil, err
	}
	// The manifest's date tells whether its lease is alive.
	if err := l.addObjects(ctx, p.ManifestKey()); err != nil {
		return nil, err
	}
	if err := l.reload(ctx); err != nil {
		return nil, err
	}
	l.Orphans = slices.DeleteFunc(l.Orphans, l.UnderLease)
	return l.onlyCopies(ctx)
}

func (l *Listing) onlyCopies(ctx context.Context) ([]OnlyCopy, error) {
	if err := l.keepOnlyCopies(ctx); err != nil || len(l.Orphans) == 0 {
		return nil, err
	}
	// A commit or a prune may have changed the manifest during the comparison.
	head, err := l.p.Require(ctx, l.Head)
	if err != nil {
		return nil, err
	}
	if head.ETag != l.Head.ETag {
		if err := l.Update(ctx, head); err != nil {
			return nil, err
		}
		if err := l.keepOnlyCopies(ctx); err != nil {
			return nil, err
		}
	}
	return l.describe(ctx)
}

// keepOnlyCopies drops all other orphans from the listing.
func (l *Listing) keepOnlyCopies(ctx context.Context) (err error) {
	l.logs, err = l.CheckLogs(ctx, nil)
	l.Orphans = slices.DeleteFunc(l.Orphans, func(o Orphan) bool { return o.Kind != Log || !l.logs[o.Name].OnlyCopy() })
	return err
}

// describe reads the offsets of the orphans, all of which are .log objects.
func (l *Listing) describe(ctx context.Context) ([]OnlyCopy, error) {
	copies := make([]OnlyCopy, len(l.Orphans))
	err := archive.Each(ctx, parallelReads, l.Orphans, func(ctx context.Context, i int, o Orphan) error {
		copies[i] = OnlyCopy{Key: o.Key, From: o.Base, To: o.Base, Bytes: o.Size, Overdue: !o.recent() && !l.UnderLease(o)}
		if l.logs[o.Name].NeedsKey {
			copies[i].NeedsKey, copies[i].Overdue = true, false
		}
		log, x, err := l.open(ctx, o)
		if err == nil {
			copies[i].To, err = endOffset(ctx, o, log, x)
		}
		if unreadable(err) {
			copies[i].To, err = o.Base, nil
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(copies, func(a, b OnlyCopy) int { return cmp.Compare(a.Key, b.Key) })
	return copies, nil
}
