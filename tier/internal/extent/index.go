// Package extent owns the bytes of an extent: its .log, which contains the batches, and its .idx,
// which has their positions, a checksum for each block, and the aborted transactions.
// docs/format.md describes both.
//
// A Writer turns batches into an Index and the manifest's statistics. A Codec makes the Content to
// upload, which is raw, or packed: compressed, encrypted or both. An Object reads blocks back and
// checks them, and a Framer cuts them into batches. No other package knows how a block is stored.
// Sizes, positions and blocks are those of the batches, unless they are called stored.
package extent

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/bucketio"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// BlockSize is the unit in which an extent is checked, fetched and cached.
const BlockSize = 256 << 10

// MaxIndexSize bounds an index. A 2 GiB segment of nothing but one-record aborted
// transactions stays below it.
const MaxIndexSize = 512 << 20

const (
	magic       = "TLIX"
	headerSize  = 28
	entrySize   = 24
	abortedSize = 24
	crcSize     = 4
	// flagPacked says that the header of the .log stands in place of the block checksums.
	flagPacked = 1
)

// Index is a parsed and checked .idx. It is immutable.
type Index struct {
	data                     []byte
	entries, blocks, aborted []byte
	size                     int64
	// layout is nil for a raw .log. Otherwise blocks is its header.
	layout *Layout
	packingHints
}

// packingHints are what only a Writer's index knows, and Codec.Pack needs.
type packingHints struct {
	// end is the offset after the last batch.
	end int64
	// compressedByProducer says of each block whether nearly all of it is compressed records.
	compressedByProducer []bool
}

func (h packingHints) producerCompressed() bool {
	return !slices.Contains(h.compressedByProducer, false)
}

// Entry begins a run of batches that ends at the next entry. A run is either under 192 KiB, or a
// single batch of more than 128 KiB.
type Entry struct {
	// Offset is the base offset of the batch at Position.
	Offset   int64
	Position int64
	// MaxTimestamp is the greatest from the start of the extent to the end of the run.
	MaxTimestamp int64
}

// ParseIndex checks data and keeps it. Any error but manifest.ErrNewerFormat means damage.
func ParseIndex(data []byte) (*Index, error) {
	if len(data) < headerSize+crcSize || string(data[:4]) != magic {
		return nil, errors.New("it is not a tierlog index")
	}
	be := binary.BigEndian
	// The checksum comes first, so that a damaged version is not taken for a newer format.
	x := &Index{data: data, size: int64(be.Uint64(data[12:]))}
	if manifest.Checksum(data[:len(data)-crcSize]) != x.Checksum() {
		return nil, errors.New("its checksum does not match")
	}
	if version := be.Uint16(data[4:]); version > manifest.Version {
		return nil, fmt.Errorf("index version %d is newer than %d: %w", version, manifest.Version, manifest.ErrNewerFormat)
	}
	if be.Uint16(data[6:])&^flagPacked != 0 || be.Uint32(data[8:]) != BlockSize {
		return nil, fmt.Errorf("it has flags or a block size that this release does not know: %w", manifest.ErrNewerFormat)
	}
	entries, aborted := int64(be.Uint32(data[20:]))*entrySize, int64(be.Uint32(data[24:]))*abortedSize
	blocks := ((x.size-1)/BlockSize + 1) * crcSize
	if be.Uint16(data[6:]) == flagPacked {
		var err error
		x.layout, err = parseLayout(data[min(headerSize+entries, int64(len(data))):])
		if err != nil {
			return nil, err
		}
		blocks = int64(len(x.layout.header))
	}
	if x.size <= 0 || x.layout != nil && x.layout.Size() != x.size || entries == 0 || headerSize+entries+blocks+aborted+crcSize != int64(len(data)) {
		return nil, errors.New("its counts do not match its length")
	}
	body := data[headerSize:]
	x.entries, x.blocks, x.aborted = body[:entries], body[entries:][:blocks], body[entries+blocks:][:aborted]
	previous := Entry{Offset: -1, Position: -1}
	for i := range x.Len() {
		e := x.Entry(i)
		if i == 0 && e.Position != 0 || e.Position <= previous.Position || e.Position >= x.size || e.Offset <= previous.Offset {
			return nil, fmt.Errorf("entry %d is out of order", i)
		}
		previous = e
	}
	return x, nil
}

// ParseIndexOf is ParseIndex for the index that e names.
func ParseIndexOf(e manifest.Extent, data []byte) (*Index, error) {
	x, err := ParseIndex(data)
	if err == nil && (x.Checksum() != e.IndexCRC || x.size != e.Size || x.StoredSize() != e.StoredSize() || (x.layout != nil) != (e.Stored > 0)) {
		return nil, errors.New("it is not the index that the manifest names")
	}
	return x, err
}

// Bytes returns the encoded index.
func (x *Index) Bytes() []byte { return x.data }

// Checksum returns the CRC32C that ends the index.
func (x *Index) Checksum() uint32 { return binary.BigEndian.Uint32(x.data[len(x.data)-crcSize:]) }

// Size is the size of the batches that the index describes.
func (x *Index) Size() int64 { return x.size }

// StoredSize is the size of the .log.
func (x *Index) StoredSize() int64 {
	if x.layout != nil {
		return x.layout.stored()
	}
	return x.size
}

// Layout returns the header of a packed .log, or nil for a raw one. x may be nil.
func (x *Index) Layout() *Layout {
	if x == nil {
		return nil
	}
	return x.layout
}

