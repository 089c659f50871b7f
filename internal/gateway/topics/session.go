package topics

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	readCommitted = 1
	// maxStreams bounds the partitions that one connection reads at a time.
	maxStreams = 10_000
	maxWait    = time.Minute
	// minShare is the least bytes to read from a partition, however many partitions share a reply.
	minShare = 64 << 10
	// gather is how long a reply that has enough bytes waits for the other partitions.
	gather = 2 * time.Millisecond
)

// Session is one connection's reads. It takes one Fetch at a time.
type Session struct {
	service *Service
	streams map[streamKey]*stream
	wake    chan struct{}
	// fetches rotates the partition that comes first in a reply.
	fetches int
}

type streamKey struct {
	topic     string
	partition int32
}

// NewSession returns a session, which must be closed.
func (s *Service) NewSession() *Session {
	return &Session{service: s, streams: map[streamKey]*stream{}, wake: make(chan struct{}, 1)}
}

// Close stops the session's reads.
func (ss *Session) Close() {
	for _, st := range ss.streams {
		st.mu.Lock()
		st.clear()
		st.mu.Unlock()
		ss.service.mu.Lock()
		delete(ss.service.streams, st)
		ss.service.mu.Unlock()
	}
	clear(ss.streams)
}

// stream returns a partition's stream, or nil if the session has too many to add it.
func (ss *Session) stream(key streamKey) *stream {
	if st := ss.streams[key]; st != nil || len(ss.streams) >= maxStreams {
		return st
	}
	s := ss.service
	st := &stream{service: s, topic: key.topic, partition: key.partition, wake: ss.wake}
	ss.streams[key] = st
	s.mu.Lock()
	defer s.mu.Unlock()
	s.streams[st] = struct{}{}
	return st
}

// wanted is one partition of a request.
type wanted struct {
	stream *stream
	fetch  fetchAt
	limit  int64
	answer *kmsg.FetchResponseTopicPartition
	// sent is the chunk that answer refers to, if any.
	sent *chunk
}

// chunkLimit is how much to read for the partition, given its share of the reply.
func (w wanted) chunkLimit(share int64) int64 { return max(min(w.limit, share), 1) }

// Fetch answers for the topics that allowed accepts. Incremental fetch sessions are not supported.
// Call release once the reply has been written.
func (ss *Session) Fetch(ctx context.Context, req *kmsg.FetchRequest, allowed func(topic string) bool) (resp *kmsg.FetchResponse, release func()) {
	resp = kmsg.NewPtrFetchResponse()
	resp.Version = req.Version
	if req.SessionID != 0 {
		resp.ErrorCode = kerr.FetchSessionIDNotFound.Code
		return resp, func() {}
	}
	if len(ss.streams) >= maxStreams {
		ss.Close()
	}
	var all []wanted
	refused, seen := false, map[streamKey]bool{}
	for _, topic := range req.Topics {
		answers := make([]kmsg.FetchResponseTopicPartition, len(topic.Partitions))
		resp.Topics = append(resp.Topics, kmsg.FetchResponseTopic{Topic: topic.Topic, Partitions: answers})
		for i, p := range topic.Partitions {
			answer, key := &answers[i], streamKey{topic.Topic, p.Partition}
			answer.Default()
			answer.Partition, answer.HighWatermark, answer.RecordBatches = p.Partition, -1, []byte{}
			if !allowed(topic.Topic) {
				answer.ErrorCode, refused = kerr.TopicAuthorizationFailed.Code, true
			} else if st := ss.stream(key); st == nil || seen[key] {
				answer.ErrorCode, refused = kerr.InvalidRequest.Code, true
			} else {
				seen[key] = true
				all = append(all, wanted{st, fetchAt{p.FetchOffset, req.IsolationLevel == readCommitted}, int64(p.PartitionMaxBytes), answer, nil})
			}
		}
	}
	// One slow reader must not hold all the memory.
	room := min(int64(req.MaxBytes), ss.service.replies.size/8)
	share := max(room/int64(max(len(all), 1)), minShare)
	wait := min(time.Duration(req.MaxWaitMillis)*time.Millisecond, maxWait)
	if refused {
		wait = 0
	}
	ss.await(ctx, all, share, int64(req.MinBytes), wait)
	ss.collect(all, room)
	return resp, func() {
		for _, w := range all {
			if w.sent == nil {
				continue
			}
			whole := w.sent.err == nil && len(w.answer.RecordBatches) == len(w.sent.data)
			ss.service.release(w.sent)
			if whole {
				w.stream.prefetch(w.chunkLimit(share))
			}
		}
	}
}

