package tier_test

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/aws"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

func pruneT(t *testing.T, b bucket.Bucket, opts tier.PruneOptions) tier.PruneReport {
	t.Helper()
	report, err := openArchive(t, b).Prune(t.Context(), tier.PartitionID{Topic: "t"}, opts)
	must(t, err)
	return report
}

func keysEnding(t *testing.T, b bucket.Bucket, suffix string) []string {
	t.Helper()
	return slices.DeleteFunc(keysOf(t, b), func(key string) bool { return !strings.HasSuffix(key, suffix) })
}

func TestPruneTakesThePrefixThatItsOptionsSelect(t *testing.T) {
	r := newReplica().fill(4)
	last := int64(len(slices.Concat(r.segments[3]...)))
	for name, c := range map[string]struct {
		opts    tier.PruneOptions
		left    string
		objects int
	}{
		"nothing":          {tier.PruneOptions{}, "0-39@0", 4},
		"within an extent": {tier.PruneOptions{BeforeOffset: 13}, "13-39@0", 3},
		"past the end":     {tier.PruneOptions{BeforeOffset: 99}, "", 0},
		"an exact fit":     {tier.PruneOptions{MaxBytes: 2 * last}, "20-39@0", 2},
		"a byte less":      {tier.PruneOptions{MaxBytes: 2*last - 1}, "30-39@0", 1},
		"all are old":      {tier.PruneOptions{OlderThan: time.Hour}, "", 0},
		"none is old":      {tier.PruneOptions{OlderThan: time.Since(time.Unix(-60, 0))}, "0-39@0", 4},
		"stamped in 1970":  {tier.PruneOptions{OlderThan: time.Hour, Distrust1970: true}, "0-39@0", 4},
		"a dry run":        {tier.PruneOptions{BeforeOffset: 20, DryRun: true}, "0-39@0", 4},
	} {
		t.Run(name, func(t *testing.T) {
			b := buckettest.NewMemory()
			offload(t, b, r)
			report := pruneT(t, b, c.opts)
			wantRuns(t, b, c.left)
			if logs := keysEnding(t, b, ".log"); len(logs) != c.objects || report.DeletedObjects != int64(2*(4-c.objects)) {
				t.Errorf("%+v left %q", report, logs)
			}
		})
	}
}

func TestPrunedOffsetsAreNeitherUploadedAgainNorAGap(t *testing.T) {
	b, r := buckettest.NewMemory(), newReplica().fill(4)
	offload(t, b, r)
	pruneT(t, b, tier.PruneOptions{BeforeOffset: 20})
	offload(t, b, r.fill(1))
	wantRuns(t, b, "20-49@0")
	// An election that forks below the floor must not bring them back either.
	offload(t, b, r.elect(1, 10).fill(3))
	wantRuns(t, b, "20-39@1")
}

func TestACommitThatRacesACollectionNamesNoMissingObject(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, r := buckettest.NewMemory(), newReplica().fill(1)
		offload(t, b, r)
		var freed int64
		// The writer stalls for so long that the collector takes it for dead.
		racing := onFirst(b, "manifest.json", func() {
			time.Sleep(2 * time.Hour)
			for _, key := range keysEnding(t, b, ".log")[1:] {
				must(t, b.Delete(t.Context(), key)) // a .log would be kept as an only copy
			}
			freed = pruneT(t, b, tier.PruneOptions{}).DeletedObjects
		})
		offload(t, racing, r.fill(1))
		if freed != 1 {
			t.Errorf("the collection deleted %d objects, want the index that awaited its commit", freed)
		}
		wantRuns(t, b, "0-19@0")
	})
}

func TestACollectionSparesWhatWasCommittedBeforeItsFence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, r := buckettest.NewMemory(), newReplica().fill(1)
		offload(t, b, r)
		litter(t, b)
		fencing, committed, done := make(chan struct{}), make(chan struct{}), make(chan error)
		collector := openArchive(t, onFirst(b, "manifest.json", func() { close(fencing); <-committed }))
		offload(t, onFirst(b, "manifest.json", func() {
			time.Sleep(2 * time.Hour)
			go func() {
				_, err := collector.Prune(t.Context(), tier.PartitionID{Topic: "t"}, tier.PruneOptions{})
				done <- err
			}()
			<-fencing
		}), r.fill(1))
		close(committed)
		must(t, <-done)
		wantRuns(t, b, "0-19@0")
	})
}

