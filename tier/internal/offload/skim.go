package offload

import (
	"github.com/tierlog/tierlog/engine/record"
)

// Below skimBatchBytes on average, a system call for each batch costs more than a read of them all.
// That is decided after skimSample batches.
const (
	skimBatchBytes = 4 << 10
	skimSample     = 16
)

// batchReader is what a scan needs of a record.Scanner.
type batchReader interface {
	Next() (record.Batch, error)
	Position() int64
}

// skimmer is a batchReader that returns only the header of an ordinary batch, so that the upload is the
// one read of its records. The index derives each block's checksum from the CRCs in those headers. When
// the upload compares a block with it, that checks the batches' own CRCs as well.
//
// A mismatch fails the upload with logdir.ErrChanged, and the next attempt reads every batch to find the cause.
type skimmer struct {
	scan                   *scan
	start, position, limit int64
	batches                int64
	buffer                 []byte
	// rest takes over at small batches, and at anything that is not a whole batch, which it explains.
	rest *record.Scanner
}

func (k *skimmer) Position() int64 {
	if k.rest != nil {
		return k.rest.Position()
	}
	return k.position
}

func (k *skimmer) Next() (record.Batch, error) {
	if k.rest == nil {
		if batch, ok := k.skim(); ok {
			k.position, k.batches = k.position+int64(batch.Size()), k.batches+1
			return batch, nil
		}
		k.rest = record.NewScanner(k.scan.segment.Path(), k.scan.segment, k.position, k.limit)
	}
	return k.rest.Next()
}

func (k *skimmer) skim() (_ record.Batch, ok bool) {
	if k.batches >= skimSample && (k.position-k.start)/k.batches < skimBatchBytes {
		return nil, false
	}
	header, ok := k.read(record.HeaderSize)
	if !ok {
		return nil, false
	}
	size, err := record.BatchSize(header)
	if err != nil || int64(size) > k.limit-k.position {
		return nil, false
	}
	if k.needsOnlyHeader(header) {
		return header, true
	}
	whole, ok := k.read(size)
	batch, err := record.ParseBatch(whole)
	return batch, ok && err == nil
}

func (k *skimmer) read(size int) (_ record.Batch, ok bool) {
	if len(k.buffer) < size {
		k.buffer = make([]byte, size)
	}
	n, _ := k.scan.segment.ReadAt(k.buffer[:size], k.position)
	return k.buffer[:n], n == size
}

// needsOnlyHeader accepts only a batch that the scan will add, and so upload, or else leave to the next
// extent. It accepts no header that record.ParseBatch refuses.
func (k *skimmer) needsOnlyHeader(header record.Batch) bool {
	s, base, next := k.scan, header.BaseOffset(), header.NextOffset()
	return !header.Control() && header.Codec() <= record.Zstd && header.LeaderEpoch() >= -1 &&
		base == s.extent.End && next > base && next-base == int64(header.Count()) &&
		next <= min(s.piece.to, s.replica.state.HighWatermark) && s.index.FitsInBlock(header.Size())
}
