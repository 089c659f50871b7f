package extent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/bucket"
)

// Object is a stored .log, read as numbered blocks. It caches nothing.
type Object struct {
	Bucket bucket.Bucket
	Key    string
	Size   int64
}

// BlockAt returns the number of the block that contains a byte position.
func BlockAt(position int64) int { return int(position / BlockSize) }

func blockStart(block int) int64 { return int64(block) * BlockSize }

// Blocks counts the object's blocks.
func (o Object) Blocks() int { return BlockAt(o.Size-1) + 1 }

// Span is the size of the blocks [from, to).
func (o Object) Span(from, to int) int64 { return min(blockStart(to), o.Size) - blockStart(from) }

func (o Object) damaged(position int64, cause error) error {
	damage := &record.CorruptError{File: o.Key, Position: position, Err: cause}
	return fmt.Errorf("%w (run tierlog repair --deep, with --log-dir if a broker still has these offsets)", damage)
}

// Read fills blocks, which begin with block number first, by one ranged GET, and
// checks them against x unless that is nil. Each buffer must have its block's size, or be nil.
func (o Object) Read(ctx context.Context, x *Index, first int, blocks [][]byte) error {
	_, err := o.Stream(ctx, first, blocks, func() (*Index, error) { return x, nil }, func(int) {})
	return err
}

// Stream is Read for a caller whose index may still be loading. When block i has
// arrived, Stream calls index, checks the block, and calls checked(i). Checking is
// three times as fast at that moment, while the block is in the CPU's cache.
//
// Even with an error, it returns how many leading blocks are good.
func (o Object) Stream(ctx context.Context, first int, blocks [][]byte, index func() (*Index, error), checked func(i int)) (int, error) {
	return o.download(ctx, first, blocks, func(i int) error {
		x, err := index()
		if err == nil && x != nil {
			err = o.check(ctx, x, first+i, blocks[i])
		}
		if err == nil {
			checked(i)
		}
		return err
	})
}

// check fetches a bad block once more, since the network may have damaged it.
func (o Object) check(ctx context.Context, x *Index, number int, block []byte) error {
	compare := func(int) error {
		if position, ok := x.Check(blockStart(number), block); !ok {
			return o.damaged(position, errors.New("the block there does not match its checksum"))
		}
		return nil
	}
	if compare(0) == nil {
		return nil
	}
	_, err := o.download(ctx, number, [][]byte{block}, compare)
	return err
}

// download fills blocks, calls accept for each, and returns how many it accepted. If the reply is
// cut off, it resumes once.
func (o Object) download(ctx context.Context, first int, blocks [][]byte, accept func(i int) error) (done int, _ error) {
	for retried := false; ; retried = true {
		position := blockStart(first + done)
		reply, err := o.Bucket.Get(ctx, o.Key, bucket.GetOptions{Offset: position, Length: o.Span(first+done, first+len(blocks))})
		if errors.Is(err, bucket.ErrRange) {
			return done, o.damaged(position, fmt.Errorf("it is shorter than the %d bytes that were archived", o.Size))
		} else if err != nil {
			return done, NotEOF(err)
		}
		var refused error
		for ; done < len(blocks); done++ {
			if blocks[done] == nil { // only now, so that it is still in the CPU's cache when it is filled
				blocks[done] = make([]byte, o.Span(first+done, first+done+1))
			}
			_, err = io.ReadFull(reply.Body, blocks[done])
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
			return done, fmt.Errorf("read %s at position %d: %w", o.Key, blockStart(first+done), NotEOF(err))
		}
	}
}

// WithCopy downloads the object's bytes from position on, unchecked, to a temporary file, and
// calls use with that. An upload reads its body twice and in small pieces, which GETs would make slow.
func (o Object) WithCopy(ctx context.Context, position int64, use func(io.ReaderAt) error) error {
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

// NotEOF replaces an io.EOF in a store's error, so that a dropped connection is not
// mistaken for the end of the log.
func NotEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("%s: %w", err.Error(), io.ErrUnexpectedEOF)
	}
	return err
}
