package tier_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

const (
	topicDocument = "topics/t/topic.json"
	secondTopicID = "dGVzdC10b3BpYy1pZC0wMg"
)

// placed is a replica under another name than t-0.
type placed struct {
	*replica
	topic     string
	partition int32
}

func (p placed) Name() (string, int32) { return p.topic, p.partition }

func secondHistory() *replica {
	r := newReplica().fill(1)
	r.state.TopicID = secondTopicID
	return r
}

func wantDamage(t *testing.T, who string, err error, key string) {
	t.Helper()
	if damage, ok := errors.AsType[*record.CorruptError](err); !ok || !strings.HasSuffix(damage.File, key) || errors.Is(err, tier.ErrNotArchived) {
		t.Errorf("%s: got %v, want damage to %s", who, err, key)
	}
}

func TestALostOrOutdatedTopicDocumentIsDamage(t *testing.T) {
	// t-0 is archived first, and then the source whose records topic.json loses.
	for name, c := range map[string]struct {
		source   logdir.Source
		id       tier.PartitionID
		outdated bool
	}{
		"lost":                {secondHistory(), tier.PartitionID{Topic: "t"}, false},
		"without a history":   {secondHistory(), tier.PartitionID{Topic: "t", TopicID: secondTopicID, Partition: 5}, true},
		"without a partition": {placed{newReplica().fill(1), "t", 1}, tier.PartitionID{Topic: "t", Partition: 1}, true},
	} {
		t.Run(name, func(t *testing.T) {
			b, ctx := buckettest.NewMemory(), t.Context()
			offload(t, b, newReplica().fill(1))
			older := readObject(t, b, topicDocument)
			offload(t, b, c.source)
			must(t, b.Delete(ctx, topicDocument))
			if c.outdated {
				writeObject(t, b, topicDocument, older)
			}
			before, a := keysOf(t, b), openArchive(t, b)

			_, err := a.Topic(ctx, "t")
			wantDamage(t, "Topic", err, topicDocument)
			_, err = a.Topics(ctx)
			wantDamage(t, "Topics", err, topicDocument)
			_, err = a.Partition(ctx, c.id)
			wantDamage(t, "Partition", err, topicDocument)
			wantDamage(t, "SetCurrent", a.SetCurrent(ctx, "t", secondTopicID), topicDocument)
			_, err = a.RemoveHistory(ctx, "t", testTopicID, false)
			wantDamage(t, "RemoveHistory", err, topicDocument)
			_, err = attempt(t, b, tier.OffloadOptions{}, placed{newReplica().fill(1), "t", 2})
			wantDamage(t, "Offload", err, topicDocument)
			l, err := a.OpenLog(ctx, t.TempDir(), "t", 3, eager())
			if err == nil {
				must(t, l.Close())
			}
			wantDamage(t, "OpenLog", err, topicDocument)
			report, err := a.Verify(ctx, tier.VerifyOptions{})
			if err != nil || len(report.Problems) != 1 || report.Problems[0].Key != topicDocument || len(report.Partitions) != 2 {
				t.Errorf("Verify: %+v, %v", report, err)
			}
			if !slices.Equal(keysOf(t, b), before) {
				t.Errorf("the bucket went from %q to %q", before, keysOf(t, b))
			}

			// A writer of all that was lost hides nothing by listing it again.
			_, err = attempt(t, b, tier.OffloadOptions{}, newReplica().fill(1), c.source)
			must(t, err)
			_, err = a.Topic(ctx, "t")
			must(t, err)
		})
	}
}

func TestAManifestLostWithItsTopicDocumentIsNotBegunAgain(t *testing.T) {
	b, r, dir := buckettest.NewMemory(), newReplica().fill(2), t.TempDir()
	offload(t, b, r)
	must(t, b.Delete(t.Context(), topicDocument))
	must(t, b.Delete(t.Context(), keysEnding(t, b, "manifest.json")[0]))
	for _, dryRun := range []bool{true, false} {
		_, err := attempt(t, b, tier.OffloadOptions{DryRun: dryRun}, r.expire(10))
		wantDamage(t, "Offload", err, "manifest.json")
	}
	opts := eager()
	opts.Engine.TopicID, opts.Adopt = testTopicID, true
	_, err := tryLog(t, b, dir, opts)
	wantDamage(t, "OpenLog", err, topicDocument)
	if documents := keysEnding(t, b, ".json"); len(documents) != 1 {
		t.Errorf("the bucket holds %q", documents)
	}
}

