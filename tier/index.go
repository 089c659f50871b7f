package tier

import (
	"errors"
	"fmt"
	"io"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/extent"
)

// Index is the content of an extent's .idx object, for inspection.
type Index struct {
	// Size is that of the batches.
	Size      int64
	BlockSize int64
	Entries   []IndexEntry
	// BlockCRCs are of the blocks as they are stored.
	BlockCRCs []uint32
	// Aborted lists the transactions that began in the extent and were aborted in it.
	Aborted []record.AbortedTxn
	// StoredSize is that of the .log object. KeyID is empty unless that is encrypted.
	StoredSize  int64
	Compression Compression
	KeyID       string
}

// IndexEntry begins a run of batches.
type IndexEntry struct {
	Offset   int64
	Position int64
	// MaxTimestamp is the greatest from the start of the extent to the end of the run.
	MaxTimestamp int64
}

// ReadIndex reads and checks an .idx object. The name is used in errors.
func ReadIndex(name string, r io.Reader) (Index, error) {
	data, err := io.ReadAll(io.LimitReader(r, extent.MaxIndexSize))
	if err != nil {
		return Index{}, err
	}
	x, err := extent.ParseIndex(data)
	if errors.Is(err, ErrNewerFormat) {
		return Index{}, fmt.Errorf("%s: %w", name, err)
	} else if err != nil {
		return Index{}, archive.Damaged(name, err)
	}
	out := Index{Size: x.Size(), BlockSize: extent.BlockSize, Aborted: x.Aborted(), StoredSize: x.StoredSize()}
	out.Compression, out.KeyID = Compression(x.Layout().Compression()), x.Layout().KeyID()
	for i := range x.Len() {
		out.Entries = append(out.Entries, IndexEntry(x.Entry(i)))
	}
	for i := range x.Blocks() {
		out.BlockCRCs = append(out.BlockCRCs, x.BlockCRC(i))
	}
	return out, nil
}
