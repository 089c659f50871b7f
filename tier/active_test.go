package tier_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

// runOnce makes a pass that must succeed.
func runOnce(t *testing.T, o *tier.Offloader, source logdir.Source) tier.PartitionReport {
	t.Helper()
	report, err := o.Run(t.Context(), []logdir.Source{source})
	must(t, err)
	must(t, report.Partitions[0].Err)
	return report.Partitions[0]
}

func TestNoLagArchivesEverythingBelowTheHighWatermark(t *testing.T) {
	b, r := buckettest.NewMemory(), newReplica().fill(1).write(0, 5).write(0, 5)
	r.watermark = 15
	_, err := attempt(t, b, tier.OffloadOptions{Active: true}, r)
	must(t, err)
	wantRuns(t, b, "0-14@0")
}

func TestTheActiveSegmentGoesOnceItHasWaited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, r := buckettest.NewMemory(), newReplica()
		opts := tier.OffloadOptions{Active: true, MaxLag: 10 * time.Minute}
		o := openArchive(t, b).NewOffloader(opts)
		runOnce(t, o, r)
		time.Sleep(time.Hour)
		runOnce(t, o, r) // an idle hour does not count as waiting
		for minute := range int64(25) {
			r.write(0, 1)
			time.Sleep(time.Minute)
			if minute == 14 {
				o = openArchive(t, b).NewOffloader(opts) // nor does a restart begin the wait anew
			}
			if got, want := runOnce(t, o, r).End, (minute+1)/10*10; got != want {
				t.Fatalf("after minute %d the archive ends at %d, want %d", minute+1, got, want)
			}
		}
	})
}

// lastWritten is a replica whose files have the given time.
type lastWritten struct {
	*replica
	at time.Time
}

func (w lastWritten) State(ctx context.Context) (logdir.State, error) {
	state, err := w.replica.State(ctx)
	for i := range state.Segments {
		state.Segments[i].ModTime = w.at
	}
	return state, err
}

func TestAFirstPassGoesByTheAgeOfTheFiles(t *testing.T) {
	for age, want := range map[time.Duration]string{2 * time.Hour: "0-4@0", time.Minute: "", -time.Hour: ""} {
		b := buckettest.NewMemory()
		_, err := attempt(t, b, tier.OffloadOptions{Active: true, MaxLag: time.Hour}, lastWritten{newReplica().write(0, 5), time.Now().Add(-age)})
		must(t, err)
		wantRuns(t, b, want)
	}
}
