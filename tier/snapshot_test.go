package tier_test

import (
	"errors"
	"testing"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
	"github.com/tierlog/tierlog/tier/internal/bucketio"
)

func TestSnapshotsAreFoundByTimeAndTheNewestIsNeverPruned(t *testing.T) {
	ctx, store := t.Context(), buckettest.NewMemory()
	archive, err := tier.Open(ctx, store, tier.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer archive.Close()
	hour := func(n int) time.Time { return time.Date(2026, 1, 31, n, 0, 0, 0, time.FixedZone("", 5*3600)) }
	for _, n := range []int{60, 4, 6, 30} {
		if err := archive.SaveSnapshot(ctx, tier.Snapshot{Time: hour(n), Topic: "t", TopicID: logdir.NoTopicID, Partitions: int32(n)}); err != nil {
			t.Fatal(err)
		}
	}
	finds := func(notAfter time.Time, want int32, wantErr error) {
		t.Helper()
		if got, err := archive.LatestSnapshot(ctx, "t", logdir.NoTopicID, notAfter); got.Partitions != want || !errors.Is(err, wantErr) {
			t.Errorf("at %s: snapshot %d and %v, want %d and %v", notAfter, got.Partitions, err, want, wantErr)
		}
	}
	prunes := func(before time.Time, dryRun bool, want int) {
		t.Helper()
		if got, err := archive.PruneSnapshots(ctx, "t", logdir.NoTopicID, before, dryRun); got != want || err != nil {
			t.Errorf("before %s: pruned %d, want %d: %v", before, got, want, err)
		}
	}
	prunes(time.Time{}, false, 0)
	prunes(hour(99), true, 3)
	finds(time.Time{}, 60, nil)
	finds(hour(30), 30, nil)
	finds(hour(29), 6, nil)
	finds(hour(5), 4, nil)
	finds(hour(3), 0, tier.ErrNotArchived)
	prunes(hour(29), false, 1)
	finds(hour(29), 6, nil)
	prunes(hour(99), false, 2)
	finds(time.Time{}, 60, nil)

	key := "topics/t/" + logdir.NoTopicID + "/snapshots/2026-03-01/000000.000Z-0123456789abcdef.json"
	if _, err := bucketio.PutBytes(ctx, store, key, []byte(`{"version":1,`), bucket.PutOptions{}); err != nil {
		t.Fatal(err)
	}
	finds(time.Time{}, 0, record.ErrCorrupt)
}
