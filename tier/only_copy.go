package tier

import (
	"context"

	"github.com/tierlog/tierlog/tier/internal/orphan"
)

// OnlyCopy is a .log that no manifest names, and whose records are not known to be anywhere else
// in the archive. It may be an upload that is waiting for its commit, or one that was committed
// before the manifest was rolled back.
type OnlyCopy struct {
	Key string `json:"key"`
	// [From, To) are its offsets. To equals From if its batches cannot be read.
	From  int64 `json:"from"`
	To    int64 `json:"to"`
	Bytes int64 `json:"bytes"`
	// Overdue says that it is over an hour old, and that no writer with a lease may
	// be about to commit it. It is then among the partition's Problems too.
	Overdue bool `json:"overdue"`
	// NeedsKey says that the archive has its offsets too, and that a key is missing to compare the records. It is not Overdue then.
	NeedsKey bool `json:"needsKey,omitempty"`
}

// OnlyCopies returns, in order of offset, the .log objects that no manifest names
// and that may be the only copy of their records. It lists the whole partition.
func (p *Partition) OnlyCopies(ctx context.Context) ([]OnlyCopy, error) {
	found, err := orphan.FindOnlyCopies(ctx, p.objects)
	return newOnlyCopies(found), err
}

// OnlyCopiesAt returns those of OnlyCopies that begin at offset, unless a writer with a lease may
// be about to commit them. At the partition's end offset, that shows whether the manifest was
// rolled back. If there are none, it costs one listing.
func (p *Partition) OnlyCopiesAt(ctx context.Context, offset int64) ([]OnlyCopy, error) {
	found, err := orphan.FindOnlyCopiesAt(ctx, p.objects, offset)
	return newOnlyCopies(found), err
}

func newOnlyCopies(found []orphan.OnlyCopy) (copies []OnlyCopy) {
	for _, c := range found {
		copies = append(copies, OnlyCopy(c))
	}
	return copies
}
