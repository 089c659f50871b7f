package engine

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tierlog/tierlog/engine/internal/checkpoint"
	"github.com/tierlog/tierlog/engine/internal/vfs"
	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
)

// subject is a Log under test, whose every record holds its own offset.
type subject struct {
	*Log
	t       testing.TB
	logDir  string
	options Options
}

func openSubject(t testing.TB, opts Options) *subject {
	t.Helper()
	s := &subject{t: t, logDir: "/logs", options: opts}
	if opts.fs == nil {
		s.logDir, s.options.fs = t.TempDir(), vfs.OS
	}
	s.ok(s.open())
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func (s *subject) open() error {
	l, err := Open(s.t.Context(), s.logDir, "t", 0, s.options)
	if err == nil {
		s.Log = l
	}
	return err
}

func (s *subject) ok(err error) {
	if err != nil {
		s.t.Helper()
		s.t.Fatal(err)
	}
}

func (s *subject) fails(err, want error) {
	s.t.Helper()
	if !errors.Is(err, want) {
		s.t.Fatalf("got error %v, want %v", err, want)
	}
}

func (s *subject) same(got, want any) {
	s.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		s.t.Fatalf("got %v, want %v", got, want)
	}
}

func (s *subject) reopen() {
	s.t.Helper()
	s.ok(s.Close())
	s.ok(s.open())
}

// powerOff leaves the disk with what was synced, and the log closed.
func (s *subject) powerOff() {
	s.options.fs = s.options.fs.(*memFS).Crash()
	_ = s.Close()
}

// numbered returns batches of 76 bytes for the offsets [from, to).
func (s *subject) numbered(from, to int64, opts record.BatchOptions) (data []byte) {
	for opts.BaseOffset = from; opts.BaseOffset < to; opts.BaseOffset++ {
		var err error
		data, err = record.AppendBatch(data, []record.Record{{Timestamp: 1000 + opts.BaseOffset, Value: fmt.Appendf(nil, "%08d", opts.BaseOffset%1e8)}}, opts)
		s.ok(err)
	}
	return data
}

func (s *subject) add(n int64) error {
	end := s.bounds().End
	_, err := s.AppendBatches(s.t.Context(), s.numbered(end, end+n, record.BatchOptions{}))
	return err
}

func (s *subject) bounds() record.Offsets {
	offsets, err := s.Offsets(s.t.Context())
	s.ok(err)
	return offsets
}

func (s *subject) bases() (bases []int64) {
	state, err := s.State(s.t.Context())
	s.ok(err)
	for _, segment := range state.Segments {
		bases = append(bases, segment.BaseOffset)
	}
	return bases
}

func (s *subject) holds(from, to int64) {
	s.t.Helper()
	s.same([]int64{s.bounds().Start, s.bounds().End}, []int64{from, to})
	for r, err := range record.Records(s.t.Context(), s, from, record.ReadOptions{}) {
		s.ok(err)
		s.same(fmt.Sprint(r.Offset, " ", string(r.Value)), fmt.Sprintf("%d %08d", from, from))
		from++
	}
	s.same(from, to)
}

func (s *subject) contents(path string) []byte {
	s.t.Helper()
	data, err := vfs.ReadFile(s.options.fs, path)
	s.ok(err)
	return data
}

func (s *subject) edit(base int64, suffix string, change func([]byte) []byte) {
	path := segmentPath(s.Path(), base, suffix)
	s.ok(vfs.ReplaceDurably(s.options.fs, path, change(s.contents(path))))
}

func tenPerSegment() Options {
	return Options{SegmentBytes: 760, IndexIntervalBytes: 100, fs: newMemFS()}
}

func TestEachCauseRolls(t *testing.T) {
	t.Run("size", func(t *testing.T) {
		s := openSubject(t, tenPerSegment())
		s.ok(s.add(25))
		s.same(s.bases(), []int{0, 10, 20})
		s.same(s.Size(), 25*76)
		s.holds(0, 25)
	})
	t.Run("full index", func(t *testing.T) {
		s := openSubject(t, Options{IndexIntervalBytes: 1, IndexBytes: 36, fs: newMemFS()})
		s.ok(s.add(7))
		s.same(s.bases(), []int{0, 3, 6})
	})
	t.Run("age by the clock", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			s := openSubject(t, Options{SegmentAge: time.Second, fs: newMemFS()})
			s.ok(errors.Join(s.add(1), s.add(1)))
			time.Sleep(2 * time.Second)
			s.ok(s.add(1))
			s.same(s.bases(), []int{0, 2})
			time.Sleep(time.Minute)
			s.same(s.bases(), []int{0, 2, 3})
		})
	})
	t.Run("offset overflow, which leaves no gap", func(t *testing.T) {
		s := openSubject(t, tenPerSegment())
		s.ok(s.AppendAsFollower(t.Context(), append(s.numbered(0, 1, record.BatchOptions{}), s.numbered(1<<31-1, 1<<31+1, record.BatchOptions{})...)))
		s.ok(s.AppendAsFollower(t.Context(), s.numbered(1<<33, 1<<33+1, record.BatchOptions{})))
		s.powerOff()
		s.ok(s.open())
		s.same(s.bases(), []int64{0, 1 << 31, 1 << 33})
		s.same(s.cleanedTo, int64(1<<33))
		s.same(len(s.Recovery().Missing), 0)
	})
}

