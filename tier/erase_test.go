package tier_test

import (
	"bytes"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

func keyedReplica() *replica {
	r := newReplica()
	r.keyed = true
	return r
}

func tryErase(t *testing.T, b bucket.Bucket, opts tier.Options) (tier.ErasedPartition, error) {
	report, err := openWith(t, b, opts).Erase(t.Context(), tier.EraseOptions{Topic: "t", Keys: [][]byte{[]byte(erasedKey)}})
	if err != nil {
		return tier.ErasedPartition{}, err
	}
	return report.Partitions[0], report.Partitions[0].Err
}

func eraseT(t *testing.T, b bucket.Bucket, opts tier.Options) tier.ErasedPartition {
	t.Helper()
	done, err := tryErase(t, b, opts)
	must(t, err)
	return done
}

// withoutErased is the model of an erase.
func withoutErased(answers map[string][]string) map[string][]string {
	for name, lines := range answers {
		answers[name] = slices.DeleteFunc(lines, func(line string) bool { return strings.Contains(line, erasedKey) })
	}
	return answers
}

// wantErased requires those answers, and that no object has a record with the key, or the key itself.
func wantErased(t *testing.T, b bucket.Bucket, opts tier.Options, want map[string][]string) {
	t.Helper()
	got := answersOf(t, b, opts)
	for name, lines := range want {
		if !slices.Equal(got[name], lines) {
			t.Errorf("%s: got %q, want %q", name, got[name], lines)
		}
	}
	for _, key := range keysOf(t, b) {
		data := readObject(t, b, key)
		if path.Ext(key) == ".log" {
			data = nil
			for _, batch := range batchesIn(t, b, key, opts.Keyring) {
				for r, err := range batch.Records() {
					must(t, err)
					data = append(data, r.Key...)
				}
			}
		}
		if bytes.Contains(data, []byte(erasedKey)) {
			t.Errorf("%s has the key", key)
		}
	}
}

// forked returns an archive of keyed records with transactions and a superseded history, and its replica.
func forked(t *testing.T, opts tier.Options) (bucket.Bucket, *replica) {
	b, r := buckettest.NewMemory(), keyedReplica()
	r.write(1, 1).write(1, 1).write(2, 4).roll().write(0, 4).mark(1, record.Abort).mark(2, record.Commit).write(0, 5).roll()
	offloadWith(t, b, opts, r)
	offloadWith(t, b, opts, r.elect(1, 12).write(0, 3).roll())
	return b, r
}

func TestEraseRemovesAKeyFromEveryHistoryAndKeepsTheRest(t *testing.T) {
	eachPacking(t, func(t *testing.T, opts tier.Options) {
		b, _ := forked(t, opts)
		before := keysOf(t, b)
		planned, err := openWith(t, b, opts).Erase(t.Context(), tier.EraseOptions{Topic: "t", Keys: [][]byte{[]byte("nobody"), []byte(erasedKey)}, DryRun: true})
		// Offsets 1, 5, 9 and 13 have the key, and 13 is in both histories.
		if err != nil || planned.Partitions[0].Records != 5 || !slices.Equal(planned.NotFound, []int{0}) || !slices.Equal(keysOf(t, b), before) {
			t.Errorf("the dry run reports %#v, %v", planned, err)
		}
		want := withoutErased(answersOf(t, b, opts))
		if done := eraseT(t, b, opts); done.Records != 5 || done.End != 15 {
			t.Errorf("the erase reports %#v", done)
		}
		wantErased(t, b, opts, want)
		wantSound(t, b, opts)
		if again := eraseT(t, b, opts); again.Extents > 0 || infoOf(t, b).CleanedExtents > 0 {
			t.Errorf("a second erase reports %#v, or the archive counts as compacted", again)
		}
	})
}

func TestEraseKeepsTheCodecOfABatch(t *testing.T) {
	b, r := buckettest.NewMemory(), newReplica()
	codecs := []record.Codec{record.None, record.Gzip, record.Snappy, record.LZ4, record.Zstd}
	for _, codec := range codecs {
		r.writeJSON(0, 1, codec)
	}
	offloadWith(t, b, tier.Options{}, r.roll())
	want := withoutErased(answersOf(t, b, tier.Options{}))
	eraseT(t, b, tier.Options{})
	wantErased(t, b, tier.Options{}, want)
	for i, batch := range batchesIn(t, b, extentsOf(t, b)[0].Key, nil) {
		if batch.Codec() != codecs[i] || batch.Count() != 375 {
			t.Errorf("batch %d has %d records in %v", i, batch.Count(), batch.Codec())
		}
	}
}

func TestEraseRemovesThePrunedRecordsOfAKeptExtent(t *testing.T) {
	b, id := buckettest.NewMemory(), tier.PartitionID{Topic: "t"}
	offloadWith(t, b, tier.Options{}, newReplica().fill(1))
	_, err := openArchive(t, b).Prune(t.Context(), id, tier.PruneOptions{BeforeOffset: 7})
	must(t, err)
	eraseT(t, b, tier.Options{})
	wantRuns(t, b, "7-9@0")
	wantSound(t, b, tier.Options{})
	if data := readObject(t, b, extentsOf(t, b)[0].Key); bytes.Count(data, []byte("@0")) != 3 {
		t.Errorf("the object is %q", data)
	}
}

func TestEraseReachesUnnamedObjectsAndKeepsTheirOtherRecords(t *testing.T) {
	b, r := buckettest.NewMemory(), keyedReplica().fill(1)
	offloadWith(t, b, tier.Options{}, r)
	manifestKey := path.Dir(extentsOf(t, b)[0].Key) + "/manifest.json"
	older := readObject(t, b, manifestKey)
	offload(t, b, r.fill(1))
	want := withoutErased(answersOf(t, b, tier.Options{}))
	writeObject(t, b, manifestKey, older)
	if done := eraseT(t, b, tier.Options{}); done.Unnamed != 1 {
		t.Errorf("the erase reports %#v", done)
	}
	fromBroker := copyBucket(t, b)
	offload(t, fromBroker, r)
	wantErased(t, fromBroker, tier.Options{}, want)
	repairT(t, b, tier.RepairOptions{})
	wantErased(t, b, tier.Options{}, want)
}

func TestEraseNamesADamagedObjectAndDeletesWhatRepairKeptOfIt(t *testing.T) {
	b := buckettest.NewMemory()
	offloadWith(t, b, tier.Options{}, keyedReplica().fill(2))
	key := extentsOf(t, b)[0].Key
	data := readObject(t, b, key)
	data[len(data)-1]++
	writeObject(t, b, key, data)
	if done, err := tryErase(t, b, tier.Options{}); !errors.Is(err, record.ErrCorrupt) || !strings.Contains(err.Error(), key) || done.Records != 2 {
		t.Errorf("the erase reports %#v, %v", done, err)
	}
	repairT(t, b, tier.RepairOptions{Deep: true})
	want := withoutErased(answersOf(t, b, tier.Options{}))
	if done := eraseT(t, b, tier.Options{}); len(done.DeletedKept) != 1 || len(done.Gaps) != 1 {
		t.Errorf("the erase reports %#v", done)
	}
	wantErased(t, b, tier.Options{}, want)
}

func TestWhatWasErasedDoesNotComeBack(t *testing.T) {
	keys, _ := newKeyring(t)
	opts := tier.Options{Keyring: keys}
	before, r := forked(t, opts)
	sources := []logdir.Source{r}
	want := withoutErased(answersOf(t, before, opts))
	maps.DeleteFunc(want, func(name string, _ []string) bool { return strings.HasPrefix(name, "superseded") }) // no broker fills their gaps
	erased := copyBucket(t, before)
	eraseT(t, erased, opts)
	first := extentsOf(t, erased)[0].Key
	putBack := func(b bucket.Bucket, suffixes ...string) {
		for _, key := range keysOf(t, before) {
			if slices.Contains(suffixes, path.Ext(key)) {
				writeObject(t, b, key, readObject(t, before, key))
			}
		}
	}
	for name, harm := range map[string]func(bucket.Bucket){
		"an object is lost":            func(b bucket.Bucket) { deleteKeys(t, b, first) },
		"the metadata and an object":   func(b bucket.Bucket) { deleteKeys(t, b, append(metadataKeys(t, b), extentsOf(t, b)[1].Key)...) },
		"the old objects are put back": func(b bucket.Bucket) { putBack(b, ".log", ".idx") },
		"the old manifest":             func(b bucket.Bucket) { putBack(b, ".json") },
		"all that is old":              func(b bucket.Bucket) { putBack(b, ".log", ".idx", ".json") },
		"old objects without metadata": func(b bucket.Bucket) { putBack(b, ".log"); deleteKeys(t, b, metadataKeys(t, b)...) },
	} {
		t.Run(name, func(t *testing.T) {
			b := copyBucket(t, erased)
			harm(b)
			a := openWith(t, b, opts)
			report, err := a.Repair(t.Context(), tier.RepairOptions{Sources: sources})
			must(t, errors.Join(err, report.Partitions[0].Err))
			offloadWith(t, b, opts, r)
			wantErased(t, b, opts, want)
		})
	}
	deleteKeys(t, erased, first)
	verified, err := openWith(t, erased, opts).Verify(t.Context(), tier.VerifyOptions{Sources: sources})
	if problems := verified.Partitions[0].Problems; err != nil || len(problems) != 1 || problems[0].Repairable {
		t.Errorf("verify with a broker finds %+v, %v", problems, err)
	}
}

func TestEraseSurvivesAFaultOrAKillAtAnyCall(t *testing.T) {
	opts := tier.Options{SingleWriter: true}
	b, _ := forked(t, opts)
	want := withoutErased(answersOf(t, b, opts))
	atEveryCall(t, b, func(b bucket.Bucket) {
		_, _ = tryErase(t, b, opts)
	}, func(b bucket.Bucket) {
		repaired := copyBucket(t, b)
		_, err := tryRepair(t, repaired, tier.RepairOptions{})
		must(t, err)
		for _, b := range []bucket.Bucket{b, repaired} {
			eraseT(t, b, opts)
			wantErased(t, b, opts, want)
			wantSound(t, b, opts)
		}
	})
}

func TestAnOpenCursorGivesNoErasedRecordOnceItsReaderHasRefreshed(t *testing.T) {
	b := buckettest.NewMemory()
	offloadWith(t, b, tier.Options{}, keyedReplica().fill(1))
	p := openPartition(t, b, "t")
	for r, err := range record.Records(t.Context(), p, 0, record.ReadOptions{}) {
		must(t, err)
		if r.Offset == 0 {
			eraseT(t, b, tier.Options{})
			must(t, p.Refresh(t.Context()))
		}
		if r.Offset >= 5 && string(r.Key) == erasedKey {
			t.Errorf("offset %d was read", r.Offset)
		}
	}
}
