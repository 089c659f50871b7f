package tier

import (
	"context"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/fetch"
	"github.com/tierlog/tierlog/tier/internal/join"
)

// Span is consecutive archived batches whose size is known before they are read, so that
// a server can admit the read against its memory.
type Span struct {
	// Size is the memory that the result of Read takes: the batches, in whole blocks.
	Size int64
	// Next is the offset at which the following span begins, unless Read finds that a batch reaches past it.
	Next int64

	located fetch.Span
}

// Locate returns the span whose first batch is the first that ends past offset. It has at
// most maxBytes of batches, or else up to 192 KiB or one larger batch. In a gap and from the
// archive's end on, it is empty and its Next is offset. Locate does not refresh the manifest.
func (p *Partition) Locate(ctx context.Context, offset, maxBytes int64) (Span, error) {
	located, err := p.reader.Locate(ctx, offset, maxBytes)
	return Span{Size: located.Size, Next: located.Next, located: located}, err
}

// Read returns the checked batches, of which compaction may have left none, and the offset
// after them. If the span's objects have since been replaced or pruned, it returns no batches
// and the offset that was given to Locate: locate that again.
func (s Span) Read(ctx context.Context) (_ record.Batches, next int64, _ error) {
	return s.located.Read(ctx)
}

// Joined is the record.Reader of an archived partition and its replica.
type Joined struct {
	readMethods
	reader *join.Reader
}

// Join is the function Join, with a result that has more methods.
func (p *Partition) Join(local record.Reader) *Joined {
	reader := join.WithReplica(local, p.reader)
	return &Joined{readMethods: reader, reader: reader}
}

// Bounds is Offsets without the first read of a whole replica from logdir, so its LastStable may
// be too low. In the range archived, the archive's batches are those of the joined log.
func (j *Joined) Bounds(ctx context.Context) (_ record.Offsets, archived OffsetRange, _ error) {
	offsets, from, to, err := j.reader.Bounds(ctx)
	return offsets, OffsetRange{From: from, To: to}, err
}
