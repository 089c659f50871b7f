package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/catalog"
	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/tier"
)

// Snapshotter keeps an archive's snapshots up to date with a cluster. Several
// may share an archive. One is not safe for concurrent use.
type Snapshotter struct {
	archive *tier.Archive
	topics  map[string]*topicState
}

// topicState is what a Snapshotter knows of one topic from earlier calls of Save.
type topicState struct {
	// stored is the newest snapshot seen in the archive. It is zero until one has been read or saved.
	stored tier.Snapshot
	// current says that the archive is known to treat this topic id as the current one.
	current bool
}

// NewSnapshotter returns a Snapshotter that assumes nothing about what the archive has.
func NewSnapshotter(archive *tier.Archive) *Snapshotter { return &Snapshotter{archive: archive} }

// Save stores a snapshot of each topic that has changed, from the state that Audit
// returned. A topic that fails does not stop the others.
//
// If some groups cannot be seen or read, the snapshots keep the offsets last saved
// for them. That is an error, and so is a topic that this user cannot see.
func (s *Snapshotter) Save(ctx context.Context, state State) (saved int, err error) {
	saved, err = s.saveTopics(ctx, state)
	if len(state.GroupErrs) > 0 && len(state.Topics) > 0 {
		err = errors.Join(err, fmt.Errorf("the groups that could not be read keep their last saved offsets, if any: %w", state.GroupErrs[0]))
	}
	return saved, errors.Join(err, state.HiddenErr)
}

// NoteTopicIDs is the part of Save that tells the archive which history each name means. It needs no configs or groups.
func (s *Snapshotter) NoteTopicIDs(ctx context.Context, state State) error {
	known := make(map[string]*topicState, len(state.Topics))
	var due []*Topic
	for name, t := range state.Topics {
		known[name] = s.topics[name]
		if m := known[name]; m == nil || m.stored.TopicID != t.TopicID || !m.current {
			known[name], due = &topicState{stored: tier.Snapshot{TopicID: t.TopicID}}, append(due, t)
		}
	}
	s.topics = known
	if len(due) == 0 {
		return nil
	}
	if err := s.archive.CheckCluster(ctx, state.ID); err != nil {
		return exit.OtherCluster(err, "--bootstrap-server")
	}
	return catalog.ForEach(due, func(_ int, t *Topic) (err error) {
		known[t.Topic].current, err = s.makeCurrent(ctx, t)
		return err
	})
}

func (s *Snapshotter) saveTopics(ctx context.Context, state State) (saved int, err error) {
	var due []*Topic
	known := make(map[string]*topicState, len(state.Topics))
	for _, name := range state.names() {
		t, m := state.Topics[name], s.topics[name]
		if m == nil || m.stored.TopicID != t.TopicID {
			m = &topicState{}
		}
		known[name] = m
		t.GroupsIncomplete = len(state.GroupErrs) > 0
		if t.Err != nil || !m.current || !addsNothing(t.Snapshot, m.stored) {
			due = append(due, t)
		}
	}
	s.topics = known
	// A cluster with none of the topics may be the wrong one.
	if len(due) == 0 && len(known) > 0 {
		return 0, nil
	}
	if err := s.archive.CheckCluster(ctx, state.ID); err != nil {
		return 0, exit.OtherCluster(err, "--bootstrap-server")
	}

	var (
		work  errgroup.Group
		count atomic.Int64
	)
	work.SetLimit(8)
	for _, t := range due {
		work.Go(func() error {
			m := known[t.Topic]
			wrote, err := s.save(ctx, t, m, state.groupsRead)
			if wrote {
				count.Add(1)
			}
			if err == nil {
				m.current, err = s.makeCurrent(ctx, t)
			}
			if err != nil {
				return fmt.Errorf("snapshot of topic %q: %w", t.Topic, err)
			}
			return nil
		})
	}
	err = work.Wait()
	return int(count.Load()), err
}

func (s *Snapshotter) save(ctx context.Context, t *Topic, m *topicState, groupsRead map[string]bool) (wrote bool, err error) {
	if t.Err != nil || addsNothing(t.Snapshot, m.stored) {
		return false, t.Err
	}
	latest, err := s.archive.LatestSnapshot(ctx, t.Topic, t.TopicID, time.Time{})
	// Groups are carried over from the newest snapshot that is not damaged.
	undamaged := latest
	for t.GroupsIncomplete && errors.Is(err, record.ErrCorrupt) && !undamaged.Time.IsZero() {
		undamaged, err = s.archive.LatestSnapshot(ctx, t.Topic, t.TopicID, undamaged.Time.Add(-time.Millisecond))
	}
	if err != nil && !errors.Is(err, tier.ErrNotArchived) && !errors.Is(err, record.ErrCorrupt) {
		return false, err
	}
	next := t.Snapshot
	next.EndOffsets = maps.Clone(next.EndOffsets)
	for p, end := range latest.EndOffsets {
		if _, answered := next.EndOffsets[p]; !answered {
			next.EndOffsets[p] = end
		}
	}
	if next.GroupsIncomplete {
		next.Groups = maps.Clone(next.Groups)
		for group, offsets := range undamaged.Groups {
			if !groupsRead[group] {
				next.Groups[group] = offsets
			}
		}
	}
	// On a busy topic the offsets differ at every call, so every sidecar would save its own
	// snapshot. To avoid that, a Snapshotter skips the save if another one has saved since
	// its last call, and resumes once none has. This does not depend on the clocks agreeing.
	savedByAnother := !m.stored.Time.IsZero() && latest.Time.After(m.stored.Time) && addsOnlyOffsets(next, latest)
	if savedByAnother || addsNothing(next, latest) {
		m.stored = latest
		return false, nil
	}
	if !next.Time.After(latest.Time) { // another writer's clock is ahead
		next.Time = latest.Time.Add(time.Millisecond)
	}
	if err := s.archive.SaveSnapshot(ctx, next); err != nil {
		return false, err
	}
	m.stored = next
	return true, nil
}

// makeCurrent records in the archive that the cluster's topic id is the current one
// for its name. It returns false if that history has not been archived yet.
func (s *Snapshotter) makeCurrent(ctx context.Context, t *Topic) (bool, error) {
	archived, err := s.archive.Topic(ctx, t.Topic)
	switch {
	case errors.Is(err, tier.ErrNotArchived), errors.Is(err, tier.ErrNoArchive):
		return true, nil // a name's only history is current by default
	case err != nil:
		return false, err
	case archived.Current == t.TopicID:
		return true, nil
	case !slices.ContainsFunc(archived.Histories, func(h tier.History) bool { return h.TopicID == t.TopicID }):
		return false, nil
	}
	err = s.archive.SetCurrent(ctx, t.Topic, t.TopicID)
	return err == nil, err
}

// addsOnlyOffsets reports whether next has the same settings as stored, and sees no more groups.
func addsOnlyOffsets(next, stored tier.Snapshot) bool {
	return next.TopicID == stored.TopicID && next.Partitions == stored.Partitions && next.ReplicationFactor == stored.ReplicationFactor &&
		maps.Equal(next.Configs, stored.Configs) && maps.Equal(next.Effective, stored.Effective) &&
		(next.GroupsIncomplete || !stored.GroupsIncomplete)
}

func addsNothing(next, stored tier.Snapshot) bool {
	return addsOnlyOffsets(next, stored) && maps.Equal(next.EndOffsets, stored.EndOffsets) && maps.EqualFunc(next.Groups, stored.Groups, maps.Equal)
}
