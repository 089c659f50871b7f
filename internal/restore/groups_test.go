package restore

import (
	"maps"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/tier"
)

func TestSavedOffsetsAreClampedToWhatIsRestored(t *testing.T) {
	plan := &Plan{Snapshot: &tier.Snapshot{Groups: map[string]map[int32]tier.GroupOffset{
		"billing": {0: {Offset: 3}, 1: {Offset: 15, Metadata: "kept"}, 2: {Offset: 50}},
		"stray":   {9: {Offset: 1}},
	}}}
	for p := range int32(4) {
		plan.Partitions = append(plan.Partitions, PartitionPlan{Partition: p, From: 10, Until: 20, End: 1000})
	}
	want := []GroupReport{{"billing", GroupCommitted, []Commit{{0, 3, 10, ""}, {1, 15, 15, "kept"}, {2, 50, 20, ""}}, nil}}
	if got := plan.commits(); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestDataIsInPlaceOnceEveryPartitionReachesThePlansEnd(t *testing.T) {
	plan := &Plan{Partitions: []PartitionPlan{{Until: 20, End: 30}}}
	for want, ends := range map[string]map[int32]int64{"": {0: 30}, "restore data": {0: 29}, "no leader": {}} {
		err := plan.checkInPlace(&cluster.Topic{Snapshot: tier.Snapshot{EndOffsets: ends}})
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want %q", ends, err, want)
		}
	}
}

func TestOverridesArePutBackUnlessThatDeletesRestoredRecords(t *testing.T) {
	type configs = map[string]string
	const day = 24 * time.Hour
	off, short := configs{"retention.ms": "-1", "retention.bytes": "-1"}, configs{"retention.ms": "60000"}
	lowered := configs{"min.insync.replicas": "1"}
	for name, c := range map[string]struct {
		saved, live configs
		age         time.Duration
		replicas    int16
		opts        GroupOptions
		want        string
		held        bool
	}{
		"saved":               {saved: short, live: off, age: time.Second, want: "retention.ms=60000 -retention.bytes"},
		"saved, too short":    {saved: short, live: off, age: day, held: true},
		"applied anyway":      {saved: short, live: off, age: day, opts: GroupOptions{ApplyRetention: true}, want: "retention.ms=60000 -retention.bytes"},
		"kept":                {saved: short, live: off, opts: GroupOptions{KeepRetention: true}},
		"default":             {live: off, age: day, want: "-retention.ms -retention.bytes"},
		"default, too short":  {live: off, age: 8 * day, held: true},
		"set since":           {saved: short, live: configs{"retention.ms": "99999"}, age: day},
		"enough replicas":     {saved: configs{"min.insync.replicas": "2"}, live: lowered, replicas: 2, want: "min.insync.replicas=2"},
		"not enough replicas": {saved: configs{"min.insync.replicas": "2"}, live: lowered, replicas: 1},
	} {
		plan := &Plan{Snapshot: &tier.Snapshot{Configs: c.saved}, Partitions: []PartitionPlan{{Until: 10}}}
		live := &cluster.Topic{Snapshot: tier.Snapshot{Configs: c.live, Effective: stockDefaults(), ReplicationFactor: c.replicas}}
		maps.Copy(live.Effective, c.live)
		var r FinishReport
		var got []string
		for _, change := range r.putBack(plan, live, stockDefaults(), c.opts, time.UnixMilli(0).Add(c.age)) {
			if change.Op == kadm.DeleteConfig {
				got = append(got, "-"+change.Name)
			} else {
				got = append(got, change.Name+"="+*change.Value)
			}
		}
		if strings.Join(got, " ") != c.want || r.RetentionHeld != c.held || c.held && !strings.Contains(r.Warnings[0], "--apply-retention") {
			t.Errorf("%s: got %q and %+v, want %q and held %v", name, got, r, c.want, c.held)
		}
	}
}

func TestReplicasThatAreStillToComeAreNamed(t *testing.T) {
	one, three := []int32{1}, []int32{1, 2, 3}
	saved := &tier.Snapshot{ReplicationFactor: 3}
	for name, c := range map[string]struct {
		snapshot      *tier.Snapshot
		opts          TopicOptions
		replicas, isr []int32
		want          string
	}{
		"not added":              {saved, TopicOptions{OnBroker: &one[0]}, one, one, "1 of its 3 replicas: add"},
		"not added, no snapshot": {nil, TopicOptions{OnBroker: &one[0]}, one, one, "1 of its 3 replicas: add"},
		"catching up":            {saved, TopicOptions{OnBroker: &one[0]}, three, one, "1 of its 3 replicas in sync"},
		"added":                  {saved, TopicOptions{OnBroker: &one[0]}, three, three, ""},
		"fewer by choice":        {saved, TopicOptions{Replicas: 1}, one, one, ""},
	} {
		r := &TopicReport{Action: TopicCreated, Plan: &Plan{Snapshot: c.snapshot}}
		(&target{brokers: three, defaults: stockDefaults()}).configure(r, nil, c.opts)
		got := strings.Join(r.Plan.replicaWarnings(kadm.PartitionDetails{0: {Replicas: c.replicas, ISR: c.isr}}), "")
		if (got == "") != (c.want == "") || !strings.Contains(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
