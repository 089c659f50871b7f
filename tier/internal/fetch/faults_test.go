package fetch

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/bucketio"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// bothPaths runs a test whose fault lies in block 5, which a cursor from the
// given offset meets in its first fetch or in read-ahead. Batch 131 is the first
// to reach into it.
func bothPaths(t *testing.T, test func(t *testing.T, w *world, c record.Cursor, before, rest []record.Batch)) {
	for name, from := range map[string]int{"first fetch": 131, "read-ahead": 0} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, w *world) {
				batches := w.grow(1, 200, 9930)
				if size := len(batches[0]); 131*size >= faultAt || 132*size <= faultAt {
					t.Fatalf("batches of %d bytes do not fit the test", size)
				}
				test(t, w, w.read(w.open(roomy()), int64(from)), batches[from:131], batches[131:])
			})
		})
	}
}

const faultAt = 5 * extent.BlockSize

// spoil damages the first replies that hold the faulty block, and counts them all.
func spoil(w *world, times int64, damage func(data []byte, at int64) io.Reader) *atomic.Int64 {
	var seen atomic.Int64
	w.inject(faults{body: func(call intercept.Call, data []byte) io.Reader {
		if covers(call, faultAt) && seen.Add(1) <= times {
			return damage(data, faultAt-call.Offset+7)
		}
		return bytes.NewReader(data)
	}})
	return &seen
}

func flip(data []byte, at int64) io.Reader {
	data[at] ^= 1
	return bytes.NewReader(data)
}

func TestOneBadOrCutReplyIsFetchedAgain(t *testing.T) {
	for _, damage := range []func([]byte, int64) io.Reader{flip, cutAfter} {
		bothPaths(t, func(t *testing.T, w *world, c record.Cursor, before, rest []record.Batch) {
			seen := spoil(w, 1, damage)
			w.yields(c, slices.Concat(before, rest)...)
			if seen.Load() != 2 {
				t.Errorf("the block was fetched %d times", seen.Load())
			}
		})
	}
}

func TestABlockThatIsBadTwiceIsCorruptAndNotCached(t *testing.T) {
	bothPaths(t, func(t *testing.T, w *world, c record.Cursor, before, rest []record.Batch) {
		seen := spoil(w, 2, flip)
		w.yields(c, before...)
		damage, _ := errors.AsType[*record.CorruptError](w.fails(c, record.ErrCorrupt))
		if damage.File != w.writer.LogKey(w.head.Doc.Extents[0].Object) || damage.Position != faultAt || seen.Load() != 2 {
			t.Errorf("%v, after %d fetches", damage, seen.Load())
		}
		w.yields(c, rest...)
	})
}

func TestABodyThatIsCutTwiceIsNeitherTheEndNorDamage(t *testing.T) {
	bothPaths(t, func(t *testing.T, w *world, c record.Cursor, before, rest []record.Batch) {
		spoil(w, 2, func(data []byte, at int64) io.Reader { return cutAfter(data, at-7) })
		w.yields(c, before...)
		if err := w.fails(c, io.ErrUnexpectedEOF); errors.Is(err, io.EOF) || errors.Is(err, record.ErrCorrupt) {
			t.Errorf("got %v", err)
		}
		w.yields(c, rest...)
	})
}

func TestAShortObjectIsCorrupt(t *testing.T) {
	bothPaths(t, func(t *testing.T, w *world, c record.Cursor, before, _ []record.Batch) {
		key := w.writer.LogKey(w.head.Doc.Extents[0].Object)
		data, _, err := bucketio.ReadAll(t.Context(), w.memory, key, bucket.GetOptions{Length: faultAt + 100}, 1<<30)
		must(t, err)
		_, err = bucketio.PutBytes(t.Context(), w.memory, key, data, bucket.PutOptions{})
		must(t, err)
		w.yields(c, before...)
		_ = w.fails(c, record.ErrCorrupt)
	})
}

func TestABatchThatOutrunsItsObjectIsCorrupt(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		whole := newBatch(t, 0, 100, 0)
		w.add(w.upload(0, 2, []record.Batch{whole, newBatch(t, 1, 100, 0)[:90]}))
		c := w.read(w.open(roomy()), 0)
		w.yields(c, whole)
		_ = w.fails(c, record.ErrCorrupt)
	})
}

func TestAnOffsetInNoExtentAndNoGapIsCorrupt(t *testing.T) {
	bubble(t, func(_ *testing.T, w *world) {
		_ = w.fails(w.read(w.open(roomy()).fetcher.Pinned(w.watched, &manifest.History{End: 5}), 0), record.ErrCorrupt)
	})
}

func TestFailingEachRequestInTurnLosesNothing(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		batches := slices.Concat(w.grow(100, 1, 10), w.grow(2, 2, 150_000))
		down := errors.New("503")
		for n, reached := int64(1), true; reached; n++ {
			var calls atomic.Int64
			w.inject(faults{refuse: func(intercept.Call) error {
				if calls.Add(1) == n {
					return down
				}
				return nil
			}})
			r := w.open(roomy())
			c := w.read(r, 80)
			for _, want := range batches[80:] {
				got, err := c.Next(t.Context())
				if errors.Is(err, down) {
					got, err = c.Next(t.Context())
				}
				if err != nil || !bytes.Equal(got, want) {
					t.Fatalf("request %d failed, and offset %d gave %v", n, want.BaseOffset(), err)
				}
			}
			r.fetcher.Close()
			reached = calls.Load() >= n
		}
	})
}

func TestUnreachableIsNeverTheEndOrOutOfRange(t *testing.T) {
	for _, down := range []error{bucket.ErrDenied, io.EOF, fmt.Errorf("connection dropped: %w", io.EOF)} {
		bubble(t, func(t *testing.T, w *world) {
			w.grow(1, 3, 10)
			r, ctx := w.open(roomy()), t.Context()
			atStart, atEnd := w.read(r, 0), w.read(r, 3)
			w.inject(faults{refuse: func(intercept.Call) error { return down }})
			time.Sleep(time.Hour)
			errs := map[string]error{"Wait": r.Wait(ctx, 3), "Refresh": r.Refresh(ctx)}
			_, errs["Next"] = atStart.Next(ctx)
			_, errs["Next at the end"] = atEnd.Next(ctx)
			_, errs["Read"] = r.Read(ctx, 4)
			_, errs["Offsets"] = r.Offsets(ctx)
			_, errs["Aborted"] = r.Aborted(ctx, 0, 3)
			_, errs["MaxTimestamp"] = r.MaxTimestamp(ctx)
			_, _, errs["SeekTime"] = r.SeekTime(ctx, 99)
			for call, err := range errs {
				if err == nil || errors.Is(err, io.EOF) || errors.Is(err, record.ErrOutOfRange) || errors.Is(err, record.ErrCorrupt) {
					t.Errorf("%s turned %q into %v", call, down, err)
				}
			}
		})
	}
}