// Describes reports whether x can be the index of the .log with that key and size. x may be nil.
func (x *Index) Describes(key string, stored int64) bool {
	return x != nil && x.StoredSize() == stored && (x.layout == nil || x.layout.name() == key)
}

// Packed returns the index that the same batches have in a .log with the header l. A nil l gives x.
func (x *Index) Packed(l *Layout) (*Index, error) {
	if l == nil {
		return x, nil
	}
	data := slices.Concat(x.data[:headerSize], x.entries, l.header, x.aborted)
	binary.BigEndian.PutUint16(data[4:], manifest.Version)
	binary.BigEndian.PutUint16(data[6:], flagPacked)
	return ParseIndex(binary.BigEndian.AppendUint32(data, manifest.Checksum(data)))
}

// Len counts the entries. There is at least one.
func (x *Index) Len() int { return len(x.entries) / entrySize }

// Entry returns entry i.
func (x *Index) Entry(i int) Entry {
	offset, position, timestamp := triple(x.entries[i*entrySize:])
	return Entry{Offset: offset, Position: position, MaxTimestamp: timestamp}
}

// Run returns the positions [from, to) of entry i's batches.
func (x *Index) Run(i int) (from, to int64) {
	if i+1 < x.Len() {
		return x.Entry(i).Position, x.Entry(i + 1).Position
	}
	return x.Entry(i).Position, x.size
}

// FindOffset returns the entry whose run contains offset, if any batch does.
func (x *Index) FindOffset(offset int64) int {
	return max(sort.Search(x.Len(), func(i int) bool { return x.Entry(i).Offset > offset })-1, 0)
}

// FindPosition returns the entry whose run contains a byte position.
func (x *Index) FindPosition(position int64) int {
	return sort.Search(x.Len(), func(i int) bool { return x.Entry(i).Position > position }) - 1
}

// FindTime returns the entry whose run has the first batch at or after timestamp.
func (x *Index) FindTime(timestamp int64) (int, bool) {
	i := sort.Search(x.Len(), func(i int) bool { return x.Entry(i).MaxTimestamp >= timestamp })
	return i, i < x.Len()
}

// Blocks counts the blocks. The last may be short.
func (x *Index) Blocks() int { return BlockAt(x.size-1) + 1 }

// BlockCRC returns the CRC32C of block i as it is stored.
func (x *Index) BlockCRC(i int) uint32 {
	if x.layout != nil {
		return x.layout.frameCRC(i)
	}
	return binary.BigEndian.Uint32(x.blocks[i*crcSize:])
}

// CRC32C returns the checksum of the bytes [from, to) of a raw .log, which must be whole blocks.
func (x *Index) CRC32C(from, to int64) (sum uint32) {
	for ; from < to; from += BlockSize {
		sum = bucketio.JoinCRC32C(sum, x.BlockCRC(int(from/BlockSize)), min(BlockSize, to-from))
	}
	return sum
}

// matches compares whole blocks of a raw .log, beginning at position, with their checksums.
func (x *Index) matches(position int64, data []byte) bool {
	for len(data) > 0 {
		n := int(min(BlockSize, x.size-position))
		if position%BlockSize != 0 || n <= 0 || n > len(data) || manifest.Checksum(data[:n]) != x.BlockCRC(int(position/BlockSize)) {
			return false
		}
		position, data = position+int64(n), data[n:]
	}
	return true
}

// Aborted returns the transactions that began in the extent and were aborted in
// it, in the order of their markers.
func (x *Index) Aborted() []record.AbortedTxn {
	txns := make([]record.AbortedTxn, len(x.aborted)/abortedSize)
	for i := range txns {
		txns[i].ProducerID, txns[i].FirstOffset, txns[i].LastOffset = triple(x.aborted[i*abortedSize:])
	}
	return txns
}

// WithoutAborted returns a copy of the index that lacks the aborted transactions that omit accepts.
func (x *Index) WithoutAborted(omit func(record.AbortedTxn) bool) (*Index, error) {
	kept := slices.DeleteFunc(x.Aborted(), omit)
	data := slices.Clone(x.data[:headerSize+len(x.entries)+len(x.blocks)])
	binary.BigEndian.PutUint32(data[24:], uint32(len(kept)))
	for _, txn := range kept {
		data = appendTriple(data, txn.ProducerID, txn.FirstOffset, txn.LastOffset)
	}
	without, err := ParseIndex(binary.BigEndian.AppendUint32(data, manifest.Checksum(data)))
	if err == nil {
		without.packingHints = x.packingHints
	}
	return without, err
}

// Describe sets the fields of e that name the index, and say how the .log is stored.
func (x *Index) Describe(e *manifest.Extent) {
	e.IndexSize, e.IndexCRC, e.Aborts = int64(len(x.data)), x.Checksum(), len(x.aborted)/abortedSize
	e.Size, e.Stored, e.Compression, e.KeyID = x.size, 0, x.layout.Compression(), x.layout.KeyID()
	if x.layout == nil {
		e.CRC = x.CRC32C(0, x.size)
	} else {
		e.CRC, e.Stored = x.layout.checksum(), x.layout.stored()
	}
}

func triple(b []byte) (int64, int64, int64) {
	be := binary.BigEndian
	return int64(be.Uint64(b)), int64(be.Uint64(b[8:])), int64(be.Uint64(b[16:]))
}

func appendTriple(dst []byte, a, b, c int64) []byte {
	be := binary.BigEndian
	return be.AppendUint64(be.AppendUint64(be.AppendUint64(dst, uint64(a)), uint64(b)), uint64(c))
}
