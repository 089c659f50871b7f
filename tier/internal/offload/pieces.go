package offload

import (
	"math"

	"github.com/tierlog/tierlog/engine/logdir"
)

// RolledEnd is the base offset of the active segment.
func RolledEnd(state logdir.State) int64 {
	if len(state.Segments) == 0 {
		return state.LogStart
	}
	return state.Segments[len(state.Segments)-1].BaseOffset
}

// piece is the part [from, to) of one segment.
type piece struct {
	logdir.SegmentInfo
	from, to int64
	// next is the base offset of the next segment, or noNext.
	next int64
	// endsAtFork says that the archive follows a later leader from to on. A batch that reaches
	// past it is then not in the archive's history.
	endsAtFork bool
	// resumeAt, if above 0, is the position at which an earlier extent of the segment ended.
	// compacted says that those before it have shown the segment to be compacted.
	resumeAt  int64
	compacted bool
}

const noNext = math.MaxInt64

// start is a position at or before the piece's first batch.
func (p piece) start(segment logdir.Segment) int64 {
	if p.resumeAt > 0 {
		return p.resumeAt
	}
	return segment.Locate(p.from)
}

// pieces divides [from, to) among a replica's segments.
func pieces(state logdir.State, from, to int64) []piece {
	var out []piece
	for i, segment := range state.Segments {
		p := piece{SegmentInfo: segment, next: noNext}
		if i+1 < len(state.Segments) {
			p.next = state.Segments[i+1].BaseOffset
		}
		p.from, p.to = max(from, segment.BaseOffset), min(to, p.next)
		if p.from < p.to {
			out = append(out, p)
		}
	}
	return out
}
