package proxy

import (
	"encoding/binary"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
)

// topicKey is how a Fetch names a topic: by name up to version 12, and by id from then on.
type topicKey struct {
	name string
	id   [16]byte
}

type partitionKey struct {
	topic  topicKey
	number int32
}

// fetchEntry is one partition of a Fetch reply.
type fetchEntry struct {
	partitionKey
	code    int16
	records int64
	// redirected says that the broker prefers another replica for the client.
	redirected bool
	// from and to are where it begins and ends, counted back from the end of the reply.
	from, to int64
}

// frameReader is a frame that is passing, or one in memory.
type frameReader interface {
	take(n int) []byte
	skip(n int64)
	remaining() int64
	ok() bool
}

// fetchWalk goes through a Fetch reply without decoding its batches.
type fetchWalk struct {
	frameReader
	version int16
	// mask makes an empty answer of each OFFSET_OUT_OF_RANGE. The entry still has that code.
	mask bool
}

// header skips the reply's header.
func (w fetchWalk) header() {
	w.skip(4)
	w.tags()
}

// entries calls visit for each partition of the reply's body, and stops after the last.
func (w fetchWalk) entries(visit func(fetchEntry)) {
	w.skip(4) // the throttle time
	if w.version >= 7 {
		w.skip(6) // an error code and the session's id
	}
	for topics := w.length(); topics > 0 && w.ok(); topics-- {
		var topic topicKey
		if w.version >= 13 {
			topic.id = [16]byte(w.take(16))
		} else {
			topic.name = string(w.take(w.nameLength()))
		}
		for partitions := w.length(); partitions > 0 && w.ok(); partitions-- {
			visit(w.entry(topic))
		}
		w.tags()
	}
}

func (w fetchWalk) entry(topic topicKey) fetchEntry {
	e := fetchEntry{from: w.remaining()}
	head := w.take(6)
	e.partitionKey, e.code = partitionKey{topic, int32(binary.BigEndian.Uint32(head))}, int16(binary.BigEndian.Uint16(head[4:]))
	if w.mask && e.code == kerr.OffsetOutOfRange.Code {
		clear(head[4:])
	}
	w.skip(16) // the high watermark and the last stable offset
	if w.version >= 5 {
		w.skip(8) // the log start
	}
	for aborted := w.length(); aborted > 0 && w.ok(); aborted-- {
		w.skip(16)
		w.tags()
	}
	if w.version >= 11 {
		e.redirected = int32(binary.BigEndian.Uint32(w.take(4))) >= 0
	}
	e.records = w.length()
	w.skip(e.records)
	w.tags()
	e.to = w.remaining()
	return e
}

// length reads that of an array or of bytes, and is 0 for null.
func (w fetchWalk) length() int64 {
	if w.version >= 12 {
		return max(w.uvarint()-1, 0)
	}
	return int64(max(int32(binary.BigEndian.Uint32(w.take(4))), 0))
}

func (w fetchWalk) nameLength() int {
	if w.version >= 12 {
		return int(min(w.length(), math.MaxInt16))
	}
	return int(max(int16(binary.BigEndian.Uint16(w.take(2))), 0))
}

func (w fetchWalk) uvarint() (n int64) {
	for shift := 0; shift < 35; shift += 7 {
		b := w.take(1)[0]
		n |= int64(b&0x7f) << shift
		if b < 0x80 {
			break
		}
	}
	return n
}

func (w fetchWalk) tags() {
	if w.version < 12 {
		return
	}
	for n := w.uvarint(); n > 0 && w.ok(); n-- {
		w.uvarint()
		w.skip(w.uvarint())
	}
}

// inMemory is the frameReader of bytes that have been read.
type inMemory struct {
	rest []byte
	bad  bool
}

func (m *inMemory) take(n int) []byte {
	if n > len(m.rest) {
		m.rest, m.bad = nil, true
		return make([]byte, n)
	}
	taken := m.rest[:n]
	m.rest = m.rest[n:]
	return taken
}

func (m *inMemory) skip(n int64) {
	if n > int64(len(m.rest)) {
		m.rest, m.bad = nil, true
		return
	}
	m.rest = m.rest[n:]
}

func (m *inMemory) remaining() int64 { return int64(len(m.rest)) }

func (m *inMemory) ok() bool { return !m.bad }

// fetchReply is a Fetch reply in memory, and where its partitions are.
type fetchReply struct {
	reply
	entries []fetchEntry
}

func parseFetchReply(whole reply, version int16) (fetchReply, error) {
	parsed, body := fetchReply{reply: whole}, &inMemory{rest: whole.body}
	fetchWalk{frameReader: body, version: version}.entries(func(e fetchEntry) { parsed.entries = append(parsed.entries, e) })
	if !body.ok() {
		return parsed, errFrameEnds
	}
	return parsed, nil
}

func (r fetchReply) bytesOf(e fetchEntry) []byte {
	return r.body[int64(len(r.body))-e.from : int64(len(r.body))-e.to]
}

// throttled reports whether the broker tells the client to pause.
func (r fetchReply) throttled() bool { return binary.BigEndian.Uint32(r.body) != 0 }

// with returns the reply, in which each entry is replaced by what replacement gives for it, unless that is nil.
func (r fetchReply) with(replacement func(fetchEntry) [][]byte) [][]byte {
	pieces, rest := [][]byte{r.header}, r.body
	for _, e := range r.entries {
		if other := replacement(e); other != nil {
			pieces = append(append(pieces, rest[:int64(len(rest))-e.from]), other...)
			rest = rest[int64(len(rest))-e.to:]
		}
	}
	return append(pieces, rest)
}
