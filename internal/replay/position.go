package replay

import (
	"context"
	"math"
	"time"
	"unique"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/memory"
)

const (
	// positionBytes and streamBytes are the memory counted for each, with its entry in a map.
	positionBytes = 128
	streamBytes   = 192

	// A smaller chunk than minChunk would download too many of its blocks twice.
	minChunk = 1 << 20
	maxChunk = 8 << 20
	// A consumer that goes on after replayAfter bytes is replaying, and gets its whole window at once.
	replayAfter = 2 << 20
	// spanSlack is the most that whole blocks add to a chunk of small batches.
	spanSlack = 512<<10 + chunkOverhead
	// maxReads bounds one session's reads that are under way.
	maxReads = 16
)

// position is what a session remembers of one partition. The session's mutex guards it.
type position struct {
	partition *partition
	// topicID is the id being read. It is reset once the consumer has been sent errRecreated.
	topicID unique.Handle[string]
	sent    sentBatch
	// since is when the session first asked for the partition, and named when it last did,
	// both counted from the session's start. Older views are of no use to it.
	since, named time.Duration
	// stream is nil while the consumer is simply caught up.
	stream *stream
}

// stream is the reading of a partition from one offset on.
type stream struct {
	// offset is what the consumer is expected to ask for next.
	offset    int64
	committed bool
	// below is Wanted.Below, or the greatest offset.
	below int64
	// chunks follow each other from offset on. All but the first are read ahead.
	chunks []*chunk
	// window is how many bytes to read ahead. It grows when the consumer has to wait.
	window int64
	// sentBytes is what has been sent since the stream began, or since its read-ahead was taken back.
	sentBytes int64
	// verify says that the leader epoch changes at offset, so an election may have replaced what was sent.
	verify bool
	// exhausted is the version of the view in which there was nothing to send from offset on.
	exhausted int64
	// reachedBelow says that nothing was found although the read got up to below.
	reachedBelow bool
	// failure is the error to send next, and failed says that it is not the first at offset.
	failure error
	failed  bool
	// noted says that the consumer's wait at offset has been logged.
	noted bool
}

// chunk is one read, under way or done.
type chunk struct {
	offset int64
	// size is the memory that the read asked for.
	size           int64
	version, below int64
	ahead          bool
	cancel         context.CancelFunc
	claim          *memory.Claim

	// contents.next is set early, once the read is admitted. The rest is set with done.
	contents
	err  error
	done bool
	// dropped says that the chunk is of no more use, though its read may still run.
	dropped bool
	// begun says that some of the batches have been sent.
	begun bool
	// awaited says that a fetch has had to wait for the chunk.
	awaited bool
}

// streamAt returns the position's stream, begun again if the consumer has moved.
func (ss *Session) streamAt(pos *position, offset int64, committed bool) *stream {
	if st := pos.stream; st == nil || st.offset != offset || st.committed != committed {
		ss.endStream(pos)
		pos.stream = &stream{offset: offset, committed: committed}
		ss.streaming[pos] = struct{}{}
		ss.service.positions.Add(streamBytes)
	}
	return pos.stream
}

func (ss *Session) endStream(pos *position) {
	if pos.stream != nil {
		pos.stream.dropChunks()
		pos.stream = nil
		delete(ss.streaming, pos)
		ss.service.positions.Add(-streamBytes)
	}
}

func (st *stream) dropChunks() {
	for _, c := range st.chunks {
		c.drop()
	}
	st.chunks = nil
}

// drop frees the chunk's memory, or has its read do so when it ends.
func (c *chunk) drop() {
	c.cancel()
	c.dropped, c.batches, c.aborted = true, nil, nil
	if c.done {
		c.claim.Release()
	}
}

// startRead adds a chunk at offset to the position's stream.
func (ss *Session) startRead(pos *position, v *view, offset, maxBytes int64) {
	st := pos.stream
	ctx, cancel := context.WithCancel(ss.service.life)
	c := &chunk{offset: offset, size: maxBytes, version: v.version, below: st.below, ahead: len(st.chunks) > 0, cancel: cancel, claim: ss.client.NewClaim()}
	r := &read{partition: pos.partition, client: ss.address, view: v, offset: offset, committed: st.committed, below: st.below, maxBytes: maxBytes, claim: c.claim, ahead: c.ahead}
	if !c.ahead && pos.sent.end == offset && (st.verify || offset > v.offsets.HighWatermark) {
		r.verify = pos.sent
	}
	r.onLocated = func(next int64) {
		ss.mu.Lock()
		defer ss.mu.Unlock()
		c.next = next
		if !c.dropped {
			ss.readAhead(pos, v, maxBytes)
		}
	}
	st.chunks = append(st.chunks, c)
	ss.reads++
	ss.service.running.Go(func() {
		result, err := r.run(ctx)
		ss.mu.Lock()
		defer ss.mu.Unlock()
		ss.reads--
		ss.finishRead(c, result, err)
		ss.signal()
	})
}

