package fetch

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/bucketio"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

func TestTheManifestIsRefreshedOnlyAtTheEdges(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		batches := w.grow(1, 3, 10)
		r := w.open(roomy())
		time.Sleep(time.Hour)
		c := w.read(r, 0)
		w.yields(c, batches...)
		w.expect(0, 1, 1)
		_ = w.fails(c, io.EOF)
		w.expect(1, 0, 0)

		batches = w.grow(1, 3, 10)
		_ = w.fails(c, io.EOF)
		w.expect(0, 0, 0)
		w.read(r, 5)
		w.expect(1, 0, 0)
		w.yields(c, batches...)
		for _, offset := range []int64{-1, 7} {
			if _, err := r.Read(t.Context(), offset); !errors.Is(err, record.ErrOutOfRange) {
				t.Errorf("offset %d: %v", offset, err)
			}
		}
		w.expect(2, 1, 1)

		w.grow(1, 1, 10)
		must(t, r.Wait(t.Context(), 6))
		w.expect(1, 0, 0)
		if got, err := r.MaxTimestamp(t.Context()); got != 6 || err != nil {
			t.Errorf("the greatest timestamp is %d, %v", got, err)
		}
	})
}

func TestCallersShareARefreshThatOutlivesTheFirst(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		r := w.open(roomy())
		w.grow(1, 3, 10)
		w.inject(faults{latency: time.Minute})
		time.Sleep(time.Hour)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := r.Offsets(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("got %v", err)
		}
		var callers sync.WaitGroup
		for range 20 {
			callers.Go(func() {
				if got, err := r.Offsets(t.Context()); err != nil || got != (record.Offsets{LastStable: 3, HighWatermark: 3, End: 3}) {
					t.Errorf("got %+v, %v", got, err)
				}
			})
		}
		callers.Wait()
		w.expect(1, 0, 0)
	})
}

func TestOutOfRangeDoesNotRestOnARefreshThatBeganEarlier(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		r := w.open(roomy())
		w.inject(faults{latency: time.Minute})
		go func() { _ = r.Refresh(t.Context()) }()
		synctest.Wait()
		batches := w.grow(1, 3, 10)
		w.yields(w.read(r, 2), batches[2])
	})
}

func TestAReaderNeverGoesBackToAnOlderManifest(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		old, err := w.head.Doc.Encode()
		must(t, err)
		w.grow(1, 3, 10)
		r := w.open(roomy())
		_, err = bucketio.PutBytes(t.Context(), w.memory, w.writer.ManifestKey(), old, bucket.PutOptions{})
		must(t, err)
		must(t, r.Refresh(t.Context()))
		if got, err := r.Offsets(t.Context()); err != nil || got.End != 3 {
			t.Errorf("got %+v, %v", got, err)
		}
		must(t, w.memory.Delete(t.Context(), w.writer.LogKey(w.head.Doc.Extents[0].Object)))
		_ = w.fails(w.read(r, 0), record.ErrCorrupt)
	})
}

func TestAMissingObjectIsExplainedByTheManifest(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		batches := w.grow(2, 3, 10)
		first := w.head.Doc.Extents[0]
		damaged, moved, seeking, pruned := w.open(roomy()), w.open(roomy()), w.open(roomy()), w.open(roomy())
		must(t, w.memory.Delete(t.Context(), w.writer.LogKey(first.Object)))

		_ = w.fails(w.read(damaged, 0), record.ErrCorrupt)
		if _, _, err := damaged.SeekTime(t.Context(), 0); !errors.Is(err, record.ErrCorrupt) {
			t.Errorf("got %v", err)
		}
		w.requests()
		_ = w.fails(w.read(damaged.fetcher.Pinned(w.watched, &w.head.Doc.History), 0), bucket.ErrNotFound)
		w.expect(0, 0, 1)

		again := w.upload(0, 3, batches[:3])
		w.commit(func(m *manifest.Manifest, _ manifest.PageStore) error { m.Extents[0] = again; return nil })
		w.yields(w.read(moved, 0), batches...)

		w.commit(func(m *manifest.Manifest, _ manifest.PageStore) error {
			m.Start, m.Floor, m.Extents = 3, 3, m.Extents[1:]
			return nil
		})
		_ = w.fails(w.read(pruned, 0), record.ErrOutOfRange)
		if got, ok, err := seeking.SeekTime(t.Context(), 0); err != nil || !ok || got.Offset != 3 {
			t.Errorf("got %+v, %v, %v", got, ok, err)
		}
	})
}

