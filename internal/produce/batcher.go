package produce

import (
	"context"
	"fmt"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
)

// batcher gathers records into batches and appends them. After one append has
// failed it stores nothing more.
type batcher struct {
	log   appender
	codec record.Codec
	limit int

	encoder record.Encoder
	batch   []byte

	pending     []record.Record
	size        int
	pendingLine int64
	failure     error

	storedLine   int64
	first, count int64
}

func (b *batcher) add(ctx context.Context, r lineRecord) error {
	if b.size+r.size() > b.limit {
		if err := b.flush(ctx); err != nil {
			return err
		}
	}
	b.pending, b.size, b.pendingLine = append(b.pending, r.Record), b.size+r.size(), r.line
	return nil
}

func (b *batcher) flush(ctx context.Context) error {
	if b.failure != nil || len(b.pending) == 0 {
		return b.failure
	}
	var first int64
	// The batch is encoded here because Log.Append would take a timestamp of 0 to mean now.
	batch, err := b.encoder.AppendBatch(b.batch[:0], b.pending, record.BatchOptions{Codec: b.codec})
	b.batch = batch
	if err == nil {
		// An append that is cancelled midway may or may not have stored its lines.
		first, err = b.log.AppendBatches(context.WithoutCancel(ctx), batch)
	}
	if err != nil {
		b.failure = fmt.Errorf("lines %d to %d could not be confirmed as stored: %w", b.storedLine+1, b.pendingLine, err)
		return b.failure
	}
	if b.count == 0 {
		b.first = first
	}
	b.count, b.storedLine = b.count+int64(len(b.pending)), b.pendingLine
	b.pending, b.size = b.pending[:0], 0
	return nil
}

// summary says which lines were stored, and at which offsets.
func (b *batcher) summary(id tier.PartitionID) string {
	switch b.count {
	case 0:
		return "nothing was stored in " + id.String()
	case 1:
		return fmt.Sprintf("stored line %d in %s at offset %d", b.storedLine, id, b.first)
	}
	return fmt.Sprintf("stored lines 1 to %d in %s at offsets %d to %d", b.storedLine, id, b.first, b.first+b.count-1)
}
