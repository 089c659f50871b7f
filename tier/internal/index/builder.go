package index

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/bucketio"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// An entry is made every entryInterval bytes, and for each largeBatch, so that
// the read of a small record never drags a large neighbour along.
const (
	entryInterval = 64 << 10
	largeBatch    = 128 << 10
)

// Builder makes the index of the batches given to it. Its zero value is ready.
type Builder struct {
	entries      []Entry
	blocks       []byte
	aborted      []byte
	size         int64
	block, whole uint32 // of the block being filled, and of all before it
}

// Add takes the extent's next batch.
func (b *Builder) Add(batch record.Batch) {
	last := len(b.entries) - 1
	if last < 0 || b.size-b.entries[last].Position >= entryInterval || len(batch) > largeBatch {
		entry := Entry{Offset: batch.BaseOffset(), Position: b.size, MaxTimestamp: record.NoTimestamp}
		if last >= 0 {
			entry.MaxTimestamp = b.entries[last].MaxTimestamp
		}
		b.entries = append(b.entries, entry)
		last++
	}
	b.entries[last].MaxTimestamp = max(b.entries[last].MaxTimestamp, batch.MaxTimestamp())

	table := crc32.MakeTable(crc32.Castagnoli)
	for rest := []byte(batch); len(rest) > 0; {
		n := min(len(rest), int(BlockSize-b.size%BlockSize))
		b.block = crc32.Update(b.block, table, rest[:n])
		b.size, rest = b.size+int64(n), rest[n:]
		if b.size%BlockSize == 0 {
			b.whole = bucketio.JoinCRC32C(b.whole, b.block, BlockSize)
			b.blocks, b.block = binary.BigEndian.AppendUint32(b.blocks, b.block), 0
		}
	}
}

// Abort notes a transaction that began in the extent and was aborted in it.
func (b *Builder) Abort(producerID, first, marker int64) {
	b.aborted = appendTriple(b.aborted, producerID, first, marker)
}

// Size is the number of bytes added.
func (b *Builder) Size() int64 { return b.size }

// CRC is the CRC32C of all the bytes added.
func (b *Builder) CRC() uint32 { return bucketio.JoinCRC32C(b.whole, b.block, b.size%BlockSize) }

// Index returns the index of at least one batch.
func (b *Builder) Index() (*Index, error) {
	be := binary.BigEndian
	data := make([]byte, 0, headerSize+len(b.entries)*entrySize+len(b.blocks)+len(b.aborted)+2*crcSize)
	data = append(data, magic...)
	data = be.AppendUint16(data, manifest.Version)
	data = be.AppendUint16(data, 0) // flags, for block compression and encryption
	data = be.AppendUint32(data, BlockSize)
	data = be.AppendUint64(data, uint64(b.size))
	data = be.AppendUint32(data, uint32(len(b.entries)))
	data = be.AppendUint32(data, uint32(len(b.aborted)/abortedSize))
	for _, e := range b.entries {
		data = appendTriple(data, e.Offset, e.Position, e.MaxTimestamp)
	}
	data = append(data, b.blocks...)
	if b.size%BlockSize != 0 {
		data = be.AppendUint32(data, b.block)
	}
	data = append(data, b.aborted...)
	return Parse(be.AppendUint32(data, manifest.Checksum(data)))
}
