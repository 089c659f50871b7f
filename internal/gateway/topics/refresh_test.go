package topics

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tierlog/tierlog/tier"
)

func TestTheLastValueIsUsedWhileTheStoreIsSlowOrDown(t *testing.T) {
	withRig(t, 0, Options{}, func(r *rig) {
		values := newRefreshed[string, int64](r.service, time.Second)
		var loads atomic.Int64
		for i, step := range []struct {
			pause, delay time.Duration
			failure      error
			want, loads  int64
			waited       time.Duration
		}{
			{delay: 3 * time.Second, want: 1, loads: 1, waited: 3 * time.Second},
			{want: 1, loads: 1},
			{pause: time.Second, delay: 3 * time.Second, want: 1, loads: 2, waited: refreshWait},
			{want: 1, loads: 2}, // the refresh has had its time
			{pause: 3 * time.Second, want: 2, loads: 2},
			{pause: time.Second, failure: errors.New("503"), want: 2, loads: 3},
			{want: 2, loads: 3}, // no retry before maxAge
			{pause: time.Second, failure: tier.ErrNotArchived, loads: 4},
			{failure: errors.New("503"), loads: 5},
		} {
			time.Sleep(step.pause)
			began := time.Now()
			got, err := values.get(r.Context(), "key", func(context.Context) (int64, error) {
				n := loads.Add(1)
				time.Sleep(step.delay)
				return n, step.failure
			})
			if got != step.want || (err != nil) != (step.want == 0) || loads.Load() != step.loads || time.Since(began) != step.waited {
				r.Errorf("step %d: got %d, %v after %v and %d loads", i, got, err, time.Since(began), loads.Load())
			}
		}
	})
}
