package archive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/index"
)

const windowSize = 16 * index.BlockSize

// OpenLog reads a .log of the given size straight from the store, past every
// cache. Its blocks are checked against x, unless that is nil.
func (p Partition) OpenLog(ctx context.Context, object string, size int64, x *index.Index) io.ReaderAt {
	return &window{ctx: ctx, bucket: p.Bucket(), key: p.LogKey(object), size: size, index: x}
}

// Batches yields the batches of a .log from position on, as OpenLog reads them.
// Each is valid until the next.
func (p Partition) Batches(ctx context.Context, object string, size int64, x *index.Index, position int64) iter.Seq2[record.Batch, error] {
	return func(yield func(record.Batch, error) bool) {
		batches := record.NewScanner(p.LogKey(object), p.OpenLog(ctx, object, size, x), position, size)
		for {
			batch, err := batches.Next()
			if errors.Is(err, io.EOF) || !yield(batch, err) || err != nil {
				return
			}
		}
	}
}

// window reads an object in ranges, and checks their blocks if it has an index.
// Bytes that seem damaged are fetched once more: the network may be at fault.
type window struct {
	ctx    context.Context
	bucket bucket.Bucket
	key    string
	size   int64
	index  *index.Index

	from         int64
	data, buffer []byte
}

func (w *window) ReadAt(p []byte, position int64) (n int, err error) {
	for n < len(p) {
		at := position + int64(n)
		if at >= w.size {
			return n, io.EOF
		}
		if at < w.from || at >= w.from+int64(len(w.data)) {
			if err := w.load(at / index.BlockSize * index.BlockSize); err != nil {
				return n, err
			}
		}
		n += copy(p[n:], w.data[at-w.from:])
	}
	return n, nil
}

func (w *window) load(from int64) error {
	if w.data = nil; w.buffer == nil {
		w.buffer = make([]byte, min(windowSize, w.size))
	}
	data, bad := w.buffer[:min(windowSize, w.size-from)], int64(0)
	for range 2 {
		reply, err := w.bucket.Get(w.ctx, w.key, bucket.GetOptions{Offset: from, Length: int64(len(data))})
		if err == nil {
			_, err = io.ReadFull(reply.Body, data)
			_ = reply.Body.Close()
		}
		if errors.Is(err, io.EOF) {
			err = fmt.Errorf("%s: %w", err.Error(), io.ErrUnexpectedEOF) // not the object's end
		}
		if err != nil {
			return err
		}
		ok := w.index == nil
		if !ok {
			bad, ok = w.index.Check(from, data)
		}
		if ok {
			w.from, w.data = from, data
			return nil
		}
	}
	return &record.CorruptError{File: w.key, Position: bad, Err: errors.New("the block's checksum does not match")}
}
