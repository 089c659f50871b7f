package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/engine/internal/segment"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/testenv"
)

// modelEntry is a record or a marker.
type modelEntry struct {
	offset, timestamp int64
	key, value        string // empty for null
	producer          int64  // -1 outside a transaction
	marker            record.Marker
}

// model is a log as a plain slice. It keeps the entries below start, since a
// transaction may have begun there.
type model struct {
	entries    []modelEntry
	start, end int64
}

// outcome is the marker that ends the transaction of entry i.
func (m model) outcome(i int) record.Marker {
	if m.entries[i].producer < 0 {
		return record.Commit
	}
	for _, e := range m.entries[i:] {
		if e.producer == m.entries[i].producer && e.marker != record.NoMarker {
			return e.marker
		}
	}
	return record.NoMarker
}

func (m model) stable() int64 {
	for i, e := range m.entries {
		if m.outcome(i) == record.NoMarker {
			return max(e.offset, m.start)
		}
	}
	return m.end
}

func (m model) between(from, to int64) []modelEntry {
	return slices.DeleteFunc(slices.Clone(m.entries), func(e modelEntry) bool { return e.offset < from || e.offset >= to })
}

// workload does the same random things to a Log and to a model.
type workload struct {
	t    *testing.T
	ctx  context.Context
	rng  *rand.Rand
	disk *memFS
	opts Options
	log  *Log
	// A step changes want before it touches the log, so one that fails leaves
	// the log somewhere between before and want.
	before, want model
	durable      int64 // the log has promised to keep the offsets below it
	settled      int64 // compaction or deletion has relied on the offsets below it
	cleanedTo    int64
	batchEnd     map[int64]int64
	horizon      map[int64]time.Time
	spent        map[int64]bool // markers that may go
	codecs       []record.Codec
	encoder      record.Encoder
	serial       int
}

func newWorkload(t *testing.T, seed uint64, opts Options, codecs ...record.Codec) *workload {
	return &workload{
		t: t, ctx: t.Context(), rng: rand.New(rand.NewPCG(seed, 0)), disk: newMemFS(), opts: opts, codecs: codecs,
		batchEnd: map[int64]int64{}, horizon: map[int64]time.Time{}, spent: map[int64]bool{},
	}
}

func (w *workload) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *workload) open() (err error) {
	w.opts.fs, w.opts.SegmentBytes, w.opts.IndexIntervalBytes = w.disk, 400, 100
	w.log, err = Open(w.ctx, "/logs", "model", 0, w.opts)
	return err
}

// step runs the operation that a letter names.
func (w *workload) step(op rune) error {
	w.before, w.want.entries = w.want, slices.Clone(w.want.entries)
	switch op {
	case 'a':
		return w.appendRecords(-1)
	case 'x':
		return w.appendRecords(w.rng.Int64N(2))
	case 'C':
		return w.endTransactions(record.Commit)
	case 'A':
		return w.endTransactions(record.Abort)
	case 'r':
		return w.promise(w.log.Roll(w.ctx))
	case 's':
		return w.promise(w.log.Sync(w.ctx))
	case 'k':
		return w.compact()
	case 'd', 'n':
		return w.delete(op == 'n')
	case 't':
		return w.truncate()
	case 'o':
		if err := w.promise(w.log.Close()); err != nil {
			return err
		}
		return w.open()
	}
	panic("unknown step " + string(op))
}

func (w *workload) promise(err error) error {
	if err == nil {
		w.durable = w.want.end
	}
	return err
}

func (w *workload) acknowledge(_ int64, err error) error {
	if w.opts.Sync == SyncAlways {
		return w.promise(err)
	}
	return err
}

func (w *workload) add(e modelEntry, batchEnd int64) modelEntry {
	e.offset, e.timestamp = w.want.end, 1000+10*w.want.end+w.rng.Int64N(100)
	w.want.entries, w.batchEnd[e.offset] = append(w.want.entries, e), batchEnd
	w.want.end++
	return e
}

