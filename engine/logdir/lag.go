package logdir

import "time"

// Lag is a range of a replica's offsets that a reader, such as an archive, does not have yet.
type Lag struct {
	Offsets int64
	// Bytes is exact for whole segments, and in proportion to the offsets for a part of one.
	Bytes int64
	// WrittenBy is when the range's first segment was last modified, if that is known.
	WrittenBy time.Time
}

// Lag measures the offsets [from, to) without reading any file. It is zero if
// no segment has any of them.
func (s State) Lag(from, to int64) (lag Lag) {
	for i, segment := range s.Segments {
		end := max(s.HighWatermark, to)
		if i+1 < len(s.Segments) {
			end = min(end, s.Segments[i+1].BaseOffset)
		}
		offsets := min(to, end) - max(from, segment.BaseOffset)
		if offsets <= 0 {
			continue
		}
		if lag.Offsets == 0 {
			lag.Offsets, lag.WrittenBy = to-from, segment.ModTime
		}
		lag.Bytes += int64(float64(offsets) / float64(end-segment.BaseOffset) * float64(segment.Size))
	}
	return lag
}
