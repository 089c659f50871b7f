package tier_test

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

func TestATrimStopsAtAnOpenTransactionAndAGapAndPassesWhatWasPruned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := t.Context()
		log, err := engine.Open(ctx, t.TempDir(), "t", 0, engine.Options{Sync: engine.SyncNever})
		must(t, err)
		defer log.Close()
		archive, err := tier.Open(ctx, buckettest.NewMemory(), tier.Options{CacheBytes: 1 << 20})
		must(t, err)
		defer archive.Close()
		write := func(opts record.BatchOptions) {
			batch, err := record.AppendBatch(nil, []record.Record{{Timestamp: time.Now().UnixMilli()}}, opts)
			must(t, err)
			_, err = log.AppendBatches(ctx, slices.Repeat(batch, 5))
			must(t, errors.Join(err, log.Sync(ctx)))
		}
		archiveAll := func() {
			_, err := archive.Offload(ctx, []logdir.Source{log}, tier.OffloadOptions{Active: true})
			must(t, err)
			time.Sleep(time.Minute)
		}
		expect := func(logStart int64, age time.Duration, want int64, obstacle bool) tier.Trim {
			t.Helper()
			p, err := archive.Partition(ctx, tier.PartitionID{Topic: "t"})
			must(t, err)
			trim, err := p.Trimmable(ctx, logStart, time.Now().Add(-age))
			if trim.To != want || (err != nil) != obstacle {
				t.Errorf("from %d at the age of %v: %+v, %v; want %d", logStart, age, trim, err, want)
			}
			return trim
		}
		first := time.Now()
		write(record.BatchOptions{})
		archiveAll()
		if trim := expect(0, time.Hour, 0, false); !trim.NextAt.Equal(first) {
			t.Errorf("the next extent is of %v", trim.NextAt)
		}
		_, err = archive.Prune(ctx, tier.PartitionID{Topic: "t"}, tier.PruneOptions{BeforeOffset: 5})
		must(t, err)
		expect(0, time.Hour, 0, false)
		expect(0, 0, 5, false)

		write(record.BatchOptions{})
		archiveAll()
		write(record.BatchOptions{})
		must(t, log.DeleteBefore(ctx, 12))
		write(record.BatchOptions{Producer: &record.Producer{ID: 1}, Transactional: true})
		archiveAll()
		expect(0, 0, 10, true)
		expect(12, 0, 15, false)
	})
}

func TestLostTieringPoliciesAreDamageUntilTheyAreWrittenAgain(t *testing.T) {
	store := buckettest.NewMemory()
	policies := func() (map[string]tier.TieringPolicy, error) {
		archive, err := tier.Open(t.Context(), store, tier.Options{CacheBytes: 1 << 20})
		must(t, err)
		defer archive.Close()
		policies, err := archive.TieringPolicies(t.Context())
		must(t, archive.UpdateTieringPolicies(t.Context(), func(all map[string]tier.TieringPolicy) { all["t"] = tier.TieringPolicy{LocalRetentionMs: 5} }))
		return policies, err
	}
	if got, err := policies(); len(got) > 0 || err != nil {
		t.Errorf("at first: %v, %v", got, err)
	}
	must(t, store.Delete(t.Context(), "tiering.json"))
	if _, err := policies(); !errors.Is(err, record.ErrCorrupt) {
		t.Errorf("once they are lost: %v", err)
	}
	if got, err := policies(); got["t"].LocalRetentionMs != 5 || err != nil {
		t.Errorf("written again: %v, %v", got, err)
	}
}
