package tier_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

// entry is what the model knows of one offset.
type entry struct {
	key, value string
	timestamp  int64
	producer   int64
	marker     record.Marker
}

// visible returns the offsets that a consumer gets from an uncompacted log.
func visible(model []entry, isolation record.Isolation) (offsets []int64) {
	for i, e := range model {
		if e.marker != record.NoMarker {
			continue
		}
		if e.producer > 0 && isolation == record.ReadCommitted {
			end := slices.IndexFunc(model[i:], func(m entry) bool { return m.producer == e.producer && m.marker != record.NoMarker })
			if end < 0 {
				break
			}
			if model[i+end].marker == record.Abort {
				continue
			}
		}
		offsets = append(offsets, int64(i))
	}
	return offsets
}

// agree checks r against the model. With compacted, a record may be missing if it
// was aborted or a later one has its key.
func agree(t *testing.T, r record.Reader, model []entry, compacted bool) {
	t.Helper()
	committed := visible(model, record.ReadCommitted)
	for _, isolation := range []record.Isolation{record.ReadCommitted, record.ReadUncommitted} {
		var got []int64
		for rec, err := range record.Records(t.Context(), r, 0, record.ReadOptions{Isolation: isolation}) {
			must(t, err)
			if e := model[rec.Offset]; string(rec.Value) != e.value || rec.Timestamp != e.timestamp {
				t.Fatalf("offset %d holds %q, want %q", rec.Offset, rec.Value, e.value)
			}
			got = append(got, rec.Offset)
		}
		want := slices.DeleteFunc(visible(model, isolation), func(o int64) bool {
			replaced := slices.ContainsFunc(committed, func(later int64) bool { return later > o && model[later].key == model[o].key })
			aborted := !slices.Contains(committed, o) && model[o].producer > 0
			return compacted && (replaced || aborted) && !slices.Contains(got, o)
		})
		if !slices.Equal(got, want) {
			t.Fatalf("%s: got %v, want %v", isolation, got, want)
		}
	}
}

func TestLogAgreesWithASlice(t *testing.T) {
	for seed := range testenv.Size[uint64](4, 10) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			rng, ctx := rand.New(rand.NewPCG(seed, 4)), t.Context()
			var down atomic.Bool
			b, dir, opts := switchable(buckettest.NewMemory(), &down), t.TempDir(), eager()
			opts.Compact, opts.LocalRetention.Bytes = seed%2 == 1, 1+rng.Int64N(3000)
			l := openLog(t, b, dir, opts)
			var model []entry
			var archived int
			for step := range 200 {
				switch n := rng.IntN(30); {
				case n < 16:
					e := entry{key: fmt.Sprint(rng.IntN(12)), value: fmt.Sprint("v", step), timestamp: 1 + rng.Int64N(1000), producer: max(0, rng.Int64N(5)-2)}
					batch := record.BatchOptions{Codec: record.Codec(rng.IntN(4))}
					if e.producer > 0 {
						batch.Producer, batch.Transactional = &record.Producer{ID: e.producer}, true
					}
					data, err := record.AppendBatch(nil, []record.Record{{Key: []byte(e.key), Value: []byte(e.value), Timestamp: e.timestamp}}, batch)
					must(t, err)
					if offset, err := l.AppendBatches(ctx, data); err != nil || offset != int64(len(model)) {
						t.Fatalf("appended at %d, want %d: %v", offset, len(model), err)
					}
					model = append(model, e)
				case n < 20:
					e := entry{timestamp: 1, producer: 1 + rng.Int64N(2), marker: []record.Marker{record.Abort, record.Commit}[rng.IntN(2)]}
					endTxn(t, l, e.producer, e.marker)
					model = append(model, e)
				case n == 20:
					must(t, l.Roll(ctx))
				case n < 24:
					must(t, l.Flush(ctx))
					archived = len(model)
				case n == 24:
					offset := max(0, len(model)-rng.IntN(8))
					if err := l.Truncate(ctx, int64(offset)); errors.Is(err, tier.ErrArchived) != (offset < archived) {
						t.Fatalf("Truncate(%d) with %d archived: %v", offset, archived, err)
					} else if offset >= archived {
						must(t, err)
						model = model[:offset]
					}
				case n < 27:
					must(t, l.Close())
					down.Store(n == 25)
					l = openLog(t, b, dir, opts)
					down.Store(false)
				default:
					agree(t, l, model, opts.Compact)
					timestamp := rng.Int64N(1100)
					want := slices.IndexFunc(model, func(e entry) bool { return e.timestamp >= timestamp })
					if hit, ok, err := l.SeekTime(ctx, timestamp); err != nil || !opts.Compact && (ok != (want >= 0) || ok && hit.Offset != int64(want)) {
						t.Fatalf("time %d: %+v, %v, %v; want offset %d", timestamp, hit, ok, err, want)
					}
				}
			}
			must(t, l.Flush(ctx))
			agree(t, l, model, opts.Compact)
			agree(t, openPartition(t, b, "t"), model, false)
			if info := infoOf(t, b); len(info.Superseded) > 0 || localStart(t, l) == 0 && !opts.Compact {
				t.Errorf("local start %d, %+v", localStart(t, l), info)
			}
		})
	}
}