func TestBadBatchesAreRefusedWhole(t *testing.T) {
	s := openSubject(t, Options{MaxBatchBytes: 100, fs: newMemFS()})
	good := s.numbered(7, 9, record.BatchOptions{LeaderEpoch: 3})
	large, err := record.AppendBatch(nil, []record.Record{{Value: make([]byte, 100)}}, record.BatchOptions{})
	s.ok(err)
	for want, tail := range map[error][]byte{record.ErrTooLarge: large, io.ErrUnexpectedEOF: good[:70], record.ErrCorrupt: append(good[:75:75], 1)} {
		_, err := s.AppendBatches(t.Context(), slices.Concat(good, tail))
		s.fails(err, want)
	}
	_, err = s.Append(t.Context(), record.Record{Value: large})
	s.fails(err, record.ErrTooLarge)
	s.holds(0, 0)
	first, err := s.AppendBatches(t.Context(), good)
	s.ok(err)
	s.same(first, 0)
	s.same(good, s.numbered(7, 9, record.BatchOptions{LeaderEpoch: 3}))
	s.same(s.AppendAsFollower(t.Context(), s.numbered(1, 2, record.BatchOptions{})) != nil, true)
}

func TestLocksKeepOutASecondWriterAndABroker(t *testing.T) {
	s := openSubject(t, Options{})
	s.fails(s.open(), ErrLocked)
	sibling, err := Open(t.Context(), s.logDir, "t", 1, Options{})
	s.ok(err)
	s.same(sibling.topicID, s.topicID)
	s.ok(sibling.Close())
	_, err = Open(t.Context(), s.logDir, "t", 1, Options{TopicID: randomTopicID()})
	s.same(err != nil, true)

	// On Linux the two kinds of lock conflict even within one process.
	if runtime.GOOS != "linux" {
		return
	}
	f, err := os.OpenFile(filepath.Join(s.logDir, checkpoint.LockFile), os.O_RDWR, 0)
	s.ok(err)
	defer f.Close()
	startBroker := func() error { return unix.FcntlFlock(f.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}) }
	s.fails(startBroker(), unix.EAGAIN)
	s.ok(s.Close())
	s.fails(s.Sync(t.Context()), ErrClosed)
	s.ok(startBroker())
	s.fails(s.open(), ErrLocked)
}

func TestAnotherProcessSeesOnlyWhatIsSynced(t *testing.T) {
	s := openSubject(t, Options{Sync: SyncNever})
	s.ok(errors.Join(s.add(5), s.Sync(t.Context()), s.add(3), s.DeleteBefore(t.Context(), 2), s.SetOwner(t.Context(), "me")))
	dirs, err := logdir.Open(s.logDir)
	s.ok(err)
	partitions, err := dirs.Partitions(t.Context())
	s.ok(err)
	check := func(highWatermark int64) {
		for _, source := range []logdir.Source{s, partitions[0]} {
			state, err := source.State(t.Context())
			s.ok(err)
			s.same([]any{state.LogStart, state.HighWatermark, state.Live, state.Epochs}, []any{2, highWatermark, false, "[{0 2}]"})
		}
	}
	check(5)
	s.ok(s.Truncate(t.Context(), 4))
	check(4)
	s.reopen()
	s.same(s.owner, "me")
	s.holds(2, 4)
}

