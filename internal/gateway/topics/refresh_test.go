package topics

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestTheLastValueIsUsedWhileTheStoreIsSlowOrDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		values := newRefreshed[int64]()
		defer values.close()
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
		} {
			time.Sleep(step.pause)
			began := time.Now()
			got, err := values.get(t.Context(), "key", time.Second, func(context.Context) (int64, error) {
				n := loads.Add(1)
				time.Sleep(step.delay)
				return n, step.failure
			})
			if got != step.want || err != nil || loads.Load() != step.loads || time.Since(began) != step.waited {
				t.Errorf("step %d: got %d, %v after %v and %d loads", i, got, err, time.Since(began), loads.Load())
			}
		}
	})
}
