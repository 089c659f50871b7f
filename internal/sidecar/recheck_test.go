package sidecar

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
)

const recheck = 15 * time.Minute

// objects returns the objects whose keys have the suffix.
func (r *rig) objects(suffix string) map[string][]byte {
	objects := map[string][]byte{}
	for entry, err := range r.store.List(r.t.Context(), "", bucket.ListOptions{}) {
		must(r.t, err)
		if strings.HasSuffix(entry.Key, suffix) {
			objects[entry.Key], err = intercept.GetBytes(r.t.Context(), r.store, entry.Key, bucket.GetOptions{})
			must(r.t, err)
		}
	}
	return objects
}

func (r *rig) remove(suffix string) {
	for key := range r.objects(suffix) {
		must(r.t, r.store.Delete(r.t.Context(), key))
	}
}

// archivedOrders0 is what a new reader finds.
func (r *rig) archivedOrders0() tier.PartitionInfo {
	p, err := r.open(r.store).Partition(r.t.Context(), tier.PartitionID{Topic: "orders"})
	must(r.t, err)
	info, err := p.Info(r.t.Context())
	must(r.t, err)
	return info
}

func TestAnIdleSidecarRechecksSlowly(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.Offload.MaxLag, r.Offload.Recheck = 0, recheck
		r.start()
		r.locked(func() { r.calls = nil; r.logs.Reset() })
		time.Sleep(4*recheck + interval)
		r.logged("\n", 0)
		r.shows("rolled_back_total", 0)
		r.locked(func() {
			// The root, the topic and its three partitions.
			if len(r.calls) != 4*5 {
				t.Errorf("%d requests in four rechecks", len(r.calls))
			}
		})
	})
}

func TestARolledBackArchiveIsUploadedAgainWithAnAlert(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.Offload.MaxLag, r.Offload.Recheck = time.Minute, recheck
		r.start()
		older := r.objects("/0/manifest.json")
		time.Sleep(2 * time.Minute)
		for key, data := range older {
			_, err := intercept.PutBytes(t.Context(), r.store, key, data, bucket.PutOptions{})
			must(t, err)
		}
		time.Sleep(recheck)
		r.shows("rolled_back_total", 1)
		r.logged("rolled back or emptied", 1)
		must(t, r.stop())
		rollbacks := r.sidecar.rollbacks.Load()
		if got := r.archivedOrders0(); float64(got.Bytes) != r.bytesOf("orders-0") || rollbacks != 1 {
			t.Errorf("after %d rollbacks the archive has %+v", rollbacks, got)
		}
	})
}

func TestAnEmptiedArchiveIsUploadedAgainAndWhatIsLostIsAGap(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.Offload.MaxLag, r.Offload.Recheck = 0, recheck
		r.start()
		r.remove("")
		must(t, os.Remove(r.segments("orders-0")[0]))
		time.Sleep(recheck + interval)
		r.shows("rolled_back_total", 3)
		got := r.archivedOrders0()
		if float64(got.Bytes) != r.bytesOf("orders-0") || len(got.Gaps) != 1 || got.Gaps[0].From != 0 {
			t.Errorf("the archive has %+v", got)
		}
	})
}

func TestALostManifestFailsItsIdlePartitionUntilItIsBack(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.Offload.MaxLag, r.Offload.Recheck = 0, recheck
		r.start()
		lost := r.objects("/0/manifest.json")
		r.remove("/0/manifest.json")
		time.Sleep(recheck + 5*interval)
		r.shows("partition_failed"+orders0, 1)
		for key, data := range lost {
			_, err := intercept.PutBytes(t.Context(), r.store, key, data, bucket.PutOptions{})
			must(t, err)
		}
		time.Sleep(time.Minute)
		r.shows("partition_failed"+orders0, 0)
		r.shows("rolled_back_total", 0)
	})
}

func TestTheTimeToLossKeepsFallingThroughALongOutage(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.Offload.MaxLag, r.Offload.Recheck = time.Minute, recheck
		r.Offload.Retention = func(context.Context, []string) map[string]tier.Retention {
			return map[string]tier.Retention{"orders": {Time: time.Hour, Bytes: -1}}
		}
		r.start()
		r.locked(func() { r.down = true })
		before := r.metric("time_to_loss_seconds" + orders0)
		time.Sleep(4 * recheck)
		r.shows("time_to_loss_seconds"+orders0, before-(4*recheck).Seconds())
		r.shows("lag_seconds"+orders0, (4 * recheck).Seconds())
		r.locked(func() { r.down = false })
		time.Sleep(2 * time.Minute)
		r.shows("time_to_loss_seconds"+orders0, -1)
	})
}

func TestATopicThatVanishesWithUnarchivedRecordsIsReported(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.start()
		lag := r.metric("lag_offsets" + orders0)
		partitions, err := filepath.Glob(filepath.Join(r.broker, "orders-*"))
		must(t, err)
		for _, path := range partitions {
			must(t, os.RemoveAll(path))
		}
		time.Sleep(time.Hour)
		r.shows("deleted_unarchived_offsets"+orders0, lag)
		r.logged("a replica was deleted", 3)
		if err := r.stop(); err == nil {
			t.Error("the sidecar stopped without an error")
		}
	})
}

func TestADamagedRootOrTopicListIsReportedButStopsNoUpload(t *testing.T) {
	for _, document := range []string{"tierlog.json", "topic.json"} {
		t.Run(document, func(t *testing.T) {
			inRig(t, func(t *testing.T, r *rig) {
				r.Offload.MaxLag, r.Offload.Recheck = 2*recheck, recheck
				r.start()
				for key := range r.objects(document) {
					_, err := intercept.PutBytes(t.Context(), r.store, key, []byte("{}"), bucket.PutOptions{})
					must(t, err)
				}
				time.Sleep(3 * recheck)
				r.shows("archived_bytes_total", r.bytesOf("orders-*"))
				if age := float64(time.Now().Unix()) - r.metric("last_success_timestamp_seconds"); age < (2 * recheck).Seconds() {
					t.Errorf("a pass succeeded %v s ago", age)
				}
			})
		})
	}
}
