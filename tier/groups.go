package tier

import (
	"context"
	"time"

	"github.com/tierlog/tierlog/tier/internal/archive"
)

// CommittedOffset is the next offset that a consumer group reads in one partition
// of one history.
type CommittedOffset struct {
	PartitionID
	Offset int64 `json:"offset"`
	// Metadata is the string that the consumer committed with the offset.
	Metadata string `json:"metadata,omitempty"`
}

// GroupOffsets returns what CommitOffsets has stored for the group, in order of
// topic, topic id and partition. A group that has committed nothing has none.
func (a *Archive) GroupOffsets(ctx context.Context, group string) ([]CommittedOffset, error) {
	stored, err := a.store.GroupOffsets(ctx, group)
	var offsets []CommittedOffset
	for _, o := range stored {
		offsets = append(offsets, CommittedOffset{PartitionID{Topic: o.Topic, TopicID: o.TopicID, Partition: o.Partition}, o.Offset, string(o.Metadata)})
	}
	return offsets, err
}

// CommitOffsets stores offsets for a group, whose name is any UTF-8 text. Other
// partitions keep theirs, even if another process commits them at the same time.
// It writes nothing if nothing changes.
func (a *Archive) CommitOffsets(ctx context.Context, group string, offsets []CommittedOffset) error {
	stored := make([]archive.GroupOffset, len(offsets))
	for i, o := range offsets {
		stored[i] = archive.GroupOffset{Topic: o.Topic, TopicID: o.TopicID, Partition: o.Partition, Offset: o.Offset, Metadata: []byte(o.Metadata)}
	}
	return a.store.CommitOffsets(ctx, group, stored)
}

// Groups maps each group that has committed offsets to the names of their topics.
// If some are damaged, it returns the others together with an error.
func (a *Archive) Groups(ctx context.Context) (map[string][]string, error) {
	listed, err := a.StoredGroups(ctx)
	if err != nil {
		return nil, err
	}
	groups, damage, err := archive.LoadEach(ctx, listed, a.DescribeGroup)
	if err != nil {
		return nil, err
	}
	topics := map[string][]string{}
	for _, g := range groups {
		if len(g.Topics) > 0 {
			topics[g.Name] = g.Topics
		}
	}
	return topics, damage
}

// StoredGroup is what a listing shows of a group.
type StoredGroup struct {
	// ID stands for the group's name, which takes a request to find.
	ID string
	// Modified is when the group was last written, by the store's clock.
	Modified time.Time
	// Owned says that a user has claimed the group.
	Owned bool
}

// StoredGroups lists the groups without reading any. If there are more than 100,000, it returns
// that many together with an error.
func (a *Archive) StoredGroups(ctx context.Context) ([]StoredGroup, error) {
	listed, err := a.store.ListGroups(ctx, "")
	groups := make([]StoredGroup, len(listed))
	for i, g := range listed {
		groups[i] = StoredGroup(g)
	}
	return groups, err
}

// GroupInfo is a stored group without its offsets.
type GroupInfo struct {
	// Name is empty if the group was deleted after it was listed, and Owner if no user has claimed it.
	Name, Owner string
	// Topics are those in which it has offsets.
	Topics []string
}

// DescribeGroup reads a listed group.
func (a *Archive) DescribeGroup(ctx context.Context, listed StoredGroup) (GroupInfo, error) {
	summary, err := a.store.SummariseGroup(ctx, archive.ListedGroup(listed))
	return GroupInfo(summary), err
}

// GroupOwner returns the user who has claimed a group, or "". The archive only keeps
// that name: it is for a server to refuse other users.
func (a *Archive) GroupOwner(ctx context.Context, group string) (string, error) {
	return a.store.GroupOwner(ctx, group)
}

// ClaimGroup makes user the owner of a group that has none, and returns the owner.
func (a *Archive) ClaimGroup(ctx context.Context, group, user string) (string, error) {
	return a.store.ClaimGroup(ctx, group, user)
}

// DeleteOffsets removes a group's offsets in the given partitions. Even with none, it renews
// the group's Modified. It does nothing to a group that has never committed.
func (a *Archive) DeleteOffsets(ctx context.Context, group string, partitions []PartitionID) error {
	deleted := map[PartitionID]bool{}
	for _, id := range partitions {
		deleted[id] = true
	}
	return a.store.RewriteGroup(ctx, group, func(o archive.GroupOffset) bool {
		return deleted[PartitionID{Topic: o.Topic, TopicID: o.TopicID, Partition: o.Partition}]
	})
}

// DeleteGroup deletes a group's offsets and its owner, and reports whether it had either. If unusedSince
// is not zero, it leaves a group that was modified after that. A commit at the same moment may be lost.
func (a *Archive) DeleteGroup(ctx context.Context, group string, unusedSince time.Time) (deleted bool, _ error) {
	listed, err := a.store.ListGroups(ctx, archive.GroupID(group))
	if err != nil || len(listed) == 0 || !unusedSince.IsZero() && listed[0].Modified.After(unusedSince) {
		return false, err
	}
	err = a.store.DeleteGroup(ctx, group)
	return err == nil, err
}
