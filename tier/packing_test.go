package tier_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

// writeJSON appends batches of about 100 KB, each of 500 keyed records.
func (r *replica) writeJSON(producer int64, batches int, codec record.Codec) *replica {
	rng := rand.New(rand.NewPCG(uint64(r.end), 1))
	for range batches {
		opts, records := r.options(producer), make([]record.Record, 500)
		for i := range records {
			offset := r.end + int64(i)
			value := fmt.Appendf(nil, `{"customer":%d,"note":"%s"}`, rng.Uint64(), strings.Repeat("confidential ", 12))
			records[i] = record.Record{Timestamp: 1000 + offset, Key: []byte(keyAt(offset)), Value: value}
		}
		opts.Codec = codec
		batch, err := record.AppendBatch(nil, records, opts)
		if err != nil {
			panic(err)
		}
		r.put(batch)
	}
	return r
}

func (r *replica) allBatches() []record.Batch { return slices.Concat(r.segments...) }

// wantBatches requires that the current history has the replica's batches, byte for byte.
func wantBatches(t *testing.T, b bucket.Bucket, opts tier.Options, r *replica) {
	t.Helper()
	p, err := openWith(t, b, opts).Partition(t.Context(), tier.PartitionID{Topic: "t"})
	must(t, err)
	cursor, err := p.Read(t.Context(), 0)
	must(t, err)
	defer cursor.Close()
	for _, want := range r.allBatches() {
		got, err := cursor.Next(t.Context())
		if err != nil || !bytes.Equal(got, want) {
			t.Fatalf("the batch at offset %d differs: %v", want.BaseOffset(), err)
		}
	}
}

func TestALargeSegmentIsPackedInPiecesWithItsTransactions(t *testing.T) {
	keys, _ := newKeyring(t)
	b, opts := buckettest.NewMemory(), tier.Options{Compression: tier.Zstd, Keyring: keys}
	r := newReplica().write(1, 2).write(2, 2).writeJSON(0, 200, record.None).mark(1, record.Abort).mark(2, record.Commit).roll()
	offloadWith(t, b, opts, r)
	if info := infoOf(t, b); info.Extents != 2 || info.StoredBytes > info.Bytes/4 || info.Bytes != int64(len(slices.Concat(r.allBatches()...))) {
		t.Errorf("the archive has %+v", info)
	}
	wantBatches(t, b, opts, r)
	p, err := openWith(t, b, opts).Partition(t.Context(), tier.PartitionID{Topic: "t"})
	must(t, err)
	aborted, err := p.Aborted(t.Context(), 0, 4)
	if want := []record.AbortedTxn{{ProducerID: 1, LastOffset: r.end - 2}}; err != nil || !slices.Equal(aborted, want) {
		t.Errorf("aborted: %v, %v; want %v", aborted, err, want)
	}
	wantSound(t, b, opts)
}

func TestAColdPointReadOfAPackedExtentIsTwoGETs(t *testing.T) {
	eachPacking(t, func(t *testing.T, opts tier.Options) {
		b := buckettest.NewMemory()
		offloadWith(t, b, opts, newReplica().writeJSON(0, 40, record.None).roll())
		var gets, size atomic.Int64
		watched := counting(b, &gets, func(c intercept.Call) bool { size.Add(c.Length); return true })
		p, err := openWith(t, watched, opts).Partition(t.Context(), tier.PartitionID{Topic: "t"})
		must(t, err)
		gets.Store(0)
		cursor, err := p.Read(t.Context(), 12_345)
		must(t, err)
		defer cursor.Close()
		batch, err := cursor.Next(t.Context())
		if err != nil || batch.BaseOffset() != 12_000 || gets.Load() != 2 || size.Load() >= 1<<20 {
			t.Errorf("%d GETs of %d bytes: %v", gets.Load(), size.Load(), err)
		}
	})
}

func TestWhatProducersCompressedIsStoredRaw(t *testing.T) {
	b, r := buckettest.NewMemory(), newReplica().writeJSON(0, 50, record.Zstd).roll()
	opts := tier.Options{Compression: tier.Zstd}
	offloadWith(t, b, opts, r)
	if stored := readObject(t, b, extentsOf(t, b)[0].Key); !bytes.Equal(stored, slices.Concat(r.allBatches()...)) {
		t.Errorf("%d bytes were stored, which are not the batches", len(stored))
	}
	if done := repackT(t, b, opts, tier.RepackOptions{}); done.Extents > 0 {
		t.Errorf("a repack tried again: %+v", done)
	}
}

