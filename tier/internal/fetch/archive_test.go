package fetch

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/bucketio"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// tb is what testing and rapid have in common.
type tb interface {
	Helper()
	Fatalf(string, ...any)
	Errorf(string, ...any)
	Cleanup(func())
	Context() context.Context
}

func must(t tb, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// world is one archived partition. It is written directly, and read through a
// bucket that counts and fails.
type world struct {
	t       tb
	memory  *buckettest.Memory
	writer  archive.Partition
	watched archive.Partition
	head    archive.Head

	mu           sync.Mutex
	gets         []intercept.Call
	active, peak int
	faults       faults
}

type faults struct {
	latency time.Duration
	// refuse fails a request, and body replaces what it yields.
	refuse func(intercept.Call) error
	body   func(intercept.Call, []byte) io.Reader
}

func newWorld(t tb, start int64) *world {
	w := &world{t: t, memory: buckettest.NewMemory()}
	id := archive.ID{Topic: "t", TopicID: logdir.NoTopicID}
	w.writer = archive.NewStore(w.memory, archive.Options{SingleWriter: true}).Partition(id)
	w.watched = archive.NewStore(intercept.Bucket(bodies{w.memory, w}, w.watch), archive.Options{SingleWriter: true}).Partition(id)
	var err error
	w.head, err = w.writer.Create(t.Context(), w.writer.Initial(start))
	must(t, err)
	return w
}

func (w *world) inject(f faults) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.faults = f
}

func (w *world) watch(ctx context.Context, call intercept.Call, do func() error) error {
	w.mu.Lock()
	w.gets = append(w.gets, call)
	w.active++
	w.peak = max(w.peak, w.active)
	f := w.faults
	w.mu.Unlock()
	defer func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.active--
	}()
	if f.refuse != nil {
		if err := f.refuse(call); err != nil {
			return err
		}
	}
	// The answer is as of the request, and is slow to arrive.
	err := do()
	if f.latency > 0 {
		err = cmp.Or(archive.Sleep(ctx, f.latency), err)
	}
	return err
}

type bodies struct {
	bucket.Bucket
	world *world
}

func (b bodies) Get(ctx context.Context, key string, opts bucket.GetOptions) (*bucket.Object, error) {
	b.world.mu.Lock()
	body := b.world.faults.body
	b.world.mu.Unlock()
	if body == nil || !strings.HasSuffix(key, ".log") {
		return b.Bucket.Get(ctx, key, opts)
	}
	data, etag, err := bucketio.ReadAll(ctx, b.Bucket, key, opts, 1<<30)
	if err != nil {
		return nil, err
	}
	r := body(intercept.Call{Key: key, Offset: opts.Offset, Length: opts.Length}, data)
	return &bucket.Object{Body: io.NopCloser(r), Length: int64(len(data)), ETag: etag}, nil
}

func cutAfter(data []byte, n int64) io.Reader {
	return io.MultiReader(bytes.NewReader(data[:n]), iotest.ErrReader(io.EOF))
}

func covers(call intercept.Call, position int64) bool {
	return strings.HasSuffix(call.Key, ".log") && call.Offset <= position && position < call.Offset+call.Length
}

// requests returns the requests since its last call.
func (w *world) requests() []intercept.Call {
	w.mu.Lock()
	defer w.mu.Unlock()
	gets := w.gets
	w.gets = nil
	return gets
}

func count(calls []intercept.Call, suffix string) (n int, size int64) {
	for _, call := range calls {
		if strings.HasSuffix(call.Key, suffix) {
			n, size = n+1, size+call.Length
		}
	}
	return n, size
}

// expect checks the requests since the last look.
func (w *world) expect(manifests, indexes, logs int) {
	w.t.Helper()
	calls := w.requests()
	m, _ := count(calls, "manifest.json")
	i, _ := count(calls, ".idx")
	l, _ := count(calls, ".log")
	if m != manifests || i != indexes || l != logs {
		w.t.Fatalf("requests for the manifest, indexes and logs: got %d, %d, %d, want %d, %d, %d", m, i, l, manifests, indexes, logs)
	}
}

