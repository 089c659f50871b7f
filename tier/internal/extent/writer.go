package extent

import (
	"encoding/binary"
	"hash/crc32"
	"slices"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/bucketio"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// The index has an entry every entryInterval bytes, and one for each batch over largeBatch, so
// that reading a small record never fetches a large neighbour.
const (
	entryInterval = 64 << 10
	largeBatch    = 128 << 10
)

// A batch's CRC is stored at posBatchCRC, and covers all that follows it. For a batch below
// derivedFrom bytes, it is quicker to checksum that again than to derive the block's checksum from it.
const (
	posBatchCRC = 17
	derivedFrom = 2 << 10
)

// Writer computes the index and the statistics of the batches that are added to it.
// It does not keep the batches. Its zero value is ready to use.
type Writer struct {
	entries []Entry
	blocks  []byte
	aborted []byte
	size    int64
	block   uint32 // the CRC32C of the unfinished block
	// compressed counts the bytes of the unfinished block that a producer has compressed.
	compressed int
	hints      packingHints
	joiner     bucketio.Joiner

	records, minTimestamp, disorder int64
}

// FitsInBlock reports whether a next batch of that size would lie within one block.
func (w *Writer) FitsInBlock(size int) bool { return w.size%BlockSize+int64(size) <= BlockSize }

// Add takes the extent's next batch, or only its header if it FitsInBlock. It may trust the batch's CRC:
// if that is wrong, so is the block's checksum.
func (w *Writer) Add(batch record.Batch) {
	size := len(batch)
	if size == record.HeaderSize {
		size = batch.Size()
	}
	w.count(batch)
	last := len(w.entries) - 1
	if last < 0 || w.size-w.entries[last].Position >= entryInterval || size > largeBatch {
		entry := Entry{Offset: batch.BaseOffset(), Position: w.size, MaxTimestamp: record.NoTimestamp}
		if last >= 0 {
			entry.MaxTimestamp = w.entries[last].MaxTimestamp
		}
		w.entries = append(w.entries, entry)
		last++
	}
	w.entries[last].MaxTimestamp = max(w.entries[last].MaxTimestamp, batch.MaxTimestamp())

	table := crc32.MakeTable(crc32.Castagnoli)
	for done := 0; done < size; {
		n := min(size-done, int(BlockSize-w.size%BlockSize))
		if n == size && (size >= derivedFrom || len(batch) < size) {
			const covered = posBatchCRC + crcSize
			w.block = w.joiner.Join(crc32.Update(w.block, table, batch[:covered]), binary.BigEndian.Uint32(batch[posBatchCRC:]), size-covered)
		} else {
			w.block = crc32.Update(w.block, table, batch[done:done+n])
		}
		w.size, done = w.size+int64(n), done+n
		if batch.Codec() != record.None {
			w.compressed += max(min(n, done-record.HeaderSize), 0)
		}
		if w.size%BlockSize == 0 {
			w.blocks, w.block = binary.BigEndian.AppendUint32(w.blocks, w.block), 0
			w.hints.compressedByProducer, w.compressed = append(w.hints.compressedByProducer, w.mostlyCompressed(BlockSize)), 0
		}
	}
	w.hints.end = batch.NextOffset()
}

// mostlyCompressed says that zstd could save a tenth of the unfinished block at most.
func (w *Writer) mostlyCompressed(blockSize int64) bool { return int64(w.compressed)*10 >= blockSize*9 }

func (w *Writer) count(batch record.Batch) {
	first := batch.BaseTimestamp()
	if _, horizon := batch.DeleteHorizon(); horizon || batch.LogAppendTime() {
		first = batch.MaxTimestamp() // the base timestamp is not a record's time
	}
	if w.size == 0 {
		w.minTimestamp = record.NoTimestamp
	}
	w.minTimestamp = record.EarlierTimestamp(w.minTimestamp, first)
	if !batch.Control() {
		w.records += int64(batch.Count())
	}
	if n := len(w.entries); n > 0 && !batch.Control() && batch.Count() > 0 && batch.MaxTimestamp() >= 0 {
		w.disorder = max(w.disorder, w.entries[n-1].MaxTimestamp-max(first, 0))
	}
}

// Abort notes a transaction that began in the extent and was aborted in it.
func (w *Writer) Abort(producerID, first, marker int64) {
	w.aborted = appendTriple(w.aborted, producerID, first, marker)
}

// Size is the number of bytes added.
func (w *Writer) Size() int64 { return w.size }

// Finish returns the index of the batches as a raw .log, and sets e's sizes, checksums, counts and timestamps.
// It fails if no batch was added.
func (w *Writer) Finish(e *manifest.Extent) (*Index, error) {
	data := w.encodeIndex()
	x, err := ParseIndex(binary.BigEndian.AppendUint32(data, manifest.Checksum(data)))
	if err != nil {
		return nil, err
	}
	x.packingHints = w.hints
	if last := w.size % BlockSize; last != 0 {
		x.compressedByProducer = append(slices.Clip(x.compressedByProducer), w.mostlyCompressed(last))
	}
	x.Describe(e)
	e.Disorder = new(w.disorder)
	e.Records, e.MinTimestamp, e.MaxTimestamp = w.records, w.minTimestamp, x.Entry(x.Len()-1).MaxTimestamp
	return x, nil
}

// encodeIndex returns the index without its final checksum.
func (w *Writer) encodeIndex() []byte {
	be := binary.BigEndian
	data := make([]byte, 0, headerSize+len(w.entries)*entrySize+len(w.blocks)+len(w.aborted)+2*crcSize)
	data = append(data, magic...)
	data = be.AppendUint16(data, manifest.FirstVersion)
	data = be.AppendUint16(data, 0) // flags
	data = be.AppendUint32(data, BlockSize)
	data = be.AppendUint64(data, uint64(w.size))
	data = be.AppendUint32(data, uint32(len(w.entries)))
	data = be.AppendUint32(data, uint32(len(w.aborted)/abortedSize))
	for _, e := range w.entries {
		data = appendTriple(data, e.Offset, e.Position, e.MaxTimestamp)
	}
	data = append(data, w.blocks...)
	if w.size%BlockSize != 0 {
		data = be.AppendUint32(data, w.block)
	}
	return append(data, w.aborted...)
}

// Compacted reports whether a batch shows that the cleaner has changed it.
func Compacted(batch record.Batch) bool {
	_, horizon := batch.DeleteHorizon()
	return horizon || int64(batch.Count()) < batch.NextOffset()-batch.BaseOffset()
}
