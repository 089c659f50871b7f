package record

import (
	"bytes"
	"errors"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// deflater compresses batches in the framing that Kafka's Java producer uses,
// and keeps the compressors that it has needed.
type deflater struct {
	stream bytes.Buffer
	block  []byte
	gzip   *gzip.Writer
	lz4    *lz4.Writer
	zstd   *zstd.Encoder
}

// deflate returns src compressed. The result is valid until the next call.
func (f *deflater) deflate(codec Codec, src []byte) ([]byte, error) {
	f.stream.Reset()
	switch codec {
	case None:
		return src, nil
	case Gzip:
		if f.gzip == nil {
			f.gzip = gzip.NewWriter(nil)
		}
		f.gzip.Reset(&f.stream)
		return f.compress(f.gzip, src)
	case Snappy:
		f.block = xerial.Encode(f.block[:0], src)
		return f.block, nil
	case LZ4:
		if f.lz4 == nil {
			w := lz4.NewWriter(nil)
			// A consumer allocates the block size, 4 MiB by default, for each batch.
			if err := w.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false)); err != nil {
				return nil, err
			}
			f.lz4 = w
		}
		f.lz4.Reset(&f.stream)
		return f.compress(f.lz4, src)
	case Zstd:
		if f.zstd == nil {
			w, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false), zstd.WithWindowSize(1<<20))
			if err != nil {
				return nil, err
			}
			f.zstd = w
		}
		f.block = f.zstd.EncodeAll(src, f.block[:0])
		return f.block, nil
	default:
		return nil, errors.New("unknown codec")
	}
}

func (f *deflater) compress(w io.WriteCloser, src []byte) ([]byte, error) {
	_, err := w.Write(src)
	err = errors.Join(err, w.Close())
	return f.stream.Bytes(), err
}
