package restore

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/tier"
)

func TestNoCleanupSettingDeletesWhatTheSavedOnesKeep(t *testing.T) {
	type settings = map[string]string
	saved := func(policy string, overrides settings) *Plan {
		return &Plan{Snapshot: &tier.Snapshot{Effective: settings{cleanupPolicy: policy}, Configs: overrides}}
	}
	for name, c := range map[string]struct {
		plan          *Plan
		brokersPolicy string
		// existing is nil if the topic is created. want leaves retention out.
		existing, want settings
	}{
		"a compacted topic":               {saved("delete", nil), "delete", settings{cleanupPolicy: "compact"}, settings{cleanupPolicy: "delete"}},
		"a topic that expires records":    {saved("compact", nil), "delete", settings{}, settings{cleanupPolicy: "compact"}},
		"a topic that does both":          {saved("compact", nil), "compact", settings{cleanupPolicy: "compact,delete"}, settings{cleanupPolicy: "compact"}},
		"a topic that fits":               {saved("delete", nil), "delete", settings{}, settings{}},
		"brokers that compact":            {saved("delete", nil), "compact", settings{}, settings{cleanupPolicy: "delete"}},
		"brokers that compact, created":   {saved("delete", nil), "compact", nil, settings{cleanupPolicy: "delete"}},
		"no snapshot":                     {&Plan{}, "compact", settings{}, settings{cleanupPolicy: "delete"}},
		"no snapshot, created":            {&Plan{}, "compact", nil, settings{cleanupPolicy: "delete"}},
		"no snapshot of a cleaned topic":  {&Plan{Compacted: true}, "compact", settings{}, settings{}},
		"a shorter compaction lag":        {saved("compact", settings{minCompactionLag: "900"}), "compact", settings{}, settings{minCompactionLag: "900"}},
		"tombstones that go sooner":       {saved("compact", nil), "compact", settings{deleteRetention: "0"}, settings{deleteRetention: "86400000"}},
		"a compaction lag that is longer": {saved("compact", nil), "compact", settings{minCompactionLag: "5"}, settings{minCompactionLag: "5"}},
	} {
		defaults := topicDefaults(settings{"log.cleanup.policy": c.brokersPolicy, "log.cleaner.min.compaction.lag.ms": "0", "log.cleaner.delete.retention.ms": "86400000"})
		r, live := &TopicReport{Action: TopicCreated, Plan: c.plan}, (*cluster.Topic)(nil)
		if c.existing != nil {
			r.Action, live = TopicReused, &cluster.Topic{Snapshot: tier.Snapshot{ReplicationFactor: 1, Configs: c.existing}}
		}
		(&target{brokers: []int32{1}, defaults: defaults}).configure(r, live, TopicOptions{})
		got := settings{}
		maps.Copy(got, c.existing)
		for key, value := range r.settings {
			if key != retentionMs && key != retentionBytes {
				got[key] = value
			}
		}
		if !maps.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
		if changed := !maps.Equal(c.existing, c.want); live != nil && changed != (len(r.Warnings) == 1) {
			t.Errorf("%s: the warnings are %q", name, r.Warnings)
		}
	}
}

func TestACompactedTopicIsNotReusedWithoutEvidence(t *testing.T) {
	compacted := map[string]string{cleanupPolicy: "compact"}
	if err := new(Plan).checkCompaction(compacted); !concernsOneTopic(err) {
		t.Errorf("got %v", err)
	}
	if err := (&Plan{Compacted: true}).checkCompaction(compacted); err != nil {
		t.Error(err)
	}
}

func TestAReusedTopicGetsItsOwnRetentionBackUnlessThatKeepsLess(t *testing.T) {
	saved := func(ms string) *tier.Snapshot { return &tier.Snapshot{Configs: map[string]string{retentionMs: ms}} }
	for _, c := range []struct {
		snapshot  *tier.Snapshot
		own, want string
	}{
		{nil, "5", "5"}, {&tier.Snapshot{}, "31536000000", "31536000000"}, {&tier.Snapshot{}, "5", "604800000"},
		{saved("9"), "-1", "-1"}, {saved("9"), "5", "9"}, {saved("-1"), "5", "-1"},
	} {
		plan := &Plan{Snapshot: c.snapshot}
		var notes warnings
		plan.keepOwnRetention(map[string]string{retentionMs: c.own}, stockDefaults(), &notes)
		if got := plan.finalRetention(map[string]string{retentionMs: unlimited}, stockDefaults())[retentionMs]; got != c.want || len(notes) != 1 {
			t.Errorf("%+v: got %s, and %q", c, got, notes)
		}
	}
}

func TestASnapshotThatLacksGroupsIsPointedOut(t *testing.T) {
	for _, incomplete := range []bool{true, false} {
		warnings := (&Data{Plans: []*Plan{{Snapshot: &tier.Snapshot{GroupsIncomplete: incomplete}}}}).Warnings()
		if slices.ContainsFunc(warnings, func(w string) bool { return strings.Contains(w, "not every group") }) != incomplete {
			t.Errorf("incomplete %v: got %q", incomplete, warnings)
		}
	}
}

func TestCompactionOfRestoredRecordsIsPointedOut(t *testing.T) {
	for _, c := range []struct {
		saved, brokers string
		until          int64
		warns          bool
	}{
		{"compact", "delete", 10, true}, {"compact,delete", "delete", 10, true}, {"compact", "compact", 10, true},
		{"delete", "compact", 10, false}, {"compact", "delete", 0, false},
	} {
		for _, action := range []TopicAction{TopicCreated, TopicReused, TopicKept} {
			policy := map[string]string{cleanupPolicy: c.saved}
			r := &TopicReport{Action: action, Plan: &Plan{Snapshot: &tier.Snapshot{Effective: policy}, Partitions: []PartitionPlan{{Until: c.until}}}}
			var live *cluster.Topic
			if action != TopicCreated {
				live = &cluster.Topic{Snapshot: tier.Snapshot{ReplicationFactor: 1, Configs: policy, Effective: policy}}
			}
			(&target{brokers: []int32{1}, defaults: map[string]string{cleanupPolicy: c.brokers}}).configure(r, live, TopicOptions{})
			if strings.Contains(strings.Join(r.Warnings, "\n"), "older values of a key") != c.warns {
				t.Errorf("%+v, %s: the warnings are %q", c, action, r.Warnings)
			}
		}
	}
}
