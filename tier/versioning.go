package tier

import (
	"context"

	"github.com/tierlog/tierlog/tier/internal/archive"
)

// Versioned says whether the bucket keeps what is deleted from a partition as
// noncurrent versions, so that pruning alone frees no space and erases nothing.
// The id needs its TopicID. It takes only the right to read, because it goes by
// the objects: it sees versioning once the partition has changed under it.
func (a *Archive) Versioned(ctx context.Context, id PartitionID) (bool, error) {
	if err := archive.ID(id).Check(); err != nil {
		return false, err
	}
	return a.store.Partition(archive.ID(id)).Versioned(ctx)
}