func TestATailSeesEveryConcurrentAppend(t *testing.T) {
	s := openSubject(t, tenPerSegment())
	var writers sync.WaitGroup
	defer writers.Wait()
	for range 8 {
		writers.Go(func() {
			for range 50 {
				if _, err := s.Append(context.Background(), record.Record{}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	next := int64(0)
	for r, err := range record.Records(t.Context(), s, 0, record.ReadOptions{Follow: true}) {
		s.ok(err)
		s.same([]any{r.Offset, r.Timestamp > 0}, []any{next, true})
		next++
		if next == 400 {
			break
		}
	}
	writers.Go(func() { _ = s.Close() })
	s.fails(s.Wait(t.Context(), 400), ErrClosed)
}

func TestACursorNoticesDeletionAndTruncation(t *testing.T) {
	s, ctx := openSubject(t, tenPerSegment()), t.Context()
	s.ok(s.add(30))
	past := func(offset int64) record.Cursor {
		c, err := s.Read(ctx, offset)
		s.ok(err)
		_, err = c.Next(ctx)
		s.ok(err)
		return c
	}
	deleted, kept, cutOff := past(3), past(14), past(15)
	segment, err := s.OpenSegment(ctx, 10)
	s.ok(err)
	s.ok(errors.Join(s.DeleteBefore(ctx, 12), s.Truncate(ctx, 15), s.BeginEpoch(ctx, 1), s.add(20)))
	for _, c := range []record.Cursor{deleted, cutOff, cutOff} {
		_, err := c.Next(ctx)
		s.fails(err, record.ErrOutOfRange)
	}
	b, err := kept.Next(ctx)
	s.ok(err)
	s.same([]any{b.BaseOffset(), b.LeaderEpoch()}, []any{15, 1})
	s.ok(segment.Recheck(ctx, 5*76))
	s.fails(segment.Recheck(ctx, 6*76), logdir.ErrChanged)
	s.holds(12, 35)
}

func TestRetentionStopsAtItsBounds(t *testing.T) {
	s, ctx := openSubject(t, tenPerSegment()), t.Context()
	s.ok(s.add(45))
	s.ok(s.Retain(ctx, Retention{Bytes: 26 * 76}, 45))
	s.holds(10, 45)
	s.ok(s.Retain(ctx, Retention{Age: time.Hour}, 39))
	s.holds(30, 45)
	s.ok(s.Retain(ctx, Retention{Age: time.Hour}, 45))
	s.reopen()
	s.holds(45, 45)
	s.same(s.bases(), []int{45})
}

func TestTransactionsOutliveTheirSegments(t *testing.T) {
	opts := tenPerSegment()
	opts.Replicated = true
	s, ctx := openSubject(t, opts), t.Context()
	txn := record.BatchOptions{Producer: &record.Producer{ID: 7}, Transactional: true}
	s.ok(errors.Join(s.add(1), s.AppendAsFollower(ctx, s.numbered(1, 2, txn)), s.add(20), s.SetHighWatermark(22), s.DeleteBefore(ctx, 20)))
	s.powerOff()
	s.ok(s.open())
	s.same(s.OpenTxns(), []OpenTxn{{7, 1}})
	_, err := s.AppendBatches(ctx, record.AppendMarker(nil, record.Abort, 1, txn))
	s.ok(err)
	s.reopen()
	s.same(s.bounds(), record.Offsets{Start: 20, LastStable: 20, HighWatermark: 22, End: 23})
	s.ok(s.SetHighWatermark(23))
	s.same(s.bounds().LastStable, 23)
	aborted, err := s.Aborted(ctx, 0, 2)
	s.ok(err)
	s.same(aborted, []record.AbortedTxn{{ProducerID: 7, FirstOffset: 1, LastOffset: 22}})
	s.ok(s.Truncate(ctx, 22))
	s.same(s.OpenTxns(), []OpenTxn{{7, 1}})
	s.ok(s.Reset(ctx, 9, []OpenTxn{{8, 4}}))
	s.powerOff()
	s.ok(s.open())
	s.same(s.OpenTxns(), []OpenTxn{{8, 4}})
	s.holds(9, 9)
}

func TestEpochsEndWhereTheNextBegin(t *testing.T) {
	s, ctx := openSubject(t, tenPerSegment()), t.Context()
	s.ok(errors.Join(s.BeginEpoch(ctx, 2), s.add(3), s.BeginEpoch(ctx, 5), s.add(2), s.BeginEpoch(ctx, 6)))
	s.reopen()
	for epoch, want := range map[int32]string{-1: "-1 -1", 1: "1 0", 2: "2 3", 4: "2 3", 5: "5 5", 6: "6 5", 7: "-1 -1"} {
		s.same(fmt.Sprint(s.EndOffsetForEpoch(epoch)), want)
	}
	s.same(s.BeginEpoch(ctx, 5) != nil, true)
	s.ok(s.Truncate(ctx, 3))
	s.same(s.Epoch(), 2)
}

func TestSendWritesCommittedBatchesToASocket(t *testing.T) {
	s, ctx := openSubject(t, Options{SegmentBytes: 760, IndexIntervalBytes: 100, Replicated: true}), t.Context()
	s.ok(errors.Join(s.add(25), s.SetHighWatermark(22)))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.ok(err)
	defer listener.Close()
	out, err := net.Dial("tcp", listener.Addr().String())
	s.ok(err)
	in, err := listener.Accept()
	s.ok(err)
	defer in.Close()
	offset := int64(3)
	for _, step := range []struct{ maxBytes, next int64 }{{1, 4}, {4*76 + 75, 8}, {1 << 62, 10}, {760, 20}, {760, 22}, {760, 22}} {
		n, next, err := s.Send(ctx, out, offset, step.maxBytes)
		s.ok(err)
		s.same([]int64{n, next}, []int64{(step.next - offset) * 76, step.next})
		offset = next
	}
	s.ok(out.Close())
	got, err := io.ReadAll(in)
	s.ok(err)
	s.same(bytes.Equal(got, s.numbered(3, 22, record.BatchOptions{})), true)
}

func TestReadingAllocatesNothingPerBatch(t *testing.T) {
	s, ctx := openSubject(t, Options{}), t.Context()
	s.ok(s.add(5000))
	c, err := s.Read(ctx, 0)
	s.ok(err)
	defer c.Close()
	s.same(testing.AllocsPerRun(4000, func() {
		_, err := c.Next(ctx)
		s.ok(err)
	}), 0)
}
