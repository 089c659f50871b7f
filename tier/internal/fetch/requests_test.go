package fetch

import (
	"bytes"
	"context"
	"errors"
	"io"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/extent"
)

func TestAColdReadTakesAnIndexAndOneRangeAndAWarmOneNothing(t *testing.T) {
	for _, size := range []int{25_000, 900_000} {
		bubble(t, func(t *testing.T, w *world) {
			for offset, batch := range w.grow(1, 1+1_000_000/size, size) {
				r := w.open(roomy())
				w.yields(w.read(r, int64(offset)), batch)
				synctest.Wait()
				if _, moved := count(w.gets, ".log"); moved > int64(size)+512<<10 {
					t.Errorf("offset %d moved %d bytes", offset, moved)
				}
				w.expect(0, 1, 1)
				w.yields(w.read(r, int64(offset)), batch)
				w.expect(0, 0, 0)
				if s := r.fetcher.Stats(); s.CacheHits < 2 || s.CacheHits != s.CacheMisses {
					t.Errorf("stats %+v", s)
				}
				r.fetcher.Close()
			}
		})
	}
}

func TestAHundredReadersOfAColdBatchShareItsRequest(t *testing.T) {
	for _, size := range []int{100, 600_000} {
		bubble(t, func(t *testing.T, w *world) {
			want := w.grow(1, 3, size)[1]
			w.inject(faults{latency: time.Second})
			r := w.open(roomy())
			var readers sync.WaitGroup
			for range 100 {
				c := w.read(r, 1)
				readers.Go(func() {
					if got, err := c.Next(t.Context()); err != nil || !bytes.Equal(got, want) {
						t.Errorf("got %d bytes, %v", len(got), err)
					}
				})
			}
			readers.Wait()
			w.expect(0, 1, 1)
		})
	}
}

func TestAScanOverlapsItsRequestsFetchesNothingTwiceAndIsThenWarm(t *testing.T) {
	for name, shape := range map[string]struct{ extents, batches int }{"one extent": {1, 1024}, "1 MiB": {24, 64}, "16 KiB": {300, 1}} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, w *world) {
				batches := w.grow(shape.extents, shape.batches, 16<<10)
				w.inject(faults{latency: time.Second})
				r, began := w.open(roomy()), time.Now()
				w.yields(w.read(r, 0), batches...)
				calls, trips := w.requests(), int(time.Since(began)/time.Second)
				if _, moved := count(calls, ".log"); moved != w.head.Doc.Summary().Size {
					t.Errorf("moved %d bytes of %d", moved, w.head.Doc.Summary().Size)
				}
				if w.peak < 8 || w.peak > 2*maxRequests+2 || trips > len(calls)/3 {
					t.Errorf("%d requests, up to %d at once, in %d round trips", len(calls), w.peak, trips)
				}
				w.yields(w.read(r, 0), batches...)
				w.expect(0, 0, 0)
			})
		})
	}
}

func TestAConsumerThatStopsSoonWastesLittle(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		batches := w.grow(1, 256, 16<<10)
		w.yields(w.read(w.open(roomy()), 0), batches[:20]...)
		synctest.Wait()
		if _, moved := count(w.requests(), ".log"); moved > 1<<20 {
			t.Errorf("moved %d bytes", moved)
		}
	})
}

func TestAScanOfTenTimesTheCacheLeavesHotIndexesAndBlocks(t *testing.T) {
	const cacheBytes, batchBytes = 4 << 20, 16 << 10
	for name, perExtent := range map[string]int{"one extent": 10 * cacheBytes / batchBytes, "1 MiB": 64, "64 KiB": 4} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(_ *testing.T, w *world) {
				hot := w.grow(6, 16, batchBytes)
				cold := w.grow(10*cacheBytes/batchBytes/perExtent, perExtent, batchBytes)
				opts := roomy()
				opts.CacheBytes = cacheBytes
				r := w.open(opts)
				readHot := func() {
					for i := 0; i < len(hot); i += 16 {
						w.yields(w.read(r, hot[i].BaseOffset()), hot[i])
					}
				}
				readHot()
				w.yields(w.read(r, cold[0].BaseOffset()), cold...)
				w.requests()
				readHot()
				w.expect(0, 0, 0)
			})
		})
	}
}

func TestANearStoreGetsFewLargeRequestsAndAFarOneMany(t *testing.T) {
	for latency, want := range map[time.Duration]struct{ peak, largest int64 }{time.Millisecond: {4, 16 << 20}, 30 * time.Millisecond: {20, 14 * extent.BlockSize}} {
		bubble(t, func(t *testing.T, w *world) {
			batches := w.grow(1, 1600, 64<<10)
			w.inject(faults{latency: latency})
			opts := roomy()
			opts.ReadAheadBytes = 96 << 20
			w.yields(w.read(w.open(opts), 0), batches...)
			var largest int64
			for _, call := range w.requests() {
				largest = max(largest, call.Length)
			}
			if largest != want.largest || int64(w.peak) < want.peak || w.peak > maxRequests {
				t.Errorf("at %v: %d requests at once, of up to %d bytes; want %+v", latency, w.peak, largest, want)
			}
		})
	}
}

