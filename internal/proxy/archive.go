package proxy

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tierlog/tierlog/internal/catalog"
	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/memory"
	"github.com/tierlog/tierlog/internal/pause"
	"github.com/tierlog/tierlog/internal/replay"
	"github.com/tierlog/tierlog/internal/tiering"
	"github.com/tierlog/tierlog/tier"
)

const (
	// policiesEvery is less than the time for which tierlog tier waits before anything is trimmed.
	policiesEvery = time.Second
	// startTimeout bounds the wait for the store at the start.
	startTimeout = 5 * time.Second
	// maxLoads bounds the partitions whose state is being loaded.
	maxLoads = 64
)

// archive is the proxy's side of the store. No caller waits for the store longer than it chooses to.
// It is safe for concurrent use.
type archive struct {
	server *Server
	stored *tier.Archive
	budget *memory.Budget
	replay *replay.Service
	// work is the background work, and loads limits part of it.
	work  sync.WaitGroup
	loads *semaphore.Weighted

	// tiered is nil until the policies have been read.
	tiered atomic.Pointer[tieredTopics]

	mu         sync.Mutex
	partitions map[tier.PartitionID]*partition
}

type tieredTopics struct {
	byName map[string]tier.TieringPolicy
	ids    map[string]bool
}

func newArchive(s *Server, stored *tier.Archive, memoryBytes int64) *archive {
	a := &archive{
		server: s, stored: stored, budget: memory.New(memoryBytes, holdTimeout),
		loads: semaphore.NewWeighted(maxLoads), partitions: map[tier.PartitionID]*partition{},
	}
	// Only partitions that are being replayed are refreshed, and a trim can pass their end at any time.
	a.replay = replay.New(stored, replay.Options{
		Catalog: a, Budget: a.budget, MaxRefreshInterval: time.Second,
		SkipGaps: s.opts.SkipGaps, OnGap: func() { s.metrics.Gaps.Inc() }, Log: s.warnings,
	})
	return a
}

// close is for after the server's life has ended.
func (a *archive) close() {
	a.work.Wait()
	a.replay.Close()
	a.budget.Close()
}

// start checks the archive and reads its policies, and then keeps them up to date until ctx ends.
// If the store is down it does all that later, and calls fail if the check does.
func (a *archive) start(ctx context.Context, clusterID string, fail context.CancelCauseFunc) error {
	brief, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	err := a.check(brief, clusterID)
	checked := err == nil
	if checked {
		err = a.loadPolicies(brief)
	}
	if err != nil && !checked && !tier.StoreDown(err) && brief.Err() == nil {
		return err
	}
	a.work.Go(func() { a.checkAlsoTopics(ctx) })
	a.work.Go(func() {
		for ctx.Err() == nil {
			if err != nil {
				a.server.warnings.Warn("cannot read which topics are tiered", "", slog.String("error", err.Error()))
			}
			if !pause.For(ctx, policiesEvery) {
				return
			}
			if !checked {
				err = a.check(ctx, clusterID)
				checked = err == nil
			}
			if checked {
				err = a.loadPolicies(ctx)
			} else if !tier.RequestFailed(err) {
				fail(err)
			}
		}
	})
	return nil
}

func (a *archive) check(ctx context.Context, clusterID string) error {
	if err := a.stored.Check(ctx); err != nil {
		return fmt.Errorf("--archive: %w", err)
	}
	return exit.OtherCluster(a.stored.CheckCluster(ctx, clusterID), "--bootstrap-server")
}

// checkAlsoTopics logs what the flag matches, since a mistyped name would have consumers reset.
func (a *archive) checkAlsoTopics(ctx context.Context) {
	also, log := a.server.opts.AlsoTopics, a.server.opts.Logger
	if also.Empty() {
		return
	}
	topics, err := a.stored.Topics(ctx)
	if err != nil {
		log.Warn("--also-topics could not be checked against the archive", "error", err.Error())
		return
	}
	var names []string
	for _, topic := range topics {
		names = append(names, topic.Name)
	}
	for _, warning := range also.Warnings(names) {
		log.Warn("in the archive, --also-topics " + warning)
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !also.Matches(name) })
	log.Info("other topics are served from the archive", "count", len(names), "topics", human.SomeOf(names))
}

func (a *archive) loadPolicies(ctx context.Context) error {
	policies, err := tiering.Policies(ctx, a.stored)
	if err != nil {
		return err
	}
	tiered := &tieredTopics{byName: policies, ids: map[string]bool{}}
	for _, policy := range policies {
		tiered.ids[policy.TopicID] = true
	}
	if last := a.tiered.Swap(tiered); last == nil || !maps.Equal(last.ids, tiered.ids) {
		a.server.opts.Logger.Info("tiered topics are served from the archive", "count", len(policies), "topics", human.SomeOf(slices.Sorted(maps.Keys(policies))))
	}
	return nil
}

// mayServe is false for a topic that is known not to be served, before the broker is asked for its name or id.
func (a *archive) mayServe(topic topicKey) bool {
	tiered, also := a.tiered.Load(), a.server.opts.AlsoTopics
	switch {
	case tiered == nil:
		return true
	case topic.name == "":
		return tiered.ids[cluster.TopicIDText(topic.id)] || !also.Empty()
	}
	return tiered.byName[topic.name].TopicID != "" || also.Matches(topic.name)
}

// mayServeID is true for every topic while the policies are unknown: any may have been trimmed.
func (a *archive) mayServeID(name, topicID string) bool {
	tiered := a.tiered.Load()
	return tiered == nil || tiered.byName[name].TopicID == topicID || a.server.opts.AlsoTopics.Matches(name)
}

// noteBehind logs that consumers wait for offsets that neither the broker nor the archive has.
func (a *archive) noteBehind(id tier.PartitionID, archiveEnd, logStart int64) {
	if p := a.partition(id); p.endsAt(archiveEnd) {
		a.server.warnings.Topic("a consumer waits at offsets that were deleted before they were archived, until a sidecar rescues them or records the gap",
			id.Topic, fmt.Errorf("offsets %s are missing", human.Offsets(archiveEnd, logStart)), slog.Int("partition", int(id.Partition)))
	}
}

// Open implements replay.Catalog, for a partition whose state has been loaded.
func (a *archive) Open(_ context.Context, id tier.PartitionID, _ time.Duration, last *replay.Source) (*replay.Source, error) {
	if last != nil {
		return last, nil
	}
	opened := a.partition(id).current().opened
	if opened == nil {
		return nil, fmt.Errorf("%s is %w", id, tier.ErrNotArchived)
	}
	return &replay.Source{Partition: catalog.Partition{ID: id, Reader: opened, Archived: opened}}, nil
}
