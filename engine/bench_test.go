package engine

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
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

func BenchmarkAppendVersusFile(b *testing.B) {
	const perTurn = 32
	for name, policy := range map[string]SyncPolicy{"SyncAlways": SyncAlways, "SyncNever": SyncNever} {
		b.Run(name, func(b *testing.B) {
			s, ctx := openSubject(b, Options{Sync: policy}), b.Context()
			batch := sixteenKiB(s)
			f, err := os.Create(filepath.Join(b.TempDir(), "plain"))
			s.ok(err)
			defer f.Close()
			size := 0
			log, file := inTurns(b, func() {
				for range perTurn {
					_, err := s.AppendBatches(ctx, batch)
					s.ok(err)
				}
			}, func() {
				for range perTurn {
					_, err := f.Write(batch)
					// The log syncs whenever it rolls.
					if size += len(batch); policy == SyncAlways || size > 1<<30 {
						size, err = 0, errors.Join(err, f.Sync())
					}
					s.ok(err)
				}
			})
			b.ReportMetric(file/log, "of-plain")
			b.ReportMetric(float64(s.Size())/1e6/log, "MB/s")
		})
	}
}

func BenchmarkGroupCommit(b *testing.B) {
	const each = 16
	s, ctx := openSubject(b, Options{}), b.Context()
	write := func() {
		for range each {
			if _, err := s.Append(ctx, record.Record{Value: make([]byte, 100)}); err != nil {
				b.Error(err)
			}
		}
	}
	one, many := inTurns(b, write, func() {
		var writers sync.WaitGroup
		for range 64 {
			writers.Go(write)
		}
		writers.Wait()
	})
	b.ReportMetric(64*one/many, "times-one-writer")
	b.ReportMetric(float64(64*each*b.N)/many, "appends/s")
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
