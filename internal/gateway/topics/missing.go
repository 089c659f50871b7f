package topics

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
)

// missingAge is how long a partition that is known only from a snapshot may go unnoticed.
// Finding the newest snapshot takes three requests.
const missingAge = 30 * time.Second

var errNeverArchived = errors.New("the partition was never archived")

// missingKey changes as soon as a partition appears.
type missingKey struct {
	topic, topicID, present string
}

// missingPartitions returns the partitions that the topic has had and that are not in present.
// It fails while the store is down: a count that is too low would change how
// clients hash keys and assign partitions.
func (s *Service) missingPartitions(ctx context.Context, topic string, present tier.History) ([]int32, error) {
	key := missingKey{topic, present.TopicID, fmt.Sprint(present.Partitions)}
	return s.missing.get(ctx, key, func(ctx context.Context) ([]int32, error) {
		missing, err := s.archive.MissingPartitions(ctx, topic, present)
		if errors.Is(err, record.ErrCorrupt) || errors.Is(err, bucket.ErrDenied) {
			s.warn("cannot check whether a topic had more partitions", topic, -1, err)
		} else if err != nil {
			return nil, err
		}
		if len(missing) > 0 {
			s.warn("a topic has a gap", topic, missing[0], fmt.Errorf("partitions %v were never archived", missing))
		}
		return missing, nil
	})
}

// emptyPartition is the reader of a partition that is neither archived nor in a log directory.
type emptyPartition struct{}

func (emptyPartition) Offsets(context.Context) (record.Offsets, error) { return record.Offsets{}, nil }

func (p emptyPartition) Read(context.Context, int64) (record.Cursor, error) { return p, nil }

func (emptyPartition) Next(context.Context) (record.Batch, error) { return nil, io.EOF }

func (emptyPartition) Close() error { return nil }

func (emptyPartition) Aborted(context.Context, int64, int64) ([]record.AbortedTxn, error) {
	return nil, nil
}

func (emptyPartition) SeekTime(context.Context, int64) (record.TimeOffset, bool, error) {
	return record.TimeOffset{}, false, nil
}

func (emptyPartition) MaxTimestamp(context.Context) (int64, error) { return record.NoTimestamp, nil }

func (emptyPartition) Wait(ctx context.Context, _ int64) error {
	<-ctx.Done()
	return ctx.Err()
}
