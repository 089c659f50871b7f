package tier_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

// writeAt appends a rolled segment of one record, with that timestamp and size.
func (r *replica) writeAt(timestamp int64, size int) *replica {
	batch, err := record.AppendBatch(nil, []record.Record{{Timestamp: timestamp, Value: make([]byte, size)}}, r.options(0))
	if err != nil {
		panic(err)
	}
	r.put(batch)
	return r.roll()
}

func endsOf(t *testing.T, b bucket.Bucket) (ends []int64) {
	for _, e := range extentsOf(t, b) {
		ends = append(ends, e.End)
	}
	return ends
}

func TestRepackToAnySizeChangesNoAnswerAndDoesNoWorkTwice(t *testing.T) {
	keys, _ := newKeyring(t)
	for seed := range testenv.Size[uint64](12, 300) {
		rng, b, r := rand.New(rand.NewPCG(seed, 7)), buckettest.NewMemory(), newReplica()
		for range 400 {
			switch producer := rng.Int64N(4); rng.IntN(4) {
			case 0:
				r.roll()
			case 1:
				r.mark(producer+1, []record.Marker{record.Abort, record.Commit}[rng.IntN(2)])
			default:
				r.write(producer, 1+rng.IntN(3))
			}
		}
		offloadWith(t, b, tier.Options{}, r.roll())
		offloadWith(t, b, tier.Options{}, r.elect(1, r.allBatches()[200].BaseOffset()).fill(2))
		_, err := openArchive(t, b).Prune(t.Context(), tier.PartitionID{Topic: "t"}, tier.PruneOptions{BeforeOffset: rng.Int64N(30)})
		must(t, err)
		want := answersOf(t, b, tier.Options{})
		for _, opts := range []tier.Options{{}, {Compression: tier.Zstd}, {Keyring: keys}} {
			repack := tier.RepackOptions{TargetSize: 100 << rng.IntN(9)}
			repackT(t, b, opts, repack)
			if got := answersOf(t, b, opts); !reflect.DeepEqual(got, want) {
				t.Fatalf("seed %d: got %q, want %q", seed, got, want)
			}
			var writes atomic.Int64
			if repackT(t, counting(b, &writes, isWrite), opts, repack); writes.Load() > 0 {
				t.Fatalf("seed %d: a second repack made %d writes", seed, writes.Load())
			}
			wantSound(t, b, opts)
		}
	}
}

func TestAReplayOfSmallExtentsMakesAHundredthOfTheRequestsAfterRepack(t *testing.T) {
	b, r, now := buckettest.NewMemory(), newReplica(), time.Now().UnixMilli()
	for range testenv.Size(3000, 10_000) {
		r.writeAt(now, 20<<10)
	}
	offload(t, b, r)
	replay := func() int64 {
		var requests atomic.Int64
		wantBatches(t, counting(b, &requests, func(intercept.Call) bool { return true }), tier.Options{}, r)
		return requests.Load()
	}
	before := replay()
	repackT(t, b, tier.Options{}, tier.RepackOptions{})
	after := replay()
	if t.Logf("%d requests before, %d after", before, after); after > before/100 {
		t.Error("that is more than a hundredth")
	}
}

func TestRepackJoinsNoExtentsThatArePrunedAtDistantTimes(t *testing.T) {
	const hour = int64(time.Hour / time.Millisecond)
	b, r, now := buckettest.NewMemory(), newReplica(), time.Now().UnixMilli()
	for _, timestamp := range []int64{now - 900*hour, now - 880*hour, now - 40*hour, now - 30*hour, record.NoTimestamp, record.NoTimestamp, 1000, 2000, now - 20*hour, now - 10*hour} {
		r.writeAt(timestamp, 10)
	}
	offload(t, b, r)
	repackT(t, b, tier.Options{}, tier.RepackOptions{})
	// The last two are 20 hours old at most, so one that is 5 hours ahead is too far for them.
	offload(t, b, r.writeAt(now+5*hour, 1000))
	repackT(t, b, tier.Options{}, tier.RepackOptions{})
	if got, want := endsOf(t, b), []int64{2, 4, 6, 8, 10, 11}; !slices.Equal(got, want) {
		t.Errorf("the extents end at %v, want %v", got, want)
	}
}

