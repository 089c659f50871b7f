package restore

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/tier"
)

// stockDefaults are those of a broker that sets none: a week, and no size limit.
func stockDefaults() map[string]string {
	return map[string]string{"cleanup.policy": "delete", "retention.ms": "604800000", "retention.bytes": "-1"}
}

func TestTheFinestUnitOfABrokersRetentionApplies(t *testing.T) {
	for want, broker := range map[string]map[string]string{
		"604800000": {"log.retention.ms": "", "log.retention.minutes": "", "log.retention.hours": "168"},
		"120000":    {"log.retention.minutes": "2", "log.retention.hours": "168"},
		"5":         {"log.retention.ms": "5", "log.retention.minutes": "2"},
		"-1":        {"log.retention.hours": "-1"},
	} {
		if got := topicDefaults(broker)["retention.ms"]; got != want {
			t.Errorf("%v gives %q, want %s", broker, got, want)
		}
	}
}

func TestANewTopicGetsNoOverrideThatWouldBreakIt(t *testing.T) {
	plan := &Plan{Name: "orders", Snapshot: &tier.Snapshot{
		Configs: map[string]string{
			"retention.ms": "1000", "max.message.bytes": "5000000", "min.insync.replicas": "2", "remote.storage.enable": "true",
			"local.retention.ms": "10", "leader.replication.throttled.replicas": "0:7",
		},
		Effective: map[string]string{"cleanup.policy": "compact"},
	}}
	var notes warnings
	got := plan.configs(1, stockDefaults(), &notes)
	want := map[string]string{"retention.ms": "-1", "retention.bytes": "-1", "max.message.bytes": "5000000", "min.insync.replicas": "1", "cleanup.policy": "compact"}
	if !maps.Equal(got, want) || len(notes) != 4 {
		t.Errorf("got %v with notes %q, want %v with 4", got, notes, want)
	}
	if got := plan.configs(2, stockDefaults(), &notes); got["min.insync.replicas"] != "2" {
		t.Errorf("two replicas gave %v", got)
	}
	if got := new(Plan).configs(3, stockDefaults(), &notes); !maps.Equal(got, map[string]string{"retention.ms": "-1", "retention.bytes": "-1"}) {
		t.Errorf("no snapshot gave %v", got)
	}
}

func TestTheReplicationFactorFitsTheCluster(t *testing.T) {
	saved := &Plan{Snapshot: &tier.Snapshot{ReplicationFactor: 4}}
	for _, c := range []struct {
		plan                        *Plan
		asked, brokers, want, notes int
	}{{saved, 0, 5, 4, 0}, {saved, 0, 2, 2, 1}, {saved, 1, 2, 1, 0}, {&Plan{}, 0, 5, 3, 0}, {&Plan{}, 0, 1, 1, 0}} {
		r := &TopicReport{Plan: &Plan{Snapshot: c.plan.Snapshot}}
		(&target{brokers: make([]int32, c.brokers)}).chooseReplicas(r, nil, TopicOptions{Replicas: c.asked})
		if r.Replicas != c.want || len(r.Warnings) != c.notes {
			t.Errorf("%+v: got %d, %q", c, r.Replicas, r.Warnings)
		}
	}
}