func (w *workload) appendRecords(producer int64) error {
	records := make([]record.Record, 1+w.rng.IntN(4))
	end := w.want.end + int64(len(records))
	for i := range records {
		e, r := modelEntry{producer: producer}, &records[i]
		if w.rng.IntN(10) > 0 {
			r.Key = fmt.Append(nil, "k", w.rng.IntN(8))
		}
		w.serial++
		if w.rng.IntN(5) > 0 {
			r.Value = fmt.Append(nil, "v", w.serial)
		}
		e.key, e.value = string(r.Key), string(r.Value)
		r.Timestamp = w.add(e, end).timestamp
	}
	opts := record.BatchOptions{Codec: w.codecs[w.rng.IntN(len(w.codecs))]}
	if producer >= 0 {
		opts.Producer, opts.Transactional = &record.Producer{ID: producer}, true
	} else if opts.Codec == record.None {
		return w.acknowledge(w.log.Append(w.ctx, records...))
	}
	batch, err := w.encoder.AppendBatch(nil, records, opts)
	w.must(err)
	return w.acknowledge(w.log.AppendBatches(w.ctx, batch))
}

// endTransactions ends the oldest open transaction, and perhaps the other.
func (w *workload) endTransactions(marker record.Marker) error {
	var batches []byte
	for i, e := range w.want.entries {
		if w.want.outcome(i) == record.NoMarker && (batches == nil || w.rng.IntN(3) == 0) {
			e = w.add(modelEntry{producer: e.producer, marker: marker}, w.want.end+1)
			batches = record.AppendMarker(batches, marker, e.timestamp, record.BatchOptions{Producer: &record.Producer{ID: e.producer}})
		}
	}
	if batches == nil {
		return nil
	}
	return w.acknowledge(w.log.AppendBatches(w.ctx, batches))
}

// bases returns where the segments begin, which the model leaves to the log.
func (w *workload) bases() (bases []int64) {
	names, _ := w.disk.List(w.log.Path())
	for _, name := range names {
		if base, suffix, _ := segment.ParseFileName(name); suffix == segment.Log {
			bases = append(bases, base)
		}
	}
	return bases
}

func (w *workload) compact() error {
	time.Sleep(40 * time.Millisecond)
	m := w.before
	opts := CompactOptions{TombstoneAge: 60 * time.Millisecond, MemoryBytes: []int64{0, 150}[w.rng.IntN(2)]}
	end := min(m.stable(), slices.Max(append(w.bases(), 0)))
	if w.rng.IntN(4) == 0 {
		opts.UpTo = 1 + w.rng.Int64N(m.end+1)
		end = min(end, opts.UpTo)
	}
	if end <= max(w.cleanedTo, m.start) {
		end = 0 // with nothing dirty, nothing expires
	}
	w.cleanedTo = max(w.cleanedTo, end)
	latest := map[string]int64{}
	for i, e := range m.entries {
		if e.offset < end && e.marker == record.NoMarker && m.outcome(i) == record.Commit {
			latest[e.key] = e.offset
		}
	}
	w.want.entries, w.settled = nil, m.end
	live := map[int64]bool{}
	for i, e := range m.entries {
		horizon, stamped := w.horizon[e.offset]
		switch {
		case e.offset >= end || e.offset < m.start:
		case e.marker != record.NoMarker:
			w.spent[e.offset], live[e.producer] = !live[e.producer], false
		case m.outcome(i) == record.Abort, e.key != "" && latest[e.key] > e.offset, stamped && time.Now().After(horizon):
			continue
		default:
			live[e.producer] = true
			if e.key != "" && e.value == "" && !stamped && w.batchEnd[e.offset] <= end {
				w.horizon[e.offset] = time.Now().Add(opts.TombstoneAge)
			}
		}
		w.want.entries = append(w.want.entries, e)
	}
	_, err := w.log.Compact(w.ctx, opts)
	return err
}

func (w *workload) delete(byRetention bool) error {
	offset := w.want.start + w.rng.Int64N((w.want.stable()-w.want.start)/2+1)
	w.settled = w.want.end
	if !byRetention {
		w.want.start = offset
		return w.log.DeleteBefore(w.ctx, offset)
	}
	for _, base := range w.bases() {
		if base <= offset {
			w.want.start = max(w.want.start, base)
		}
	}
	if offset == w.want.end {
		w.want.start = offset // the active segment goes too
	}
	return w.log.Retain(w.ctx, Retention{Age: time.Hour}, offset)
}

