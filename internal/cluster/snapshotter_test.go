package cluster

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// world is a cluster of one topic, and its archive.
type world struct {
	archive   *tier.Archive
	requests  atomic.Int64
	end       int64
	retention string
}

func newWorld(t *testing.T) *world {
	w := &world{}
	var err error
	w.archive, err = tier.Open(t.Context(), intercept.Bucket(buckettest.NewMemory(), func(_ context.Context, _ intercept.Call, do func() error) error {
		w.requests.Add(1)
		return do()
	}), tier.Options{})
	must(t, err)
	t.Cleanup(func() { must(t, w.archive.Close()) })
	return w
}

// saver is a Snapshotter and the cluster that it is shown.
type saver struct {
	*Snapshotter
	describe func() (State, error)
}

func (s *saver) round(ctx context.Context) (int, error) {
	state, err := s.describe()
	if err != nil {
		return 0, err
	}
	return s.Save(ctx, state)
}

func (w *world) snapshotter(clockError time.Duration) *saver {
	return &saver{Snapshotter: NewSnapshotter(w.archive), describe: func() (State, error) {
		return State{ID: "here", Topics: map[string]*Topic{"t": {Snapshot: tier.Snapshot{
			Time: time.Now().Add(clockError).Truncate(time.Millisecond), Topic: "t", TopicID: logdir.NoTopicID, Partitions: 1,
			Configs: map[string]string{"retention.ms": w.retention}, EndOffsets: map[int32]int64{0: w.end},
		}}}}, nil
	}}
}

func TestThreeSnapshottersSaveAsOneAndTakeOverWhateverTheirClocks(t *testing.T) {
	w := newWorld(t)
	all := []*saver{w.snapshotter(0), w.snapshotter(-time.Hour), w.snapshotter(time.Hour)}
	rounds := func(n int, growth int64, running ...*saver) (total int) {
		for range n {
			for _, s := range running {
				w.end += growth
				saved, err := s.round(t.Context())
				must(t, err)
				total += saved
			}
		}
		return total
	}
	if saved := rounds(1, 0, all...); saved != 1 {
		t.Errorf("the same state was saved %d times", saved)
	}
	if before := w.requests.Load(); rounds(3, 0, all...) != 0 || w.requests.Load() != before {
		t.Errorf("idle rounds made %d requests", w.requests.Load()-before)
	}
	if saved := rounds(10, 1, all...); saved != 10 {
		t.Errorf("10 busy rounds saved %d snapshots", saved)
	}
	w.retention = "1"
	if rounds(1, 0, all[0]) != 1 {
		t.Error("a new config was not saved")
	}
	w.retention = "2"
	if rounds(1, 0, all[1]) != 1 {
		t.Error("a new config was left to another writer")
	}
	rounds(2, 1, all[2])
	rounds(2, 1, all[1])
	latest, err := w.archive.LatestSnapshot(t.Context(), "t", logdir.NoTopicID, time.Time{})
	must(t, err)
	if latest.EndOffsets[0] != w.end {
		t.Errorf("the newest snapshot ends at %d, and the topic at %d", latest.EndOffsets[0], w.end)
	}
}

// readingGroups makes a snapshotter see one group at the topic's end, or fail to.
func (w *world) readingGroups(groupErr error) *saver {
	s := w.snapshotter(0)
	describe := s.describe
	s.describe = func() (State, error) {
		state, err := describe()
		state.Topics["t"].Groups = map[string]map[int32]tier.GroupOffset{}
		if groupErr != nil {
			state.GroupErrs = []error{groupErr}
		} else {
			state.Topics["t"].Groups["g"] = map[int32]tier.GroupOffset{0: {Offset: w.end}}
		}
		return state, err
	}
	return s
}

func TestAWriterThatSeesNoGroupsDoesNotStopOneThatDoes(t *testing.T) {
	w := newWorld(t)
	sighted, blind := w.readingGroups(nil), w.readingGroups(errClusterDenied)
	for round := range 5 {
		w.end++
		_, err := sighted.round(t.Context())
		must(t, err)
		want := w.end
		for range 2 {
			w.end++
			if _, err := blind.round(t.Context()); !errors.Is(err, errClusterDenied) {
				t.Fatalf("round %d: the error is %v", round, err)
			}
		}
		latest, err := w.archive.LatestSnapshot(t.Context(), "t", logdir.NoTopicID, time.Time{})
		must(t, err)
		if latest.Groups["g"][0].Offset != want || latest.EndOffsets[0] != w.end || !latest.GroupsIncomplete {
			t.Fatalf("round %d: the newest snapshot is %+v, want the group at %d and the end at %d", round, latest, want, w.end)
		}
	}
}

func TestAnotherClustersArchiveGetsNoSnapshot(t *testing.T) {
	w := newWorld(t)
	dirs, err := logdir.Open(testenv.Fixture(t, "4.1.1") + "/broker")
	must(t, err)
	partitions, err := dirs.Partitions(t.Context())
	must(t, err)
	_, err = w.archive.Offload(t.Context(), []logdir.Source{partitions[0]}, tier.OffloadOptions{})
	must(t, err)
	if saved, err := w.snapshotter(0).round(t.Context()); saved != 0 || err == nil || !strings.Contains(err.Error(), "another cluster") {
		t.Errorf("saved %d: %v", saved, err)
	}
}

func TestJAASOptionsAreReadInEachSpelling(t *testing.T) {
	for entry, password := range map[string]string{
		`a.B required username="ann" password="p w;=x";`:       "p w;=x",
		`a.B required password = 'username="b"' username=ann;`: `username="b"`,
		`a.B required username='ann' password="a\"b\\";`:       `a"b\`,
	} {
		if got := parseJAAS(entry).withPrefix(""); !maps.Equal(got, map[string]string{"username": "ann", "password": password}) {
			t.Errorf("%s: %q", entry, got)
		}
	}
}

func TestAnotherClusterIsRefusedEvenIfItHasNoneOfTheTopics(t *testing.T) {
	w := newWorld(t)
	dirs, err := logdir.Open(filepath.Join(testenv.Fixture(t, "4.1.1"), "broker"))
	must(t, err)
	partitions, err := dirs.Partitions(t.Context())
	must(t, err)
	_, err = w.archive.Offload(t.Context(), []logdir.Source{partitions[0]}, tier.OffloadOptions{})
	must(t, err)
	s := &saver{Snapshotter: NewSnapshotter(w.archive), describe: func() (State, error) { return State{ID: "elsewhere"}, nil }}
	if _, err := s.round(t.Context()); err == nil || !strings.Contains(err.Error(), "--bootstrap-server") {
		t.Errorf("got %v", err)
	}
}
