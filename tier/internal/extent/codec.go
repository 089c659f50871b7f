package extent

import (
	"runtime"
	"sync"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/semaphore"

	"github.com/tierlog/tierlog/tier/internal/keyring"
)

// PackedTarget is the most batches that a writer puts in one packed extent, unless one batch is
// larger. Such an extent waits in memory for its upload.
const PackedTarget = 16 << 20

const (
	// packedBudget bounds all the packed extents that wait.
	packedBudget = 8 * PackedTarget
	// maxCoders bounds the zstd encoders and decoders, each of which keeps its own buffers.
	maxCoders = 8
)

// Codec is what the packed objects of one archive share. It is safe for concurrent use.
type Codec struct {
	keys    *keyring.Keyring
	encoder func() (*zstd.Encoder, error)
	decoder func() (*zstd.Decoder, error)
	budget  *semaphore.Weighted
	buffers sync.Pool // of *buffer
}

// buffer has room for a frame, or for a block that zstd failed to shrink.
type buffer [BlockSize + 1024]byte

// NewCodec returns a Codec that reads with keys, which may be nil.
func NewCodec(keys *keyring.Keyring) *Codec {
	coders := min(runtime.GOMAXPROCS(0), maxCoders)
	return &Codec{
		keys: keys, budget: semaphore.NewWeighted(packedBudget), buffers: sync.Pool{New: func() any { return new(buffer) }},
		encoder: sync.OnceValues(func() (*zstd.Encoder, error) {
			return zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(BlockSize),
				zstd.WithEncoderCRC(false), zstd.WithEncoderConcurrency(coders))
		}),
		decoder: sync.OnceValues(func() (*zstd.Decoder, error) {
			return zstd.NewReader(nil, zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxMemory(BlockSize), zstd.WithDecoderConcurrency(coders))
		}),
	}
}

func (c *Codec) newBuffer() *buffer { return c.buffers.Get().(*buffer) }
