package tier

import (
	"context"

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
	return a.store.GroupTopics(ctx)
}