func TestAFrequentRepackCopiesEachByteAFewTimes(t *testing.T) {
	b, r := buckettest.NewMemory(), newReplica()
	var copied int64
	for range 64 {
		offload(t, b, r.writeAt(1000, 1000))
		copied += repackT(t, b, tier.Options{}, tier.RepackOptions{}).StoredBytes
	}
	if info := infoOf(t, b); copied > 7*info.Bytes || info.Extents > 7 {
		t.Errorf("%d bytes were copied, for %+v", copied, info)
	}
}

func TestRepackKeepsCompressionUnlessToldNone(t *testing.T) {
	b, r := buckettest.NewMemory(), newReplica().writeJSON(0, 1, record.None).roll().writeJSON(0, 1, record.None).roll()
	offloadWith(t, b, tier.Options{Compression: tier.Zstd}, r)
	for _, compression := range []tier.Compression{"", tier.NoCompression} {
		repackT(t, b, tier.Options{Compression: compression}, tier.RepackOptions{})
		if info := infoOf(t, b); info.Extents != 1 || (info.StoredBytes == info.Bytes) != (compression == tier.NoCompression) {
			t.Errorf("with compression %q: %+v", compression, info)
		}
	}
}

func TestRepackLeavesADamagedExtentAndGoesOn(t *testing.T) {
	b := buckettest.NewMemory()
	offload(t, b, newReplica().fill(6))
	key := extentsOf(t, b)[0].Key
	data := readObject(t, b, key)
	data[70]++
	writeObject(t, b, key, data)
	reports, err := openArchive(t, b).Repack(t.Context(), tier.RepackOptions{TargetSize: int64(2*len(data) + 50)})
	if err != nil || !errors.Is(reports[0].Err, record.ErrCorrupt) || !slices.Equal(endsOf(t, b), []int64{10, 20, 40, 60}) {
		t.Errorf("the extents end at %v: %v, %v", endsOf(t, b), reports[0].Err, err)
	}
}

func TestReadersGoOnAcrossARepack(t *testing.T) {
	b := buckettest.NewMemory()
	offload(t, b, newReplica().fill(200))
	p := openPartition(t, b, "t")
	var next, covered int64
	for r, err := range record.Records(t.Context(), p, 0, record.ReadOptions{}) {
		if err != nil || r.Offset != next {
			t.Fatalf("offset %d, want %d: %v", r.Offset, next, err)
		}
		if next++; next == 15 {
			repackT(t, b, tier.Options{}, tier.RepackOptions{TargetSize: 600})
		}
	}
	for e, err := range p.Extents(t.Context(), 0) {
		if err != nil || e.Base != covered {
			t.Fatalf("an extent at %d follows %d: %v", e.Base, covered, err)
		}
		if covered = e.End; e.Base == 0 {
			repackT(t, b, tier.Options{}, tier.RepackOptions{})
		}
	}
	if next != 2000 || covered != 2000 {
		t.Errorf("the records end at %d, and the extents at %d", next, covered)
	}
}

// atEveryCall runs work on copies of b: with each of its calls failing, losing its reply, or being
// the last that the store answers. It then calls check.
func atEveryCall(t *testing.T, b bucket.Bucket, work func(bucket.Bucket), check func(bucket.Bucket)) {
	for n, reached := int64(1), true; reached && !t.Failed(); n++ {
		for _, fault := range []string{"failed", "lost reply", "killed"} {
			c := copyBucket(t, b)
			var calls atomic.Int64
			work(intercept.Bucket(c, func(_ context.Context, call intercept.Call, do func() error) error {
				if strings.HasPrefix(call.Key, "probe/") {
					return do()
				}
				switch nth := calls.Add(1); {
				case nth < n || nth > n && fault != "killed":
					return do()
				case nth == n && fault != "failed":
					_ = do()
				}
				return errStoreDown
			}))
			if check(c); t.Failed() {
				t.Fatalf("call %d: %s", n, fault)
			}
			reached = calls.Load() >= n
		}
	}
}

func TestRepackSurvivesAFaultOrAKillAtAnyCall(t *testing.T) {
	keys, _ := newKeyring(t)
	b, opts := eventful(t, 2), tier.Options{Keyring: keys, SingleWriter: true}
	offloadWith(t, b, tier.Options{}, newReplica())
	want := answersOf(t, b, opts)
	atEveryCall(t, b, func(b bucket.Bucket) { _, _ = openWith(t, b, opts).Repack(t.Context(), tier.RepackOptions{}) }, func(b bucket.Bucket) {
		if got := answersOf(t, b, opts); !reflect.DeepEqual(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
		repackT(t, b, opts, tier.RepackOptions{})
		wantSound(t, b, opts)
	})
}