func (w *workload) truncate() error {
	recent := w.want.between(max(w.settled, w.want.end-12), w.want.end)
	if len(recent) == 0 {
		return nil
	}
	offset := w.batchEnd[recent[w.rng.IntN(len(recent))].offset]
	w.want.entries, w.want.end, w.durable = w.want.between(0, offset), offset, min(w.durable, offset)
	return w.log.Truncate(w.ctx, offset)
}

// stored returns every entry of the log from an offset on.
func (w *workload) stored(from int64) (entries []modelEntry) {
	cursor, err := w.log.Read(w.ctx, from)
	w.must(err)
	defer cursor.Close()
	var decoder record.Decoder
	for {
		b, err := cursor.Next(w.ctx)
		if errors.Is(err, io.EOF) {
			return entries
		}
		w.must(err)
		marker, err := b.Marker()
		w.must(err)
		for r, err := range decoder.Records(b) {
			if w.must(err); b.Control() {
				r.Key, r.Value = nil, nil
			}
			if r.Offset >= from {
				entries = append(entries, modelEntry{r.Offset, r.Timestamp, string(r.Key), string(r.Value), b.ProducerID(), marker})
			}
		}
	}
}

// check compares all that the log can be asked with the model.
func (w *workload) check(rng *rand.Rand) {
	m := &w.want
	offsets, err := w.log.Offsets(w.ctx)
	w.must(err)
	if want := (record.Offsets{Start: m.start, LastStable: m.stable(), HighWatermark: m.end, End: m.end}); offsets != want {
		w.t.Fatalf("offsets %+v, want %+v", offsets, want)
	}
	stored := w.stored(m.start)
	visible := slices.DeleteFunc(m.between(m.start, m.end), func(e modelEntry) bool { return w.spent[e.offset] && !slices.Contains(stored, e) })
	if !slices.Equal(stored, visible) {
		w.t.Fatalf("the log holds\n%v, want\n%v", stored, visible)
	}

	from := m.start + rng.Int64N(2)*rng.Int64N(m.end-m.start+1)
	for level, to := range []int64{record.ReadCommitted: m.stable(), record.ReadUncommitted: m.end} {
		isolation := record.Isolation(level)
		var got, want []int64
		for i, e := range m.entries {
			if from <= e.offset && e.offset < to && e.marker == record.NoMarker && (isolation == record.ReadUncommitted || m.outcome(i) == record.Commit) {
				want = append(want, e.offset)
			}
		}
		for r, err := range record.Records(w.ctx, w.log, from, record.ReadOptions{Isolation: isolation}) {
			w.must(err)
			got = append(got, r.Offset)
		}
		if !slices.Equal(got, want) {
			w.t.Fatalf("%v from %d gives\n%v, want\n%v", isolation, from, got, want)
		}
	}

	timestamp := 1000 + 10*from + rng.Int64N(150)
	i := slices.IndexFunc(visible, func(e modelEntry) bool { return e.timestamp >= timestamp })
	got, found, err := w.log.SeekTime(w.ctx, timestamp)
	if w.must(err); found != (i >= 0) || found && got != (record.TimeOffset{Offset: visible[i].offset, Timestamp: visible[i].timestamp}) {
		w.t.Fatalf("a seek to time %d gives %+v, %v; want entry %d of %v", timestamp, got, found, i, visible)
	}
}

func TestTheLogAgreesWithAPlainSlice(t *testing.T) {
	const mix = "aaaaaaaxxxxCCAArkkkdntso"
	for seed := range testenv.Size[uint64](4, 8) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorkload(t, seed, Options{Sync: SyncPolicy(seed % 3)}, record.None, record.Codec(1+seed%4))
				w.must(w.open())
				var steps []byte
				defer func() {
					if w.log != nil {
						_ = w.log.Close()
					}
					t.Logf("steps: %s", steps)
				}()
				for range 120 {
					steps = append(steps, mix[w.rng.IntN(len(mix))])
					w.must(w.step(rune(steps[len(steps)-1])))
					w.check(w.rng)
				}
			})
		})
	}
}
