package fetch

import (
	"math"
	"time"

	"github.com/tierlog/tierlog/tier/internal/extent"
)

// A window starts with firstRequests requests and firstWindow bytes, and grows by the bytes that
// have been read from it. So it doubles with each round trip, and a consumer that stops early
// wastes little more than it used. After longRead bytes the consumer is assumed to continue, and
// the window grows steepness times as fast.
const (
	firstRequests = 2
	firstWindow   = firstRequests * extent.BlockSize
	longRead      = 1 << 20
	steepness     = 16
	maxRequests   = 48
)

// A distant store is slow on each connection, so a window is split into many requests. A near store is
// limited by the cost of each request instead, and gets a few large ones.
const (
	nearWindow = 64 << 20
	nearChunks = 4
	farChunks  = 20
	// A small window is split into fewChunks, until those reach smallChunk bytes.
	fewChunks  = 8
	smallChunk = 2 << 20
	largeChunk = 6 << 20
)

// growth is what a cursor has read so far, which decides the size of its window.
type growth struct {
	chunks int
	bytes  int64
	// rate is in bytes a second, up to measuredAt, when measuredBytes had been read.
	rate          float64
	measuredAt    time.Time
	measuredBytes int64
}

const (
	// A cursor's rate is measured over ratePeriod. It takes rateHalfLife to fall by half, since a
	// window that shrank whenever the cursor had waited for the store would make it wait again.
	ratePeriod   = 40 * time.Millisecond
	rateHalfLife = 500 * time.Millisecond
	// requestTime is a generous time for one large request to a distant store.
	requestTime = 400 * time.Millisecond
)

// add counts a chunk that has been read.
func (p *growth) add(size int64) {
	p.chunks, p.bytes = p.chunks+1, p.bytes+size
	if took := time.Since(p.measuredAt); took >= ratePeriod {
		decayed := p.rate * math.Exp2(-took.Seconds()/rateHalfLife.Seconds())
		p.rate = max(float64(p.bytes-p.measuredBytes)/took.Seconds(), decayed)
		p.measuredAt, p.measuredBytes = time.Now(), p.bytes
	}
}

// inFlightAtItsRate is the window that keeps the cursor from waiting, if it goes on as it has.
func (p growth) inFlightAtItsRate() int64 { return int64(p.rate * requestTime.Seconds()) }

// limits returns the most bytes and requests to have in flight, and the blocks for each request,
// within a share of the budget. Several windows together need no more requests than one.
func (p growth) limits(share, windows int64, near bool) (bytes int64, requests, chunkBlocks int) {
	further := max(p.bytes-longRead, 0) * (steepness - 1)
	bytes = min(firstWindow+p.bytes+further, share)
	size := min(max(min(bytes/fewChunks, smallChunk), bytes/farChunks), largeChunk)
	if near {
		bytes = min(bytes, nearWindow)
		size = bytes / nearChunks
	}
	size = max(size, min(size*windows, bytes/3))
	return bytes, min(firstRequests+p.chunks+extent.BlockAt(further), maxRequests), max(extent.BlockAt(size), 1)
}
