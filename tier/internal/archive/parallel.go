package archive

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/engine/record"
)

// parallelLookups bounds the small documents that one call reads at a time.
const parallelLookups = 16

// LoadEach loads a document for each name. A damaged one leaves a zero result and
// adds to damage. Any other error stops the work.
func LoadEach[N, R any](ctx context.Context, names []N, load func(context.Context, N) (R, error)) (_ []R, damage, err error) {
	results, damaged := make([]R, len(names)), make([]error, len(names))
	err = Each(ctx, parallelLookups, names, func(ctx context.Context, i int, name N) (err error) {
		results[i], err = load(ctx, name)
		if errors.Is(err, record.ErrCorrupt) {
			damaged[i], err = err, nil
		}
		return err
	})
	return results, errors.Join(damaged...), err
}

// Each calls f for each item, at most limit at a time. The first error cancels the
// other calls, and is returned.
func Each[T any](ctx context.Context, limit int, items []T, f func(ctx context.Context, i int, item T) error) error {
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(limit)
	for i, item := range items {
		g.Go(func() error { return f(ctx, i, item) })
	}
	return g.Wait()
}