func TestRemoveHistoryCanBeRepeatedAndBarsItsReplicas(t *testing.T) {
	b, r := buckettest.NewMemory(), newReplica().fill(3)
	offload(t, b, r)
	failing := intercept.Bucket(b, func(_ context.Context, call intercept.Call, do func() error) error {
		if call.Op == intercept.Delete && strings.HasSuffix(call.Key, ".log") {
			return bucket.ErrDenied
		}
		return do()
	})
	if _, err := openArchive(t, failing).RemoveHistory(t.Context(), "t", testTopicID, false); !errors.Is(err, bucket.ErrDenied) {
		t.Fatalf("got %v", err)
	}
	a := openArchive(t, b)
	_, err := a.Topic(t.Context(), "t")
	must(t, err)
	for range 2 {
		_, err := a.RemoveHistory(t.Context(), "t", testTopicID, false)
		must(t, err)
	}
	_, _ = attempt(t, b, tier.OffloadOptions{}, r.fill(1))
	want := []string{"tierlog.json", "topics/t/" + testTopicID + "/0/manifest.json", "topics/t/" + testTopicID + "/0/notes/removed-00000000000000000030", "topics/t/topic.json"}
	if _, err := a.Topic(t.Context(), "t"); !errors.Is(err, tier.ErrNotArchived) || !slices.Equal(keysOf(t, b), want) {
		t.Errorf("got %v, and the bucket holds %q", err, keysOf(t, b))
	}
}

// bulky appends a rolled segment of batches of 1 MiB.
func bulky(t *testing.T, r *replica, batches int) *replica {
	for range batches {
		batch, err := record.AppendBatch(nil, []record.Record{{Value: make([]byte, 1<<20)}}, r.options(0))
		must(t, err)
		r.put(batch)
	}
	return r.roll()
}

func TestPruneAbortsAnInterruptedUploadInMinIO(t *testing.T) {
	if testing.Short() {
		t.Skip("needs MinIO")
	}
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	server := testenv.StartMinIO(t)
	name, proxy := server.NewBucket(t), testenv.StartProxy(t, server.Endpoint)
	connect := func(endpoint string) bucket.Bucket {
		b, err := aws.New(t.Context(), bucket.S3Config{
			Bucket: name, Endpoint: endpoint, Region: "us-east-1", AccessKeyID: server.AccessKey, SecretAccessKey: server.SecretKey, PartSize: 5 << 20,
		})
		must(t, err)
		return b
	}
	var key atomic.Value
	// The upload can be neither completed nor aborted, as if its writer had died.
	proxy.SetHooks(testenv.Hooks{Before: func(r testenv.Request) testenv.Verdict {
		if strings.Contains(r.Query, "uploadId") && r.Method != http.MethodPut {
			key.Store(strings.TrimPrefix(r.Path, "/"+name+"/"))
			return testenv.Cut
		}
		return testenv.Pass
	}})
	r := bulky(t, newReplica(), 6)
	if _, err := attempt(t, connect(proxy.URL), tier.OffloadOptions{}, r); err == nil || key.Load() == nil {
		t.Fatalf("the upload was not interrupted: %v", err)
	}
	unfinished := func() (n int64) {
		for upload := range server.Client.ListIncompleteUploads(t.Context(), name, key.Load().(string), true) {
			must(t, upload.Err)
			n++
		}
		return n
	}
	b, before := connect(server.Endpoint), unfinished()
	if report := pruneT(t, b, tier.PruneOptions{}); report.AbortedUploads != 0 || unfinished() != before {
		t.Errorf("an upload that may be in flight was not spared: %+v", report)
	}
	// Once another writer has archived its offsets, it can never be committed.
	offload(t, b, r)
	report := pruneT(t, b, tier.PruneOptions{})
	if before == 0 || report.AbortedUploads < before || unfinished() != 0 || len(keysEnding(t, b, ".upload")) != 0 {
		t.Errorf("of %d uploads %d are left, after %+v", before, unfinished(), report)
	}
}
