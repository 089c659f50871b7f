package replay

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
	"unique"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierlog/tierlog/internal/memory"
)

// javaClient is how Kafka's own client names itself in ApiVersions.
const javaClient = "apache-kafka-java"

// progress is what a fetch could answer now.
type progress struct {
	bytes int
	// pending says that a partition's answer is being worked on.
	pending bool
	// failed and outOfRange say that a partition has an error of that kind.
	failed, outOfRange bool
}

// advance starts the refreshes and reads that the request needs, and never waits.
func (ss *Session) advance(req Request) (p progress) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	ss.startRefreshes(req)
	for i, w := range req.inTurn(ss.nextRead) {
		pos, v := w.position, ss.usableView(w.position)
		if v == nil {
			p.pending = true
			continue
		}
		if ss.needsRead(w, v, req.Committed) && ss.reads < maxReads {
			ss.startRead(pos, v, w.Offset, ss.nextChunkBytes(w))
			ss.nextRead = i + 1
		}
		switch st := pos.stream; {
		case st != nil && st.failure != nil:
			p.failed, p.outOfRange = true, p.outOfRange || isOutOfRange(st.failure)
		case st == nil || len(st.chunks) == 0:
			p.failed = p.failed || v.err != nil
		case !st.chunks[0].done:
			p.pending, st.chunks[0].awaited = true, true
		case st.chunks[0].next < v.end(req.Committed):
			p.bytes += max(int(w.MaxBytes), 1) // as in Kafka, what follows counts too
		default:
			p.bytes += st.chunks[0].batches.Size()
		}
	}
	return p
}

// needsRead brings a partition's stream up to date with the view and with its finished reads,
// and reports whether it needs a read at the consumer's offset.
func (ss *Session) needsRead(w *Wanted, v *view, committed bool) bool {
	pos, offsets := w.position, v.offsets
	if pos.topicID == (unique.Handle[string]{}) {
		pos.topicID = v.topicID
	}
	// A consumer that is ahead of the archive waits too, unless an election replaced what it read.
	caughtUp := w.Offset == offsets.HighWatermark || w.Offset > offsets.HighWatermark && pos.sent.end != w.Offset
	if v.source == nil || caughtUp && pos.topicID == v.topicID && !v.source.Missing {
		ss.endStream(pos)
		return false
	}
	st := ss.streamAt(pos, w.Offset, committed)
	if below := cmp.Or(w.Below, math.MaxInt64); below != st.below {
		if below < st.below { // they were read up to a later bound
			st.dropChunks()
		}
		st.below, st.exhausted, st.reachedBelow = below, 0, false
	}
	pos.settleFirstChunk()
	switch {
	case st.failure != nil:
	case pos.topicID != v.topicID:
		st.dropChunks()
		st.failure = errRecreated
	case len(st.chunks) > 0, v.err != nil:
	case v.source.Missing:
		if !st.noted && time.Now().Before(v.due) { // otherwise the refresh may find it archived
			st.failure = pos.partition.reportGap(ss.address, errNeverArchived)
			st.noted = st.failure == nil
		}
	case committed && !v.estimated && offsets.LastStable <= w.Offset && w.Offset < offsets.HighWatermark:
		// If the topic is no longer being archived, nothing will ever end that transaction.
		if !st.noted {
			st.noted = true
			pos.partition.warn(ss.address, "a read_committed consumer waits at an open transaction", fmt.Errorf(
				"offsets %d to %d are held back until its marker is archived; isolation.level=read_uncommitted reads them", offsets.LastStable, offsets.HighWatermark-1))
		}
	default:
		return st.exhausted != v.version
	}
	return false
}

// settleFirstChunk drops the stream's chunks, unless the first is under way or can be sent.
func (pos *position) settleFirstChunk() {
	st := pos.stream
	if len(st.chunks) == 0 || !st.chunks[0].done {
		return
	}
	c := st.chunks[0]
	if c.verified {
		pos.sent, st.verify, c.verified = sentBatch{}, false, false
	}
	switch {
	case c.dropped: // the consumer is too slow to read ahead for
		st.window, st.sentBytes = 0, 0
	case len(c.batches) == 0 && c.ahead:
	case c.err != nil:
		st.failure = c.err
	case len(c.batches) == 0 && c.below != st.below:
	case len(c.batches) == 0:
		st.exhausted, st.reachedBelow = c.version, c.next >= st.below
	case !c.begun && pos.sent.end == st.offset && pos.sent.end > 0 && c.firstEpoch() != pos.sent.epoch:
		st.verify = true
	default:
		return
	}
	st.dropChunks()
}

