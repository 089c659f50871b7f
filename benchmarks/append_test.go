package benchmarks

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/internal/bench"
)

// batchCount batches of the workload are at least size bytes, and 64 writers share them evenly.
func (r *rig) batchCount() (n int, bytes int64) {
	for ; bytes < r.size || n%64 != 0; n++ {
		bytes += int64(len(r.workload.Batch(n)))
	}
	return n, bytes
}

func (r *rig) appends(b *testing.B) {
	meter, dir := r.meter(b, nil), filepath.Join(b.TempDir(), "data")
	inEmptyDir := func(work func(context.Context, string) (int64, error)) bench.Contender {
		return bench.Contender{Run: func(ctx context.Context) (bench.Side, error) {
			must(b, errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o755)))
			return meter.Time(func() (int64, error) { return work(ctx, dir) })
		}}
	}
	b.Run("never", func(b *testing.B) {
		results, err := meter.Race(b.Context(), inEmptyDir(r.toLog(engine.SyncNever, 1)), inEmptyDir(r.toFiles(engine.SyncNever)))
		must(b, err)
		r.report.add(bench.NewRow("append, a sync each GiB", "MB/s", results[0], results[1]), "file writes", atLeast(0.8))
	})
	b.Run("always", func(b *testing.B) {
		slow := meter
		slow.Rounds = 3 // each takes a minute or more
		results, err := slow.Race(b.Context(), inEmptyDir(r.toLog(engine.SyncAlways, 1)), inEmptyDir(r.toFiles(engine.SyncAlways)))
		must(b, err)
		r.report.add(bench.NewRow("append, a sync each batch", "MB/s", results[0], results[1]), "file writes", atLeast(0.8))
	})
	b.Run("group", func(b *testing.B) {
		results, err := meter.Race(b.Context(), inEmptyDir(r.toLog(engine.SyncAlways, 64)), inEmptyDir(r.toFiles(engine.SyncNever)))
		must(b, err)
		r.report.add(bench.NewRow("append, a sync each batch, 64 writers", "MB/s", results[0], results[1]), "file writes, a sync each GiB", atLeast(0.85))
	})
	b.Run("records", func(b *testing.B) {
		results, err := meter.Race(b.Context(), inEmptyDir(r.oneByOne(64)), inEmptyDir(r.oneByOne(1)))
		must(b, err)
		r.report.add(bench.NewRow("append, a sync each record, 64 writers", "MB/s", results[0], results[1]), "one writer", atLeast(10))
	})
}

func (r *rig) toLog(policy engine.SyncPolicy, writers int) func(context.Context, string) (int64, error) {
	batches, bytes := r.batchCount()
	return func(ctx context.Context, dir string) (int64, error) {
		return bytes, fill(ctx, dir, policy, writers, batches, func(log *engine.Log, i int) error {
			_, err := log.AppendBatches(ctx, r.workload.Batch(i))
			return err
		})
	}
}

// oneByOne has each writer append 4,096 records singly. For 2 GiB, one writer
// would take a quarter of an hour.
func (r *rig) oneByOne(writers int) func(context.Context, string) (int64, error) {
	records := r.workload.Records
	return func(ctx context.Context, dir string) (int64, error) {
		var bytes atomic.Int64
		err := fill(ctx, dir, engine.SyncAlways, writers, writers*4096, func(log *engine.Log, i int) error {
			bytes.Add(int64(len(records[i%len(records)].Value)))
			_, err := log.Append(ctx, records[i%len(records)])
			return err
		})
		return bytes.Load(), err
	}
}

// fill has the writers share n appends to a new log.
func fill(ctx context.Context, dir string, policy engine.SyncPolicy, writers, n int, appendOne func(*engine.Log, int) error) error {
	log, err := engine.Open(ctx, dir, "events", 0, engine.Options{Sync: policy})
	if err != nil {
		return err
	}
	var group errgroup.Group
	for first := range writers {
		group.Go(func() (err error) {
			for i := first; i < n && err == nil; i += writers {
				err = appendOne(log, i)
			}
			return err
		})
	}
	return errors.Join(group.Wait(), log.Close())
}

// toFiles begins a new file each GiB and syncs the old, as the log does under every policy.
func (r *rig) toFiles(policy engine.SyncPolicy) func(context.Context, string) (int64, error) {
	batches, bytes := r.batchCount()
	return func(_ context.Context, dir string) (int64, error) {
		for i := 0; i < batches; {
			file, err := os.CreateTemp(dir, "")
			if err != nil {
				return 0, err
			}
			for written := 0; i < batches && written < gib && err == nil; i++ {
				written += len(r.workload.Batch(i))
				_, err = file.Write(r.workload.Batch(i))
				if err == nil && policy == engine.SyncAlways {
					err = file.Sync()
				}
			}
			if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
				return 0, err
			}
		}
		return bytes, nil
	}
}
