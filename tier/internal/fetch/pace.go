package fetch

import (
	"time"

	"github.com/tierlog/tierlog/tier/internal/extent"
)

// A window starts at firstRequests and firstWindow bytes, and grows by what has
// been read from it. So it doubles with each round trip, and a consumer that
// stops soon wastes little more than it has used. One that reads past
// longRead is taken to go on, and the window grows by steepness times as much.
const (
	firstRequests = 2
	firstWindow   = firstRequests * extent.BlockSize
	longRead      = 1 << 20
	steepness     = 4
	maxRequests   = 48
)

// A distant store is slow on each connection, so a window is cut into many
// requests. One that answers within nearLatency is bound by the work for each
// request instead, and gets a few large ones, whose buffers stay in the CPU's cache.
const (
	nearLatency = 8 * time.Millisecond
	nearWindow  = 32 << 20
	nearChunks  = 4
	farChunks   = 20
	// A window is cut into only fewChunks while they are below smallChunk.
	fewChunks  = 8
	smallChunk = 2 << 20
	largeChunk = 16 << 20
)

// pace is what a cursor has gone through, which sets the shape of its window.
type pace struct {
	chunks int
	bytes  int64
	near   bool
}

// plan returns the most bytes and requests to have under way, and the blocks for
// each request, within a share of the budget.
func (p pace) plan(share int64) (bytes int64, requests, stride int) {
	further := max(p.bytes-longRead, 0) * (steepness - 1)
	bytes = min(firstWindow+p.bytes+further, share)
	size := min(max(min(bytes/fewChunks, smallChunk), bytes/farChunks), largeChunk)
	if p.near {
		bytes = min(bytes, nearWindow)
		size = bytes / nearChunks
	}
	return bytes, min(firstRequests+p.chunks+extent.BlockAt(further), maxRequests), max(extent.BlockAt(size), 1)
}
