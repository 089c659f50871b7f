package archive

import (
	"bytes"
	"context"
	"fmt"
	"io"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/index"
)

// smallestPart is S3's. An object of at most this size is never sent in parts.
const smallestPart = 5 << 20

// Upload stores an extent's batches, then its index. The file may have changed
// since x was built from it, so each block is checked again as it is sent; the
// error then matches logdir.ErrChanged, and no object appears.
func (p Partition) Upload(ctx context.Context, object string, batches io.ReaderAt, x *index.Index) error {
	// MinIO finds an unfinished upload only by its exact key, so a marker names it.
	marked := x.Size() > smallestPart
	if marked {
		if _, err := p.store.put(ctx, p.MarkerKey(object), bytes.NewReader(nil), 0, bucket.PutOptions{}); err != nil {
			return err
		}
	}
	if _, err := p.store.put(ctx, p.LogKey(object), checkedReader{batches, x}, x.Size(), bucket.PutOptions{Bulk: true}); err != nil {
		return err
	}
	_, err := p.store.put(ctx, p.IndexKey(object), bytes.NewReader(x.Bytes()), int64(len(x.Bytes())), bucket.PutOptions{})
	if err == nil && marked {
		_ = p.store.bucket.Delete(ctx, p.MarkerKey(object)) // or else a collector will
	}
	return err
}

// checkedReader yields only bytes that match an index.
type checkedReader struct {
	file  io.ReaderAt
	index *index.Index
}

// CRC32C implements bucketio.Summed.
func (r checkedReader) CRC32C(from, to int64) uint32 { return r.index.CRC32C(from, to) }

func (r checkedReader) ReadAt(p []byte, position int64) (int, error) {
	size := r.index.Size()
	if position >= size {
		return 0, io.EOF
	}
	end := min(position+int64(len(p)), size)
	from, to := position/index.BlockSize*index.BlockSize, min((end+index.BlockSize-1)/index.BlockSize*index.BlockSize, size)
	// The drivers read whole blocks, which need no buffer between.
	aligned := from == position && to == end
	blocks := p[:end-position]
	if !aligned {
		blocks = make([]byte, to-from)
	}
	n, err := r.file.ReadAt(blocks, from)
	if err != nil && err != io.EOF {
		return 0, err
	}
	if _, ok := r.index.Check(from, blocks[:n]); !ok || n < len(blocks) {
		return 0, fmt.Errorf("%w: the bytes to upload are not those that were checked", logdir.ErrChanged)
	}
	if !aligned {
		copy(p, blocks[position-from:end-from])
	}
	if int(end-position) < len(p) {
		return int(end - position), io.EOF
	}
	return len(p), nil
}
