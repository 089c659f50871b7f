package logdir

import (
	"testing"
	"time"
)

func TestLagCountsWholeSegmentsExactlyAndPartsInProportion(t *testing.T) {
	first, second := time.Unix(1, 0), time.Unix(2, 0)
	state := State{HighWatermark: 30, Segments: []SegmentInfo{{10, 1000, first}, {20, 500, second}}}
	for offsets, want := range map[[2]int64]Lag{
		{10, 30}: {20, 1500, first},
		{15, 25}: {10, 750, first},
		{20, 40}: {20, 500, second}, // the log goes on past the high watermark
		{30, 30}: {},
		{40, 30}: {},
		{0, 10}:  {},
	} {
		if got := state.Lag(offsets[0], offsets[1]); got != want {
			t.Errorf("offsets %v: got %+v, want %+v", offsets, got, want)
		}
	}
}