func TestALostRootDocumentIsDamageUntilTheArchiveIsAdopted(t *testing.T) {
	b, r, ctx := buckettest.NewMemory(), newReplica().fill(1), t.Context()
	offload(t, b, r)
	must(t, b.Delete(ctx, "tierlog.json"))
	a, stranger := openArchive(t, b), secondHistory()
	stranger.state.ClusterID = "another"

	wantDamage(t, "Check", a.Check(ctx), "tierlog.json")
	wantDamage(t, "CheckCluster", a.CheckCluster(ctx, "another"), "tierlog.json")
	for _, dryRun := range []bool{true, false} {
		_, err := attempt(t, b, tier.OffloadOptions{DryRun: dryRun}, stranger)
		wantDamage(t, "Offload", err, "tierlog.json")
	}
	_, err := tryLog(t, b, t.TempDir(), eager())
	wantDamage(t, "OpenLog", err, "tierlog.json")

	_, err = attempt(t, b, tier.OffloadOptions{Adopt: true}, r.fill(1))
	must(t, err)
	must(t, a.Check(ctx))
	wantRuns(t, b, "0-19@0")
}

func TestWhatPrecedesTheFirstRecordIsNoDamage(t *testing.T) {
	b, r := buckettest.NewMemory(), newReplica().fill(1)
	a := openArchive(t, b)
	must(t, a.SaveSnapshot(t.Context(), tier.Snapshot{Time: time.Now(), Topic: "t", TopicID: testTopicID}))
	if err := a.Check(t.Context()); !errors.Is(err, tier.ErrNoArchive) {
		t.Errorf("with only a snapshot: %v", err)
	}
	var dead atomic.Bool
	if _, err := attempt(t, onFirst(switchable(b, &dead), "topic.json", func() { dead.Store(true) }), tier.OffloadOptions{}, r); err == nil {
		t.Fatal("the writer survived")
	}
	if _, err := a.Topic(t.Context(), "t"); !errors.Is(err, tier.ErrNotArchived) {
		t.Errorf("with only an empty manifest: %v", err)
	}
	offload(t, b, placed{newReplica().fill(1), "t", 1})
}

func TestAnArchiveEmptiedUnderAWriterBeginsAnew(t *testing.T) {
	b := buckettest.NewMemory()
	o := openArchive(t, b).NewOffloader(tier.OffloadOptions{})
	runOnce(t, o, secondHistory())
	for _, key := range keysOf(t, b) {
		must(t, b.Delete(t.Context(), key))
	}
	runOnce(t, o, newReplica().fill(1))
	must(t, openArchive(t, b).Check(t.Context()))
	wantRuns(t, b, "0-9@0")
}

func TestListingsAreFewAndOptionalForAReader(t *testing.T) {
	b := buckettest.NewMemory()
	var listings atomic.Int64
	counted := counting(b, &listings, func(call intercept.Call) bool { return call.Op == intercept.List })
	var sources []logdir.Source
	for partition := range int32(50) {
		sources = append(sources, placed{newReplica().fill(1), "t", partition})
	}
	_, err := attempt(t, counted, tier.OffloadOptions{}, sources...)
	must(t, err)
	if n := listings.Swap(0); n > 2 {
		t.Errorf("%d listings for a new archive with one topic", n)
	}
	a := openArchive(t, counted)
	for range 3 {
		_, err := a.Topic(t.Context(), "t")
		must(t, err)
	}
	if n := listings.Load(); n > 2 {
		t.Errorf("%d listings for three lookups of one topic", n)
	}
	_, err = openArchive(t, intercept.Bucket(b, func(_ context.Context, call intercept.Call, do func() error) error {
		if call.Op == intercept.List {
			return bucket.ErrDenied
		}
		return do()
	})).Topic(t.Context(), "t")
	must(t, err)
}
