package fetch

import (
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
	steepness     = 4
	maxRequests   = 48
)

// A distant store is slow on each connection, so a window is split into many requests. A store
// that answers within nearLatency is limited by the cost of each request instead. It gets a few
// large requests, whose buffers stay in the CPU's cache.
const (
	nearLatency = 8 * time.Millisecond
	nearWindow  = 32 << 20
	nearChunks  = 4
	farChunks   = 20
	// A small window is split into fewChunks, until those reach smallChunk bytes.
	fewChunks  = 8
	smallChunk = 2 << 20
	largeChunk = 16 << 20
)

// growth is what a cursor has read so far, which decides the size of its window.
type growth struct {
	chunks int
	bytes  int64
	near   bool
}

// limits returns the most bytes and requests to have in flight, and the blocks for each request,
// within a share of the budget. Several windows together need no more requests than one.
func (p growth) limits(share, windows int64) (bytes int64, requests, chunkBlocks int) {
	further := max(p.bytes-longRead, 0) * (steepness - 1)
	bytes = min(firstWindow+p.bytes+further, share)
	size := min(max(min(bytes/fewChunks, smallChunk), bytes/farChunks), largeChunk)
	if p.near {
		bytes = min(bytes, nearWindow)
		size = bytes / nearChunks
	}
	size = max(size, min(size*windows, bytes/3))
	return bytes, min(firstRequests+p.chunks+extent.BlockAt(further), maxRequests), max(extent.BlockAt(size), 1)
}
