package engine

import (
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/engine/record"
)

// faultScript names the steps of the workload that meets the faults.
const faultScript = "aaxaxCxxAarksaxaatCdoaarkkanxa"

// runScript stops at the first error.
func (w *workload) runScript() error {
	if err := w.open(); err != nil {
		return err
	}
	for _, op := range faultScript {
		if err := w.step(op); err != nil {
			return err
		}
	}
	w.before = w.want
	return w.promise(w.log.Close())
}

// checkRecovery opens the log on disk. It must hold all that was promised, have
// no hole, invent nothing, show nothing aborted, and take further appends.
func (w *workload) checkRecovery(disk *memFS) {
	after := *w
	after.disk = disk
	w.must(after.open())
	defer after.log.Close()
	offsets, err := after.log.Offsets(w.ctx)
	w.must(err)
	if offsets.Start > w.want.start || offsets.End < w.durable {
		w.t.Fatalf("offsets %+v, want at least %d to %d", offsets, w.want.start, w.durable)
	}
	stored := after.stored(offsets.Start)
	for _, e := range w.want.between(w.want.start, offsets.End) {
		if !w.spent[e.offset] && !slices.Contains(stored, e) {
			w.t.Fatalf("%+v is lost from\n%v", e, stored)
		}
	}
	known := model{entries: append(slices.Clone(w.before.entries), w.want.between(w.before.end, w.want.end)...)}
	for i, e := range stored {
		if !slices.Contains(known.entries, e) || i > 0 && e.offset <= stored[i-1].offset {
			w.t.Fatalf("%+v does not belong in\n%v", e, stored)
		}
	}

	known.entries = slices.DeleteFunc(known.between(0, offsets.End), func(e modelEntry) bool {
		return e.offset >= offsets.Start && e.marker == record.NoMarker && !slices.Contains(stored, e)
	})
	after.want = model{known.entries, offsets.Start, offsets.End}
	after.rng = rand.New(rand.NewPCG(1, 1))
	w.must(after.step('a'))
	after.check(after.rng)
}

// atEveryOperation has the script meet the fault at each file operation in turn.
func atEveryOperation(t *testing.T, fault error, then func(w *workload, n int)) {
	for name, opts := range map[string]Options{"always": {Sync: SyncAlways}, "interval": {Sync: SyncInterval, SyncEvery: 100 * time.Millisecond}, "never": {Sync: SyncNever}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				n := 1
				defer func() { t.Logf("reached file operation %d", n) }()
				for ; ; n++ {
					w := newWorkload(t, 1, opts, record.None, record.Snappy)
					w.disk.FailAt(n, fault)
					err := w.runScript()
					if w.log != nil {
						_ = w.log.Close()
					}
					reached := w.disk.Ops() >= n
					w.disk.Inject(nil)
					if !reached {
						w.must(err)
					}
					if then(w, n); !reached {
						return
					}
				}
			})
		})
	}
}

func TestACrashAtAnyFileOperationLosesNothingPromised(t *testing.T) {
	atEveryOperation(t, errCrashed, func(w *workload, n int) {
		w.checkRecovery(w.disk.Crash())
		w.checkRecovery(w.disk.CrashTorn(rand.New(rand.NewPCG(uint64(n), 0))))
	})
}

func TestAFailureOfAnyFileOperationLosesNothingPromised(t *testing.T) {
	atEveryOperation(t, syscall.ENOSPC, func(w *workload, n int) {
		if n%2 == 0 {
			w.disk = w.disk.Crash()
		}
		w.checkRecovery(w.disk)
	})
}
