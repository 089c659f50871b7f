package topics

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/internal/throttle"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

// site is a service on an archive of the topic "t", in virtual time.
type site struct {
	*testing.T
	*Service
	store    *buckettest.Memory
	writer   *tier.Archive
	topicID  string
	requests atomic.Int64
}

func withSite(t *testing.T, test func(*site)) {
	synctest.Test(t, func(t *testing.T) {
		s := &site{T: t, store: buckettest.NewMemory(), topicID: "bmV3LXRvcGljLWlkLTAwMQ"}
		log, err := engine.Open(t.Context(), t.TempDir(), "t", 0, engine.Options{TopicID: s.topicID})
		s.ok(err)
		defer log.Close()
		s.writer, err = tier.Open(t.Context(), s.store, tier.Options{CacheBytes: 1 << 20})
		s.ok(err)
		defer s.writer.Close()
		_, err = s.writer.Offload(t.Context(), []logdir.Source{log}, tier.OffloadOptions{Active: true})
		s.ok(err)
		archive, err := tier.Open(t.Context(), intercept.Bucket(s.store, func(_ context.Context, _ intercept.Call, do func() error) error {
			s.requests.Add(1)
			return do()
		}), tier.Options{CacheBytes: 1 << 20})
		s.ok(err)
		defer archive.Close()
		s.Service = New(archive, Options{Log: throttle.New(slog.New(slog.DiscardHandler), time.Second)})
		defer s.Close()
		test(s)
	})
}

func (s *site) ok(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// add gives another name the topic list of "t", which is all that a lookup reads.
func (s *site) add(name string) {
	object, err := s.store.Get(s.Context(), "topics/t/topic.json", bucket.GetOptions{})
	s.ok(err)
	data, err := io.ReadAll(object.Body)
	s.ok(err)
	_, err = s.store.Put(s.Context(), "topics/"+name+"/topic.json", bytes.NewReader(data), int64(len(data)), bucket.PutOptions{})
	s.ok(err)
}

func TestRepeatedLookupsCostAFewRequestsASecondHoweverManyTopicsThereAre(t *testing.T) {
	withSite(t, func(s *site) {
		names := make([]string, testenv.Size(200, 2000))
		for i := range names {
			names[i] = fmt.Sprint("topic-", i)
			s.add(names[i])
		}
		ask := func(second int) []Topic {
			listed, err := s.List(s.Context())
			s.ok(err)
			for _, name := range names {
				_, err := s.Lookup(s.Context(), name)
				s.ok(err)
			}
			for n := range 20 {
				if _, err := s.Lookup(s.Context(), fmt.Sprint("made-up-", second, n)); !errors.Is(err, tier.ErrNotArchived) {
					s.Fatal(err)
				}
			}
			time.Sleep(time.Second)
			return listed
		}
		ask(0)
		for period := range len(names) / 50 {
			before := s.requests.Load()
			for second := range 30 {
				ask(second)
			}
			if requests := s.requests.Load() - before; requests > 30*7 || requests < 30 {
				s.Errorf("%d requests in period %d of 30 s", requests, period)
			}
		}
		s.add("new")
		time.Sleep(4 * time.Second)
		if listed := ask(0); listed[0].Name != "new" || len(listed) != len(names)+2 || s.topics.len() != len(listed) {
			s.Errorf("%d topics are listed, the first as %+v, and %d are kept", len(listed), listed[0], s.topics.len())
		}
	})
}

func TestConfigsAreTheNewestSnapshots(t *testing.T) {
	withSite(t, func(s *site) {
		if configs, err := s.Configs(s.Context(), "t"); configs != nil || err != nil {
			s.Errorf("without a snapshot: %v, %v", configs, err)
		}
		s.ok(s.writer.SaveSnapshot(s.Context(), tier.Snapshot{
			Time: time.Now(), Topic: "t", TopicID: s.topicID, Partitions: 1, Configs: map[string]string{"retention.ms": "5"},
			Effective: map[string]string{"cleanup.policy": "compact", "retention.ms": "5", "retention.bytes": "-1"},
		}))
		time.Sleep(minSnapshotAge)
		want := []Config{{"cleanup.policy", "compact", false}, {"retention.bytes", "-1", true}, {"retention.ms", "5", false}}
		if configs, err := s.Configs(s.Context(), "t"); !slices.Equal(configs, want) || err != nil {
			s.Errorf("got %v, %v", configs, err)
		}
	})
}