// await returns when the reply has minBytes or an error, or time is up.
func (ss *Session) await(ctx context.Context, all []wanted, share, minBytes int64, wait time.Duration) {
	deadline, gathering := time.After(max(wait, gather)), false
	for {
		var bytes int64
		var ready int
		for _, w := range all {
			w.stream.want(w.fetch, w.chunkLimit(share))
			w.stream.mu.Lock()
			if c := w.stream.ready; c != nil {
				ready++
				bytes += int64(len(c.data))
				if c.err != nil {
					bytes += minBytes
				}
			}
			w.stream.mu.Unlock()
		}
		if ready > 0 && ready == len(all) && bytes >= minBytes {
			return
		}
		// Ready chunks use memory that other streams may be waiting for, so send them soon.
		if !gathering && ready > 0 && (bytes >= minBytes || ss.service.contended()) {
			deadline, gathering = time.After(gather), true
		}
		select {
		case <-ss.wake:
		case <-deadline:
			return
		case <-ctx.Done():
			return
		}
	}
}

// collect moves the ready chunks into the reply, starting with a different partition
// each time so that none starves.
func (ss *Session) collect(all []wanted, room int64) {
	ss.fetches++
	first := true
	for i := range all {
		w := &all[(i+ss.fetches)%len(all)]
		st, answer := w.stream, w.answer
		st.mu.Lock()
		c, offsets := st.ready, st.offsets
		if c != nil && c.err == nil {
			answer.RecordBatches = c.within(min(room, w.limit), first)
			if len(answer.RecordBatches) == 0 {
				c = nil // it stays ready for the next fetch
			}
		}
		if c != nil {
			st.ready, w.sent = nil, c
			if errors.Is(c.err, errRecreated) {
				st.topicID, st.sent = "", sentBatch{}
			} else if c.err == nil {
				st.sent = lastBatchOf(answer.RecordBatches)
			}
		}
		st.mu.Unlock()
		if offsets != nil {
			answer.HighWatermark, answer.LastStableOffset, answer.LogStartOffset = offsets.HighWatermark, offsets.LastStable, offsets.Start
		}
		if c == nil {
			continue
		}
		answer.ErrorCode = ss.service.code(st.topic, st.partition, c.err)
		if c.err == nil {
			room, first = room-int64(len(answer.RecordBatches)), false
		}
		for _, txn := range c.aborted {
			answer.AbortedTransactions = append(answer.AbortedTransactions,
				kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: txn.ProducerID, FirstOffset: txn.FirstOffset})
		}
	}
}

// clearIdleStreams frees the memory of streams that consumers have paused or left.
func (s *Service) clearIdleStreams() {
	for ticks := time.Tick(idleContended / 2); ; {
		select {
		case <-s.life.Done():
			return
		case <-ticks:
		}
		s.mu.Lock()
		streams := slices.Collect(maps.Keys(s.streams))
		s.mu.Unlock()
		contended := s.contended()
		for _, st := range streams {
			st.mu.Lock()
			if idle := time.Since(st.used); idle >= idleStream || contended && st.stop == nil && idle >= idleContended {
				st.clear()
				st.signal() // a long poll may still be waiting on it
			}
			st.mu.Unlock()
		}
	}
}
