package restore

import (
	"math"
	"testing"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
)

func TestAHoleOfAnyWidthIsNoGapOnceRestored(t *testing.T) {
	for _, hole := range []int64{math.MaxInt32 - 1, math.MaxInt32, math.MaxInt32 + 1, math.MaxInt32 + 2, 1<<32 + 1, 5e9} {
		l := newLost(t).write(0)
		batch, err := record.AppendBatch(nil, make([]record.Record, 2), record.BatchOptions{BaseOffset: 5 + hole})
		l.ok(err)
		l.ok(l.log.AppendAsFollower(t.Context(), batch))
		dir := t.TempDir()
		data, err := Job{Archive: l.offload().archive}.LocalData(t.Context(), dir, Choice{ResumeBeyond: &hole}, "")
		l.ok(err)
		l.ok(data.Write(t.Context(), l.archive, 1, func(_, _ int64) {}))

		dirs, err := logdir.Open(dir)
		l.ok(err)
		partitions, err := dirs.Partitions(t.Context())
		l.ok(err)
		again := newLost(t).archive
		report, err := again.Offload(t.Context(), []logdir.Source{partitions[0]}, tier.OffloadOptions{Active: true})
		l.ok(err)
		l.ok(report.Partitions[0].Err)
		archived, err := again.Partition(t.Context(), tier.PartitionID{Topic: "t"})
		l.ok(err)
		for _, reader := range []record.Reader{partitions[0].Reader(), archived} {
			count := 0
			for _, err := range record.Records(t.Context(), reader, 0, record.ReadOptions{}) {
				l.ok(err)
				count++
			}
			offsets, err := reader.Offsets(t.Context())
			l.ok(err)
			if count != 7 || offsets.End != 7+2*hole {
				t.Errorf("a hole of %d: %T has %d records, and ends at %d", hole, reader, count, offsets.End)
			}
		}
	}
}