func TestAnEncryptedArchiveHasNoRecordInTheClearAndNeedsItsKey(t *testing.T) {
	keys, _ := newKeyring(t)
	other, _ := newKeyring(t)
	b, r, id := buckettest.NewMemory(), newReplica().writeJSON(0, 2, record.None).roll(), keys.Keys()[0].ID
	offloadWith(t, b, tier.Options{Keyring: keys}, r)
	for _, key := range keysOf(t, b) {
		if data := readObject(t, b, key); bytes.Contains(data, []byte("confidential")) || bytes.Contains(data, []byte("key-")) {
			t.Errorf("%s has a record in the clear", key)
		}
	}
	r.write(0, 1).roll()
	for name, opts := range map[string]tier.Options{"no keyring": {}, "another keyring": {Keyring: other}} {
		a := openWith(t, b, opts)
		p, err := a.Partition(t.Context(), tier.PartitionID{Topic: "t"})
		must(t, err)
		for _, err = range record.Records(t.Context(), p, 0, record.ReadOptions{}) {
			break
		}
		repaired, repairErr := a.Repair(t.Context(), tier.RepairOptions{Deep: true})
		verified, verifyErr := a.Verify(t.Context(), tier.VerifyOptions{Deep: true})
		must(t, errors.Join(repairErr, verifyErr))
		for _, err := range []error{err, a.CheckKeyring(t.Context()), repaired.Partitions[0].Err, verified.Partitions[0].Err} {
			if !errors.Is(err, tier.ErrMissingKey) || errors.Is(err, record.ErrCorrupt) || !strings.Contains(err.Error(), id) {
				t.Errorf("with %s: %v", name, err)
			}
		}
		if err := tryOffloadWith(t, b, opts, r); !errors.Is(err, tier.ErrNeedsKeyring) {
			t.Errorf("a writer with %s: %v", name, err)
		}
	}
	wantSound(t, b, tier.Options{Keyring: keys})
}

func TestARunningWriterStopsAtAPartitionThatOthersHaveEncrypted(t *testing.T) {
	keys, _ := newKeyring(t)
	b, r := buckettest.NewMemory(), newReplica().fill(1)
	running := openArchive(t, b).NewOffloader(tier.OffloadOptions{})
	_, err := running.Run(t.Context(), []logdir.Source{r})
	must(t, err)
	offloadWith(t, b, tier.Options{}, r)
	offloadWith(t, b, tier.Options{Keyring: keys}, r.fill(1))
	before := keysOf(t, b)
	report, err := running.Run(t.Context(), []logdir.Source{r.fill(1)})
	if err := errors.Join(err, report.Partitions[0].Err); !errors.Is(err, tier.ErrNeedsKeyring) || !slices.Equal(keysOf(t, b), before) {
		t.Errorf("got %v, and the objects %q", err, keysOf(t, b))
	}
}

func TestFormat1TakesNothingThatAnOlderReleaseWouldMisread(t *testing.T) {
	keys, _ := newKeyring(t)
	b, r := buckettest.NewMemory(), newReplica().fill(3)
	offload(t, b, r)
	versions := func() (all string) {
		for _, key := range keysOf(t, b) {
			if path.Ext(key) == ".json" {
				all += string(readObject(t, b, key)[len(`{"version":`)])
			}
		}
		return all
	}
	_, eraseErr := openArchive(t, b).Erase(t.Context(), tier.EraseOptions{Topic: "t", Keys: [][]byte{{1}}})
	r.fill(1)
	for _, err := range []error{tryOffloadWith(t, b, tier.Options{Compression: tier.Zstd}, r), tryOffloadWith(t, b, tier.Options{Keyring: keys}, r), eraseErr} {
		if !errors.Is(err, tier.ErrNeedsUpgrade) {
			t.Errorf("got %v", err)
		}
	}
	repackT(t, b, tier.Options{}, tier.RepackOptions{})
	for i, want := range []tier.UpgradeReport{{Root: true, Topics: 1, Manifests: 1}, {Root: true, Topics: 1, Manifests: 1}, {}} {
		if got := versions(); got != []string{"111", "111", "222"}[i] {
			t.Errorf("before call %d the versions are %s", i, got)
		}
		if got, err := openArchive(t, b).Upgrade(t.Context(), i == 0); err != nil || got != want {
			t.Errorf("call %d: %+v, %v", i, got, err)
		}
	}
	wantRuns(t, b, "0-29@0")
}

