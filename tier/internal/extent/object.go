package extent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/tierlog/tierlog/cache"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/bucketio"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// Object is a stored .log, read as numbered blocks.
type Object struct {
	Bucket bucketio.Getter
	Codec  *Codec
	Key    string
	// Size is that of the batches, and Stored that of the object.
	Size, Stored int64
	// Layout is the header of a packed object. If it is nil, a read takes it from the index.
	Layout *Layout
	// Renamed says that Key is not what the object was stored as.
	Renamed bool
	// Disk, if not nil, keeps the blocks that Stream downloads. A raw object then needs its index.
	Disk *cache.Disk

	packed bool
}

// Of returns the object as an extent describes it.
func (o Object) Of(e manifest.Extent) Object {
	o.Size, o.Stored, o.packed = e.Size, e.StoredSize(), e.Stored > 0
	return o
}

// BlockAt returns the number of the block that contains a byte position.
func BlockAt(position int64) int { return int(position / BlockSize) }

func blockStart(block int) int64 { return int64(block) * BlockSize }

// Blocks counts the object's blocks.
func (o Object) Blocks() int { return BlockAt(o.Size-1) + 1 }

// Span is the size of the blocks [from, to).
func (o Object) Span(from, to int) int64 {
	size := o.Size
	if o.Layout != nil { // a frame is read whole, even if Size ends inside it
		size = min(o.Layout.Size(), blockStart(o.Blocks()))
	}
	return min(blockStart(to), size) - blockStart(from)
}

// storedAt is where a block begins in the object, or the object's end.
func (o Object) storedAt(block int) int64 {
	if o.packed {
		return o.Layout.starts[block]
	}
	return min(blockStart(block), o.Size)
}

func (o Object) cutShort(position int64) error {
	return o.damaged(position, errors.New("it is shorter than when it was archived"))
}

func (o Object) damaged(position int64, cause error) error {
	damage := &record.CorruptError{File: o.Key, Position: position, Err: cause}
	return fmt.Errorf("%w (run tierlog repair --deep, with --log-dir if a broker still has these offsets)", damage)
}

// Stream fills blocks, which begin with block number first, by one ranged GET. Each buffer must
// have its block's size, or be nil. When block i has arrived, Stream checks it, and calls checked(i) unless that is nil.
// Checking is three times as fast at that moment, while the block is in the CPU's cache.
//
// index may still be loading, and may return nil for a raw object that is not to be checked. A
// packed object without a Layout needs it before the GET.
//
// Even with an error, Stream returns how many leading blocks are good.
func (o Object) Stream(ctx context.Context, first int, blocks [][]byte, index func() (*Index, error), checked func(i int) error) (int, error) {
	if o.packed && o.Layout == nil {
		x, err := index()
		if err != nil {
			return 0, err
		}
		o.Layout = x.layout
	}
	if o.packed {
		return o.streamPacked(ctx, first, blocks, checked)
	}
	buffer := func(i int) []byte {
		if blocks[i] == nil { // only now, so that it is still in the CPU's cache when it is filled
			blocks[i] = make([]byte, o.Span(first+i, first+i+1))
		}
		return blocks[i]
	}
	var early *Index
	if o.Disk != nil {
		var err error
		if early, err = index(); err != nil {
			return 0, err
		}
	}
	return o.readStored(ctx, first, len(blocks), early.BlockCRC, buffer, func(i int) error {
		x, err := index()
		if err == nil && x != nil {
			err = o.check(ctx, first+i, blocks[i], func() bool { return x.matches(blockStart(first+i), blocks[i]) })
		}
		if err == nil && checked != nil {
			err = checked(i)
		}
		return err
	})
}

// check fetches a block's stored bytes once more unless they are sound, since the network may have damaged them.
func (o Object) check(ctx context.Context, number int, stored []byte, sound func() bool) error {
	if sound() {
		return nil
	}
	_, err := o.download(ctx, number, 1, func(int) []byte { return stored }, func(int) error {
		if !sound() {
			return o.damaged(o.storedAt(number), errors.New("the block there does not match its checksum"))
		}
		return nil
	})
	return err
}

// download reads the stored bytes of count blocks into their buffers, calls accept for each, and
// returns how many it accepted. If the reply is cut off, it resumes once.
func (o Object) download(ctx context.Context, first, count int, buffer func(i int) []byte, accept func(i int) error) (done int, _ error) {
	for retried := false; done < count; retried = true {
		position := o.storedAt(first + done)
		reply, err := o.Bucket.Get(ctx, o.Key, bucket.GetOptions{Offset: position, Length: o.storedAt(first+count) - position})
		if errors.Is(err, bucket.ErrRange) {
			return done, o.cutShort(position)
		} else if err != nil {
			return done, NotEOF(err)
		}
		var refused error
		for ; done < count; done++ {
			_, err = io.ReadFull(reply.Body, buffer(done))
			if err == nil {
				refused = accept(done)
			}
			if err != nil || refused != nil {
				break
			}
		}
		_ = reply.Body.Close() // the checksums decide whether the bytes are good
		if err == nil {
			return done, refused
		}
		if retried || ctx.Err() != nil {
			return done, fmt.Errorf("read %s at position %d: %w", o.Key, o.storedAt(first+done), NotEOF(err))
		}
	}
	return done, nil
}

// WithCopy downloads the batches from position on, and calls use with them. An upload reads its
// body twice and in small pieces, which GETs would make slow. Those of a raw object go unchecked
// to a temporary file. Those of a packed one, which needs its Layout, never reach a disk.
func (o Object) WithCopy(ctx context.Context, position int64, use func(io.ReaderAt) error) error {
	if o.packed {
		batches, err := o.ReadRange(ctx, position, o.Size)
		if err != nil {
			return err
		}
		return use(bytes.NewReader(batches))
	}
	file, err := os.CreateTemp("", "tierlog-*.log")
	if err != nil {
		return fmt.Errorf("copying %s needs a temporary file, so set TMPDIR to a writable directory: %s", o.Key, err.Error())
	}
	defer file.Close()
	_ = os.Remove(file.Name()) // at once, so that a kill leaves nothing
	if position < o.Size {
		object, err := o.Bucket.Get(ctx, o.Key, bucket.GetOptions{Offset: position, Length: o.Size - position})
		if err != nil {
			return err
		}
		defer object.Body.Close()
		if _, err := io.CopyN(file, object.Body, o.Size-position); err != nil {
			return fmt.Errorf("copying %s: %w", o.Key, NotEOF(err))
		}
	}
	return use(file)
}

// ReadRange returns the bytes [from, to) of the batches. A packed object needs its Layout, and the
// bytes of a raw one are not checked.
func (o Object) ReadRange(ctx context.Context, from, to int64) ([]byte, error) {
	if !o.packed {
		data, _, err := bucketio.ReadAll(ctx, o.Bucket, o.Key, bucket.GetOptions{Offset: from, Length: to - from}, to-from)
		return data, err
	}
	first := BlockAt(from)
	data := make([]byte, o.Span(first, BlockAt(to-1)+1))
	_, err := o.streamPacked(ctx, first, slices.Collect(slices.Chunk(data, BlockSize)), nil)
	return data[from-blockStart(first) : to-blockStart(first)], err
}

// NotEOF replaces an io.EOF in a store's error, so that a dropped connection is not
// mistaken for the end of the log.
func NotEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("%s: %w", err.Error(), io.ErrUnexpectedEOF)
	}
	return err
}
