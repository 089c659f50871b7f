package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sort"
	"strconv"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/index"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// object is an extent's .log, as numbered blocks.
type object struct {
	bucket bucket.Bucket
	key    string
	size   int64
}

func newObject(p archive.Partition, extent manifest.Extent) object {
	return object{bucket: p.Bucket(), key: p.LogKey(extent.Object), size: extent.Size}
}

func blockAt(position int64) int { return int(position / index.BlockSize) }

func blockStart(block int) int64 { return int64(block) * index.BlockSize }

func (o object) blocks() int { return blockAt(o.size-1) + 1 }

// span is the size of the blocks [from, to).
func (o object) span(from, to int) int64 { return min(blockStart(to), o.size) - blockStart(from) }

func (o object) cacheKey(block int) string { return o.key + "#" + strconv.Itoa(block) }

func (o object) damaged(position int64, cause error) error {
	return &record.CorruptError{File: o.key, Position: position, Err: cause}
}

// download fills blocks, which begin with block first, and does not check them.
// A body that is cut off is taken up again, once.
func (o object) download(ctx context.Context, first int, blocks [][]byte) error {
	for retried := false; ; retried = true {
		position := blockStart(first)
		reply, err := o.bucket.Get(ctx, o.key, bucket.GetOptions{Offset: position, Length: o.span(first, first+len(blocks))})
		if errors.Is(err, bucket.ErrRange) {
			return o.damaged(position, fmt.Errorf("it is shorter than the %d bytes that were archived", o.size))
		} else if err != nil {
			return err
		}
		for len(blocks) > 0 && err == nil {
			if _, err = io.ReadFull(reply.Body, blocks[0]); err == nil {
				first, blocks = first+1, blocks[1:]
			}
		}
		_ = reply.Body.Close() // the checksums speak for what was read
		if err == nil {
			return nil
		}
		if retried || ctx.Err() != nil {
			return fmt.Errorf("read %s at position %d: %w", o.key, blockStart(first), err)
		}
	}
}

// check returns how many of the blocks, from the first on, are sound. It fetches
// a bad one once more, since the network may have damaged it.
func (o object) check(ctx context.Context, x *index.Index, first int, blocks [][]byte) (int, error) {
	for i, block := range blocks {
		position := blockStart(first + i)
		if _, ok := x.Check(position, block); ok {
			continue
		}
		if err := o.download(ctx, first+i, blocks[i:i+1]); err != nil {
			return i, err
		}
		if _, ok := x.Check(position, block); !ok {
			return i, o.damaged(position, errors.New("the block there does not match its checksum"))
		}
	}
	return len(blocks), nil
}

// loadRun returns the blocks from position to the end of its index run, through
// the shared cache and in at most one request.
func (f *Fetcher) loadRun(ctx context.Context, o object, x *index.Index, position int64) ([][]byte, error) {
	_, end := x.Run(sort.Search(x.Len(), func(i int) bool { return x.Entry(i).Position > position }) - 1)
	first := blockAt(position)
	keys := make([]string, blockAt(end-1)+1-first)
	for i := range keys {
		keys[i] = o.cacheKey(first + i)
	}
	return f.blocks.LoadMany(ctx, keys, func(ctx context.Context, from, to int) ([][]byte, error) {
		// Each block is an allocation of its own, so that evicting it frees it.
		blocks, begin := make([][]byte, to-from), first+from
		for i := range blocks {
			blocks[i] = make([]byte, o.span(begin+i, begin+i+1))
		}
		if err := o.download(ctx, begin, blocks); err != nil {
			return nil, err
		}
		_, err := o.check(ctx, x, begin, blocks)
		return blocks, err
	})
}
