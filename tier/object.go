package tier

import (
	"context"
	"io"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/extent"
)

// Object is a copy of an extent's .log object, for inspection. It is not safe for concurrent use.
type Object struct {
	// Size is that of its batches, which ReadAt returns as the broker had them.
	Size int64
	// Packed says that it is compressed, encrypted or both. Otherwise it is raw batches, as a broker's segment is.
	Packed      bool
	Compression Compression
	KeyID       string

	log extent.Object
	// block is the one that was read last, and begins at blockAt.
	block   []byte
	blockAt int64
}

// OpenObject reads the first bytes of a .log of that size. The name is used in errors, and keys may be nil.
func OpenObject(name string, file io.ReaderAt, size int64, keys *Keyring) (*Object, error) {
	log := extent.Object{Bucket: fileObject{file}, Codec: extent.NewCodec(keys.inner()), Key: name, Stored: size, Renamed: true}
	log, err := log.Open(context.Background())
	if err != nil {
		return nil, err
	}
	return &Object{Size: log.Size, Packed: log.Packed(), Compression: Compression(log.Layout.Compression()), KeyID: log.Layout.KeyID(), log: log}, nil
}

// ReadAt implements io.ReaderAt. An error of a packed object may match ErrMissingKey or record.ErrCorrupt.
// At damage, it returns the bytes before it.
func (o *Object) ReadAt(p []byte, position int64) (n int, _ error) {
	for n < len(p) {
		at := position + int64(n)
		if at < 0 || at >= o.Size {
			return n, io.EOF
		}
		if start := at - at%extent.BlockSize; o.block == nil || o.blockAt != start {
			block, err := o.log.ReadRange(context.Background(), start, min(start+extent.BlockSize, o.Size))
			if err != nil {
				return n, err
			}
			o.block, o.blockAt = block, start
		}
		n += copy(p[n:], o.block[at-o.blockAt:])
	}
	return n, nil
}

// fileObject answers every ranged GET from one file.
type fileObject struct{ file io.ReaderAt }

func (f fileObject) Get(_ context.Context, _ string, opts bucket.GetOptions) (*bucket.Object, error) {
	return &bucket.Object{Body: io.NopCloser(io.NewSectionReader(f.file, opts.Offset, opts.Length)), Length: opts.Length}, nil
}
