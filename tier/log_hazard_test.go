package tier_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

// Both copies begin the same epoch at the same offset, so only the records differ.
func TestAnOlderCopyWrittenWithoutTheStoreKeepsItsRecords(t *testing.T) {
	for _, n := range []int{30, 60} {
		var down atomic.Bool
		b, dir, backup := switchable(buckettest.NewMemory(), &down), t.TempDir(), t.TempDir()
		l := openLog(t, b, dir, eager())
		appendRun(t, l, 0, "a", 5)
		must(t, l.Close())
		must(t, os.CopyFS(backup, os.DirFS(dir)))
		l = openLog(t, b, dir, eager())
		appendRun(t, l, 0, "a", 45)
		must(t, l.Flush(t.Context()))
		must(t, l.Close())

		down.Store(true)
		l = openLog(t, b, backup, eager())
		appendRun(t, l, 0, "b", n)
		down.Store(false)
		if err := l.Flush(t.Context()); !errors.Is(err, tier.ErrFenced) {
			t.Errorf("Flush: %v", err)
		}
		wantRead(t, l, fmt.Sprintf("0-4@a 5-%d@b", 4+n))
		must(t, l.Close())
		if _, err := tryLog(t, b, backup, eager()); !errors.Is(err, tier.ErrFenced) {
			t.Errorf("opening it again: %v", err)
		}
		wantRuns(t, b, "0-49@a")
	}
}

func TestATransactionThatFillsTheLocalCapCanBeEnded(t *testing.T) {
	l := openLog(t, buckettest.NewMemory(), t.TempDir(),
		tier.LogOptions{Engine: engine.Options{Sync: engine.SyncNever}, MaxLocalBytes: 4 << 10, Interval: time.Hour})
	batch, err := record.AppendBatch(nil, []record.Record{{}}, record.BatchOptions{Producer: &record.Producer{ID: 1}, Transactional: true})
	for err == nil {
		_, err = l.AppendBatches(t.Context(), batch)
	}
	if _, full := errors.AsType[*tier.LocalFullError](err); !full {
		t.Fatal(err)
	}
	must(t, l.Flush(t.Context()))
	endTxn(t, l, 1, record.Abort)
	must(t, l.Flush(t.Context()))
	appendRun(t, l, 0, "a", 1)
}

// endInTail ends producer 1's archived transaction, and has a pass delete its
// records while the marker stays unarchived.
func endInTail(t *testing.T, l *tier.Log, m record.Marker) {
	t.Helper()
	appendRun(t, l, 1, "a", 20)
	must(t, l.Roll(t.Context()))
	must(t, l.Flush(t.Context()))
	endTxn(t, l, 1, m)
	for deadline := time.Now().Add(10 * time.Second); localStart(t, l) < 20; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("nothing was deleted")
		}
	}
}

func TestACommitThatIsTruncatedAndReplacedByAnAbortHidesItsRecords(t *testing.T) {
	opts := eager()
	opts.Interval = time.Millisecond
	l := openLog(t, buckettest.NewMemory(), t.TempDir(), opts)
	endInTail(t, l, record.Commit)
	wantRead(t, l, "0-19@a")
	must(t, l.Truncate(t.Context(), 20))
	endTxn(t, l, 1, record.Abort)
	if aborted, err := l.Aborted(t.Context(), 0, 10); err != nil || len(aborted) != 1 {
		t.Errorf("aborted: %v, %v", aborted, err)
	}
	wantRead(t, l, "")
}

func TestTheFirstRequestAfterAnOutageKnowsAnAbortInTheTail(t *testing.T) {
	var down atomic.Bool
	b, dir, opts := switchable(buckettest.NewMemory(), &down), t.TempDir(), eager()
	opts.Interval = time.Millisecond
	l := openLog(t, b, dir, opts)
	endInTail(t, l, record.Abort)
	must(t, l.Close())
	down.Store(true)
	l = openLog(t, b, dir, eager())
	down.Store(false)
	if aborted, err := l.Aborted(t.Context(), 0, 10); err != nil || len(aborted) != 1 {
		t.Errorf("aborted: %v, %v", aborted, err)
	}
}