func TestRetentionThatWouldDeleteRestoredRecordsIsNamed(t *testing.T) {
	for name, c := range map[string]struct {
		policy, ms, bytes, want string
		choice                  Choice
		until                   int64
	}{
		"too old":          {"delete", "8999", "-1", "retention.ms=8999", Choice{}, 10},
		"just young":       {"delete", "9000", "-1", "", Choice{}, 10},
		"too large":        {"compact,delete", "-1", "499", "retention.bytes=499", Choice{}, 10},
		"just fits":        {"delete", "-1", "500", "", Choice{}, 10},
		"only compacted":   {"compact", "1", "1", "", Choice{}, 10},
		"nothing restored": {"delete", "1", "1", "", Choice{}, 0},
		"begins later":     {"delete", "5000", "-1", "", Choice{FromTime: new(int64(6000))}, 10},
	} {
		plan := &Plan{Choice: c.choice, Partitions: []PartitionPlan{{Until: c.until, Bytes: 500, MinTimestamp: 1000}}}
		got := plan.retentionLoss(map[string]string{"cleanup.policy": c.policy, "retention.ms": c.ms, "retention.bytes": c.bytes}, time.UnixMilli(10_000))
		if (got == "") != (c.want == "") || !strings.Contains(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestOnlyATopicKnownToBeEmptyIsReused(t *testing.T) {
	plan := &Plan{Name: "orders", Partitions: make([]PartitionPlan, 2)}
	for want, live := range map[string]tier.Snapshot{
		"":             {Partitions: 1, EndOffsets: map[int32]int64{0: 0}},
		"--as":         {Partitions: 2, EndOffsets: map[int32]int64{0: 0, 1: 1}},
		"no leader":    {Partitions: 2, EndOffsets: map[int32]int64{0: 0}},
		"3 partitions": {Partitions: 3, EndOffsets: map[int32]int64{0: 0, 1: 0, 2: 0}},
	} {
		if err := checkEmpty(plan, &cluster.Topic{Snapshot: live}); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want %q", live.EndOffsets, err, want)
		}
	}
}

func TestAStoredPlanIsKeptAndAnotherChoiceIsPointedOut(t *testing.T) {
	stored := &Plan{Choice: Choice{FromTime: new(int64(5))}}
	for from, warnings := range map[int64]int{5: 0, 6: 1} {
		r := TopicReport{Plan: &Plan{Choice: Choice{FromTime: &from}}}
		if r.keep(stored); r.Plan != stored || len(r.Warnings) != warnings {
			t.Errorf("from %d: got %+v", from, r)
		}
	}
}

func TestTopicsWithNoSavedConfigsShareOneWarning(t *testing.T) {
	var reports []*TopicReport
	for _, plan := range []*Plan{{Topic: "a", Snapshot: &tier.Snapshot{}}, {Topic: "b"}, {Topic: "c"}} {
		r := &TopicReport{Action: TopicCreated, Plan: plan}
		(&target{brokers: []int32{1}, defaults: stockDefaults()}).configure(r, nil, TopicOptions{})
		reports = append(reports, r)
	}
	(&Topics{Reports: reports}).warnOfMissingSnapshots()
	got := slices.Concat(reports[0].Warnings, reports[1].Warnings, reports[2].Warnings)
	if len(got) != 1 || !strings.HasPrefix(got[0], "2 of the 3 topics, such as b: no configs") {
		t.Errorf("got %q", got)
	}
}

func TestAReassignmentKeepsTheRestoredReplicaAndRepeatsNoBroker(t *testing.T) {
	brokers := []int32{0, 2, 5, 7}
	for replicas := 1; replicas <= len(brokers); replicas++ {
		for p, ids := range assignReplicas(9, replicas, 5, brokers) {
			if len(slices.Compact(slices.Sorted(slices.Values(ids)))) != replicas || len(ids) != replicas || !slices.Contains(ids, 5) {
				t.Errorf("partition %d with %d replicas is on %v", p, replicas, ids)
			}
		}
	}
}

func TestATopicThatRetentionEmptiedIsNotSaidToHoldRecords(t *testing.T) {
	plan := &Plan{Name: "orders", Partitions: make([]PartitionPlan, 2)}
	for want, starts := range map[string]map[int32]int64{
		"is empty, but its partition 0 has used the offsets below 7": {0: 7, 1: 9},
		"holds records": {0: 7, 1: 8},
	} {
		live := &cluster.Topic{Snapshot: tier.Snapshot{Partitions: 2, EndOffsets: map[int32]int64{0: 7, 1: 9}}, StartOffsets: starts}
		if err := checkEmpty(plan, live); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want %q", starts, err, want)
		}
	}
}
