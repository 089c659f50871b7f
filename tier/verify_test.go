package tier_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

// verifyT checks t-0, and expects the problems to be with these keys.
func verifyT(t *testing.T, b bucket.Bucket, opts tier.VerifyOptions, damaged ...string) tier.VerifiedPartition {
	t.Helper()
	a, err := tier.Open(t.Context(), b, tier.Options{CacheBytes: 1 << 20})
	must(t, err)
	defer a.Close()
	report, err := a.Verify(t.Context(), opts)
	must(t, err)
	p := report.Partitions[0]
	must(t, p.Err)
	var keys []string
	for _, problem := range p.Problems {
		keys = append(keys, problem.Key)
	}
	slices.Sort(damaged)
	if !slices.Equal(keys, damaged) {
		t.Fatalf("found %+v, want problems with %q", p.Problems, damaged)
	}
	return p
}

func against(r *replica) tier.VerifyOptions { return tier.VerifyOptions{Sources: []logdir.Source{r}} }

func flipStored(t *testing.T, b bucket.Bucket, key string, position int) {
	data := readObject(t, b, key)
	data[position] ^= 0x10
	writeObject(t, b, key, data)
}

func TestVerifyFindsEveryFlippedByte(t *testing.T) {
	b := buckettest.NewMemory()
	offload(t, b, newReplica().write(1, 2).mark(1, record.Abort).roll())
	for _, key := range slices.Concat(keysEnding(t, b, ".log"), keysEnding(t, b, ".idx")) {
		for position := range readObject(t, b, key) {
			flipStored(t, b, key, position)
			verifyT(t, b, tier.VerifyOptions{Deep: true}, key)
			flipStored(t, b, key, position)
		}
	}
	verifyT(t, b, tier.VerifyOptions{Deep: true})
}

func TestVerifyReportsEveryProblemOfEveryHistory(t *testing.T) {
	b, r := buckettest.NewMemory(), newReplica().fill(100)
	offload(t, b, r)
	pruneT(t, b, tier.PruneOptions{})
	logs, page := keysEnding(t, b, ".log"), slices.DeleteFunc(keysOf(t, b), func(k string) bool { return !strings.Contains(k, "/pages/") })[0]
	sound := readObject(t, b, page)
	writeObject(t, b, logs[98], []byte("short"))
	must(t, b.Delete(t.Context(), page))
	if p := verifyT(t, b, tier.VerifyOptions{}, page, logs[98]); p.Orphans != 0 {
		t.Errorf("%d objects below a lost page pass for orphans", p.Orphans)
	}
	writeObject(t, b, page, sound)
	offload(t, b, r.elect(1, 970).fill(1))
	pruneT(t, b, tier.PruneOptions{})
	must(t, b.Delete(t.Context(), logs[3]))
	writeObject(t, b, strings.Replace(logs[0], ".log", "0.log", 1), []byte("orphan"))
	if p := verifyT(t, b, tier.VerifyOptions{Deep: true}, logs[3], logs[98]); p.Extents != 101 || p.Orphans != 1 {
		t.Errorf("got %+v", p)
	}
}

func TestRepairGivesTheSameBytesFromAReplicaThatRolledElsewhere(t *testing.T) {
	build := func(roll ...int) *replica {
		r := newReplica()
		for i, step := range []func(){
			func() { r.write(1, 3) }, func() { r.write(1, 3) }, func() { r.write(2, 3) }, func() { r.mark(1, record.Abort) },
			func() { r.mark(2, record.Abort) }, func() { r.write(0, 90000) }, func() { r.write(0, 90000) }, func() { r.write(0, 90000) },
		} {
			step()
			if slices.Contains(roll, i) {
				r.roll()
			}
		}
		return r
	}
	b, other := buckettest.NewMemory(), build(2, 5)
	offload(t, b, build(0, 7))
	pruneT(t, b, tier.PruneOptions{BeforeOffset: 8})
	log, idx := keysEnding(t, b, ".log")[0], keysEnding(t, b, ".idx")[0]
	wantLog, wantIdx := readObject(t, b, log), readObject(t, b, idx)
	flipStored(t, b, log, len(wantLog)-1)
	must(t, b.Delete(t.Context(), idx))

	dry := against(other)
	dry.DryRun = true
	if p := verifyT(t, b, dry, log, idx).Problems[0]; !p.Repairable || p.Repaired {
		t.Errorf("a dry run gave %+v", p)
	}
	verifyT(t, b, against(other), log, idx)
	if !bytes.Equal(readObject(t, b, log), wantLog) || !bytes.Equal(readObject(t, b, idx), wantIdx) {
		t.Error("the repaired objects are not the first ones")
	}
	if p := verifyT(t, b, against(other)); p.BatchesCompared != 6 {
		t.Errorf("compared %d batches, want the 6 from offset 8", p.BatchesCompared)
	}
}

