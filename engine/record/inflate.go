package record

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

const (
	// The highest compression ratio of each format. A stream that claims more is
	// damaged, and no memory is allocated for it.
	snappyMaxRatio = 22      // a 3-byte copy of 64 bytes
	zstdMaxRatio   = 1 << 15 // a 4-byte run of 128 KiB

	// Java frames snappy as this magic, two 32-bit versions, and then blocks
	// that each follow their 32-bit size. librdkafka writes one bare block.
	xerialMagic      = "\x82SNAPPY\x00"
	xerialHeaderSize = 16

	minInflateBuffer = 4 << 10
)

// inflater decompresses batches into one buffer, and keeps the decompressors
// that it has needed. None of them runs a goroutine, so nothing needs closing.
type inflater struct {
	buf  []byte
	src  bytes.Reader
	gzip *gzip.Reader
	lz4  *lz4.Reader
	zstd *zstd.Decoder
}

// inflate returns src decompressed, or ErrTooLarge if that is more than limit
// bytes. The result is valid until the next call.
func (f *inflater) inflate(codec Codec, src []byte, limit int) ([]byte, error) {
	f.buf = f.buf[:0]
	f.src.Reset(src)
	var err error
	switch codec {
	case None:
		return src, nil
	case Gzip:
		if f.gzip == nil {
			f.gzip = new(gzip.Reader)
		}
		err = f.gzip.Reset(&f.src)
		if err == nil {
			err = f.drain(f.gzip, limit)
		}
	case Snappy:
		err = f.inflateSnappy(src, limit)
	case LZ4:
		if f.lz4 == nil {
			f.lz4 = lz4.NewReader(nil)
		}
		f.lz4.Reset(&f.src)
		err = f.drain(f.lz4, limit)
	case Zstd:
		err = f.inflateZstd(src, limit)
	default:
		err = errors.New("unknown codec")
	}
	if err == nil && len(f.buf) > limit {
		err = ErrTooLarge
	}
	return f.buf, err
}

// reserve makes room for n more bytes. It doubles the buffer, but not past limit.
func (f *inflater) reserve(n, limit int) {
	if need := len(f.buf) + n; need > cap(f.buf) {
		size := max(need, min(max(2*cap(f.buf), minInflateBuffer), limit))
		f.buf = append(make([]byte, 0, size), f.buf...)
	}
}

func (f *inflater) drain(r io.Reader, limit int) error {
	for len(f.buf) <= limit {
		// One byte past the limit distinguishes a stream that ends there from a longer one.
		if len(f.buf) == cap(f.buf) && 2*len(f.buf) >= limit {
			f.reserve(limit+1-len(f.buf), limit+1)
		}
		f.reserve(1, limit+1)
		n, err := r.Read(f.buf[len(f.buf):cap(f.buf)])
		f.buf = f.buf[:len(f.buf)+n]
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
	return ErrTooLarge
}

func (f *inflater) inflateSnappy(src []byte, limit int) error {
	if len(src) < xerialHeaderSize || string(src[:len(xerialMagic)]) != xerialMagic {
		return f.appendSnappyBlock(src, limit)
	}
	for src = src[xerialHeaderSize:]; len(src) > 0; {
		if len(src) < 4 || int64(binary.BigEndian.Uint32(src)) > int64(len(src)-4) {
			return errors.New("a block is cut off")
		}
		end := 4 + int(binary.BigEndian.Uint32(src))
		if err := f.appendSnappyBlock(src[4:end], limit); err != nil {
			return err
		}
		src = src[end:]
	}
	return nil
}

func (f *inflater) appendSnappyBlock(block []byte, limit int) error {
	n, err := snappy.DecodedLen(block)
	switch {
	case err != nil:
		return err
	case n > limit-len(f.buf):
		return ErrTooLarge
	case n/snappyMaxRatio > len(block):
		return fmt.Errorf("%d bytes cannot hold the %d that they claim", len(block), n)
	}
	f.reserve(n, limit)
	start := len(f.buf)
	f.buf = f.buf[:start+n]
	_, err = snappy.Decode(f.buf[start:], block)
	return err
}

// inflateZstd decodes into a buffer of our choosing and enlarges it on demand.
// Left to itself, the library allocates the window or the size that a frame claims.
func (f *inflater) inflateZstd(src []byte, limit int) error {
	var header zstd.Header
	if err := header.Decode(src); err != nil {
		return err
	}
	if header.FrameContentSize > uint64(limit) {
		return ErrTooLarge
	}
	if f.zstd == nil {
		d, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true))
		if err != nil {
			return err
		}
		f.zstd = d
	}
	for room := min(4*len(src), limit); ; room = min(2*cap(f.buf), limit) {
		f.reserve(room, limit)
		out, err := f.zstd.DecodeAll(src, f.buf)
		switch {
		case err == nil:
			f.buf = out
			return nil
		case !errors.Is(err, zstd.ErrDecoderSizeExceeded):
			return err
		case cap(f.buf) >= limit:
			return ErrTooLarge
		case cap(f.buf)/zstdMaxRatio > len(src):
			return fmt.Errorf("%d bytes cannot hold what they claim", len(src))
		}
	}
}
