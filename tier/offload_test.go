package tier_test

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

func TestOnlyCommittedRolledRecordsAreArchived(t *testing.T) {
	b, r := buckettest.NewMemory(), newReplica().fill(3).write(0, 5)
	r.watermark = 17
	if report := offload(t, b, r); !strings.Contains(report.Waiting, "high watermark") {
		t.Errorf("Waiting = %q", report.Waiting)
	}
	wantRuns(t, b, "0-14@0")
	r.watermark = 35
	offload(t, b, r)
	wantRuns(t, b, "0-29@0")
}

func TestReplicasThatRollElsewhereCarryOn(t *testing.T) {
	b := buckettest.NewMemory()
	offload(t, b, newReplica().write(0, 5).roll())
	report := offload(t, b, newReplica().fill(2))
	wantRuns(t, b, "0-19@0")
	if report.Records != 15 {
		t.Errorf("the second replica uploaded %d records", report.Records)
	}
}

func TestAPassWithNothingToDoWritesNothing(t *testing.T) {
	b, sources := buckettest.NewMemory(), sourcesOf(t, filepath.Join(testenv.Fixture(t, "4.1.1"), "broker"))
	offload(t, b, sources...)
	var writes, calls atomic.Int64
	o := openArchive(t, counting(counting(b, &writes, isWrite), &calls, func(intercept.Call) bool { return true })).NewOffloader(tier.OffloadOptions{})
	for pass := range 2 {
		calls.Store(0)
		report, err := o.Run(t.Context(), sources)
		if err != nil || report.Extents != 0 || writes.Load() != 0 || pass == 1 && calls.Load() != 0 {
			t.Errorf("pass %d: %d extents, %d writes, %d calls, %v", pass, report.Extents, writes.Load(), calls.Load(), err)
		}
	}
}

func TestDryRunForetellsThePassAndWritesNothing(t *testing.T) {
	b := buckettest.NewMemory()
	for _, r := range []*replica{newReplica().fill(3), newReplica().fill(200).expire(50), newReplica().fill(201)} {
		var writes atomic.Int64
		var done, total int64
		dry, err := attempt(t, counting(b, &writes, isWrite), tier.OffloadOptions{DryRun: true}, r)
		must(t, err)
		wet, err := attempt(t, b, tier.OffloadOptions{Progress: func(d, n int64) { done, total = d, n }}, r)
		must(t, err)
		if writes.Load() != 0 || !reflect.DeepEqual(dry, wet) || done != wet.Bytes || total != done {
			t.Errorf("%d writes, progress %d of %d\ndry %+v\nwet %+v", writes.Load(), done, total, dry, wet)
		}
	}
	wantRuns(t, b, "0-2009@0")
}

// The scenario has a page spill, a gap, its fill and an unclean election, so
// that every kind of write is failed.
func TestFailingEachStoreCallLosesNothing(t *testing.T) {
	full := newReplica().fill(2).write(1, 5).roll().fill(1).mark(1, record.Abort).write(0, 4).roll().fill(80)
	passes := []*replica{newReplica().fill(2).write(1, 5).roll(), full.clone().expire(35), full, full.clone().elect(1, 835).fill(1)}
	errInjected := errors.New("injected")
	for name, fault := range map[string]func(do func() error, late *func() error) error{
		"before":     func(func() error, *func() error) error { return errInjected },
		"reply lost": func(do func() error, _ *func() error) error { _ = do(); return errInjected },
		"resent":     func(do func() error, _ *func() error) error { _ = do(); return do() },
		"late":       func(do func() error, late *func() error) error { *late = do; return errInjected },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := buckettest.NewMemory()
			for i, r := range passes {
				for n := int64(1); ; n++ {
					trial := copyOf(t, b)
					var calls atomic.Int64
					var late func() error
					faulty := intercept.Bucket(trial, func(_ context.Context, call intercept.Call, do func() error) error {
						// The middle extents are all alike.
						if base := strings.TrimLeft(filepath.Base(call.Key), "0"); strings.Index(base, ".") == 3 && base < "82" && !strings.HasSuffix(base, ".json") {
							return do()
						}
						// So is each pass's probe of the store.
						if i > 0 && strings.HasPrefix(call.Key, "probe/") {
							return do()
						}
						if calls.Add(1) == n {
							return fault(do, &late)
						}
						return do()
					})
					_, _ = attempt(t, faulty, tier.OffloadOptions{}, r)
					if calls.Load() < n {
						b = trial
						break
					}
					offload(t, onFirst(trial, ".idx", func() {
						if late != nil {
							_ = late()
						}
					}), r)
					want := []string{"0-19@0", "0-19@0 gap 36-839@0", "0-19@0 25-34@0 36-839@0", "0-19@0 25-34@0 36-834@0 835-844@1"}[i]
					if got, info := inspect(t, trial); got != want || len(info.Superseded) != i/3 {
						t.Fatalf("pass %d, call %d: the archive reads as %q, want %q: %+v", i, n, got, want, info)
					}
				}
			}
		})
	}
}

