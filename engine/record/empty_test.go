package record_test

import (
	"math"
	"testing"

	"github.com/tierlog/tierlog/engine/record"
)

func TestAnEmptyBatchTakesItsOffsetsAndHoldsNoRecord(t *testing.T) {
	for _, span := range []int32{1, math.MaxInt32} {
		data, err := record.AppendEmptyBatch([]byte{1}, 10, span, 77)
		if err != nil {
			t.Fatal(err)
		}
		b, err := record.ParseBatch(data[1:])
		if err != nil || b.BaseOffset() != 10 || b.NextOffset() != 10+int64(span) || b.Count() != 0 || b.MaxTimestamp() != 77 {
			t.Errorf("a span of %d gives %x and %v", span, data, err)
		}
	}
	for base, span := range map[int64]int32{0: 0, 1: math.MinInt32, -1: 1, math.MaxInt64: 1} {
		if data, err := record.AppendEmptyBatch(nil, base, span, 0); err == nil || len(data) > 0 {
			t.Errorf("%d offsets from %d give %x and %v", span, base, data, err)
		}
	}
}
