package restore

import (
	"strings"
	"testing"
	"time"
)

func TestARunThatWasSuspendedChecksThatItIsTheLatest(t *testing.T) {
	l := newLost(t).write(0).offload()
	plan := l.recordsPlan(Choice{})
	claim := func() *journal {
		j := &journal{plans: Plans{l.archive}, plan: plan, topicID: lostID}
		l.ok(j.claim(t.Context()))
		j.confirmed = time.Now().Add(-time.Minute)
		return j
	}
	first, written := claim(), checkpoint{Next: 4, Records: 3}
	first.setPartition(0, written, false)
	l.ok(first.save(t.Context()))
	first.confirmed = time.Now().Add(-time.Minute)

	second := claim()
	if at, _ := second.partition(0); at != written {
		t.Errorf("the second run begins at %+v, want %+v", at, written)
	}
	if err := first.confirm(t.Context()); err == nil || !strings.Contains(err.Error(), "taken over") {
		t.Errorf("the first run goes on: %v", err)
	}
	l.ok(second.confirm(t.Context()))
}
