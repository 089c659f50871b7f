package proxy

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/memory"
	"github.com/tierlog/tierlog/internal/pause"
	"github.com/tierlog/tierlog/internal/replay"
	"github.com/tierlog/tierlog/internal/wire"
)

const (
	// replayingFor is how long a client's replies are held after its last offset out of range.
	replayingFor = 10 * time.Second
	// A fetch that waits for both the archive and the broker asks each in turn, for a time that
	// doubles from firstTurn to longestTurn. A request to the broker cannot be cancelled.
	firstTurn   = 4 * time.Millisecond
	longestTurn = 128 * time.Millisecond
	// errorPause keeps a client that retries an error at once from doing so in a busy loop.
	errorPause = 250 * time.Millisecond
	maxWait    = time.Minute
)

// outOfRangeBytes is in the reply of a broker that finds an offset out of range: that error code, and no watermarks.
const outOfRangeBytes = "\x00\x01\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff"

// connHistory is what a connection needs to read the archive. It belongs to the goroutine of the replies.
type connHistory struct {
	// session is nil until it is first needed.
	session  *replay.Session
	software string
	// outOfRange is when the broker last found an offset out of range, and fetched when the client last fetched.
	outOfRange, fetched time.Time
	// names are those of the topic ids that the broker has been asked about.
	names map[[16]byte]string
	// logged are the topics whose first archived records have been logged.
	logged map[string]bool
	seeks  map[seekKey]*seek
}

func (h *connHistory) close() {
	if h.session != nil {
		h.session.Close()
	}
}

func (c *conn) session() *replay.Session {
	if h := &c.history; h.session == nil {
		h.session, h.logged, h.seeks = c.archive.replay.NewSession(c.address), map[string]bool{}, map[seekKey]*seek{}
	}
	return c.history.session
}

// relayFetchReply passes a reply on as it comes, unless the client may be reading below the log start.
func (c *conn) relayFetchReply(ctx context.Context, asked *call, size int64) error {
	c.history.fetched = time.Now()
	hold := asked.request != nil && c.replaying.Load()
	if asked.request != nil && !hold && 4+size <= peekBytes {
		frame, err := c.broker.in.Peek(int(4 + size))
		hold = err == nil && bytes.Contains(frame, []byte(outOfRangeBytes))
	}
	if hold {
		return c.holdFetchReply(ctx, asked, size)
	}
	// The size has gone ahead, so nothing can be put in. The client gets an empty answer, and its next reply is held.
	return c.relayFrame(c.broker, c.client, size, func(frame *copier) {
		walk := fetchWalk{frameReader: frame, version: asked.Version, mask: true}
		walk.header()
		walk.entries(func(e fetchEntry) {
			if e.code == kerr.OffsetOutOfRange.Code {
				c.noteOutOfRange()
			}
		})
	})
}

func (c *conn) noteOutOfRange() {
	c.history.outOfRange = time.Now()
	c.replaying.Store(true)
}

func (c *conn) holdFetchReply(ctx context.Context, asked *call, size int64) error {
	whole, err := c.readReply(ctx, asked.Header, size, c.claimFor(size))
	if err != nil {
		return err
	}
	first, err := parseFetchReply(whole, asked.Version)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(first.entries, func(e fetchEntry) bool { return e.code == kerr.OffsetOutOfRange.Code }) {
		if time.Since(c.history.outOfRange) >= replayingFor {
			c.replaying.Store(false)
		}
		return c.send(whole.unchanged())
	}
	c.noteOutOfRange()
	decoded, err := asked.Decode(ctx, asked.request, c.workMemory)
	if err != nil {
		return err
	}
	f := &mixedFetch{conn: c, asked: asked, request: decoded.(*kmsg.FetchRequest), first: first, live: first, answers: map[partitionKey]*archivedPartition{}}
	defer f.releaseBatches()
	if err := f.divide(ctx); err != nil {
		return err
	}
	if err := f.wait(ctx); err != nil {
		return err
	}
	return f.send()
}

// mixedFetch is a Fetch of which the archive answers some partitions, and the broker the others.
type mixedFetch struct {
	*conn
	asked   *call
	request *kmsg.FetchRequest
	// first is the reply to the client's own request, and live the latest about the broker's partitions.
	first, live fetchReply
	// turns counts the times that the broker has been asked again.
	turns int
	// answers are the partitions that the broker does not answer.
	answers map[partitionKey]*archivedPartition
	// batches is the memory of the archived ones.
	batches []*memory.Claim
}

