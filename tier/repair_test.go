package tier_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

// tryRepair runs Repair as a new process would.
func tryRepair(t *testing.T, b bucket.Bucket, opts tier.RepairOptions) (tier.RepairReport, error) {
	t.Helper()
	a, err := tier.Open(t.Context(), b, tier.Options{CacheBytes: 1 << 20})
	must(t, err)
	defer a.Close()
	report, err := a.Repair(t.Context(), opts)
	for _, p := range report.Partitions {
		err = errors.Join(err, p.Err)
	}
	return report, err
}

// repairT repairs an archive, and returns the first partition's report. It also checks that a dry
// run gives the same report, and that a second repair finds the archive sound.
func repairT(t *testing.T, b bucket.Bucket, opts tier.RepairOptions) tier.RepairedPartition {
	t.Helper()
	var writes atomic.Int64
	watched, dryRun := counting(b, &writes, isWrite), opts
	dryRun.DryRun = true
	planned, err := tryRepair(t, watched, dryRun)
	must(t, err)
	done, err := tryRepair(t, b, opts)
	must(t, err)
	if !reflect.DeepEqual(planned, done) {
		t.Errorf("the dry run reports\n%+v, and the repair\n%+v", planned, done)
	}
	again, err := tryRepair(t, watched, tier.RepairOptions{Deep: true})
	must(t, err)
	if writes.Load() > 0 || len(again.Findings) > 0 || again.Partitions[0].Changed {
		t.Errorf("the dry run and the second repair made %d writes, and that reports %+v", writes.Load(), again)
	}
	verifyT(t, b, tier.VerifyOptions{Deep: true})
	return done.Partitions[0]
}