func TestPruneAndVerifyNeedNoKeyAndKeepWhatTheyCannotCompare(t *testing.T) {
	keys, _ := newKeyring(t)
	b, r, opts := buckettest.NewMemory(), newReplica().fill(3), tier.Options{Keyring: keys}
	offloadWith(t, b, opts, r.clone().expire(0))
	twin := buckettest.NewMemory()
	offloadWith(t, twin, opts, r)
	for _, key := range keysOf(t, twin) { // duplicates, as after a race of two writers
		if ext := path.Ext(key); ext == ".log" || ext == ".idx" && !strings.Contains(key, "00000000000000000000.") {
			writeObject(t, b, key, readObject(t, twin, key))
		}
	}
	id, keyless := tier.PartitionID{Topic: "t"}, openWith(t, slowClock{b}, tier.Options{})
	pruned, err := keyless.Prune(t.Context(), id, tier.PruneOptions{BeforeOffset: 20})
	if err != nil || pruned.DeletedObjects != 7 || pruned.KeptObjects != 1 {
		t.Errorf("without the key: %+v, %v", pruned, err)
	}
	verified, err := keyless.Verify(t.Context(), tier.VerifyOptions{})
	if p := verified.Partitions[0]; err != nil || p.Err != nil || len(p.Problems) > 0 || len(p.OnlyCopies) != 1 || !p.OnlyCopies[0].NeedsKey {
		t.Errorf("verify finds %+v, %+v, %v, %v", p.Problems, p.OnlyCopies, p.Err, err)
	}
	_, err = openWith(t, b, opts).Prune(t.Context(), id, tier.PruneOptions{})
	must(t, err)
	wantSound(t, b, opts)
}

func TestRepairNeedsOnlyThePackedObjectsAndTheKeyring(t *testing.T) {
	eachPacking(t, func(t *testing.T, opts tier.Options) {
		b := eventful(t, 3)
		offloadWith(t, b, tier.Options{}, newReplica())
		repackT(t, b, opts, tier.RepackOptions{TargetSize: 400})
		want := answersOf(t, b, opts)
		deleteKeys(t, b, metadataKeys(t, b)...)
		report, err := openWith(t, b, tier.Options{Keyring: opts.Keyring}).Repair(t.Context(), tier.RepairOptions{})
		must(t, errors.Join(err, report.Partitions[0].Err))
		if got := answersOf(t, b, opts); !reflect.DeepEqual(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
		if err := tryOffloadWith(t, b, tier.Options{}, newReplica()); errors.Is(err, tier.ErrNeedsKeyring) != (opts.Keyring != nil) {
			t.Errorf("a writer without a keyring: %v", err)
		}
	})
}

func TestDamageToAPackedObjectCostsOnlyItsBlocksAndIsMendedFromABroker(t *testing.T) {
	keys, _ := newKeyring(t)
	opts, r := tier.Options{Compression: tier.Zstd, Keyring: keys}, newReplica().writeJSON(0, 20, record.None).roll()
	sound := buckettest.NewMemory()
	offloadWith(t, sound, opts, r)
	key := extentsOf(t, sound)[0].Key
	data := readObject(t, sound, key)
	flipped := func(position int) []byte {
		return slices.Concat(data[:position], []byte{^data[position]}, data[position+1:])
	}
	for name, c := range map[string]struct {
		data           []byte
		leastGap, most int64
	}{
		"a block": {flipped(len(data) / 2), 1000, 2500}, "the header": {flipped(40), 0, 0}, "the first byte": {flipped(0), 0, 0},
		"cut": {data[:len(data)-1], 1, 2000}, "longer": {append(slices.Clone(data), 0), 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			b := copyBucket(t, sound)
			writeObject(t, b, key, c.data)
			mended := copyBucket(t, b)
			verified, err := openWith(t, mended, opts).Verify(t.Context(), tier.VerifyOptions{Deep: true, Sources: []logdir.Source{r}})
			if p := verified.Partitions[0]; err != nil || len(p.Problems) != 1 || !bytes.Equal(readObject(t, mended, key), data) {
				t.Errorf("verify with a broker: %+v, %v, %v", p.Problems, p.Err, err)
			}

			report, err := openWith(t, b, opts).Repair(t.Context(), tier.RepairOptions{Deep: true})
			must(t, errors.Join(err, report.Partitions[0].Err))
			var lost int64
			for _, gap := range report.Partitions[0].Gaps {
				lost += gap.To - gap.From
			}
			if info := infoOf(t, b); lost < c.leastGap || lost > c.most || info.EncryptedExtents != info.Extents {
				t.Errorf("%d offsets are lost: %+v", lost, info)
			}
			offloadWith(t, b, opts, r)
			wantBatches(t, b, opts, r)
			_, err = openWith(t, b, opts).Prune(t.Context(), tier.PartitionID{Topic: "t"}, tier.PruneOptions{})
			must(t, err)
			wantSound(t, b, opts)
		})
	}
}

