package extent

import (
	"hash/crc32"
	"io"
	"slices"
	"sync"

	"github.com/tierlog/tierlog/tier/internal/bucketio"
)

// packedBody is a packed .log in pooled buffers, so that it makes no garbage.
type packedBody struct {
	codec  *Codec
	layout *Layout
	// reserved is its share of the codec's budget.
	reserved int64

	// closing keeps the buffers from an HTTP client that still reads the body of a failed request.
	closing sync.RWMutex
	buffers []*buffer
	// pieces are the bytes after the header, and ends has the end of each, counted from there.
	pieces [][]byte
	ends   []int64
	// free is the unused end of a buffer.
	free []byte
}

// adopt takes the next frame together with its buffer.
func (b *packedBody) adopt(owner *buffer, frame []byte) {
	b.buffers = append(b.buffers, owner)
	b.addPiece(frame)
}

// add copies the next frame.
func (b *packedBody) add(frame []byte) {
	for len(frame) > 0 {
		if len(b.free) == 0 {
			b.buffers = append(b.buffers, b.codec.newBuffer())
			b.free = b.buffers[len(b.buffers)-1][:]
		}
		n := copy(b.free, frame)
		b.addPiece(b.free[:n])
		b.free, frame = b.free[n:], frame[n:]
	}
}

func (b *packedBody) addPiece(piece []byte) {
	end := int64(len(piece))
	if n := len(b.ends); n > 0 {
		end += b.ends[n-1]
	}
	b.pieces, b.ends = append(b.pieces, piece), append(b.ends, end)
}

// from returns some bytes from position on, or none at the end.
func (b *packedBody) from(position int64) []byte {
	header := b.layout.header
	if position < int64(len(header)) {
		return header[position:]
	}
	position -= int64(len(header))
	i, _ := slices.BinarySearch(b.ends, position+1)
	if i == len(b.ends) {
		return nil
	}
	return b.pieces[i][int64(len(b.pieces[i]))-(b.ends[i]-position):]
}

// ReadAt implements io.ReaderAt.
func (b *packedBody) ReadAt(p []byte, position int64) (n int, _ error) {
	b.closing.RLock()
	defer b.closing.RUnlock()
	for n < len(p) {
		next := b.from(position + int64(n))
		if len(next) == 0 {
			return n, io.EOF
		}
		n += copy(p[n:], next)
	}
	return n, nil
}

// CRC32C implements bucketio.Summed. It reads only the frames that the range cuts.
func (b *packedBody) CRC32C(from, to int64) (sum uint32) {
	for starts := b.layout.starts; from < to; {
		if i, whole := slices.BinarySearch(starts, from); whole && starts[i+1] <= to {
			sum, from = bucketio.JoinCRC32C(sum, b.layout.frameCRC(i), starts[i+1]-from), starts[i+1]
			continue
		}
		next := b.from(from)
		next = next[:min(int64(len(next)), to-from)]
		sum, from = crc32.Update(sum, crc32.MakeTable(crc32.Castagnoli), next), from+int64(len(next))
	}
	return sum
}

func (b *packedBody) keepReserved(bytes int64) {
	b.codec.budget.Release(max(b.reserved-bytes, 0))
	b.reserved = min(b.reserved, bytes)
}

func (b *packedBody) close() {
	b.closing.Lock()
	defer b.closing.Unlock()
	for _, owned := range b.buffers {
		b.codec.buffers.Put(owned)
	}
	b.buffers, b.pieces, b.ends = nil, nil, nil
	b.keepReserved(0)
}
