package engine

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/engine/internal/segment"
	"github.com/tierlog/tierlog/engine/record"
)

func TestRecoveryCutsOnlyWhatWasNotSynced(t *testing.T) {
	for name, c := range map[string]struct {
		tail  func(batches []byte) []byte
		saved bool
	}{
		"half a batch":              {func(b []byte) []byte { return b[:40] }, false},
		"zeros":                     {func([]byte) []byte { return make([]byte, 100) }, false},
		"damage with a batch after": {func(b []byte) []byte { b[70]++; return b }, true},
		"a length that hides one":   {func(b []byte) []byte { b[10]++; return b }, true},
	} {
		t.Run(name, func(t *testing.T) {
			s := openSubject(t, tenPerSegment())
			s.ok(errors.Join(s.add(15), s.Close()))
			tail := c.tail(s.numbered(16, 18, record.BatchOptions{}))
			s.edit(10, segment.Log, func(b []byte) []byte { return slices.Concat(b, s.numbered(15, 16, record.BatchOptions{}), tail) })
			s.ok(s.open())
			r := s.Recovery()
			s.same([]any{r.ScannedBytes, r.CutBytes, r.SavedTo != ""}, []any{76, len(tail), c.saved})
			if c.saved {
				s.same(s.contents(r.SavedTo), tail)
			}
			s.ok(s.add(1))
			s.reopen()
			s.same(s.Recovery(), Recovery{})
			s.holds(0, 17)
		})
	}
}

func TestDamageInSyncedDataNamesFileAndPosition(t *testing.T) {
	for _, base := range []int64{0, 10} {
		for name, change := range map[string]func([]byte) []byte{
			"a flipped byte": func(b []byte) []byte { b[len(b)-1]++; return b },
			"a torn batch":   func(b []byte) []byte { return b[:len(b)-1] },
			"a lost batch":   func(b []byte) []byte { return b[:len(b)-76] },
		} {
			t.Run(fmt.Sprint(name, " in segment ", base), func(t *testing.T) {
				s := openSubject(t, tenPerSegment())
				s.ok(errors.Join(s.add(20), s.Close()))
				s.edit(base, segment.Log, change)
				for range 2 {
					damage, ok := errors.AsType[*record.CorruptError](s.open())
					s.same(ok, true)
					s.same([]any{damage.File, damage.Position}, []any{segmentPath(s.Path(), base, segment.Log), 9 * 76})
				}
			})
		}
	}
}

func TestDamagedIndexesAreRebuilt(t *testing.T) {
	for _, base := range []int64{0, 10} {
		for _, suffix := range []string{segment.OffsetIndex, segment.TimeIndex} {
			for name, change := range map[string]func([]byte) []byte{
				"missing": nil,
				"torn":    func(b []byte) []byte { return b[:len(b)-1] },
				"zeroed":  func(b []byte) []byte { return make([]byte, len(b)) },
				"wrong":   func(b []byte) []byte { b[len(b)-5]++; return b },
			} {
				t.Run(fmt.Sprint(name, base, suffix), func(t *testing.T) {
					s := openSubject(t, tenPerSegment())
					s.ok(errors.Join(s.add(19), s.Close()))
					path := segmentPath(s.Path(), base, suffix)
					want := s.contents(path)
					if change == nil {
						s.ok(s.options.fs.Remove(path))
					} else {
						s.edit(base, suffix, change)
					}
					s.ok(s.open())
					s.same(s.Recovery().Rebuilt, []int64{base})
					s.same(s.contents(path), want)
					s.holds(0, 19)
				})
			}
		}
	}
}

func TestALostSegmentIsReported(t *testing.T) {
	s := openSubject(t, tenPerSegment())
	s.ok(errors.Join(s.add(25), s.Close(), s.options.fs.Remove(segmentPath(s.Path(), 10, segment.Log))))
	s.ok(s.open())
	s.same(s.Recovery().Missing, []record.GapError{{From: 10, To: 20}})
	var records int
	var gaps []record.GapError
	for _, err := range record.Records(t.Context(), s.Log, 0, record.ReadOptions{}) {
		if gap, ok := errors.AsType[*record.GapError](err); ok {
			gaps = append(gaps, *gap)
			continue
		}
		s.ok(err)
		records++
	}
	s.same(gaps, s.Recovery().Missing)
	s.same(records, 15)
}

