package engine

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"time"

	"github.com/tierlog/tierlog/engine/internal/segment"
	"github.com/tierlog/tierlog/engine/record"
)

// scratch is the pooled buffers that an append uses before it takes l.writing.
type scratch struct {
	encoder record.Encoder
	decoder record.Decoder
	records []record.Record
	data    []byte
}

// Append appends the records as one batch, and returns the offset of the first.
// Their own offsets are ignored, and a Timestamp of 0 means now. A batch past
// MaxBatchBytes is refused with record.ErrTooLarge.
//
// After an error the log is as it was, unless a sync has failed: the records
// may then appear when it is opened again. An append that has been written
// waits for its sync even if ctx is canceled.
func (l *Log) Append(ctx context.Context, records ...record.Record) (first int64, err error) {
	s := l.scratch.Get().(*scratch)
	defer l.scratch.Put(s)
	now := time.Now().UnixMilli()
	s.records = append(s.records[:0], records...)
	defer clear(s.records)
	for i := range s.records {
		switch r := &s.records[i]; {
		case r.Timestamp == 0:
			r.Timestamp = now
		case r.Timestamp < record.NoTimestamp:
			return 0, fmt.Errorf("record %d has timestamp %d: Kafka has no time before 1970", i, r.Timestamp)
		}
	}
	s.data, err = s.encoder.AppendBatch(s.data[:0], s.records, record.BatchOptions{Codec: l.opts.Codec})
	if err != nil {
		return 0, err
	}
	if err := l.checkSize(s.data); err != nil {
		return 0, err
	}
	return l.appendAndSync(ctx, s.data, l.assignOffsets)
}

// AppendBatches appends encoded batches, in any codec, and returns the offset of
// the first record. It gives them their offsets and leader epoch, in a copy. If
// one is malformed or too large, none is appended. Producers' sequence numbers
// are not checked. Errors are as for Append; a crash may keep only the first batches.
func (l *Log) AppendBatches(ctx context.Context, data []byte) (first int64, err error) {
	if len(data) == 0 {
		return 0, errors.New("there is no batch to append")
	}
	s := l.scratch.Get().(*scratch)
	defer l.scratch.Put(s)
	s.data = append(s.data[:0], data...)
	err = checkBatches(s.data, func(b record.Batch) error {
		if err := l.checkSize(b); err != nil {
			return err
		}
		return checkRecords(b, &s.decoder)
	})
	if err != nil {
		return 0, err
	}
	return l.appendAndSync(ctx, s.data, l.assignOffsets)
}

// AppendAsFollower appends a leader's batches as they are, with their offsets
// and epochs. It checks their CRCs and their order. Offsets may be skipped and
// batches empty, as after compaction. Errors are as for AppendBatches.
func (l *Log) AppendAsFollower(ctx context.Context, data []byte) error {
	if err := checkBatches(data, func(record.Batch) error { return nil }); err != nil {
		return err
	}
	_, err := l.appendAndSync(ctx, data, l.saveLeaderEpochs)
	return err
}

func checkBatches(data []byte, check func(record.Batch) error) error {
	for pos := 0; pos < len(data); {
		b, err := record.ParseBatch(data[pos:])
		if err == nil {
			_, err = b.Marker()
		}
		if err == nil {
			err = check(b)
		}
		if err != nil {
			return fmt.Errorf("nothing was appended, because of the batch at byte %d: %w", pos, err)
		}
		pos += len(b)
	}
	return nil
}

func (l *Log) checkSize(b record.Batch) error {
	if len(b) > l.opts.MaxBatchBytes {
		return fmt.Errorf("%w: it takes %d bytes, and MaxBatchBytes is %d", record.ErrTooLarge, len(b), l.opts.MaxBatchBytes)
	}
	return nil
}

func checkRecords(b record.Batch, decoder *record.Decoder) error {
	if span := b.NextOffset() - b.BaseOffset(); int64(b.Count()) != span {
		return fmt.Errorf("%w: it has %d records for %d offsets", record.ErrCorrupt, b.Count(), span)
	}
	if b.Transactional() && b.ProducerID() < 0 {
		return fmt.Errorf("%w: it is transactional, and has no producer id", record.ErrCorrupt)
	}
	newest := b.MaxTimestamp()
	for r, err := range decoder.Records(b) {
		if err != nil {
			return err
		}
		// Seeks by time and retention rely on the header's max timestamp.
		if r.Timestamp > newest {
			return fmt.Errorf("%w: a record has timestamp %d, but the header's greatest is %d", record.ErrCorrupt, r.Timestamp, newest)
		}
	}
	return nil
}

