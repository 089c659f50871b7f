package restore

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tierlog/tierlog/engine/record"
)

// writeAt appends one batch with those timestamps, in a transaction of its own if
// committedAt is not 0.
func (l lost) writeAt(committedAt int64, timestamps ...int64) lost {
	records, opts := make([]record.Record, len(timestamps)), record.BatchOptions{}
	for i, timestamp := range timestamps {
		records[i].Timestamp = timestamp
	}
	if committedAt != 0 {
		opts.Producer, opts.Transactional = &record.Producer{ID: 7}, true
	}
	data, err := record.AppendBatch(nil, records, opts)
	l.ok(err)
	if committedAt != 0 {
		data = record.AppendMarker(data, record.Commit, committedAt, opts)
	}
	_, err = l.log.AppendBatches(l.Context(), data)
	l.ok(err)
	return l
}

func TestTimesBoundAPlanAsAListOfRecordsSays(t *testing.T) {
	type dated struct{ offset, batch, timestamp int64 }
	for seed := range uint64(10) {
		random, l := rand.New(rand.NewPCG(seed, 0)), newLost(t)
		var model []dated
		var end int64
		for range 12 {
			timestamps, batch := make([]int64, 1+random.IntN(4)), end
			for i := range timestamps {
				timestamps[i] = 1 + end + random.Int64N(15)
				model = append(model, dated{end, batch, timestamps[i]})
				end++
			}
			committed := random.Int64N(2)
			l.writeAt(committed*9000, timestamps...)
			end += committed
			if random.IntN(3) == 0 {
				l.offload()
			}
		}
		l.offload()
		for timestamp := int64(1); timestamp < end+17; timestamp += 3 {
			reaching := dated{offset: end, batch: end}
			if i := slices.IndexFunc(model, func(r dated) bool { return r.timestamp >= timestamp }); i >= 0 {
				reaching = model[i]
			}
			var want Cut
			for _, r := range model {
				if r.offset < reaching.batch {
					want.Restored++
				} else if r.timestamp < timestamp {
					want.Older++
				}
			}
			part := l.plan(Choice{UntilTime: &timestamp}).Partitions[0]
			if part.Until != reaching.batch || (part.Cut == nil) != (want.Older == 0) || part.Cut != nil && *part.Cut != want {
				t.Fatalf("seed %d, until %d: ends at %d with %+v, want %d with %+v", seed, timestamp, part.Until, part.Cut, reaching.batch, want)
			}
			if got := l.plan(Choice{FromTime: &timestamp}).Partitions[0].From; got != reaching.offset {
				t.Fatalf("seed %d, from %d: begins at %d, want %d", seed, timestamp, got, reaching.offset)
			}
		}
	}
}

func TestOneOlderRecordInAHundredIsTolerated(t *testing.T) {
	for older, want := range []bool{false, false, true} {
		l := newLost(t).writeAt(0, slices.Repeat([]int64{10}, 100)...).writeAt(0, append([]int64{99}, slices.Repeat([]int64{10}, older)...)...).offload()
		if got := l.plan(Choice{UntilTime: new(int64(50))}).CutShort(); got != want {
			t.Errorf("%d older records past the cut: cut short is %v", older, got)
		}
	}
}

func TestOnlyRecordsWithinTheOtherBoundsCountAtTheCut(t *testing.T) {
	l := newLost(t).writeAt(0, 99).writeAt(0, 20).writeAt(0, 99).writeAt(0, 5, 20).writeAt(0, 20).offload()
	part := l.plan(Choice{FromOffset: new(int64(1)), UntilOffset: new(int64(5)), FromTime: new(int64(10)), UntilTime: new(int64(50))}).Partitions[0]
	if part.From != 1 || part.Until != 2 || part.Cut == nil || *part.Cut != (Cut{Older: 1, Restored: 1}) {
		t.Errorf("got %+v with %+v", part, part.Cut)
	}
}