// collect moves what is ready into the answers, and returns its memory.
func (ss *Session) collect(req Request) *memory.Claim {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	reply, room := ss.client.NewClaim(), req.MaxBytes
	empty := true
	for i, w := range req.inTurn(ss.nextSend) {
		pos, v := w.position, ss.usableView(w.position)
		if v == nil {
			continue
		}
		ss.needsRead(w, v, req.Committed)
		if v.source != nil {
			w.Start, w.HighWatermark = v.offsets.Start, v.offsets.HighWatermark
			if !v.estimated { // at one that is too low, a client would report the partition's end
				w.LastStable = v.offsets.LastStable
			}
		}
		switch st := pos.stream; {
		case st != nil && st.failure != nil:
			ss.sendFailure(w, req.Software)
		case st == nil || len(st.chunks) == 0:
			w.ErrorCode, w.Exhausted = pos.partition.code(ss.address, v.err), st != nil && st.reachedBelow
		case ss.sendBatches(w, v, reply, min(room, int(w.MaxBytes)), empty):
			room, empty, ss.nextSend = room-w.Batches.Size(), false, i+1
		}
	}
	if empty && ss.client.Waiting() {
		ss.endPausedStreams()
	}
	return reply
}

func (ss *Session) sendFailure(w *Wanted, software string) {
	pos := w.position
	st := pos.stream
	w.ErrorCode = pos.partition.code(ss.address, st.failure)
	corrupt := w.ErrorCode == kerr.CorruptMessage.Code
	if corrupt && st.failed && software != javaClient {
		w.ErrorCode = kerr.InvalidRecord.Code // franz-go retries CORRUPT_MESSAGE without telling the application
	}
	if errors.Is(st.failure, errRecreated) {
		pos.topicID, pos.sent = unique.Handle[string]{}, sentBatch{}
		ss.endStream(pos)
	}
	st.failure, st.failed = nil, corrupt
}

// sendBatches reports whether any batches were ready and fit in limit. As in Kafka, the first
// batch of a reply is sent even if it is larger.
func (ss *Session) sendBatches(w *Wanted, v *view, reply *memory.Claim, limit int, first bool) bool {
	pos := w.position
	st := pos.stream
	c := st.chunks[0]
	if !c.keep() {
		return false
	}
	var last sentBatch
	w.Batches, w.Aborted, last = c.take(limit, first)
	size := int64(w.Batches.Size())
	if size == 0 {
		ss.leaveIdle(c)
		return false
	}
	st.sentBytes += size
	if !c.begun && c.awaited && st.sentBytes > size {
		st.window = min(max(2*st.window, c.size), ss.service.opts.Budget.LoneShare())
		if st.sentBytes-size >= replayAfter {
			st.window = ss.service.opts.Budget.LoneShare()
		}
	}
	pos.sent, c.begun = last, true
	st.offset, st.exhausted = last.end, 0
	st.verify, st.failed, st.noted, st.reachedBelow = false, false, false, false
	ss.readAhead(pos, v, ss.nextChunkBytes(w))
	if len(c.batches) > 0 {
		c.claim.MoveTo(reply, size)
		ss.leaveIdle(c)
		return true
	}
	c.claim.MoveTo(reply, math.MaxInt64)
	c.drop()
	st.chunks = slices.Delete(st.chunks, 0, 1)
	if len(st.chunks) > 0 && st.chunks[0].offset != c.next {
		st.dropChunks()
	}
	return true
}

// endPausedStreams frees the client's share of the partitions that it no longer asks for.
func (ss *Session) endPausedStreams() {
	for pos := range ss.streaming {
		if ss.lastFetch-pos.named >= time.Second {
			ss.endStream(pos)
		}
	}
}
