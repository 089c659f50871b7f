package restore

import (
	"errors"
	"path/filepath"
	"testing"

	"github.com/tierlog/tierlog/tier"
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
