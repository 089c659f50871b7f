package gateway

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/gateway/topics"
	"github.com/tierlog/tierlog/internal/replay"
	"github.com/tierlog/tierlog/internal/wire"
	"github.com/tierlog/tierlog/tier"
)

const (
	readCommitted = 1
	// minLookupWait is how long a fetch waits at least for a topic that has not been looked up yet.
	minLookupWait = 100 * time.Millisecond
	// seekTimeout is shorter than the clients' timeout, so that they get an error to retry.
	seekTimeout = 20 * time.Second
)

// fetch answers a Fetch that arrived at the given time. Incremental fetch sessions are not supported.
func (c *conn) fetch(ctx context.Context, h wire.Header, req *kmsg.FetchRequest, arrived time.Time) error {
	if req.SessionID != 0 {
		return c.reply(h, &kmsg.FetchResponse{Version: req.Version, ErrorCode: kerr.FetchSessionIDNotFound.Code})
	}
	deadline := arrived.Add(time.Duration(req.MaxWaitMillis) * time.Millisecond)
	wanted := c.wanted(ctx, req, deadline)
	// A long poll ends early if its memory is needed.
	poll, endPoll := context.WithCancel(ctx)
	defer endPoll()
	c.claim.Idle(endPoll)
	batches := c.session.Fetch(poll, replay.Request{
		Partitions: wanted, Committed: req.IsolationLevel == readCommitted,
		MinBytes: int(req.MinBytes), MaxBytes: int(req.MaxBytes), Deadline: deadline, Software: c.software,
	})
	defer batches.Release()
	c.claim.Busy()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	pieces := fetchPieces(h.ReplyHeader(), req, wanted)
	encoded := record.Batches(pieces).Size()
	for _, w := range wanted {
		if len(w.Batches) > 0 {
			c.logRead(w.Topic)
			encoded -= w.Batches.Size()
		}
	}
	c.claim.Resize(2 * int64(encoded)) // its buffer has room to spare
	return c.writeFrame(pieces, c.claim, batches)
}

// wanted lists a request's partitions in order, with an error for those that cannot be read.
func (c *conn) wanted(ctx context.Context, req *kmsg.FetchRequest, deadline time.Time) []replay.Wanted {
	ctx, cancel := context.WithTimeout(ctx, max(min(time.Until(deadline), catalogTimeout), minLookupWait))
	defer cancel()
	total := 0
	for _, t := range req.Topics {
		total += len(t.Partitions)
	}
	wanted := make([]replay.Wanted, 0, total)
	for _, t := range req.Topics {
		// Package replay keeps a topic up to date, so one that has all the partitions needs no lookup.
		topic, known := c.topics.Known(t.Topic)
		var code int16
		unlisted := func(p kmsg.FetchRequestTopicPartition) bool { return p.Partition >= topic.Partitions }
		if !known || !c.user.allowed(t.Topic) || slices.ContainsFunc(t.Partitions, unlisted) {
			topic, code = c.lookup(ctx, t.Topic)
		}
		for _, p := range t.Partitions {
			wanted = append(wanted, replay.Wanted{
				PartitionID: tier.PartitionID{Topic: t.Topic, Partition: p.Partition}, Offset: p.FetchOffset, MaxBytes: p.PartitionMaxBytes,
				ErrorCode: partitionCode(topic, code, p.Partition),
			})
		}
	}
	return wanted
}

// partitionCode is the error for reading a partition, given the result of its topic's lookup.
func partitionCode(topic topics.Topic, code int16, partition int32) int16 {
	switch {
	case code == kerr.LeaderNotAvailable.Code:
		return kerr.ReplicaNotAvailable.Code // the one that all clients retry in a fetch
	case code == 0 && (partition < 0 || partition >= topic.Partitions):
		return kerr.UnknownTopicOrPartition.Code
	}
	return code
}

// fetchPieces appends the reply to req, for versions 4 to 12, to b, in pieces that refer to the batches.
func fetchPieces(b []byte, req *kmsg.FetchRequest, wanted []replay.Wanted) (pieces [][]byte) {
	appendLen, appendString, noTags := kbin.AppendArrayLen, kbin.AppendString, []byte(nil)
	if req.IsFlexible() {
		appendLen, appendString, noTags = kbin.AppendCompactArrayLen, kbin.AppendCompactString, []byte{0}
	}
	b = kbin.AppendInt32(b, 0) // the throttle time
	if req.Version >= 7 {
		b = kbin.AppendInt32(kbin.AppendInt16(b, 0), 0) // no error and no session
	}
	b = appendLen(b, len(req.Topics))
	for _, topic := range req.Topics {
		b = appendLen(appendString(b, topic.Topic), len(topic.Partitions))
		for _, w := range wanted[:len(topic.Partitions)] {
			pieces, b = wire.AppendFetchAnswer(pieces, b, req.Version, w)
		}
		b, wanted = append(b, noTags...), wanted[len(topic.Partitions):]
	}
	return append(pieces, append(b, noTags...))
}

func (c *conn) listOffsets(ctx context.Context, req *kmsg.ListOffsetsRequest) (kmsg.Response, error) {
	ctx, cancel := context.WithTimeout(ctx, seekTimeout)
	defer cancel()
	names := make([]string, len(req.Topics))
	for i, t := range req.Topics {
		names[i] = t.Topic
	}
	found := c.lookupAll(ctx, names)
	resp := kmsg.NewPtrListOffsetsResponse()
	var seeks errgroup.Group
	seeks.SetLimit(16)
	for i, t := range req.Topics {
		answers := make([]kmsg.ListOffsetsResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.ListOffsetsResponseTopic{Topic: t.Topic, Partitions: answers})
		for j, p := range t.Partitions {
			answer := &answers[j]
			*answer = kmsg.ListOffsetsResponseTopicPartition{
				Partition: p.Partition, Offset: -1, Timestamp: -1, LeaderEpoch: -1, ErrorCode: partitionCode(found[i].Topic, found[i].code, p.Partition),
			}
			if answer.ErrorCode == 0 {
				seeks.Go(func() error {
					hit, code := c.session.Seek(ctx, tier.PartitionID{Topic: t.Topic, Partition: p.Partition}, p.Timestamp, req.IsolationLevel == readCommitted)
					answer.Offset, answer.Timestamp, answer.ErrorCode = hit.Offset, hit.Timestamp, code
					return nil
				})
			}
		}
	}
	return resp, seeks.Wait()
}