// archivedPartition is a partition whose fetch offset the broker has found out of range.
type archivedPartition struct {
	replay.Wanted
	live logBounds
	// jumped says that the archive has nothing more to send, so the broker is asked from its log start.
	jumped bool
}

func (p *archivedPartition) answered() bool { return p.ErrorCode != 0 || len(p.Batches) > 0 }

func (f *mixedFetch) releaseBatches() {
	for _, claim := range f.batches {
		claim.Release()
	}
}

// divide finds the partitions that the archive is to answer. The broker has authorised the client for
// each, since it checks that before the offset.
func (f *mixedFetch) divide(ctx context.Context) error {
	outOfRange := map[partitionKey]bool{}
	for _, e := range f.first.entries {
		if e.code == kerr.OffsetOutOfRange.Code && f.archive.mayServe(e.topic) {
			outOfRange[e.partitionKey] = true
		}
	}
	bounds, err := f.logBoundsOf(ctx, f.asked, slices.Collect(maps.Keys(outOfRange)))
	for _, t := range f.request.Topics {
		for _, p := range t.Partitions {
			key := partitionKey{topicKey{t.Topic, t.TopicID}, p.Partition}
			live, served := bounds[key]
			if !served || live.code == 0 && (p.FetchOffset < 0 || p.FetchOffset >= live.start) {
				continue
			}
			f.answers[key] = &archivedPartition{live: live, Wanted: replay.Wanted{
				PartitionID: live.id, Offset: p.FetchOffset, MaxBytes: p.PartitionMaxBytes, Below: live.start, ErrorCode: live.code,
			}}
		}
	}
	return err
}

// wait returns when either side has something to send, or the client's time is up. A store that is
// slow or down leaves its partitions empty, and never delays the broker's.
func (f *mixedFetch) wait(ctx context.Context) error {
	deadline := f.asked.arrived.Add(min(time.Duration(f.request.MaxWaitMillis)*time.Millisecond, maxWait))
	for turn := firstTurn; len(f.answers) > 0; turn = min(2*turn, longestTurn) {
		turnEnds := time.Now().Add(min(turn, time.Until(deadline)))
		liveBytes, liveReady := f.liveProgress()
		rest := f.liveRequest()
		archiveEnds := turnEnds
		if liveReady || len(rest.Topics) > 0 && turn > firstTurn {
			archiveEnds = time.Now()
		}
		f.readArchive(ctx, int(f.asked.maxBytes)-liveBytes, archiveEnds)
		for _, p := range f.answers {
			if p.ErrorCode == kerr.CorruptMessage.Code || p.ErrorCode == kerr.InvalidRecord.Code {
				deadline = f.asked.arrived.Add(min(errorPause, deadline.Sub(f.asked.arrived)))
			} else if p.answered() {
				return nil
			}
		}
		rest = f.liveRequest()
		late := !time.Now().Before(deadline) || f.draining.Err() != nil
		if liveReady || late && (turn > firstTurn || len(rest.Topics) == 0) {
			break
		}
		if len(rest.Topics) == 0 {
			if !pause.For(ctx, time.Until(turnEnds)) {
				return context.Cause(ctx)
			}
			continue
		}
		rest.MaxWaitMillis = int32(max(time.Until(turnEnds).Milliseconds(), 0))
		if err := f.askAgain(ctx, rest); err != nil {
			return err
		}
	}
	if len(f.answers) > 0 {
		f.metrics.EmptyAnswers.Inc()
	}
	return nil
}

// askAgain replaces the broker's reply, which has no records, with a later one.
func (f *mixedFetch) askAgain(ctx context.Context, rest *kmsg.FetchRequest) error {
	f.replyMemory.Release() // so that it holds none while it waits for more
	if f.turns++; f.turns == 1 {
		if err := f.workMemory.Grow(ctx, int64(len(f.first.body))); err != nil {
			return err
		}
	}
	whole, err := f.ask(ctx, rest, f.asked, f.replyMemory)
	if err == nil {
		f.live, err = parseFetchReply(whole, f.asked.Version)
	}
	return err
}

// liveProgress returns the broker's bytes of records, and whether its reply is worth sending.
func (f *mixedFetch) liveProgress() (bytes int, ready bool) {
	for _, e := range f.live.entries {
		if p := f.answers[e.partitionKey]; p == nil || p.jumped {
			bytes += int(e.records)
			ready = ready || e.records > 0 || e.redirected || e.code != 0 && (p == nil || e.code != kerr.OffsetOutOfRange.Code)
		}
	}
	return bytes, ready || f.live.throttled()
}