func TestACompactedLogIsReadLocallyWithTheStoreDown(t *testing.T) {
	var down atomic.Bool
	opts := eager()
	opts.LocalRetention, opts.Compact = engine.Retention{}, true
	b, dir := switchable(buckettest.NewMemory(), &down), t.TempDir()
	l := openLog(t, b, dir, opts)
	appendRun(t, l, 1, "a", 2)
	endTxn(t, l, 1, record.Abort)
	must(t, l.Flush(t.Context()))
	appendRun(t, l, 2, "a", 38)
	endTxn(t, l, 2, record.Commit)
	must(t, l.Flush(t.Context()))
	must(t, l.Close())
	l = openLog(t, b, dir, opts)
	down.Store(true)
	wantRead(t, l, "3-40@a")
	if aborted, err := l.Aborted(t.Context(), 0, 42); err != nil || len(aborted) != 1 {
		t.Errorf("aborted: %v, %v", aborted, err)
	}
}

func TestACommitThatMayBeTruncatedSupersedesNothing(t *testing.T) {
	var refuse atomic.Bool
	opts := eager()
	opts.LocalRetention, opts.Compact = engine.Retention{}, true
	l := openLog(t, intercept.Bucket(buckettest.NewMemory(), func(_ context.Context, call intercept.Call, do func() error) error {
		if refuse.Load() && call.Op == intercept.Put {
			return errStoreDown
		}
		return do()
	}), t.TempDir(), opts)
	_, err := l.Append(t.Context(), record.Record{Key: []byte("k"), Value: []byte("0@a")})
	must(t, err)
	batch, err := record.AppendBatch(nil, []record.Record{{Key: []byte("k"), Value: []byte("1@a")}},
		record.BatchOptions{Producer: &record.Producer{ID: 1}, Transactional: true})
	must(t, err)
	_, err = l.AppendBatches(t.Context(), batch)
	must(t, err)
	must(t, l.Roll(t.Context()))
	must(t, l.Flush(t.Context()))
	endTxn(t, l, 1, record.Commit)
	refuse.Store(true)
	if err := l.Flush(t.Context()); err == nil {
		t.Fatal("Flush succeeded")
	}
	must(t, l.Truncate(t.Context(), 2))
	endTxn(t, l, 1, record.Abort)
	wantRead(t, l, "0-0@a")
}

// The log is opened while the store is down, so it has yet to claim the partition.
func TestAReadDoesNotWriteTheManifestDuringAPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		local, err := engine.Open(t.Context(), dir, "t", 0, eager().Engine)
		must(t, err)
		_, err = local.Append(t.Context(), make([]record.Record, 2)...)
		must(t, err)
		must(t, local.Roll(t.Context()))
		_, err = local.Append(t.Context(), record.Record{})
		must(t, err)
		must(t, local.DeleteBefore(t.Context(), 2)) // so that a read needs the archive
		must(t, local.Close())

		var down atomic.Bool
		var manifestWrites atomic.Int64
		mayClaim, mayUpload := make(chan struct{}), make(chan struct{})
		b := intercept.Bucket(buckettest.NewMemory(), func(_ context.Context, call intercept.Call, do func() error) error {
			if call.Op == intercept.Put && strings.HasSuffix(call.Key, "manifest.json") {
				manifestWrites.Add(1)
				<-mayClaim
			} else if call.Op == intercept.Put && strings.HasSuffix(call.Key, ".log") {
				<-mayUpload
			}
			return do()
		})
		down.Store(true)
		l := openLog(t, switchable(b, &down), dir, eager())
		down.Store(false)

		flushed, read := make(chan error, 1), make(chan error, 1)
		go func() { flushed <- l.Flush(t.Context()) }()
		synctest.Wait()
		go func() {
			_, err := l.MaxTimestamp(t.Context())
			read <- err
		}()
		synctest.Wait()
		if n := manifestWrites.Load(); n != 1 {
			t.Errorf("%d writes of the manifest are in flight, want only the pass's", n)
		}
		close(mayClaim)
		synctest.Wait()
		if len(read) == 0 {
			t.Error("the read waits for the pass's upload")
		}
		close(mayUpload)
		must(t, errors.Join(<-read, <-flushed))
	})
}
