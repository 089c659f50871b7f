package metrics

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

func shows(t *testing.T, r *Registry, lines ...string) {
	t.Helper()
	reply := httptest.NewRecorder()
	r.Handler().ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for _, line := range lines {
		if !strings.Contains(reply.Body.String(), "\ntierlog_"+line+"\n") {
			t.Errorf("no tierlog_%s in:\n%s", line, reply.Body)
		}
	}
}

func TestTheLayerIsABucket(t *testing.T) {
	buckettest.Run(t, func(*testing.T) bucket.Bucket { return New().Layer(buckettest.NewMemory()) })
}

func TestAnswersAreNotErrors(t *testing.T) {
	r, ctx := New(), t.Context()
	b := r.Layer(intercept.Bucket(buckettest.NewMemory(), func(_ context.Context, call intercept.Call, do func() error) error {
		if call.Key == "broken" {
			return errors.New("connection refused")
		}
		return do()
	}))
	etag, _ := intercept.PutBytes(ctx, b, "a", []byte("12345"), bucket.PutOptions{})
	_, _ = intercept.PutBytes(ctx, b, "a", []byte("6"), bucket.PutOptions{IfAbsent: true})
	_, _ = intercept.GetBytes(ctx, b, "a", bucket.GetOptions{Offset: 2})
	_, _ = b.Get(ctx, "a", bucket.GetOptions{IfNoneMatch: etag})
	_, _ = b.Get(ctx, "missing", bucket.GetOptions{})
	_, _ = b.Get(ctx, "broken", bucket.GetOptions{})
	b.List(ctx, "broken", bucket.ListOptions{})(func(bucket.Entry, error) bool { return true })
	shows(t, r,
		`store_requests_total{op="put"} 2`, `store_errors_total{op="put"} 0`, `store_bytes_total{direction="up"} 5`,
		`store_requests_total{op="get"} 4`, `store_errors_total{op="get"} 1`, `store_bytes_total{direction="down"} 3`,
		`store_requests_total{op="list"} 1`, `store_errors_total{op="list"} 1`, `store_requests_total{op="delete"} 0`)
}

func TestAFailedPassClearsNoAlert(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, id, down := New(), tier.PartitionID{Topic: "a"}, errors.New("down")
		o := r.NewOffload()
		behind := tier.PartitionReport{PartitionID: id, End: 9, LagOffsets: 7, LagSince: time.Now(), Gaps: []tier.Gap{{From: 1, To: 3}, {From: 5, To: 6}}}
		// The second is the same partition in another log directory.
		o.Observe(tier.OffloadReport{Partitions: []tier.PartitionReport{behind, {PartitionID: id}}}, nil)
		o.Observe(tier.OffloadReport{}, down)
		o.Observe(tier.OffloadReport{Partitions: []tier.PartitionReport{{PartitionID: id, Err: down}}}, nil)
		time.Sleep(time.Minute)
		const a = `{partition="0",topic="a"} `
		shows(t, r, "partitions 1", "lag_offsets"+a+"7", "lag_seconds"+a+"60", "gap_offsets"+a+"3", "partition_failed"+a+"1",
			`passes_total{result="success"} 1`, `passes_total{result="failure"} 2`)
	})
}

func TestOnlyAPartitionNewerThanTheArchiveCountsAsMissed(t *testing.T) {
	r := New()
	r.NewOffload().Observe(tier.OffloadReport{Partitions: []tier.PartitionReport{
		{PartitionID: tier.PartitionID{Topic: "old"}, BeganAt: 900},
		{PartitionID: tier.PartitionID{Topic: "new"}, BeganAt: 40, BeganLate: true},
	}}, nil)
	shows(t, r, "missed_offsets_total 40")
}

func TestABackfillIsOldWithoutHavingWaited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, id := New(), tier.PartitionID{Topic: "a"}
		o := r.NewOffload()
		backfill := tier.PartitionReport{PartitionID: id, LagOffsets: 7, LagSince: time.Now(), LagTimestamp: time.Now().Add(-time.Hour)}
		o.Observe(tier.OffloadReport{Partitions: []tier.PartitionReport{backfill}}, nil)
		o.Observe(tier.OffloadReport{Partitions: []tier.PartitionReport{{PartitionID: id, Err: errors.New("down")}}}, nil)
		time.Sleep(24 * time.Second)
		const a = `{partition="0",topic="a"} `
		shows(t, r, "lag_seconds"+a+"24", "lag_record_age_seconds"+a+"3624")
		o.Observe(tier.OffloadReport{Partitions: []tier.PartitionReport{{PartitionID: id}}}, nil)
		shows(t, r, "lag_record_age_seconds"+a+"0")
	})
}

func TestATextfileKeepsWhenTheSnapshotsWereLastCurrent(t *testing.T) {
	path := filepath.Join(t.TempDir(), "tierlog.prom")
	for _, run := range []struct {
		succeededAt int64 // 0 is a failure
		want        string
	}{{0, "0"}, {100, "100"}, {0, "100"}, {200, "200"}} {
		r := New()
		o := r.NewOffload()
		o.ExpectSnapshots()
		if run.succeededAt > 0 {
			o.ObserveSnapshots(time.Unix(run.succeededAt, 0))
		}
		o.Resume(path)
		if err := o.WriteTextfile(path); err != nil {
			t.Fatal(err)
		}
		shows(t, r, "snapshots_current_timestamp_seconds "+run.want)
	}
}