// liveRequest is the client's request without the archive's partitions, which would make the broker answer at once.
func (f *mixedFetch) liveRequest() *kmsg.FetchRequest {
	rest := *f.request
	rest.Topics = nil
	for _, t := range f.request.Topics {
		asked := t.Partitions
		t.Partitions = nil
		for _, p := range asked {
			archived := f.answers[partitionKey{topicKey{t.Topic, t.TopicID}, p.Partition}]
			if archived != nil && archived.jumped {
				p.FetchOffset, p.LastFetchedEpoch = archived.live.start, -1
			}
			if archived == nil || archived.jumped {
				t.Partitions = append(t.Partitions, p)
			}
		}
		if len(t.Partitions) > 0 {
			rest.Topics = append(rest.Topics, t)
		}
	}
	return &rest
}

// readArchive fills in the answers that the archive has by the deadline.
func (f *mixedFetch) readArchive(ctx context.Context, maxBytes int, deadline time.Time) {
	var waiting []*archivedPartition
	for _, e := range f.first.entries { // in the client's order, by which it takes turns
		if p := f.answers[e.partitionKey]; p != nil && !p.answered() && !p.jumped {
			waiting = append(waiting, p)
		}
	}
	req := replay.Request{Committed: f.request.IsolationLevel == 1, MinBytes: 1, MaxBytes: maxBytes, Deadline: deadline, Software: f.history.software}
	var asked []*archivedPartition
	for i, state := range f.archive.states(ctx, waiting, deadline) {
		switch p := waiting[i]; {
		case !state.known:
		case state.absent || p.Offset < state.floor:
			p.ErrorCode = kerr.OffsetOutOfRange.Code
		default:
			p.Start = state.floor
			req.Partitions, asked = append(req.Partitions, p.Wanted), append(asked, p)
		}
	}
	if len(asked) == 0 {
		return
	}
	f.batches = append(f.batches, f.session().Fetch(ctx, req))
	for i, w := range req.Partitions {
		p := asked[i]
		p.Batches, p.Aborted, p.jumped, p.Start = w.Batches, w.Aborted, w.Exhausted, max(p.Start, w.Start)
		// An error that passes would make a client pause its live partitions too.
		if w.ErrorCode != kerr.ReplicaNotAvailable.Code && w.ErrorCode != kerr.UnknownTopicOrPartition.Code {
			p.ErrorCode = w.ErrorCode
		}
		if 0 <= w.HighWatermark && w.HighWatermark <= w.Offset {
			f.archive.noteBehind(p.PartitionID, w.HighWatermark, p.live.start)
		}
	}
}

func (f *mixedFetch) send() error {
	latest := map[partitionKey]fetchEntry{}
	for _, e := range f.live.entries {
		latest[e.partitionKey] = e
	}
	copy(f.first.body, f.live.body[:4]) // the throttle time
	return f.conn.send(f.first.with(func(e fetchEntry) [][]byte {
		p, live := f.answers[e.partitionKey], latest[e.partitionKey]
		if p == nil || p.jumped && live.from > 0 && live.code != kerr.OffsetOutOfRange.Code {
			if live.from == 0 {
				return nil
			}
			return [][]byte{f.live.bytesOf(live)}
		}
		return f.encode(p, e.number)
	}), f.batches...)
}

// encode returns the archive's answer for a partition, with the live watermarks.
func (f *mixedFetch) encode(p *archivedPartition, number int32) [][]byte {
	answer := p.Wanted
	answer.Partition, answer.HighWatermark, answer.LastStable = number, p.live.highWatermark, p.live.lastStable
	if answer.ErrorCode != 0 {
		answer.HighWatermark, answer.LastStable, answer.Start = -1, -1, -1
	}
	if size := answer.Batches.Size(); size > 0 {
		f.metrics.ArchivedBytes.Add(float64(size))
		if !f.history.logged[p.Topic] {
			f.history.logged[p.Topic] = true
			f.opts.Logger.Info("a client reads a topic from the archive", "client", f.address, "topic", p.Topic)
		}
	}
	pieces, rest := wire.AppendFetchAnswer(nil, nil, f.asked.Version, answer)
	return append(pieces, rest)
}
