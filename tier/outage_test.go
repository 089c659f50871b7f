package tier_test

import (
	"context"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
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
				return bucket.ErrUnavailable
			}
			delete(firstTry, call)
			return do()
		})
		patient, err := tier.Open(t.Context(), flaky, tier.Options{CacheBytes: 1 << 20, RetryFor: tier.RetryForever})
		must(t, err)
		defer patient.Close()
		partition, err := patient.Partition(t.Context(), tier.PartitionID{Topic: "t"})
		must(t, err)
		var next int64
		for rec, err := range record.Records(t.Context(), partition, 0, record.ReadOptions{Follow: true}) {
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

// A 403 fails its request, but is not retried and does not show that the store is
// down. Kafka treats TOPIC_AUTHORIZATION_FAILED the same way.
func TestADeniedRequestIsNotAnOutage(t *testing.T) {
	type verdict struct{ retried, requestFailed, storeDown bool }
	for failure, want := range map[error]verdict{
		bucket.ErrUnavailable: {true, true, true},
		syscall.ENOSPC:        {false, true, true},
		bucket.ErrDenied:      {false, true, false},
		record.ErrCorrupt:     {false, false, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			var got verdict
			failing := intercept.Bucket(buckettest.NewMemory(), func(context.Context, intercept.Call, func() error) error { return failure })
			archive, err := tier.Open(t.Context(), failing, tier.Options{RetryFor: time.Minute, OnRetry: func(error) { got.retried = true }})
			must(t, err)
			defer archive.Close()
			err = archive.Check(t.Context())
			got.requestFailed, got.storeDown = tier.RequestFailed(err), tier.StoreDown(err)
			if got != want {
				t.Errorf("%v: got %+v, want %+v", failure, got, want)
			}
		})
	}
}
