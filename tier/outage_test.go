package tier_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
	"github.com/tierlog/tierlog/tier/bucket/retry"
)

// Shared loads have time limits of minutes, which must not end a follower.
func TestAFollowerOutlastsAnHourOfOutageAtEveryRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, r := buckettest.NewMemory(), newReplica().fill(1)
		offload(t, store, r)
		firstTry := map[intercept.Call]time.Time{}
		turn := make(chan struct{}, 1)
		flaky := intercept.Bucket(store, func(_ context.Context, call intercept.Call, do func() error) error {
			turn <- struct{}{}
			defer func() { <-turn }()
			if firstTry[call].IsZero() {
				firstTry[call] = time.Now()
			}
			if time.Since(firstTry[call]) < time.Hour {
				return errStoreDown
			}
			delete(firstTry, call)
			return do()
		})
		patient := retry.Bucket(flaky, retry.Options{
			For: retry.Forever, Temporary: func(err error) bool { return errors.Is(err, errStoreDown) }, OnWait: func(error) {},
		})
		var next int64
		for rec, err := range record.Records(t.Context(), openPartition(t, patient, "t"), 0, record.ReadOptions{Follow: true}) {
			if err != nil || rec.Offset != next {
				t.Fatalf("want offset %d, got %d, %v", next, rec.Offset, err)
			}
			next++
			if next == 10 {
				offload(t, store, r.fill(1))
			} else if next == 20 {
				break
			}
		}
	})
}