func copyOf(t *testing.T, b bucket.Bucket) *buckettest.Memory {
	c := buckettest.NewMemory()
	for _, key := range keysOf(t, b) {
		writeObject(t, c, key, readObject(t, b, key))
	}
	return c
}

func TestALostCommitReplyIsNoFailure(t *testing.T) {
	b := buckettest.NewMemory()
	var commits int
	lossy := intercept.Bucket(b, func(_ context.Context, call intercept.Call, do func() error) error {
		if err := do(); err != nil || call.Op != intercept.Put || !strings.HasSuffix(call.Key, "manifest.json") {
			return err
		}
		// Another writer commits on top before we look again.
		commits++
		if commits == 2 {
			offload(t, b, newReplica().fill(3))
		}
		return errors.New("reply lost")
	})
	if report := offload(t, lossy, newReplica().fill(2)); report.Extents != 2 || report.End != 30 {
		t.Errorf("report = %+v", report)
	}
	wantRuns(t, b, "0-29@0")
}

func TestRacingWritersArchiveEachRecordOnce(t *testing.T) {
	b := buckettest.NewMemory()
	var wg sync.WaitGroup
	for writer := range 4 {
		r := newReplica()
		for i := range 240 {
			r.write(0, 5)
			if (i+1)%(writer+1) == 0 {
				r.roll()
			}
		}
		wg.Go(func() {
			if _, err := attempt(t, b, tier.OffloadOptions{}, r); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	wantRuns(t, b, "0-1199@0")
	if info := infoOf(t, b); info.Records != 1200 {
		t.Errorf("%d records", info.Records)
	}
}

func TestRecordsTruncatedDuringTheUploadAreNotCommitted(t *testing.T) {
	b, r := buckettest.NewMemory(), newReplica().fill(2)
	offload(t, onFirst(b, ".idx", func() { r.elect(1, 5).write(0, 15).roll() }), r)
	wantRuns(t, b, "0-4@0 5-19@1")
	if info := infoOf(t, b); len(info.Superseded) != 0 {
		t.Errorf("the truncated records were committed first: %+v", info.Superseded)
	}
}

func TestATopicMadeAnewDuringTheUploadIsNotCommitted(t *testing.T) {
	b, r := buckettest.NewMemory(), newReplica().fill(2)
	offload(t, onFirst(b, ".idx", func() { r.change(func() { r.state.TopicID = logdir.NoTopicID }) }), r)
	wantRuns(t, b, "")
}

func TestBytesThatChangeAfterTheCheckAreNotUploaded(t *testing.T) {
	dir := filepath.Join(testenv.Fixture(t, "4.1.1"), "broker")
	file := filepath.Join(dir, "orders-0", "00000000000000000000.log")
	b := buckettest.NewMemory()
	damage := intercept.Bucket(b, func(_ context.Context, call intercept.Call, do func() error) error {
		if strings.Contains(call.Key, "/00000000000000000000.") && strings.HasSuffix(call.Key, ".log") {
			edit(t, file, func(data []byte) []byte { data[100] = ^data[100]; return data })
		}
		return do()
	})
	report, err := attempt(t, damage, tier.OffloadOptions{}, sourcesOf(t, dir, "orders")[0])
	if !errors.Is(err, record.ErrCorrupt) || report.Extents != 0 {
		t.Errorf("%d extents, %v", report.Extents, err)
	}
}

func edit(t *testing.T, file string, change func([]byte) []byte) {
	data, err := os.ReadFile(file)
	must(t, err)
	must(t, os.WriteFile(file, change(data), 0o600))
}

func TestDamageStopsOnePartitionAtItsLastGoodBatch(t *testing.T) {
	dir := filepath.Join(testenv.Fixture(t, "4.1.1"), "broker")
	file := filepath.Join(dir, "orders-0", "00000000000000000241.log")
	sound, err := os.ReadFile(file)
	must(t, err)
	for name, damage := range map[string]func(data []byte, at int) []byte{
		"torn":              func(data []byte, at int) []byte { return data[:at+70] },
		"zeroed":            func(data []byte, at int) []byte { clear(data[at:]); return data },
		"payload":           func(data []byte, at int) []byte { data[at+70]++; return data },
		"length":            func(data []byte, at int) []byte { data[at+8] = 0x7f; return data },
		"offset raised":     func(data []byte, at int) []byte { return rebase(data, at, 1) },
		"offset lowered":    func(data []byte, at int) []byte { return rebase(data, at, -1) },
		"offset far beyond": func(data []byte, at int) []byte { return rebase(data, at, 1<<40) },
		"leader epoch":      func(data []byte, at int) []byte { data[at+14] = 1; return data },
		"old format":        func(data []byte, at int) []byte { data[at+16] = 1; return data },
	} {
		t.Run(name, func(t *testing.T) {
			must(t, os.WriteFile(file, sound, 0o600))
			var at int
			var offset int64
			edit(t, file, func(data []byte) []byte {
				for range 3 {
					at += record.Batch(data[at:]).Size()
				}
				offset = record.Batch(data[at:]).BaseOffset()
				return damage(data, at)
			})
			report, err := attempt(t, buckettest.NewMemory(), tier.OffloadOptions{}, sourcesOf(t, dir, "orders")...)
			if err == nil || !strings.Contains(err.Error(), file) || !strings.Contains(err.Error(), "position "+strconv.Itoa(at)) {
				t.Errorf("want %s and position %d in: %v", file, at, err)
			}
			if p := report.Partitions; p[0].End != offset || len(p[0].Gaps) != 0 || p[1].End != 709 || p[2].End != 708 {
				t.Errorf("want partition 0 to end at %d: %+v", offset, p)
			}
		})
	}
}

func rebase(data []byte, at int, by int64) []byte {
	batch := record.Batch(data[at:])
	batch.SetBaseOffset(batch.BaseOffset() + by)
	return data
}

func TestBrokerIndexesDoNotMatter(t *testing.T) {
	dir := filepath.Join(testenv.Fixture(t, "4.1.1"), "broker")
	indexes, err := filepath.Glob(filepath.Join(dir, "transactions-0", "*index"))
	must(t, err)
	for i, file := range indexes {
		if i%2 == 0 {
			must(t, os.Remove(file))
		} else {
			must(t, os.WriteFile(file, []byte("not an index at all, by any means."), 0o600))
		}
	}
	b := buckettest.NewMemory()
	offload(t, b, sourcesOf(t, dir, "transactions")...)
	sameAsKafka(t, openPartition(t, b, "transactions"), filepath.Dir(dir), "transactions-0")
}

func TestAnArchiveBelongsToOneCluster(t *testing.T) {
	b, other := buckettest.NewMemory(), newReplica().fill(2)
	other.state.ClusterID = "other"
	offload(t, b, newReplica().fill(1))
	for _, opts := range []tier.OffloadOptions{{}, {DryRun: true}} {
		if _, err := attempt(t, b, opts, other); !errors.Is(err, tier.ErrOtherCluster) {
			t.Errorf("%+v: %v", opts, err)
		}
	}
	_, err := attempt(t, b, tier.OffloadOptions{Adopt: true}, other)
	must(t, err)
	offload(t, b, other)
	wantRuns(t, b, "0-19@0")
}

// careless ignores conditions.
type careless struct{ bucket.Bucket }

func (c careless) Put(ctx context.Context, key string, body io.ReaderAt, size int64, _ bucket.PutOptions) (string, error) {
	return c.Bucket.Put(ctx, key, body, size, bucket.PutOptions{})
}

func TestAStoreThatIgnoresConditionsNeedsSingleWriter(t *testing.T) {
	b, r := careless{buckettest.NewMemory()}, newReplica().fill(1)
	if _, err := attempt(t, b, tier.OffloadOptions{}, r); !errors.Is(err, bucket.ErrUnconditional) || len(keysOf(t, b)) != 0 {
		t.Errorf("%v, and it left %v", err, keysOf(t, b))
	}
	a, err := tier.Open(t.Context(), b, tier.Options{SingleWriter: true})
	must(t, err)
	defer a.Close()
	_, err = a.Offload(t.Context(), []logdir.Source{r}, tier.OffloadOptions{})
	must(t, err)
	wantRuns(t, b, "0-9@0")
}

func TestARecreatedTopicIsAnotherHistory(t *testing.T) {
	b, second := buckettest.NewMemory(), newReplica().elect(3, 0).fill(1)
	second.state.TopicID = logdir.NoTopicID
	offload(t, b, newReplica().fill(2))
	offload(t, b, second)
	a := openArchive(t, b)
	_, err := a.Partition(t.Context(), tier.PartitionID{Topic: "t"})
	if _, ok := errors.AsType[*tier.AmbiguousTopicError](err); !ok || !strings.Contains(err.Error(), testTopicID) {
		t.Errorf("a bare name: %v", err)
	}
	must(t, a.SetCurrent(t.Context(), "t", logdir.NoTopicID))
	wantRuns(t, b, "0-9@3")
	must(t, a.SetCurrent(t.Context(), "t", testTopicID))
	wantRuns(t, b, "0-19@0")
}
