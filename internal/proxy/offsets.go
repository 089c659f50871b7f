package proxy

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/catalog"
	"github.com/tierlog/tierlog/internal/replay"
	"github.com/tierlog/tierlog/tier"
)

const (
	// seekTimeout is shorter than the clients' timeout, so that they get an error to retry.
	seekTimeout = 20 * time.Second
	// seekWait bounds the wait for a seek on a connection that is also fetching, since its fetches
	// queue behind that. The seek goes on, and the client's retry gets the result.
	seekWait = 500 * time.Millisecond
	// maxSeeks bounds the results that one connection has not come back for.
	maxSeeks = 20_000
)

type seekKey struct {
	id        tier.PartitionID
	timestamp int64
}

// seek is a question to the archive. Its fields are set when done is closed.
type seek struct {
	done  chan struct{}
	hit   record.TimeOffset
	found bool
	code  int16
	ended time.Time
}

func (s *seek) finished() bool {
	select {
	case <-s.done:
		return true
	default:
		return false
	}
}

// question is one partition of a ListOffsets request that the archive may answer better than the broker.
type question struct {
	seekKey
	logStart int64
	answer   *kmsg.ListOffsetsResponseTopicPartition
	seek     *seek
}

// correctOffsets gives the answers to ListOffsets that lie below the broker's log start.
func (c *conn) correctOffsets(ctx context.Context, asked *call, whole reply) ([][]byte, error) {
	decoded, err := asked.Decode(ctx, asked.request, c.workMemory)
	if err != nil {
		return nil, err
	}
	timestamps := map[partitionKey]int64{}
	for _, t := range decoded.(*kmsg.ListOffsetsRequest).Topics {
		for _, p := range t.Partitions {
			topic := topicKey{name: t.Topic}
			if (p.Timestamp >= 0 || p.Timestamp == replay.Earliest || p.Timestamp == replay.Greatest) && t.Topic != "" && c.archive.mayServe(topic) {
				timestamps[partitionKey{topic, p.Partition}] = p.Timestamp
			}
		}
	}
	if len(timestamps) == 0 {
		return whole.unchanged(), nil
	}
	resp := &kmsg.ListOffsetsResponse{Version: asked.Version}
	if err := resp.ReadFrom(whole.body); err != nil {
		return nil, err
	}
	// An answer without an error shows that the broker has authorised the client.
	answers := map[partitionKey]*kmsg.ListOffsetsResponseTopicPartition{}
	for _, t := range resp.Topics {
		for i, p := range t.Partitions {
			key := partitionKey{topicKey{name: t.Topic}, p.Partition}
			if _, wanted := timestamps[key]; wanted && p.ErrorCode == 0 {
				answers[key] = &t.Partitions[i]
			}
		}
	}
	bounds, err := c.logBoundsOf(ctx, asked, slices.Collect(maps.Keys(answers)))
	if err != nil {
		return nil, err
	}
	var questions []*question
	for key, live := range bounds {
		if live.code != 0 {
			refuse(answers[key], live.code)
		} else if live.start > 0 {
			questions = append(questions, &question{seekKey: seekKey{live.id, timestamps[key]}, logStart: live.start, answer: answers[key]})
		}
	}
	c.awaitSeeks(ctx, questions)
	for _, q := range questions {
		c.answer(q)
	}
	return [][]byte{whole.header, resp.AppendTo(nil)}, nil
}

func refuse(answer *kmsg.ListOffsetsResponseTopicPartition, code int16) {
	answer.ErrorCode, answer.Offset, answer.Timestamp, answer.LeaderEpoch = code, -1, -1, -1
}

// awaitSeeks gives each question a seek, and waits for them as long as the connection can spare.
func (c *conn) awaitSeeks(ctx context.Context, questions []*question) {
	session, seeks := c.session(), c.history.seeks
	maps.DeleteFunc(seeks, func(_ seekKey, s *seek) bool { return s.finished() && time.Since(s.ended) > seekTimeout })
	var begun []question
	retried := false
	for _, q := range questions {
		q.seek = seeks[q.seekKey]
		retried = retried || q.seek != nil
		if q.seek == nil && len(seeks) < maxSeeks || q.seek != nil && q.seek.finished() && q.seek.code != 0 {
			q.seek = &seek{done: make(chan struct{})}
			seeks[q.seekKey], begun = q.seek, append(begun, *q)
		}
	}
	c.archive.work.Go(func() {
		ctx, cancel := context.WithTimeout(ctx, seekTimeout)
		defer cancel()
		_ = catalog.ForEach(begun, func(_ int, q question) error {
			q.seek.hit, q.seek.found, q.seek.code = c.archive.seek(ctx, session, q.seekKey, q.logStart)
			q.seek.ended = time.Now()
			close(q.seek.done)
			return nil
		})
	})
	wait := seekTimeout
	if time.Since(c.history.fetched) < maxWait {
		wait = seekWait
		if retried {
			wait = firstTurn
		}
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	for _, q := range questions {
		if q.seek != nil {
			select {
			case <-q.seek.done:
			case <-ctx.Done():
			}
		}
	}
}

// answer puts the archive's result in place of the broker's, if it is the better one.
func (c *conn) answer(q *question) {
	s := q.seek
	switch {
	case s == nil || !s.finished():
		refuse(q.answer, kerr.ReplicaNotAvailable.Code)
		return
	case s.code != 0:
		refuse(q.answer, s.code)
		return
	}
	delete(c.history.seeks, q.seekKey)
	if s.found && s.hit.Offset < q.logStart && (q.timestamp != replay.Greatest || s.hit.Timestamp >= q.answer.Timestamp) {
		q.answer.Offset, q.answer.Timestamp, q.answer.LeaderEpoch = s.hit.Offset, s.hit.Timestamp, -1
	}
}

// seek answers ListOffsets from the part of the archive that is served.
func (a *archive) seek(ctx context.Context, session *replay.Session, key seekKey, logStart int64) (hit record.TimeOffset, found bool, code int16) {
	state, err := a.awaitState(ctx, key.id, logStart)
	if err != nil {
		return hit, false, kerr.ReplicaNotAvailable.Code
	}
	if state.absent || state.floor >= logStart {
		return hit, false, 0
	}
	hit, code = session.Seek(ctx, key.id, key.timestamp, false)
	switch {
	case code != 0:
		return hit, false, code
	case key.timestamp == replay.Earliest:
		hit.Offset = max(hit.Offset, state.floor)
	case key.timestamp == replay.Greatest:
	case hit.Offset < 0 && state.end < logStart: // the time may be among offsets that are lost, so a consumer must meet that gap
		hit = record.TimeOffset{Offset: max(state.end, state.floor), Timestamp: key.timestamp}
	case 0 <= hit.Offset && hit.Offset < state.floor:
		hit, found, err = scanFromFloor(ctx, state, key.timestamp, logStart)
		if err != nil {
			a.server.warnings.Topic("a seek failed", key.id.Topic, err)
			return hit, false, kerr.ReplicaNotAvailable.Code
		}
		return hit, found, 0
	}
	return hit, hit.Offset >= state.floor, 0
}

// scanFromFloor finds the first record with the timestamp that has not been deleted. Timestamps
// mostly rise, so that is mostly the first.
func scanFromFloor(ctx context.Context, state partitionState, timestamp, logStart int64) (record.TimeOffset, bool, error) {
	cursor, err := state.opened.Read(ctx, min(state.floor, state.end))
	if err != nil {
		return record.TimeOffset{}, false, err
	}
	defer cursor.Close()
	return record.ScanToTime(ctx, cursor, timestamp, state.floor, logStart)
}
