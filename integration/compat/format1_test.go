package compat

import (
	"errors"
	"testing"
	"time"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/restore"
	"github.com/tierlog/tierlog/tier"
)

// format1 unpacks a copy of the data, and returns its directory.
func format1(t *testing.T) string {
	t.Helper()
	return unzip(t, format1File, "8ff1ba8d7f075564c181687bd9f41aa630c2a6fa6dabe57f2295602aa96a0e9c")
}

func archived(t *testing.T, archive *tier.Archive, topic, topicID string) *tier.Partition {
	t.Helper()
	return get(archive.Partition(t.Context(), tier.PartitionID{Topic: topic, TopicID: topicID}))(t)
}

func TestAFormat1ArchiveGivesEveryRecord(t *testing.T) {
	ctx, archive := t.Context(), openArchive(t, format1(t)+"/archive")
	topics := format1Topics()
	equal(t, "topics", len(get(archive.Topics(ctx))(t)), len(topics))
	for topic, s := range topics {
		p := archived(t, archive, topic, "")
		holds(t, topic, p, s.archived())
		info := get(p.Info(ctx))(t)
		equal(t, topic+" is cleaned", info.CleanedExtents > 0, s.cleanedTo > 0)
		equal(t, topic+" has a transaction in doubt", info.InDoubt > 0, s.gap.To > 0)
	}
	holds(t, "superseded", get(archived(t, archive, "elected", "").Superseded(ctx, 1))(t), lostElection().whole())
	first := get(archive.Topic(ctx, "recreated"))(t).Histories[0]
	holds(t, "deleted topic", archived(t, archive, "recreated", first.TopicID), deletedTopic().whole())
	verifiesDeep(t, archive, len(topics)+1)

	must(t, archive.CheckCluster(ctx, clusterID))
	if err := archive.CheckCluster(ctx, "another"); !errors.Is(err, tier.ErrOtherCluster) {
		t.Errorf("another cluster gets %v", err)
	}
}

func TestAFormat1ArchiveKeepsSnapshotsGroupsAndPlans(t *testing.T) {
	ctx, archive := t.Context(), openArchive(t, format1(t)+"/archive")
	id := get(archive.Topic(ctx, "payments"))(t).Current
	equal(t, "snapshot", get(archive.LatestSnapshot(ctx, "payments", id, time.Time{}))(t), snapshotOf(id))

	equal(t, "groups", get(archive.Groups(ctx))(t), map[string][]string{group: {"payments"}})
	equal(t, "offsets", get(archive.GroupOffsets(ctx, group))(t), committed(id, 9))
	must(t, archive.CommitOffsets(ctx, group, committed(id, 12)))
	equal(t, "offsets after a commit", get(archive.GroupOffsets(ctx, group))(t), committed(id, 12))

	plan := get(restore.Plans{Archive: archive}.Load(ctx, restoredID))(t)
	part := plan.Partitions[0]
	equal(t, "the plan's names", plan.Topic+" as "+plan.Name, "gapped as copy")
	equal(t, "the plan's offsets", [3]int64{part.From, part.Until, part.End}, [3]int64{0, 13, 13})
	equal(t, "the plan's gaps", part.Gaps, []tier.Gap{{From: 5, To: 10}})
	equal(t, "the plan's doubts", part.InDoubt, []restore.Doubt{{ProducerID: 1, First: 3, Last: 4}})
}

func TestAFormat1StoreOpensWithoutRepairAndGoesOnIntoItsArchive(t *testing.T) {
	dir := format1(t)
	archive, store, topics := openArchive(t, dir+"/archive"), openStore(t, dir), format1Topics()
	defer func() { must(t, store.Close()) }()
	equal(t, "topics", len(store.Topics()), len(topics))
	equal(t, "leader epoch", get(store.Log("elected", 0))(t).Epoch(), 1)
	for topic, s := range topics {
		log := get(store.Log(topic, 0))(t)
		equal(t, topic+": recovery", log.Recovery(), engine.Recovery{})
		holds(t, topic, log, s.local())
		equal(t, topic+": extents archived again", offload(t, archive, log).Extents, 0)

		end := s.end()
		if topic == "payments" {
			s.script = s.mark(4, record.Commit)
		}
		s.script = s.as("later").segments(1, 3)
		s.write(t, log, end, s.end())
		holds(t, topic+" with more", log, s.local())
		offload(t, archive, log)
		holds(t, topic+" archived with more", archived(t, archive, topic, ""), s.archived())
	}

	paged := archived(t, archive, "paged", "")
	want := topics["paged"].as("later").segments(1, 3).whole()
	want.from = 100
	get(archive.Prune(t.Context(), paged.ID(), tier.PruneOptions{BeforeOffset: want.from}))(t)
	must(t, paged.Refresh(t.Context()))
	holds(t, "pruned", paged, want)
	verifiesDeep(t, archive, len(topics)+1)
}

func TestAFormat1LogThatWasNeverClosedRecovers(t *testing.T) {
	log := get(engine.Open(t.Context(), format1(t)+"/unclosed", "payments", 0, engine.Options{}))(t)
	defer func() { must(t, log.Close()) }()
	holds(t, "recovered", log, payments().whole())
	more := payments().mark(4, record.Abort).data(0, 2)
	more.write(t, log, payments().end(), more.end())
	holds(t, "with more", log, more.whole())
}

func TestAFormat1RestoreIsKnownAsComplete(t *testing.T) {
	dir := format1(t)
	data := get(paymentsRestore(t, openArchive(t, dir+"/archive")).LocalData(t.Context(), dir+"/restored", restore.Choice{}, ""))(t)
	equal(t, "complete", data.Replicas[0].Complete, true)

	// A restore aborts the transaction that was open at the archive's end.
	want := payments()
	want.batches = want.batches[:len(want.batches)-1]
	log := get(engine.Open(t.Context(), dir+"/restored", "payments", 0, engine.Options{}))(t)
	defer func() { must(t, log.Close()) }()
	holds(t, "restored", log, want.mark(4, record.Abort).whole())
}

func TestAFormat1TieredLogStillOwnsItsArchive(t *testing.T) {
	dir := format1(t)
	archive := openArchive(t, dir+"/tiered-archive")
	log := get(archive.OpenLog(t.Context(), dir+"/tiered", "events", 0, tier.LogOptions{}))(t)
	defer func() { must(t, log.Close()) }()
	equal(t, "local start", get(log.Local(t.Context()))(t).Start, tieredLocalAt)
	holds(t, "both tiers", log, tieredLog().whole())

	more := tieredLog().as("later").data(0, 3)
	more.write(t, log, tieredLog().end(), more.end())
	must(t, log.Flush(t.Context()))
	holds(t, "the archive with more", archived(t, archive, "events", ""), more.whole())
	verifiesDeep(t, archive, 1)
}

// paymentsRestore is a restore of the topic payments alone.
func paymentsRestore(t *testing.T, archive *tier.Archive) restore.Job {
	job := restore.Job{Archive: archive, Warn: func(warning string) { t.Log(warning) }}
	if err := job.Filter.Include.Add("payments"); err != nil {
		t.Fatal(err)
	}
	return job
}
