package tier

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// Snapshot is a topic's configuration and consumer group offsets at one moment.
type Snapshot struct {
	// Time is kept to the millisecond.
	Time              time.Time `json:"time"`
	Topic             string    `json:"topic"`
	TopicID           string    `json:"topicId"`
	Partitions        int32     `json:"partitions"`
	ReplicationFactor int16     `json:"replicationFactor"`
	// Configs are the topic's own overrides.
	Configs map[string]string `json:"configs"`
	// Effective holds cleanup.policy, retention.ms and retention.bytes as they
	// applied, whether the topic set them or the broker did.
	Effective map[string]string `json:"effective"`
	// Groups are the committed offsets, by consumer group and partition.
	Groups map[string]map[int32]GroupOffset `json:"groups"`
	// GroupsIncomplete says that the writer could not read every group. Those that
	// it could not read are as the previous snapshot had them, or missing.
	GroupsIncomplete bool `json:"groupsIncomplete,omitempty"`
	// EndOffsets are the high watermarks, by partition. One that had no leader
	// may be missing.
	EndOffsets map[int32]int64 `json:"endOffsets"`
}

// GroupOffset is the next offset that a consumer group will read.
type GroupOffset struct {
	Offset   int64  `json:"offset"`
	Metadata string `json:"metadata,omitempty"`
}

// CheckCluster returns an error that matches ErrOtherCluster if the archive belongs to another
// cluster.
func (a *Archive) CheckCluster(ctx context.Context, clusterID string) error {
	root, err := a.store.Root(ctx)
	if err == nil && root.Admits(clusterID) != nil {
		return fmt.Errorf("%w: its cluster id is %q, and this cluster's is %q", ErrOtherCluster, root.ClusterID, clusterID)
	}
	return err
}

// SaveSnapshot adds a snapshot to its topic's history, and keeps the earlier ones.
func (a *Archive) SaveSnapshot(ctx context.Context, s Snapshot) error {
	snapshots, err := a.store.Snapshots(s.Topic, s.TopicID)
	if err != nil {
		return err
	}
	if s.Time.IsZero() {
		return fmt.Errorf("the snapshot of topic %q has no time", s.Topic)
	}
	s.Time = s.Time.UTC().Truncate(time.Millisecond)
	data, err := manifest.Seal(&s)
	if err != nil {
		return fmt.Errorf("the snapshot of topic %q: %w", s.Topic, err)
	}
	return snapshots.Add(ctx, s.Time, data)
}

// LatestSnapshot returns the newest snapshot taken at or before notAfter, or the
// newest of all if that is zero. The error matches ErrNotArchived if there is
// none. If that snapshot is damaged, the error matches record.ErrCorrupt and the
// result has only its Time, so that the caller can ask for an earlier one.
func (a *Archive) LatestSnapshot(ctx context.Context, topic, topicID string, notAfter time.Time) (Snapshot, error) {
	snapshots, err := a.store.Snapshots(topic, topicID)
	if err != nil {
		return Snapshot{}, err
	}
	for ref, err := range snapshots.NewestFirst(ctx, notAfter) {
		if err != nil {
			return Snapshot{}, err
		}
		s, _, err := archive.Load(ctx, a.store, ref.Key, bucket.GetOptions{}, manifest.MaxDocumentSize, manifest.Unseal[Snapshot])
		switch {
		case errors.Is(err, bucket.ErrNotFound): // pruned since it was listed
			continue
		case err != nil:
			return Snapshot{Time: ref.Time}, err
		case s.Topic != topic || s.TopicID != topicID:
			return Snapshot{Time: ref.Time}, archive.Damaged(ref.Key, fmt.Errorf("it describes topic %q with id %q", s.Topic, s.TopicID))
		}
		return *s, nil
	}
	return Snapshot{}, fmt.Errorf("a snapshot of topic %q with id %q is %w", topic, topicID, ErrNotArchived)
}

// PruneSnapshots deletes the snapshots that had been replaced by the time before, and returns how
// many. The one that was current at that time stays, since snapshots are saved only on a change.
// So the newest always stays.
func (a *Archive) PruneSnapshots(ctx context.Context, topic, topicID string, before time.Time, dryRun bool) (int, error) {
	snapshots, err := a.store.Snapshots(topic, topicID)
	if err != nil || before.IsZero() {
		return 0, err
	}
	return snapshots.Prune(ctx, before, dryRun)
}
