package restore

import (
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tierlog/tierlog/tier"
)

func TestAnOffsetBoundExplainsOnlyTheGrowthBeyondIt(t *testing.T) {
	for until, chosen := range map[int64]int64{5: 0, 10: 0, 15: 5, 99: 10} {
		l := newLost(t).write(0, 0).offload()
		plan := l.plan(Choice{UntilOffset: &until})
		l.ok(plan.measureGrowth(t.Context(), l.archive))
		if plan.Growth != nil {
			t.Errorf("until %d: an unchanged archive has grown by %+v", until, plan.Growth)
		}
		l.write(0, 0).offload()
		l.ok(plan.measureGrowth(t.Context(), l.archive))
		if *plan.Growth != (Growth{Records: 10, Chosen: chosen}) || plan.LeavesOut() != (chosen > 0) {
			t.Errorf("until %d: got %+v", until, plan.Growth)
		}
	}
}

func TestFilledGapsAndLaterElectionsCountAsGrowth(t *testing.T) {
	part := PartitionPlan{ArchiveStart: 5, ArchiveEnd: 100, Elections: 1, Gaps: []tier.Gap{{From: 20, To: 30}}}
	got := part.unplanned([]tier.SupersededHistory{{ID: 1, Fork: 10, At: time.Now()}, {ID: 2, Fork: 80, At: time.Now()}, {ID: 3, Fork: 50}})
	if want := []offsetRange{{0, 5}, {80, math.MaxInt64}, {20, 30}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestOffsetsThatAreKnownPastTheArchivesEndAreNamed(t *testing.T) {
	for _, c := range []struct {
		part   PartitionPlan
		choice Choice
		want   string
	}{
		{PartitionPlan{Until: 10, UsedUpTo: 10}, Choice{}, ""},
		{PartitionPlan{Until: 10, UsedUpTo: 40}, Choice{}, "offsets 10 to 39"},
		{PartitionPlan{Until: 10, UsedUpTo: 10, lastGapEnd: 30}, Choice{}, "offsets 10 to 29"},
		{PartitionPlan{Until: 10, UsedUpTo: 40}, Choice{UntilOffset: new(int64(20))}, "offsets 10 to 19"},
		{PartitionPlan{Until: 5, UsedUpTo: 40}, Choice{UntilOffset: new(int64(5))}, ""},
	} {
		c.part.Archived, c.part.ArchiveEnd = true, 10
		plan := &Plan{Topic: "pay", Choice: c.choice, Partitions: []PartitionPlan{c.part}}
		said := strings.Join(plan.missingDataWarnings(), "\n")
		if missing := c.want != ""; plan.hasGaps() != missing || (said != "") != missing || !strings.Contains(said, c.want) {
			t.Errorf("%+v: want %q, got %q", c.part, c.want, said)
		}
	}
}