func TestOtherBytesAreAProblemAndRepairNothing(t *testing.T) {
	b, other := buckettest.NewMemory(), newReplica().fill(2)
	offload(t, b, other)
	logs := keysEnding(t, b, ".log")
	forged := other.clone()
	forged.segments[1][0] = slices.Clone(forged.segments[1][0])
	forged.segments[1][0].SetLeaderEpoch(7)
	verifyT(t, b, against(forged), logs[1])
	must(t, b.Delete(t.Context(), logs[1]))
	if p := verifyT(t, b, against(forged), logs[1]).Problems[0]; p.Repairable || len(keysEnding(t, b, ".log")) != 1 {
		t.Errorf("got %+v", p)
	}
}

func TestCompactionRetentionAndElectionsAreNoFault(t *testing.T) {
	b, r := buckettest.NewMemory(), newReplica().fill(4)
	offload(t, b, r)
	r.expire(10).drop(func(b record.Batch) bool { return b.BaseOffset() == 15 }).elect(1, 30).write(0, 7)
	if p := verifyT(t, b, against(r)); p.BatchesCompared != 3 {
		t.Errorf("compared %d batches, want those at 10, 20 and 25", p.BatchesCompared)
	}
}

func TestAPruneDuringVerifyIsNoDamage(t *testing.T) {
	for _, suffix := range []string{"/0/", ".idx", ".log"} {
		b := buckettest.NewMemory()
		offload(t, b, newReplica().fill(3))
		var once sync.Once
		racing := intercept.Bucket(b, func(_ context.Context, call intercept.Call, do func() error) error {
			if strings.HasSuffix(call.Key, suffix) {
				once.Do(func() { pruneT(t, b, tier.PruneOptions{BeforeOffset: 20}) })
			}
			return do()
		})
		if p := verifyT(t, racing, tier.VerifyOptions{Deep: true}); p.Extents != 1 {
			t.Errorf("got %+v", p)
		}
	}
}

func TestAnUnreachableStoreIsNoDamage(t *testing.T) {
	b := buckettest.NewMemory()
	offload(t, b, newReplica().fill(90))
	for _, part := range []string{"manifest.json", "/pages/", ".idx", ".log"} {
		for _, failure := range []error{bucket.ErrDenied, io.EOF, io.ErrUnexpectedEOF} {
			failing := intercept.Bucket(b, func(_ context.Context, call intercept.Call, do func() error) error {
				if strings.Contains(call.Key, part) {
					return failure
				}
				return do()
			})
			report, err := openArchive(t, failing).Verify(t.Context(), tier.VerifyOptions{Deep: true})
			must(t, err)
			if p := report.Partitions[0]; p.Err == nil || errors.Is(p.Err, record.ErrCorrupt) || len(p.Problems) > 0 {
				t.Errorf("%v on %s gave %+v", failure, part, p)
			}
		}
	}
}

func TestAFailedListingLeavesTheCheckIncomplete(t *testing.T) {
	b := buckettest.NewMemory()
	offload(t, b, newReplica().fill(3))
	for _, dir := range []string{"topics/t/", "/0/"} {
		failing := intercept.Bucket(b, func(_ context.Context, call intercept.Call, do func() error) error {
			if call.Op == intercept.List && strings.HasSuffix(call.Key, dir) {
				return bucket.ErrDenied
			}
			return do()
		})
		report, err := openArchive(t, failing).Verify(t.Context(), tier.VerifyOptions{Deep: true})
		if err == nil && len(report.Partitions[0].Problems) == 0 {
			err = report.Partitions[0].Err
		}
		if !errors.Is(err, bucket.ErrDenied) {
			t.Errorf("without a listing of %s: %v, %+v", dir, err, report)
		}
	}
}

func TestVerifyAsksForTheRecordsOnceAfterFourRoundTrips(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const roundTrip = 30 * time.Millisecond
		b := buckettest.NewMemory()
		offload(t, b, newReplica().fill(1))
		began := time.Now()
		var asked []time.Duration
		distant := intercept.Bucket(b, func(_ context.Context, call intercept.Call, do func() error) error {
			if strings.HasSuffix(call.Key, ".log") {
				asked = append(asked, time.Since(began))
			}
			time.Sleep(roundTrip)
			return do()
		})
		verifyT(t, distant, tier.VerifyOptions{Deep: true})
		// tierlog.json, topic.json, the manifest and the index come first.
		if !slices.Equal(asked, []time.Duration{4 * roundTrip}) {
			t.Errorf("the records were asked for after %v", asked)
		}
	})
}
