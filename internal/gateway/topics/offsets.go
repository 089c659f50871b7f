package topics

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/timeseek"
)

// The special timestamps of ListOffsets.
const (
	latest   = -1
	earliest = -2
	greatest = -3
)

const (
	parallelSeeks = 16
	// seekTimeout is shorter than the clients' timeout, so that they get an error to retry.
	seekTimeout = 20 * time.Second
)

// ListOffsets answers for the topics that allowed accepts.
func (s *Service) ListOffsets(ctx context.Context, req *kmsg.ListOffsetsRequest, allowed func(topic string) bool) *kmsg.ListOffsetsResponse {
	ctx, cancel := context.WithTimeout(ctx, seekTimeout)
	defer cancel()
	resp := kmsg.NewPtrListOffsetsResponse()
	resp.Version = req.Version
	var g errgroup.Group
	g.SetLimit(parallelSeeks)
	for _, topic := range req.Topics {
		answers := make([]kmsg.ListOffsetsResponseTopicPartition, len(topic.Partitions))
		resp.Topics = append(resp.Topics, kmsg.ListOffsetsResponseTopic{Topic: topic.Topic, Partitions: answers})
		for i, p := range topic.Partitions {
			answer := &answers[i]
			*answer = kmsg.ListOffsetsResponseTopicPartition{Partition: p.Partition, Offset: -1, Timestamp: -1, LeaderEpoch: -1}
			if !allowed(topic.Topic) {
				answer.ErrorCode = kerr.TopicAuthorizationFailed.Code
				continue
			}
			g.Go(func() error {
				hit, err := s.seek(ctx, topic.Topic, p.Partition, p.Timestamp, req.IsolationLevel == readCommitted)
				answer.ErrorCode = s.code(topic.Topic, p.Partition, err)
				if err == nil {
					answer.Offset, answer.Timestamp = hit.Offset, hit.Timestamp
				}
				return nil
			})
		}
	}
	_ = g.Wait()
	return resp
}

func (s *Service) seek(ctx context.Context, topic string, partition int32, timestamp int64, committed bool) (hit record.TimeOffset, err error) {
	none := record.TimeOffset{Offset: -1, Timestamp: -1}
	reader, key, err := s.reader(ctx, topic, partition)
	if err != nil {
		return none, err
	}
	defer func() { s.reopenIfChanged(key, err) }()
	offsets, err := reader.Offsets(ctx)
	end := visibleEnd(offsets, committed)
	switch {
	case err != nil, timestamp < greatest:
		return none, err
	case timestamp == earliest:
		return record.TimeOffset{Offset: offsets.Start, Timestamp: -1}, nil
	case timestamp == latest:
		return record.TimeOffset{Offset: end, Timestamp: -1}, nil
	}
	if err := s.seeks.Acquire(ctx, 1); err != nil {
		return none, err
	}
	defer s.seeks.Release(1)
	var found bool
	if timestamp == greatest {
		hit, found, err = seekGreatest(ctx, reader, offsets)
	} else {
		hit, found, err = timeseek.Start(ctx, reader, offsets, timestamp)
	}
	if !found || hit.Offset >= end {
		return none, err
	}
	return hit, err
}

func seekGreatest(ctx context.Context, reader record.Reader, offsets record.Offsets) (record.TimeOffset, bool, error) {
	timestamp, err := reader.MaxTimestamp(ctx)
	if err != nil || timestamp < 0 {
		return record.TimeOffset{}, false, err
	}
	if hit, found, err := reader.SeekTime(ctx, timestamp); found || err != nil {
		return hit, found, err
	}
	// The batch with that timestamp was compacted, pruned or superseded, so scan for the greatest that is left.
	cursor, err := reader.Read(ctx, offsets.Start)
	if err != nil {
		return record.TimeOffset{}, false, err
	}
	defer cursor.Close()
	for timestamp = 0; ; {
		batch, err := cursor.Next(ctx)
		switch _, gap := errors.AsType[*record.GapError](err); {
		case errors.Is(err, io.EOF):
			return reader.SeekTime(ctx, timestamp)
		case err != nil && !gap:
			return record.TimeOffset{}, false, err
		case err == nil && batch.Count() > 0:
			timestamp = max(timestamp, batch.MaxTimestamp())
		}
	}
}

func visibleEnd(offsets record.Offsets, committed bool) int64 {
	if committed {
		return offsets.LastStable
	}
	return offsets.HighWatermark
}