func TestEachSyncPolicyKeepsItsPromise(t *testing.T) {
	for policy, survivors := range map[SyncPolicy]int64{SyncAlways: 5, SyncInterval: 3, SyncNever: 0} {
		synctest.Test(t, func(t *testing.T) {
			s := openSubject(t, Options{Sync: policy, fs: newMemFS()})
			s.ok(s.add(3))
			time.Sleep(1100 * time.Millisecond)
			s.ok(s.add(2))
			s.holds(0, 5)
			s.powerOff()
			s.ok(s.open())
			s.holds(0, survivors)
		})
	}
}

func TestAFullDiskUndoesTheAppend(t *testing.T) {
	for room := 0; ; room++ {
		s := openSubject(t, tenPerSegment())
		s.ok(s.add(5))
		mem, left := s.options.fs.(*memFS), room
		mem.Inject(func(op fsOp, _ string) error {
			if op == opWrite || op == opCreate {
				left--
				if left < 0 {
					return syscall.ENOSPC
				}
			}
			return nil
		})
		err := s.add(20)
		if err == nil {
			s.same(room > 10, true)
			return
		}
		s.fails(err, syscall.ENOSPC)
		s.holds(0, 5)
		mem.Inject(nil)
		s.ok(s.add(7))
		s.powerOff()
		s.ok(s.open())
		s.holds(0, 12)
	}
}

func TestAFailedSyncStopsTheLogUntilItIsReopened(t *testing.T) {
	s := openSubject(t, tenPerSegment())
	s.ok(s.add(2))
	mem := s.options.fs.(*memFS)
	mem.Inject(func(op fsOp, _ string) error { return map[fsOp]error{opSync: syscall.EIO}[op] })
	s.fails(s.add(1), syscall.EIO)
	mem.Inject(nil)
	s.fails(s.add(1), syscall.EIO)
	s.same(s.bounds().HighWatermark, 2)
	s.fails(s.Close(), syscall.EIO)
	// The batch is still in the page cache, and what follows must not rest on that.
	s.ok(s.open())
	s.ok(s.add(1))
	s.powerOff()
	s.ok(s.open())
	s.holds(0, 4)
}

func TestACrashInAnyChangeLeavesAStateBetweenOldAndNew(t *testing.T) {
	for name, c := range map[string]struct {
		change func(s *subject) error
		valid  func(start, end int64) bool
		want   [2]int64
	}{
		"append":   {func(s *subject) error { return s.add(20) }, func(a, z int64) bool { return a == 0 && z >= 25 }, [2]int64{0, 45}},
		"truncate": {func(s *subject) error { return s.Truncate(s.t.Context(), 7) }, func(a, z int64) bool { return a == 0 && z >= 7 }, [2]int64{0, 7}},
		"delete":   {func(s *subject) error { return s.DeleteBefore(s.t.Context(), 22) }, func(a, z int64) bool { return a <= 22 && z == 25 }, [2]int64{22, 25}},
		"reset":    {func(s *subject) error { return s.Reset(s.t.Context(), 10, nil) }, func(a, z int64) bool { return a == 0 && z == 25 || a == 10 && z == 10 }, [2]int64{10, 10}},
		"close":    {func(s *subject) error { return errors.Join(s.add(1), s.Close()) }, func(a, z int64) bool { return a == 0 && z >= 25 }, [2]int64{0, 26}},
	} {
		t.Run(name, func(t *testing.T) {
			for n, done := uint64(0), false; !done; n++ {
				s := openSubject(t, tenPerSegment())
				s.ok(s.add(25))
				s.reopen()
				mem := s.options.fs.(*memFS)
				mem.CrashAt(int(n/4 + 1))
				err := c.change(s)
				done, s.options.fs = !mem.Crashed(), mem.CrashTorn(rand.New(rand.NewPCG(n, 0)))
				_ = s.Close()
				s.ok(s.open())
				got := [2]int64{s.bounds().Start, s.bounds().End}
				if !c.valid(got[0], got[1]) || err == nil && got != c.want {
					t.Fatalf("crash %d gave error %v and left offsets %v", n, err, got)
				}
				s.holds(got[0], got[1])
			}
		})
	}
}
