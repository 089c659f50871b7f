package extent

import (
	"fmt"
	"io"

	"github.com/tierlog/tierlog/engine/logdir"
)

// body is the content of a raw .log to upload. The segment file may have changed since
// the index was built, so each block is checked again as it is read. A block that
// differs gives an error that matches logdir.ErrChanged.
type body struct {
	batches io.ReaderAt
	index   *Index
}

// CRC32C implements bucketio.Summed.
func (r body) CRC32C(from, to int64) uint32 { return r.index.CRC32C(from, to) }

// ReadAt implements io.ReaderAt.
func (r body) ReadAt(p []byte, position int64) (int, error) {
	size := r.index.Size()
	if position >= size {
		return 0, io.EOF
	}
	end := min(position+int64(len(p)), size)
	from, to := position/BlockSize*BlockSize, min((end+BlockSize-1)/BlockSize*BlockSize, size)
	// The drivers read whole blocks, which can go straight into p.
	aligned := from == position && to == end
	blocks := p[:end-position]
	if !aligned {
		blocks = make([]byte, to-from)
	}
	n, err := r.batches.ReadAt(blocks, from)
	if err != nil && err != io.EOF {
		return 0, err
	}
	if !r.index.matches(from, blocks[:n]) || n < len(blocks) {
		return 0, fmt.Errorf("%w: the bytes to upload are not those that were checked", logdir.ErrChanged)
	}
	if !aligned {
		copy(p, blocks[position-from:end-from])
	}
	if int(end-position) < len(p) {
		return int(end - position), io.EOF
	}
	return len(p), nil
}
