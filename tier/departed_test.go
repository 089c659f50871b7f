package tier_test

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

// removable is a replica whose directory can vanish.
type removable struct {
	*replica
	gone bool
}

func (r *removable) State(ctx context.Context) (logdir.State, error) {
	if r.gone {
		return logdir.State{}, fs.ErrNotExist
	}
	return r.replica.State(ctx)
}

func wantDeleted(t *testing.T, o *tier.Offloader, sources []logdir.Source, want ...tier.DeletedReplica) {
	t.Helper()
	report, err := o.Run(t.Context(), sources)
	must(t, err)
	if !slices.Equal(report.DeletedReplicas, want) {
		t.Errorf("the deleted replicas are %+v, want %+v", report.DeletedReplicas, want)
	}
}

func rest(from, to int64, topicDeleted bool) tier.DeletedReplica {
	return tier.DeletedReplica{PartitionID: tier.PartitionID{Topic: "t", TopicID: testTopicID}, From: from, To: to, TopicDeleted: topicDeleted}
}

func TestADeletedReplicaIsDrainedToItsWatermarkAndTheRestReported(t *testing.T) {
	for name, c := range map[string]struct {
		exists   bool
		err      error
		reported []tier.DeletedReplica
		archive  string
	}{
		"the topic was deleted":       {reported: []tier.DeletedReplica{rest(15, 20, true)}, archive: "0-14@0 gap"},
		"the partition moved":         {exists: true, archive: "0-14@0"},
		"the cluster does not answer": {err: errors.New("no answer"), reported: []tier.DeletedReplica{rest(15, 20, false)}, archive: "0-14@0"},
	} {
		t.Run(name, func(t *testing.T) {
			b, r := buckettest.NewMemory(), newReplica().fill(1).write(0, 5).write(0, 5)
			r.state.Deleted, r.watermark = true, 15
			o := openArchive(t, b).NewOffloader(tier.OffloadOptions{
				TopicExists: func(context.Context, string, string) (bool, error) { return c.exists, c.err },
			})
			for range 2 {
				wantDeleted(t, o, []logdir.Source{r}, c.reported...)
			}
			wantRuns(t, b, c.archive)
		})
	}
}

func TestAReplicaThatVanishesIsReportedUntilAnotherArchivesItsRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, r := buckettest.NewMemory(), &removable{replica: newReplica().fill(1).write(0, 5)}
		o := openArchive(t, b).NewOffloader(tier.OffloadOptions{})
		wantDeleted(t, o, []logdir.Source{r})
		wantDeleted(t, o, nil) // left out of a pass is not deleted

		r.gone = true
		for range 2 {
			wantDeleted(t, o, nil, rest(10, 15, false))
			time.Sleep(time.Hour)
		}
		offload(t, b, r.clone().roll())
		wantDeleted(t, o, nil)
	})
}

func TestATopicThatStillSeemedToExistIsAskedAboutAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, r := buckettest.NewMemory(), &removable{replica: newReplica().fill(1).write(0, 5)}
		exists := true
		o := openArchive(t, b).NewOffloader(tier.OffloadOptions{
			TopicExists: func(context.Context, string, string) (bool, error) { return exists, nil },
		})
		wantDeleted(t, o, []logdir.Source{r})
		r.gone = true
		wantDeleted(t, o, nil)

		exists = false
		time.Sleep(time.Minute)
		wantDeleted(t, o, nil, rest(10, 15, true))
		wantRuns(t, b, "0-9@0 gap")
		time.Sleep(25 * time.Hour)
		wantDeleted(t, o, nil)
	})
}

func TestAReplicaThatComesBackEmptyIsReportedUntilItHasCaughtUp(t *testing.T) {
	b, r := buckettest.NewMemory(), newReplica().fill(1).write(0, 5)
	o := openArchive(t, b).NewOffloader(tier.OffloadOptions{
		TopicExists: func(context.Context, string, string) (bool, error) { return true, nil },
	})
	wantDeleted(t, o, []logdir.Source{r})
	for range 2 {
		wantDeleted(t, o, []logdir.Source{newReplica()}, rest(10, 15, false))
	}
	wantDeleted(t, o, []logdir.Source{r})
}

func TestADirectoryThatIsRenamedDuringAPassIsDrainedByTheNext(t *testing.T) {
	b, r := buckettest.NewMemory(), &removable{replica: newReplica().fill(1).write(0, 5)}
	o := openArchive(t, b).NewOffloader(tier.OffloadOptions{
		TopicExists: func(context.Context, string, string) (bool, error) { return false, nil },
	})
	wantDeleted(t, o, []logdir.Source{r})
	r.gone = true
	wantDeleted(t, o, []logdir.Source{r}, rest(10, 15, false))

	renamed := r.clone().write(0, 5)
	renamed.state.Deleted, renamed.watermark = true, 15
	wantDeleted(t, o, []logdir.Source{renamed}, rest(15, 20, true))
	wantRuns(t, b, "0-14@0 gap")
}
