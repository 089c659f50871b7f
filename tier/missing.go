package tier

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/archive"
)

// maxMissingPartitions keeps one wrong stored number from allocating a huge list.
const maxMissingPartitions = 1 << 20

// MissingPartitions returns, in order, the partitions that a topic is known to have had and that
// were never archived. Kafka numbers partitions from 0, so it goes by the history's newest
// snapshot and by the highest partition archived from a broker. Partitions that a Log wrote imply
// no others, since a Log may use any number. Without a snapshot, partitions above the highest
// archived one cannot be detected. A caller that also reads replicas may add their numbers to
// history.Partitions.
//
// If the snapshot cannot be read, it returns what the partition numbers show together with the
// error, which matches record.ErrCorrupt if the snapshot is damaged.
func (a *Archive) MissingPartitions(ctx context.Context, topic string, history History) ([]int32, error) {
	missing, _, err := a.MissingPartitionsAndSnapshot(ctx, topic, history)
	return missing, err
}

// MissingPartitionsAndSnapshot is MissingPartitions for a caller that also needs the history's
// newest snapshot, which is then read only once. The snapshot is zero if there is none, or on an error.
func (a *Archive) MissingPartitionsAndSnapshot(ctx context.Context, topic string, history History) ([]int32, Snapshot, error) {
	snapshot, snapshotErr := a.LatestSnapshot(ctx, topic, history.TopicID, time.Time{})
	if snapshotErr != nil {
		snapshot = Snapshot{}
	}
	if errors.Is(snapshotErr, ErrNotArchived) {
		snapshotErr = nil
	}
	archived := slices.Sorted(slices.Values(history.Partitions))
	limit := snapshot.Partitions
	for i, number := range slices.Backward(archived) {
		if number <= limit || int(number) == i {
			break // every lower partition is already counted or archived
		}
		fromBroker, err := a.archivedFromBroker(ctx, archive.ID{Topic: topic, TopicID: history.TopicID, Partition: number})
		if err != nil {
			return nil, Snapshot{}, err
		}
		if fromBroker {
			limit = number
		}
	}
	if int(limit)-len(archived) > maxMissingPartitions {
		return nil, Snapshot{}, fmt.Errorf("topic %q seems to have had at least %d partitions, and only %d are archived", topic, limit, len(archived))
	}
	var missing []int32
	for number := range limit {
		if _, found := slices.BinarySearch(archived, number); !found {
			missing = append(missing, number)
		}
	}
	return missing, snapshot, snapshotErr
}

// archivedFromBroker reports whether no Log owns the partition. If the manifest is lost or damaged
// it returns true, so that missing partitions are still reported.
func (a *Archive) archivedFromBroker(ctx context.Context, id archive.ID) (bool, error) {
	head, err := a.store.Partition(id).Load(ctx, archive.Head{})
	if err != nil && !errors.Is(err, record.ErrCorrupt) {
		return false, err
	}
	return head.Doc == nil || head.Doc.Owner == "", nil
}