func (ss *Session) finishRead(c *chunk, result contents, err error) {
	c.contents, c.err, c.done = result, err, true
	switch {
	case c.dropped:
		c.drop()
	case err != nil || len(c.batches) == 0:
		c.batches = nil
		c.claim.Release()
	default:
		ss.leaveIdle(c)
	}
}

// leaveIdle lets the budget take a finished chunk back if the consumer does not come for it.
func (ss *Session) leaveIdle(c *chunk) {
	c.claim.Idle(func() {
		ss.mu.Lock()
		defer ss.mu.Unlock()
		c.drop()
	})
}

// readAhead starts the chunk after the stream's last, if the window and the client's share have room.
func (ss *Session) readAhead(pos *position, v *view, maxBytes int64) {
	st := pos.stream
	if len(st.chunks) == 0 || ss.reads >= maxReads {
		return
	}
	last := st.chunks[len(st.chunks)-1]
	var ahead int64
	for _, c := range st.chunks[1:] {
		ahead += c.size
	}
	if last.next <= last.offset || last.next >= min(v.end(st.committed), st.below) || last.err != nil || ahead >= st.window {
		return
	}
	// A read that the budget refused would end the read-ahead after it.
	if ahead+maxBytes <= ss.client.Share()/int64(len(ss.streaming)) && maxBytes+spanSlack <= ss.client.Spare() {
		ss.startRead(pos, v, last.next, maxBytes)
	}
}

// chunkBytes is how much to read at a time, for each of so many streams.
func (ss *Session) chunkBytes(wanted int64, streams int) int64 {
	return max(min(wanted, maxChunk, ss.client.Share()/int64(streams)/3), minChunk)
}

// nextChunkBytes is all that the consumer takes in a reply, or more if it is being read ahead for.
func (ss *Session) nextChunkBytes(w *Wanted) int64 {
	return ss.chunkBytes(max(w.position.stream.window/4, int64(w.MaxBytes)), len(ss.streaming))
}

// take removes the batches that fit in limit from the chunk, and returns them with their aborted
// transactions and the last of them. If atLeastOne, the first batch is taken even if it is larger.
func (c *chunk) take(limit int, atLeastOne bool) (taken record.Batches, aborted []record.AbortedTxn, last sentBatch) {
	var size int
	var first int64
	// A transaction in doubt is sent as aborted, but has no abort marker. A client drops the
	// producer's batches until it sees that marker or the reply ends, so the reply ends with it.
	doubtEnds := int64(math.MaxInt64)
	for header := range c.batches.Headers() {
		if size == 0 {
			first = header.BaseOffset()
			for _, txn := range c.aborted {
				if txn.InDoubt && txn.LastOffset >= first {
					doubtEnds = min(doubtEnds, txn.LastOffset)
				}
			}
		}
		if header.BaseOffset() > doubtEnds || size+header.Size() > limit && (size > 0 || !atLeastOne) {
			break
		}
		size, last = size+header.Size(), sentBatch{header.NextOffset(), header.LeaderEpoch()}
	}
	for _, txn := range c.aborted {
		if txn.LastOffset >= first && txn.FirstOffset < last.end {
			aborted = append(aborted, txn)
		}
	}
	taken, c.batches = c.batches.Cut(size)
	return taken, aborted, last
}

func (c *chunk) firstEpoch() int32 {
	for header := range c.batches.Headers() {
		return header.LeaderEpoch()
	}
	return -1
}

// prefetch loads a new consumer's first chunk into the cache while its view is being refreshed.
// It goes by the old view, which may be wrong, so nothing is sent from it and an error is left to the real read.
func (ss *Session) prefetch(p *partition, offset, size int64) {
	v, s := p.view.Load(), ss.service
	if v == nil || v.source == nil || v.source.Archived == nil || offset < v.offsets.Start || offset >= v.offsets.HighWatermark {
		return
	}
	// The view's refresh comes to the manifest only after the topic.
	s.running.Go(func() { _, _ = v.source.Archived.Offsets(s.life) })
	claim := ss.client.NewClaim()
	s.running.Go(func() {
		defer claim.Release()
		span, err := v.source.Archived.Locate(s.life, offset, size)
		if err == nil && span.Size > 0 && span.Size <= 2*size && claim.TryGrow(span.Size+chunkOverhead) {
			_, _, _ = span.Read(s.life)
		}
	})
}