func (w *world) commit(change archive.Change) {
	w.t.Helper()
	var err error
	w.head, err = w.writer.Commit(w.t.Context(), w.head, change)
	must(w.t, err)
}

// upload stores batches as an extent of [base, end).
func (w *world) upload(base, end int64, batches []record.Batch, aborted ...record.AbortedTxn) manifest.Extent {
	e := manifest.Extent{Base: base, End: end, MinTimestamp: -1, MaxTimestamp: -1, Aborts: len(aborted)}
	if len(batches) == 0 {
		return e
	}
	var builder extent.Writer
	for _, b := range batches {
		builder.Add(b)
	}
	for _, txn := range aborted {
		builder.Abort(txn.ProducerID, txn.FirstOffset, txn.LastOffset)
	}
	x, err := builder.Finish(&e)
	must(w.t, err)
	e.Object = manifest.ObjectName(base, 0, archive.Unique())
	must(w.t, w.writer.Upload(w.t.Context(), &e, bytes.NewReader(slices.Concat(batches...)), x, extent.Packing{}))
	return e
}

func (w *world) add(extents ...manifest.Extent) {
	w.t.Helper()
	w.commit(func(m *manifest.Manifest, pages manifest.PageStore) error {
		return m.Add(w.t.Context(), pages, extents, nil)
	})
}

// grow adds extents of one-record batches, whose timestamps are their offsets.
func (w *world) grow(extents, batches, size int) (all []record.Batch) {
	var added []manifest.Extent
	for offset := w.head.Doc.End; len(added) < extents; {
		base, first := offset, len(all)
		for ; offset < base+int64(batches); offset++ {
			all = append(all, newBatch(w.t, offset, size, offset))
		}
		added = append(added, w.upload(base, offset, all[first:]))
	}
	w.add(added...)
	return all
}

// newBatch has a record for each timestamp, and size bytes of value.
func newBatch(t tb, offset int64, size int, timestamps ...int64) record.Batch {
	records := make([]record.Record, len(timestamps))
	for i, timestamp := range timestamps {
		records[i].Timestamp = timestamp
	}
	records[0].Value = bytes.Repeat([]byte{byte(offset), byte(offset >> 8), 1}, size/3)
	b, err := record.AppendBatch(nil, records, record.BatchOptions{BaseOffset: offset})
	must(t, err)
	return b
}

func roomy() Options {
	return Options{CacheBytes: 128 << 20, ReadAheadBytes: 48 << 20, RefreshInterval: time.Hour}
}

// open returns a reader whose budget must be whole again when the test ends.
func (w *world) open(opts Options) *Reader {
	f, err := New(opts)
	must(w.t, err)
	w.t.Cleanup(func() {
		f.Close()
		if f.budget.used != 0 || f.budget.windows != 0 {
			w.t.Errorf("%d windows still hold %d bytes", f.budget.windows, f.budget.used)
		}
	})
	return f.Open(w.watched, w.head, 0)
}

func (w *world) read(r *Reader, offset int64) record.Cursor {
	w.t.Helper()
	c, err := r.Read(w.t.Context(), offset)
	must(w.t, err)
	w.t.Cleanup(func() { _ = c.Close() })
	return c
}

func (w *world) yields(c record.Cursor, want ...record.Batch) {
	w.t.Helper()
	for _, batch := range want {
		if got, err := c.Next(w.t.Context()); err != nil || !bytes.Equal(got, batch) {
			w.t.Fatalf("want the batch at offset %d, got %d other bytes and %v", batch.BaseOffset(), len(got), err)
		}
	}
}

func (w *world) fails(c record.Cursor, want error) error {
	w.t.Helper()
	_, err := c.Next(w.t.Context())
	if !errors.Is(err, want) {
		w.t.Fatalf("got %v, want %v", err, want)
	}
	return err
}

// bubble runs a test on a fake clock, and fails it if a goroutine is left behind.
func bubble(t *testing.T, test func(*testing.T, *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newWorld(t, 0)) })
}