func TestVerifyMakesTheIndexOfAPackedObjectAgain(t *testing.T) {
	eachPacking(t, func(t *testing.T, opts tier.Options) {
		b, r := buckettest.NewMemory(), newReplica().writeJSON(1, 3, record.None).mark(1, record.Abort).roll()
		offloadWith(t, b, opts, r)
		key := strings.TrimSuffix(extentsOf(t, b)[0].Key, ".log") + ".idx"
		want := readObject(t, b, key)
		deleteKeys(t, b, key)
		_, err := openWith(t, b, opts).Verify(t.Context(), tier.VerifyOptions{Sources: []logdir.Source{newReplica()}})
		if err != nil || !bytes.Equal(readObject(t, b, key), want) {
			t.Errorf("the index differs: %v", err)
		}
	})
}

func TestRepackMovesEveryHistoryToTheNewestKey(t *testing.T) {
	keys, file := newKeyring(t)
	b, opts := eventful(t, 3), tier.Options{Keyring: keys}
	offloadWith(t, b, tier.Options{}, newReplica())
	want := answersOf(t, b, opts)
	needed := func() []string {
		uses, err := openArchive(t, b).KeyUses(t.Context())
		must(t, err)
		ids := map[string]bool{}
		for _, use := range uses {
			ids[use.ID] = use.Objects > 0
		}
		return slices.Sorted(maps.Keys(ids))
	}
	offloadWith(t, b, opts, newReplica())
	verified, err := openArchive(t, b).Verify(t.Context(), tier.VerifyOptions{})
	if p := verified.Partitions[0]; err != nil || p.ClearExtents != p.Extents || !slices.Equal(needed(), []string{""}) {
		t.Errorf("%d of %d extents are called clear, and the keys %q needed: %v", p.ClearExtents, p.Extents, needed(), err)
	}
	for range 2 {
		key, err := tier.AddKey(file)
		must(t, err)
		repackT(t, b, opts, tier.RepackOptions{})
		if got := answersOf(t, b, opts); !reflect.DeepEqual(got, want) || !slices.Equal(needed(), []string{key.ID}) {
			t.Errorf("the keys %q are needed, want %s; got %q, want %q", needed(), key.ID, got, want)
		}
		wantSound(t, b, opts)
	}
}

func TestAWriterWithAnOutdatedKeyringIsWarned(t *testing.T) {
	keys, file := newKeyring(t)
	text, err := os.ReadFile(file)
	must(t, errors.Join(err, os.WriteFile(file+".old", text, 0o600)))
	var warnings []error
	outdated, err := tier.OpenKeyring(file+".old", func(err error) { warnings = append(warnings, err) })
	must(t, err)
	b, r := buckettest.NewMemory(), newReplica()
	offloadWith(t, b, tier.Options{Keyring: outdated}, r.fill(1))
	added, err := tier.AddKey(file)
	must(t, err)
	offloadWith(t, b, tier.Options{Keyring: keys}, r.fill(1))
	offloadWith(t, b, tier.Options{Keyring: outdated}, r.fill(1))
	if len(warnings) != 1 || !strings.Contains(warnings[0].Error(), added.ID) {
		t.Errorf("the warnings are %v", warnings)
	}
}

func TestJoinedKeyringsHaveEachKeyOnceAndTheNewestLast(t *testing.T) {
	keys, file := newKeyring(t)
	older, err := os.ReadFile(file)
	must(t, err)
	_, err = tier.AddKey(file)
	must(t, err)
	want := keys.Keys()
	both, err := os.ReadFile(file)
	must(t, errors.Join(err, os.WriteFile(file, slices.Concat(both[len(older):], both, older), 0o600)))
	if got := keys.Keys(); len(got) != 2 || !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
