package restore

import (
	"context"
	"errors"
	"io"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

func TestANewPlanDirHasNoPlansAndThenKeepsThem(t *testing.T) {
	const id = "AAAAAAAAAAAAAAAAAAAAAg"
	plans, err := OpenPlanDir(t.Context(), filepath.Join(t.TempDir(), "plans"))
	if err != nil {
		t.Fatal(err)
	}
	defer plans.Archive.Close()
	if _, err := plans.Load(t.Context(), id); !errors.Is(err, tier.ErrNotArchived) {
		t.Fatalf("got %v, want no plan", err)
	}
	_, err = plans.Store(t.Context(), &Plan{Name: "orders"}, id)
	if err != nil {
		t.Fatal(err)
	}
	plan, err := plans.Load(t.Context(), id)
	if err != nil {
		t.Fatal(err)
	}
	if plan.Name != "orders" {
		t.Errorf("got %+v", plan)
	}
}

func TestATopicIsRememberedAsSkippedUntilItHasAPlan(t *testing.T) {
	l := newLost(t)
	plans := Plans{l.archive}
	remembers := func(clusterID, want string) {
		t.Helper()
		skipped, err := plans.skippedEarlier(t.Context(), clusterID, func(topic string) bool { return topic != "excluded" }, nil)
		l.ok(err)
		var names []string
		for _, s := range skipped {
			names = append(names, s.Topic)
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("cluster %q skipped %q, want %q", clusterID, got, want)
		}
	}
	refused := errors.New("refused")
	l.ok(plans.saveSkipped(t.Context(), "../new", &Topics{
		Reports: []*TopicReport{{Plan: &Plan{Topic: "interrupted", Name: "interrupted"}}},
		Skipped: []Skipped{skip("orders", refused), skip("excluded", refused)},
	}))
	remembers("../new", "interrupted orders")
	remembers("other", "")
	l.ok(plans.saveSkipped(t.Context(), "../new", &Topics{Reports: []*TopicReport{{Plan: &Plan{Topic: "orders", Name: "copy"}, planStored: true}}}))
	remembers("../new", "interrupted")
}

type readOnly struct{ bucket.Bucket }

func (readOnly) Put(context.Context, string, io.ReaderAt, int64, bucket.PutOptions) (string, error) {
	return "", bucket.ErrDenied
}

func TestReadOnlyCredentialsAreFoundBeforeAnyTopicIsMade(t *testing.T) {
	archive, err := tier.Open(t.Context(), readOnly{buckettest.NewMemory()}, tier.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer archive.Close()
	for _, dryRun := range []bool{true, false} {
		topics := &Topics{Reports: []*TopicReport{{Plan: &Plan{Name: "orders"}}}}
		err := (&target{job: Job{Plans: Plans{archive}}}).apply(t.Context(), "new", topics, TopicOptions{DryRun: dryRun})
		if !errors.Is(err, bucket.ErrDenied) || !strings.Contains(err.Error(), "--plan-dir") {
			t.Errorf("dry run %v: got %v", dryRun, err)
		}
	}
}