func TestOnlyAFastCursorUsesTheBurst(t *testing.T) {
	const ordinary = 8 << 20
	for pause, fast := range map[time.Duration]bool{0: true, 10 * time.Millisecond: false} {
		bubble(t, func(t *testing.T, w *world) {
			batches := w.grow(1, 800, 64<<10)
			w.inject(faults{latency: 30 * time.Millisecond})
			r := w.open(Options{ReadAheadBytes: ordinary, BurstBytes: 2 * ordinary, RefreshInterval: time.Hour})
			c := w.read(r, 0)
			var most int64
			for _, batch := range batches {
				time.Sleep(pause)
				w.yields(c, batch)
				most = max(most, r.fetcher.budget.used+r.fetcher.burst.used)
			}
			must(t, c.Close())
			if most > ordinary != fast || most > 3*ordinary || r.fetcher.burst.used != 0 {
				t.Errorf("with %v for each batch it held up to %d bytes, and %d of the burst after Close", pause, most, r.fetcher.burst.used)
			}
		})
	}
}

func TestAStreamOfShortReadsNeverWaitsForTheManifest(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		batches := w.grow(1, 1, 1<<10)
		opts := roomy()
		opts.RefreshInterval = time.Second
		r := w.open(opts)
		w.yields(w.read(r, 0), batches...)
		w.inject(faults{latency: 30 * time.Millisecond})
		w.requests()
		for range 100 {
			time.Sleep(100 * time.Millisecond)
			began := time.Now()
			_, err := r.Offsets(t.Context())
			must(t, err)
			w.yields(w.read(r, 0), batches...)
			if time.Since(began) > 0 {
				t.Fatalf("a warm read took %v", time.Since(began))
			}
		}
		w.expect(12, 0, 0) // one each 800 ms
	})
}

func TestImpatientCallsPickUpTheSameRequests(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		batches := w.grow(3, 10, 100_000)
		w.inject(faults{latency: time.Second})
		c, timeouts := w.read(w.open(roomy()), 0), 0
		for len(batches) > 0 && timeouts < 1000 {
			ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
			got, err := c.Next(ctx)
			cancel()
			if errors.Is(err, context.DeadlineExceeded) {
				timeouts++
				continue
			}
			if err != nil || !bytes.Equal(got, batches[0]) {
				t.Fatalf("at offset %d: %v", batches[0].BaseOffset(), err)
			}
			batches = batches[1:]
		}
		if _, moved := count(w.requests(), ".log"); moved != w.head.Doc.Summary().Size || timeouts == 0 || len(batches) > 0 {
			t.Errorf("moved %d bytes of %d, with %d time-outs", moved, w.head.Doc.Summary().Size, timeouts)
		}
	})
}

func TestPausedCursorsLeaveBudgetForOthersAndNeverBlockThem(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		batches := w.grow(1, 128, 64<<10)
		r := w.open(Options{ReadAheadBytes: 4 << 20, RefreshInterval: time.Hour})
		var held []int64
		var total int64
		for range 8 {
			c := w.read(r, 0)
			w.yields(c, batches[:64]...)
			held = append(held, c.(*cursor).ahead.held)
			total += held[len(held)-1]
		}
		if total > 4<<20 || total != r.fetcher.budget.used || held[0] < 2<<20 || held[1] == 0 || held[7] != 0 {
			t.Errorf("the windows hold %v, and the budget counts %d", held, r.fetcher.budget.used)
		}
	})
}

func TestAScanAllocatesNothingPerBatch(t *testing.T) {
	w := newWorld(t, 0)
	n := len(w.grow(1, 30_000, 60))
	c := w.read(w.open(roomy()), 0)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for range n {
		_, err := c.Next(t.Context())
		must(t, err)
	}
	runtime.ReadMemStats(&after)
	if allocations := after.Mallocs - before.Mallocs; allocations > uint64(n/20) {
		t.Errorf("%d allocations for %d batches", allocations, n)
	}
}

func TestSeekTimeOpensOnlyExtentsThatReachTheTime(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		w.add(w.upload(0, 1, []record.Batch{newBatch(t, 0, 0, 0), newBatch(t, 1, 0, 500)}))
		w.grow(20, 5, 100)
		r := w.open(roomy())
		if got, ok, err := r.SeekTime(t.Context(), 77); err != nil || !ok || got != (record.TimeOffset{Offset: 77, Timestamp: 77}) {
			t.Fatalf("got %+v, %v, %v", got, ok, err)
		}
		w.expect(0, 2, 2)
	})
}

func TestClosingEndsRequestsInFlight(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		batches := w.grow(4, 20, 64<<10)
		r := w.open(roomy())
		w.inject(faults{latency: time.Second})
		first, second := w.read(r, 0), w.read(r, 40)
		w.yields(first, batches[:10]...)
		began := time.Now()
		must(t, first.Close())
		_ = w.fails(first, errCursorClosed)
		if used := r.fetcher.budget.used; used != 0 || time.Since(began) > 0 {
			t.Errorf("Close took %v and left %d bytes", time.Since(began), used)
		}

		w.yields(second, batches[40:50]...)
		waited := make(chan error)
		go func() { waited <- r.Wait(t.Context(), 1000) }()
		synctest.Wait()
		r.fetcher.Close()
		if err := <-waited; err == nil || w.active != 0 {
			t.Errorf("Wait gave %v, and %d requests are left", err, w.active)
		}
		var err error
		for err == nil {
			_, err = second.Next(t.Context())
		}
		if errors.Is(err, io.EOF) {
			t.Error("a closed archive reads as the end")
		}
	})
}
