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

// download fills blocks, which begin with block first, and returns how many at
// their start got past arrived. A body that is cut off is taken up again, once.
func (o object) download(ctx context.Context, first int, blocks [][]byte, arrived func(i int) error) (done int, _ error) {
	for retried := false; ; retried = true {
		position := blockStart(first + done)
		reply, err := o.bucket.Get(ctx, o.key, bucket.GetOptions{Offset: position, Length: o.span(first+done, first+len(blocks))})
		if errors.Is(err, bucket.ErrRange) {
			return done, o.damaged(position, fmt.Errorf("it is shorter than the %d bytes that were archived", o.size))
		} else if err != nil {
			return done, err
		}
		var refused error
		for ; done < len(blocks); done++ {
			if _, err = io.ReadFull(reply.Body, blocks[done]); err != nil {
				break
			}
			if refused = arrived(done); refused != nil {
				break
			}
		}
		_ = reply.Body.Close() // the checksums speak for what was read
		if err == nil {
			return done, refused
		}
		if retried || ctx.Err() != nil {
			return done, fmt.Errorf("read %s at position %d: %w", o.key, blockStart(first+done), err)
		}
	}
}

// check fetches a bad block once more, since the network may have damaged it. It
// is three times as fast on a block that has just arrived as on one in main memory.
func (o object) check(ctx context.Context, x *index.Index, number int, block []byte) error {
	position := blockStart(number)
	if _, ok := x.Check(position, block); ok {
		return nil
	}
	_, err := o.download(ctx, number, [][]byte{block}, func(int) error {
		if _, ok := x.Check(position, block); !ok {
			return o.damaged(position, errors.New("the block there does not match its checksum"))
		}
		return nil
	})
	return err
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
	load := func(ctx context.Context, from, to int) ([][]byte, error) {
		// Each block is an allocation of its own, so that evicting it frees it.
		blocks, begin := make([][]byte, to-from), first+from
		for i := range blocks {
			blocks[i] = make([]byte, o.span(begin+i, begin+i+1))
		}
		_, err := o.download(ctx, begin, blocks, func(i int) error { return o.check(ctx, x, begin+i, blocks[i]) })
		return blocks, err
	}
	return whileRetrying(ctx, func() ([][]byte, error) { return f.blocks.LoadMany(ctx, keys, load) })
}