// eachBatch yields the batches of checked data.
func eachBatch(data []byte) iter.Seq[record.Batch] {
	return func(yield func(record.Batch) bool) {
		for len(data) > 0 {
			size := record.Batch(data).Size()
			if !yield(data[:size]) {
				return
			}
			data = data[size:]
		}
	}
}

// assignOffsets gives a leader's batches their offsets and epoch.
func (l *Log) assignOffsets(data []byte) error {
	next := l.index.End
	for b := range eachBatch(data) {
		if next > math.MaxInt64-int64(b.Count()) {
			return fmt.Errorf("%s has run out of offsets", l.path)
		}
		b.SetBaseOffset(next)
		b.SetLeaderEpoch(l.epochs[len(l.epochs)-1].Epoch)
		next = b.NextOffset()
	}
	return nil
}

// appendAndSync prepares and writes data with l.writing held, and waits for the
// sync without it, so that the next appends can join that sync.
func (l *Log) appendAndSync(ctx context.Context, data []byte, prepare func([]byte) error) (int64, error) {
	if err := l.lockWriting(ctx); err != nil {
		return 0, err
	}
	first, epochs := l.index.End, l.epochs
	err := prepare(data)
	if err == nil {
		err = l.write(data)
	}
	if err != nil && l.writable() == nil {
		if undoErr := l.saveEpochs(epochs); undoErr != nil {
			err = errors.Join(err, l.failWrites(undoErr))
		}
	}
	writes := l.writes
	l.writing.Unlock()
	if err == nil && l.opts.Sync == SyncAlways {
		err = l.syncTo(writes)
	}
	if err != nil {
		return 0, err
	}
	return first, nil
}

// write appends all of data or none, with one write to each segment.
func (l *Log) write(data []byte) error {
	now := time.Now()
	n := l.bytesThatFit(data, now)
	if n == len(data) {
		return l.writeActive(data, now)
	}
	// A roll syncs, and must not commit batches that a later failure would truncate.
	first := l.index.End
	l.setCeiling(first)
	err := l.writeActive(data[:n], now)
	for err == nil && n < len(data) {
		data = data[n:]
		err = l.roll(l.nextBase(data))
		if err == nil {
			n = l.bytesThatFit(data, now)
			err = l.writeActive(data[:n], now)
		}
	}
	if err != nil && l.index.End > first {
		if undoErr := l.truncate(first); undoErr != nil {
			return errors.Join(err, l.failWrites(undoErr))
		}
	}
	l.setCeiling(noCeiling)
	return err
}

// nextBase returns the base offset for a new segment whose first batch is b. A partition that
// Install is building has no cleaner checkpoint to explain a hole between segments, so there the
// segment begins at the log's end if it can.
func (l *Log) nextBase(b record.Batch) int64 {
	if l.dir.staging != "" && b.LastOffset()-l.index.End <= math.MaxInt32 {
		return l.index.End
	}
	return b.BaseOffset()
}

// bytesThatFit returns how many bytes of data fit in the active segment before it must roll.
func (l *Log) bytesThatFit(data []byte, now time.Time) (n int) {
	if l.activeIsTooOld(now) {
		return 0
	}
	x := l.index
	for b := range eachBatch(data) {
		if !l.fits(&x, b) {
			break
		}
		n += len(b)
		if n < len(data) {
			x.Add(b)
		}
	}
	return n
}

func (l *Log) fits(x *segment.Indexer, b record.Batch) bool {
	if b.LastOffset()-x.Base > math.MaxInt32 {
		return false
	}
	return x.Size == 0 || x.Size+int64(len(b)) <= l.opts.SegmentBytes && !x.Full(l.opts.IndexBytes)
}

func (l *Log) activeIsTooOld(now time.Time) bool {
	return l.index.Size > 0 && now.Sub(l.activeSince) > l.opts.SegmentAge
}

func (l *Log) writeActive(data []byte, now time.Time) error {
	if len(data) == 0 {
		return nil
	}
	if _, err := l.file.WriteAt(data, l.index.Size); err != nil {
		return errors.Join(err, l.undoWrite())
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.index.Size == 0 {
		l.activeSince = now
	}
	for b := range eachBatch(data) {
		l.index.Add(b)
		l.txns.apply(b, &l.index)
	}
	active := &l.segments[len(l.segments)-1]
	active.update(&l.index, now)
	l.size += int64(len(data))
	l.writes++
	l.acknowledge()
	return nil
}

// undoWrite syncs too, or a crash could bring back part of a refused write.
func (l *Log) undoWrite() error {
	if err := l.file.Truncate(l.index.Size); err != nil {
		return l.failWrites(err)
	}
	l.mu.Lock()
	l.writes++
	l.mu.Unlock()
	return l.syncTo(l.writes)
}