func TestACursorNeverSplicesTwoHistories(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		old := w.grow(3, 10, 60_000)
		r := w.open(roomy())
		below, at, past := w.read(r, 0), w.read(r, 0), w.read(r, 0)
		w.yields(below, old[:12]...)
		w.yields(at, old[:15]...)
		w.yields(past, old[:16]...)
		w.commit(func(m *manifest.Manifest, pages manifest.PageStore) error {
			return m.Supersede(t.Context(), pages, 15, nil, 1)
		})
		replaced := w.grow(2, 10, 50_000)
		must(t, r.Refresh(t.Context()))

		w.yields(below, slices.Concat(old[12:15], replaced)...)
		w.yields(at, replaced...)
		for range 2 {
			_ = w.fails(past, record.ErrOutOfRange)
		}
		kept := w.read(r.fetcher.Open(w.watched, w.head, 1), 0)
		w.yields(kept, old...)
		_ = w.fails(kept, io.EOF)
	})
}

func TestAbortedJoinsIndexesTheManifestAndGaps(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		inside := record.AbortedTxn{ProducerID: 1, FirstOffset: 3, LastOffset: 5}
		cutOff := record.AbortedTxn{ProducerID: 2, FirstOffset: 6, LastOffset: 10}
		later := record.AbortedTxn{ProducerID: 1, FirstOffset: 12, LastOffset: 13}
		crossing := record.AbortedTxn{ProducerID: 3, FirstOffset: 1, LastOffset: 15}
		cleaned := record.AbortedTxn{ProducerID: 5, FirstOffset: 8, LastOffset: 11, InDoubt: true}
		lost := record.AbortedTxn{ProducerID: 6, FirstOffset: 18, LastOffset: 19, InDoubt: true}
		second := w.upload(10, 20, []record.Batch{newBatch(t, 10, 0, 0)}, later)
		second.Txns = []manifest.Txn{
			{ProducerID: 3, First: 1, Last: 15, Outcome: manifest.Aborted},
			{ProducerID: 4, First: 2, Last: 16, Outcome: manifest.Committed},
			{ProducerID: 5, First: 8, Last: 11, Outcome: manifest.InDoubt},
		}
		w.add(w.upload(0, 10, []record.Batch{newBatch(t, 0, 0, 0)}, inside, cutOff), second)
		w.commit(func(m *manifest.Manifest, _ manifest.PageStore) error {
			m.Open = []manifest.OpenTxn{{ProducerID: 6, First: 18}}
			m.Skip(30)
			return nil
		})
		w.grow(1, 1, 0)
		for _, tc := range []struct {
			from, to int64
			indexes  int
			want     []record.AbortedTxn
		}{
			{0, 31, 2, []record.AbortedTxn{crossing, inside, cleaned, later, lost}},
			{0, 1, 1, nil},
			{0, 3, 1, []record.AbortedTxn{crossing}},
			{5, 10, 1, []record.AbortedTxn{crossing, inside, cleaned}},
			{19, 20, 1, []record.AbortedTxn{lost}},
			{20, 31, 0, nil},
			{4, 4, 0, nil},
		} {
			if got, err := w.open(roomy()).Aborted(t.Context(), tc.from, tc.to); err != nil || !slices.Equal(got, tc.want) {
				t.Errorf("[%d, %d): got %+v, %v, want %+v", tc.from, tc.to, got, err, tc.want)
			}
			w.expect(0, tc.indexes, 0)
		}
	})
}
