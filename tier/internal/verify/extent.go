package verify

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/index"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// check records an extent's faults in o. An error is the store's.
func (j *job) check(ctx context.Context, o *object, epochs []manifest.Epoch) (err error) {
	var x *index.Index
	o.log = j.checkSize(j.p.LogKey(o.Object), o.Size)
	o.index = j.checkSize(j.p.IndexKey(o.Object), o.IndexSize)
	if o.index == nil {
		x, err = j.loadIndex(ctx, o.Extent)
		o.index = faultOf(err)
		if err != nil && o.index == nil {
			return err
		}
	}
	c := j.replica.comparison(o.current, epochs)
	// The repair of an index must know whether the batches are sound.
	if o.log != nil || !j.deep && c == nil && o.index == nil {
		return nil //nolint:nilerr // The fault is recorded in o.
	}
	err = j.readAll(ctx, o.Extent, x, func(b record.Batch) { c.add(ctx, b) })
	c.close()
	o.log = faultOf(err)
	if o.log != nil {
		return nil //nolint:nilerr // The fault is recorded in o.
	}
	if err != nil {
		return err
	}
	o.read = o.Size
	if c != nil {
		o.compared, o.mismatch, o.replicaErr = c.compared, c.mismatch, c.err
	}
	return nil
}

func (j *job) checkSize(key string, want int64) error {
	size, ok := j.sizes[key]
	switch {
	case !ok:
		return errMissing
	case size != want:
		return fmt.Errorf("it has %d bytes, and the manifest says %d", size, want)
	}
	return nil
}

// loadIndex goes by the manifest's checksum first, so that a damaged version
// field does not pass for a newer format.
func (j *job) loadIndex(ctx context.Context, e manifest.Extent) (*index.Index, error) {
	x, _, err := archive.Load(ctx, j.store, j.p.IndexKey(e.Object), bucket.GetOptions{}, min(e.IndexSize, index.MaxSize), func(data []byte) (*index.Index, error) {
		if manifest.Checksum(data[:max(len(data)-crc32.Size, 0)]) != e.IndexCRC {
			return nil, errChecksum
		}
		x, err := index.Parse(data)
		if err == nil && (x.Size() != e.Size || len(x.Aborted()) != e.Aborts) {
			return nil, errors.New("it does not describe the manifest's extent")
		}
		return x, err
	})
	return x, err
}

// readAll checks every byte of a .log, and shows each batch to visit. x is nil
// if the index is damaged.
func (j *job) readAll(ctx context.Context, e manifest.Extent, x *index.Index, visit func(record.Batch)) error {
	key := j.p.LogKey(e.Object)
	r := j.p.OpenLog(ctx, e.Object, e.Size, x)
	if x == nil {
		// A batch's length must be vouched for before it sizes a buffer.
		if err := j.checkWhole(ctx, e); err != nil {
			return err
		}
	}
	var built index.Builder
	next, records, newest := int64(0), int64(0), record.NoTimestamp
	for batches := record.NewScanner(key, r, 0, e.Size); ; {
		position := batches.Position()
		b, err := batches.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		if b.BaseOffset() < next || !e.Cleaned && b.BaseOffset() > max(next, e.Base) {
			return &record.CorruptError{File: key, Position: position, Err: fmt.Errorf("offset %d is out of order", b.BaseOffset())}
		}
		next, newest = b.NextOffset(), max(newest, b.MaxTimestamp())
		if !b.Control() {
			records += int64(b.Count())
		}
		built.Add(b)
		visit(b)
	}
	switch {
	case built.Size() != e.Size || built.CRC() != e.CRC:
		return archive.Damaged(key, errChecksum)
	case next < e.End && !e.Cleaned, records != e.Records, newest != e.MaxTimestamp:
		return archive.Damaged(key, errors.New("its offsets, records or timestamps are not those in the manifest"))
	case x == nil:
		return nil
	}
	for _, txn := range x.Aborted() {
		built.Abort(txn.ProducerID, txn.FirstOffset, txn.LastOffset)
	}
	if again, err := built.Index(); err != nil || again.Checksum() != x.Checksum() {
		return archive.Damaged(key, errors.New("its batches do not lie where the index says"))
	}
	return nil
}

var errChecksum = errors.New("its checksum is not the manifest's")

// checkWhole reads a .log that has no index. Bytes that seem damaged are fetched
// once more: the network may be at fault.
func (j *job) checkWhole(ctx context.Context, e manifest.Extent) error {
	for range 2 {
		sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
		r := j.p.OpenLog(ctx, e.Object, e.Size, nil)
		if _, err := io.Copy(sum, io.NewSectionReader(r, 0, e.Size)); err != nil || sum.Sum32() == e.CRC {
			return err
		}
	}
	return archive.Damaged(j.p.LogKey(e.Object), errChecksum)
}
