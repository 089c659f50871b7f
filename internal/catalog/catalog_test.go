package catalog

import (
	"errors"
	"testing"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/tier"
)

func TestANameMeansTheLiveTopic(t *testing.T) {
	for _, c := range []struct {
		name               string
		archived, replicas []string
		current, asked     string
		want               string
		wantReplicas       int
	}{
		{name: "only archived", archived: []string{"old"}, current: "old", want: "old"},
		{name: "only on the broker", replicas: []string{"new"}, want: "new", wantReplicas: 1},
		{name: "re-created, and not archived yet", archived: []string{"old"}, current: "old", replicas: []string{"new"}, want: "new", wantReplicas: 1},
		{name: "re-created, and archived", archived: []string{"old", "new"}, replicas: []string{"new"}, want: "new", wantReplicas: 1},
		{name: "a broker that missed the deletion", archived: []string{"old", "new"}, current: "new", replicas: []string{"old"}, want: "new"},
		{name: "one replica left over", archived: []string{"old", "new"}, current: "new", replicas: []string{"old", "new"}, want: "new", wantReplicas: 1},
		{name: "asked for by id", archived: []string{"old"}, current: "old", replicas: []string{"new"}, asked: "old", want: "old"},
		{name: "nothing says which is live", archived: []string{"old", "new"}},
		{name: "no such topic"},
	} {
		archived := tier.Topic{Name: "t", Current: c.current}
		for _, id := range c.archived {
			archived.Histories = append(archived.Histories, tier.History{TopicID: id, Partitions: []int32{0}})
		}
		var replicas []Replica
		for n, id := range c.replicas {
			replicas = append(replicas, Replica{ID: tier.PartitionID{Topic: "t", TopicID: id, Partition: int32(n)}})
		}
		got, err := Resolve(archived, c.asked, replicas)
		if got.ID != c.want || len(got.Replicas) != c.wantReplicas || (err != nil) != (c.want == "") {
			t.Errorf("%s: got %+v, %v, want id %q with %d replicas", c.name, got, err, c.want, c.wantReplicas)
		}
	}
}

func TestAReplicaOfAnotherTopicIDIsNotOpened(t *testing.T) {
	dir := t.TempDir()
	log, err := engine.Open(t.Context(), dir, "t", 0, engine.Options{})
	if err != nil {
		t.Fatal(err)
	}
	closeErr := log.Close()
	dirs, openErr := logdir.Open(dir)
	replicas, err := Replicas(t.Context(), dirs, func(string) bool { return true })
	if err := errors.Join(closeErr, openErr, err); err != nil {
		t.Fatal(err)
	}
	id := tier.PartitionID{Topic: "t", TopicID: "b2xkLXRvcGljLWlkLTAwMQ"}
	if _, err := Open(t.Context(), nil, id, replicas[0].Files); !errors.Is(err, logdir.ErrChanged) {
		t.Errorf("got %v", err)
	}
}
