package restore

import (
	"strings"
	"testing"
	"time"

	"github.com/tierlog/tierlog/tier"
)

func TestAGapThatIsFilledDuringPlanningStopsIt(t *testing.T) {
	l := newLost(t).write(0, 7).offload().write(0, 0)
	l.ok(l.log.DeleteBefore(t.Context(), 15))
	l.offload()
	plan := &Plan{Topic: "t", TopicID: lostID}
	s, err := plan.open(t.Context(), l.archive, 0)
	l.ok(err)
	l.replica().write(0, 7, 0, 0).offload()
	l.ok(s.Refresh(t.Context()))
	if part, err := plan.planPartition(t.Context(), s); err == nil || !strings.Contains(err.Error(), "run this again") {
		t.Errorf("got %v, with gaps %v and in doubt %v", err, part.Gaps, part.InDoubt)
	}
}

func TestATopicThatWasCompactedAtTheRestorePointStaysWhole(t *testing.T) {
	l := newLost(t).write(0, 0).offload()
	now := time.Now()
	for age, policy := range []string{"delete", "compact"} {
		l.ok(l.archive.SaveSnapshot(t.Context(), tier.Snapshot{
			Time: now.Add(time.Duration(-age) * time.Hour), Topic: "t", TopicID: lostID, Partitions: 1,
			Effective: map[string]string{"cleanup.policy": policy},
		}))
	}
	l.gives(l.plan(Choice{FromTime: new(int64(1007)), UntilTime: new(now.Add(-time.Minute).UnixMilli())}), "from 0: 0 5")
}

func TestAChoiceThatReachesPastTheArchiveIsPointedOut(t *testing.T) {
	l := newLost(t).write(0, 0, 0)
	l.ok(l.log.DeleteBefore(t.Context(), 5))
	l.offload()
	for i, c := range []struct {
		choice Choice
		warns  bool
	}{
		{Choice{}, false},
		{Choice{FromOffset: new(int64(5)), UntilOffset: new(int64(15))}, false},
		{Choice{FromTime: new(int64(1005))}, false},
		{Choice{FromTime: new(int64(1010))}, false},
		{Choice{FromOffset: new(int64(4))}, true},
		{Choice{FromOffset: new(int64(16))}, true},
		{Choice{UntilOffset: new(int64(3))}, true},
		{Choice{UntilOffset: new(int64(16))}, true},
		{Choice{FromTime: new(int64(1001))}, true},
		{Choice{UntilTime: new(int64(1001))}, true},
	} {
		if got := strings.Join(l.plan(c.choice).warnings(), "\n"); strings.Contains(got, "reaches past") != c.warns {
			t.Errorf("case %d: got %q", i, got)
		}
	}
}
