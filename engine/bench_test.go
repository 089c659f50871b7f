package engine

import (
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/tierlog/tierlog/engine/record"
)

// sixteenKiB returns a batch of that size, with 16 records.
func sixteenKiB(s *subject) []byte {
	records := make([]record.Record, 16)
	for i := range records {
		records[i] = record.Record{Timestamp: 1, Value: make([]byte, 1011)}
	}
	batch, err := record.AppendBatch(nil, records, record.BatchOptions{})
	s.ok(err)
	return batch
}

// inTurns runs the two in turns, so that a busy machine slows both alike, and
// returns the seconds that each took.
func inTurns(b *testing.B, first, second func()) (float64, float64) {
	var took [2]time.Duration
	for b.Loop() {
		for i, work := range []func(){first, second} {
			start := time.Now()
			work()
			took[i] += time.Since(start)
		}
	}
	return took[0].Seconds(), took[1].Seconds()
}

// BenchmarkLookup needs 10 GiB of disk. It draws the same number of offsets from
// both logs and reads them once before, so that it times lookups and not the disk.
func BenchmarkLookup(b *testing.B) {
	if testing.Short() {
		b.Skip("it writes 10 GiB")
	}
	lookups := func(size int64) func() {
		s, ctx := openSubject(b, Options{Sync: SyncNever}), b.Context()
		for batch := sixteenKiB(s); s.Size() < size; {
			_, err := s.AppendBatches(ctx, batch)
			s.ok(err)
		}
		end := s.bounds().End
		return func() {
			random := rand.New(rand.NewPCG(1, 2))
			for range 256 {
				offset := random.Int64N(end)
				c, err := s.Read(ctx, offset)
				s.ok(err)
				batch, err := c.Next(ctx)
				s.ok(errors.Join(err, c.Close()))
				if offset < batch.BaseOffset() || offset > batch.LastOffset() {
					b.Fatalf("offset %d gave the batch at %d", offset, batch.BaseOffset())
				}
			}
		}
	}
	inLarge, inSmall := lookups(10<<30), lookups(100<<20)
	inLarge()
	inSmall()
	large, small := inTurns(b, inLarge, inSmall)
	b.ReportMetric(large/small, "times-100MiB")
	b.ReportMetric(large*1e6/float64(256*b.N), "µs/lookup")
}

func BenchmarkRead(b *testing.B) {
	const batches = 4096
	s, ctx := openSubject(b, Options{Sync: SyncNever}), b.Context()
	for range batches {
		_, err := s.AppendBatches(ctx, sixteenKiB(s))
		s.ok(err)
	}
	read := func() {
		for _, err := range record.Records(ctx, s.Log, 0, record.ReadOptions{}) {
			s.ok(err)
		}
	}
	b.SetBytes(s.Size())
	b.ReportAllocs()
	for b.Loop() {
		read()
	}
	b.ReportMetric(testing.AllocsPerRun(1, read)/(16*batches), "allocs/record")
}
