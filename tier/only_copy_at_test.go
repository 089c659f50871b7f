package tier_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

func TestALookAtTheEndCostsOneRequestAndKnowsALease(t *testing.T) {
	for lease, want := range map[time.Duration]int{time.Minute: 0, 0: 1} {
		synctest.Test(t, func(t *testing.T) {
			b, r := buckettest.NewMemory(), newReplica().fill(2)
			offload(t, b, r)
			var requests atomic.Int64
			p := openPartition(t, counting(b, &requests, func(intercept.Call) bool { return true }), "t")
			requests.Store(0)
			if copies, err := p.OnlyCopiesAt(t.Context(), 20); err != nil || len(copies) > 0 || requests.Load() != 1 {
				t.Errorf("got %v, %v, in %d requests", copies, err, requests.Load())
			}

			// The .log is stored, and its writer is slow to go on.
			slow := onFirst(b, ".idx", func() { time.Sleep(3 * time.Hour) })
			var writer sync.WaitGroup
			defer writer.Wait()
			writer.Go(func() {
				if _, err := attempt(t, slow, tier.OffloadOptions{Lease: lease}, r.fill(1)); err != nil {
					t.Error(err)
				}
			})
			time.Sleep(2 * time.Hour)
			if copies, err := p.OnlyCopiesAt(t.Context(), 20); err != nil || len(copies) != want || want > 0 && !copies[0].Overdue {
				t.Errorf("with a lease of %v: got %+v, %v", lease, copies, err)
			}
		})
	}
}
