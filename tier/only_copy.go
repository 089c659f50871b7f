package tier

import (
	"context"

	"github.com/tierlog/tierlog/tier/internal/orphan"
)

// OnlyCopies returns, in order of offset, the .log objects that no manifest names
// and that may be the only copy of their records. It lists the whole partition.
func (p *Partition) OnlyCopies(ctx context.Context) ([]OnlyCopy, error) {
	return newOnlyCopies(orphan.FindOnlyCopies(ctx, p.objects))
}

// OnlyCopiesAt returns those of OnlyCopies that begin at offset, unless a writer
// with a lease may be about to commit them. At the partition's end, that shows
// whether an older manifest was put back. If there are none, it costs one listing.
func (p *Partition) OnlyCopiesAt(ctx context.Context, offset int64) ([]OnlyCopy, error) {
	return newOnlyCopies(orphan.FindOnlyCopiesAt(ctx, p.objects, offset))
}

func newOnlyCopies(found []orphan.OnlyCopy, err error) ([]OnlyCopy, error) {
	if err != nil {
		return nil, err
	}
	var copies []OnlyCopy
	for _, c := range found {
		copies = append(copies, OnlyCopy(c))
	}
	return copies, nil
}
