package engine

import (
	"context"
	"fmt"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/engine/record"
)

func TestCompactionMergesSegmentsAndThenHasNothingToDo(t *testing.T) {
	w := newWorkload(t, 1, Options{})
	w.must(w.open())
	defer w.log.Close()
	for range 20 {
		_, err := w.log.Append(w.ctx, record.Record{Key: []byte("k"), Value: []byte("v")})
		w.must(err)
	}
	w.must(w.log.Roll(w.ctx))
	size := w.log.Size()
	report, err := w.log.Compact(w.ctx, CompactOptions{})
	if want := (CompactReport{CleanedTo: 20, Rounds: 1, RecordsRemoved: 19, BytesFreed: size - w.log.Size()}); err != nil || report != want {
		t.Fatalf("report %+v, %v; want %+v", report, err, want)
	}

	ops := w.disk.Ops()
	report, err = w.log.Compact(w.ctx, CompactOptions{})
	if err != nil || report != (CompactReport{CleanedTo: 20}) || w.disk.Ops() != ops {
		t.Fatalf("with nothing dirty: report %+v, %v, and %d file operations", report, err, w.disk.Ops()-ops)
	}

	_, err = w.log.Append(w.ctx, record.Record{Key: []byte("other")})
	w.must(err)
	w.must(w.log.Roll(w.ctx))
	_, err = w.log.Compact(w.ctx, CompactOptions{})
	if bases := w.bases(); err != nil || len(bases) != 2 {
		t.Fatalf("segments %v, %v; want one rolled and the active one", bases, err)
	}
}

func TestAReaderThatRacesAppendsAndCompactionEndsWithEveryLatestValue(t *testing.T) {
	const total, keys = 300, 7
	w := newWorkload(t, 1, Options{})
	w.must(w.open())
	defer w.log.Close()
	ctx, cancel := context.WithCancel(w.ctx)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		for i := 0; i < total && err == nil; i++ {
			_, err = w.log.Append(ctx, record.Record{Key: fmt.Append(nil, i%keys), Value: fmt.Append(nil, i)})
		}
		return err
	})
	group.Go(func() (err error) {
		for offset := int64(0); offset < total && err == nil; offset += 10 {
			err = w.log.Wait(ctx, offset)
			if err == nil {
				_, err = w.log.Compact(ctx, CompactOptions{})
			}
		}
		return err
	})
	group.Go(func() error {
		next := int64(0)
		for r, err := range record.Records(ctx, w.log, 0, record.ReadOptions{Follow: true}) {
			if err != nil {
				return err
			}
			if r.Offset < next || r.Offset > max(next, total-keys) || string(r.Value) != fmt.Sprint(r.Offset) {
				return fmt.Errorf("offset %d with value %s follows offset %d", r.Offset, r.Value, next-1)
			}
			next = r.Offset + 1
			if next == total {
				break
			}
		}
		return nil
	})
	w.must(group.Wait())
}