func wantRanges(t *testing.T, what string, got []tier.OffsetRange, want ...int64) {
	t.Helper()
	var bounds []int64
	for _, r := range got {
		bounds = append(bounds, r.From, r.To)
	}
	if !slices.Equal(bounds, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func deleteKeys(t *testing.T, b bucket.Bucket, keys ...string) {
	t.Helper()
	for _, key := range keys {
		must(t, b.Delete(t.Context(), key))
	}
}

func metadataKeys(t *testing.T, b bucket.Bucket) []string {
	return slices.DeleteFunc(keysOf(t, b), func(key string) bool { return path.Ext(key) == ".log" || strings.Contains(key, "/notes/") })
}

func copyBucket(t *testing.T, b bucket.Bucket) bucket.Bucket {
	c := buckettest.NewMemory()
	for _, key := range keysOf(t, b) {
		writeObject(t, c, key, readObject(t, b, key))
	}
	return c
}

// eventful returns an archive with transactions across extents, a gap, an unclean election and an
// open transaction, which ends with so many more extents of one record.
func eventful(t *testing.T, more int) bucket.Bucket {
	b, r := buckettest.NewMemory(), newReplica()
	r.write(1, 2).write(2, 2).mark(1, record.Abort).write(3, 2).roll().write(0, 1).mark(2, record.Abort).mark(3, record.Commit).roll()
	offload(t, b, r)
	offload(t, b, r.fill(3).expire(20))
	r.elect(1, 35).write(0, 2).roll()
	for range more {
		r.write(0, 1).roll()
	}
	offload(t, b, r.write(4, 1).write(0, 1).roll())
	return b
}

func wantEventful(t *testing.T, b bucket.Bucket, more int) {
	t.Helper()
	wantRuns(t, b, fmt.Sprintf("5-7@0 gap 20-34@0 35-%d@1", 36+more))
	p := openPartition(t, b, "t")
	if got, want := runs(t, p, record.ReadUncommitted), fmt.Sprintf("0-3@0 5-7@0 gap 20-34@0 35-%d@1", 38+more); got != want {
		t.Errorf("uncommitted, the archive reads as %q, want %q", got, want)
	}
	old, err := p.Superseded(t.Context(), 1)
	must(t, err)
	if got := runs(t, old, record.ReadCommitted); got != "5-7@0 gap 20-39@0" {
		t.Errorf("the superseded history reads as %q", got)
	}
}

func TestRepairOfASoundArchiveReadsNoRecordsAndWritesNothing(t *testing.T) {
	b := eventful(t, 100)
	var calls atomic.Int64
	report, err := tryRepair(t, counting(b, &calls, func(c intercept.Call) bool { return isWrite(c) || path.Ext(c.Key) == ".log" }), tier.RepairOptions{})
	if err != nil || calls.Load() > 0 || report.Partitions[0].Changed {
		t.Errorf("%d writes and reads of records, and %+v, %v", calls.Load(), report, err)
	}
	wantRanges(t, "gaps", report.Partitions[0].Gaps, 10, 20)
	wantEventful(t, b, 100)
}

func TestRepairMakesAnyOneLostOrCorruptObjectAgain(t *testing.T) {
	t.Parallel()
	const more = 100 // enough for a page
	sound := eventful(t, more)
	indexes := keysEnding(t, sound, ".idx")
	keys := slices.DeleteFunc(metadataKeys(t, sound), func(key string) bool { return slices.Contains(indexes[6:], key) })
	if !slices.ContainsFunc(keys, func(key string) bool { return strings.Contains(key, "/pages/") }) {
		t.Fatalf("no page among %q", keys)
	}
	for _, key := range keys {
		for _, corrupt := range []bool{false, true} {
			t.Run(fmt.Sprint(path.Base(key), " corrupt=", corrupt), func(t *testing.T) {
				b := copyBucket(t, sound)
				flipStored(t, b, key, 30)
				damaged := readObject(t, b, key)
				if !corrupt {
					deleteKeys(t, b, key)
				}
				repairT(t, b, tier.RepairOptions{})
				wantEventful(t, b, more)
				kept := slices.ContainsFunc(keysOf(t, b), func(k string) bool {
					return strings.Contains(k, key) && bytes.Equal(readObject(t, b, k), damaged)
				})
				if kept != corrupt {
					t.Errorf("kept=%t", kept)
				}
			})
		}
	}
}

func TestALostIndexCostsOnlyItsOwnObject(t *testing.T) {
	b := eventful(t, 0)
	key := keysEnding(t, b, ".idx")[1]
	before, manifest := readObject(t, b, key), readObject(t, b, keysEnding(t, b, "manifest.json")[0])
	deleteKeys(t, b, key)
	p := repairT(t, b, tier.RepairOptions{})
	if size := len(readObject(t, b, keysEnding(t, b, ".log")[1])); p.Indexes != 1 || p.BytesRead != int64(size) {
		t.Errorf("got %+v, want %d bytes read", p, size)
	}
	if !bytes.Equal(readObject(t, b, key), before) || !bytes.Equal(readObject(t, b, keysEnding(t, b, "manifest.json")[0]), manifest) {
		t.Error("the index or the manifest is not what it was")
	}
}

func TestRepairSurvivesAFaultOrAKillAtAnyCall(t *testing.T) {
	t.Parallel()
	wrecks := map[string]func(b bucket.Bucket){
		"only records": func(b bucket.Bucket) { deleteKeys(t, b, metadataKeys(t, b)...) },
		"all corrupt": func(b bucket.Bucket) {
			for _, key := range metadataKeys(t, b) {
				flipStored(t, b, key, 30)
			}
		},
		"a .log with a torn end": func(b bucket.Bucket) {
			key := keysEnding(t, b, ".log")[0]
			writeObject(t, b, key, append(readObject(t, b, key), "not a batch"...))
		},
	}
	for name, wreck := range wrecks {
		wrecked := eventful(t, 0)
		wreck(wrecked)
		for _, fault := range []struct{ applied, kill bool }{{false, false}, {true, false}, {false, true}, {true, true}} {
			for at, reached := int64(1), true; reached; at++ {
				b := copyBucket(t, wrecked)
				var calls atomic.Int64
				_, err := tryRepair(t, intercept.Bucket(b, func(_ context.Context, call intercept.Call, do func() error) error {
					if strings.HasPrefix(call.Key, "probe/") {
						return do()
					}
					n := calls.Add(1)
					if n < at || n > at && !fault.kill {
						return do()
					}
					if n == at && fault.applied {
						_ = do()
					}
					return errStoreDown
				}), tier.RepairOptions{})
				reached = calls.Load() >= at
				if err != nil {
					_, err = tryRepair(t, b, tier.RepairOptions{})
				}
				must(t, err)
				wantEventful(t, b, 0)
				verifyT(t, b, tier.VerifyOptions{Deep: true})
				if t.Failed() {
					t.Fatalf("%s, after the fault %+v at call %d", name, fault, at)
				}
			}
		}
	}
}

func TestAStoreThatCannotBeListedIsNotChanged(t *testing.T) {
	b := eventful(t, 0)
	deleteKeys(t, b, metadataKeys(t, b)...)
	before := keysOf(t, b)
	for _, depth := range []int{1, 2, 3, 4} {
		_, err := tryRepair(t, intercept.Bucket(b, func(_ context.Context, call intercept.Call, do func() error) error {
			if call.Op == intercept.List && strings.Count(call.Key, "/") == depth {
				return bucket.ErrDenied
			}
			return do()
		}), tier.RepairOptions{})
		if !errors.Is(err, bucket.ErrDenied) || !slices.Equal(keysOf(t, b), before) {
			t.Errorf("at depth %d: got %v and %q", depth, err, keysOf(t, b))
		}
	}
}

func TestRepairLeavesForeignObjectsAlone(t *testing.T) {
	b := eventful(t, 0)
	dir := path.Dir(keysEnding(t, b, "manifest.json")[0])
	deleteKeys(t, b, metadataKeys(t, b)...)
	foreign := []string{"README", "topics/notes.txt", "topics/other/a/b.log", dir + "/00000000000000000000.log", dir + "/notes/todo", dir + "/copy.idx", path.Dir(dir) + "/7/x.log"}
	for _, key := range foreign {
		writeObject(t, b, key, []byte(key))
	}
	repairT(t, b, tier.RepairOptions{})
	wantEventful(t, b, 0)
	for _, key := range foreign {
		if string(readObject(t, b, key)) != key {
			t.Errorf("%s was changed", key)
		}
	}
	if len(keysEnding(t, b, "manifest.json")) != 1 || len(keysEnding(t, b, "topic.json")) != 1 {
		t.Errorf("the archive has %q", keysOf(t, b))
	}
}

func TestRepairOfNothingIsAnError(t *testing.T) {
	b := buckettest.NewMemory()
	if _, err := tryRepair(t, b, tier.RepairOptions{}); !errors.Is(err, tier.ErrNoArchive) || len(keysOf(t, b)) > 0 {
		t.Errorf("got %v and %q", err, keysOf(t, b))
	}
	if _, err := tryRepair(t, eventful(t, 0), tier.RepairOptions{Topic: "other"}); !errors.Is(err, tier.ErrNotArchived) {
		t.Errorf("got %v", err)
	}
}

func TestRepairKnowsAPartitionsSizeBeforeItReads(t *testing.T) {
	b := eventful(t, 0)
	deleteKeys(t, b, metadataKeys(t, b)...)
	var size int64
	for _, key := range keysOf(t, b) {
		size += int64(len(readObject(t, b, key)))
	}
	var calls [][2]int64
	_, err := tryRepair(t, b, tier.RepairOptions{Progress: func(done, total int64) { calls = append(calls, [2]int64{done, total}) }})
	if err != nil || calls[0] != [2]int64{0, size} || calls[len(calls)-1] != [2]int64{size, size} {
		t.Errorf("got %v and %v, for %d bytes", calls, err, size)
	}
}
