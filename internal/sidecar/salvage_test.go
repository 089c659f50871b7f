package sidecar

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// beginLongPass starts the sidecar on uploads that take an hour, and then makes
// orders-0 appear, whose own uploads take no time.
func (r *rig) beginLongPass() {
	path, hidden := filepath.Join(r.broker, "orders-0"), filepath.Join(r.t.TempDir(), "orders-0")
	must(r.t, os.Rename(path, hidden))
	r.slow = time.Hour
	r.start()
	r.locked(func() { r.slow = 0 })
	must(r.t, os.Rename(hidden, path))
	time.Sleep(2 * salvageEvery)
	synctest.Wait()
}

func TestAReplicaThatIsDeletedDuringALongPassIsDrained(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		want := r.bytesOf("orders-0")
		r.beginLongPass()
		r.shows("partitions", 3)

		deleted := filepath.Join(r.broker, "orders-0.0123456789abcdef0123456789abcdef-delete")
		must(t, os.Rename(filepath.Join(r.broker, "orders-0"), deleted))
		time.Sleep(time.Minute)
		synctest.Wait() // A salvage is due at this very moment.
		must(t, os.RemoveAll(deleted))
		r.shows(`passes_total{result="success"}`, 0)
		r.shows("archived_bytes_total", want)
		time.Sleep(2 * time.Hour)
		must(t, r.stop())
	})
}

func TestSegmentsThatRetentionTakesDuringALongPassAreRescued(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.beginLongPass()

		first := r.segments("orders-0")[0]
		must(t, os.Rename(first, first+".deleted"))
		time.Sleep(time.Minute)
		synctest.Wait() // A salvage is due at this very moment.
		must(t, os.Remove(first+".deleted"))
		r.logged("rescued", 1)
		time.Sleep(2 * time.Hour)
		must(t, r.stop())
		if got := r.archivedOrders0(); got.Start != 0 || len(got.Gaps) > 0 {
			t.Errorf("the archive has %+v", got)
		}
	})
}

func TestWhatANewPartitionLosesWhileTheStoreIsDownIsAGap(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.down = true
		r.start()
		time.Sleep(time.Minute)
		segments := r.segments("orders-0")
		must(t, os.Remove(segments[0]))
		time.Sleep(time.Minute)
		r.locked(func() { r.down = false })
		time.Sleep(2 * time.Minute)
		lost, err := strconv.ParseFloat(strings.TrimSuffix(filepath.Base(segments[1]), ".log"), 64)
		must(t, err)
		r.shows("gap_offsets"+orders0, lost)
	})
}
