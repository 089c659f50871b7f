package engine

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/engine/internal/checkpoint"
	"github.com/tierlog/tierlog/engine/internal/vfs"
	"github.com/tierlog/tierlog/engine/record"
)

// testStore is a Store that fails its test at any error.
type testStore struct {
	*Store
	t *testing.T
}

func newTestStore(t *testing.T, fsys vfs.FS, dirs ...string) testStore {
	t.Helper()
	store, err := OpenStore(t.Context(), dirs, Options{fs: fsys, SegmentBytes: 1024})
	s := testStore{store, t}
	s.ok(err)
	t.Cleanup(func() { _ = store.Close() })
	return s
}

func (s testStore) ok(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s testStore) log(topic string, partition int32) *Log {
	s.t.Helper()
	l, err := s.Log(topic, partition)
	s.ok(err)
	return l
}

func numbered(n int64) record.Record { return record.Record{Value: fmt.Appendf(nil, "%0200d", n)} }

func (s testStore) fill(l *Log, from, to int64) {
	s.t.Helper()
	for n := from; n < to; n++ {
		_, err := l.Append(s.t.Context(), numbered(n))
		s.ok(err)
	}
}

func (s testStore) wantNumbers(l *Log, from, to int64) {
	s.t.Helper()
	offsets, err := l.Offsets(s.t.Context())
	s.ok(err)
	for r, err := range record.Records(s.t.Context(), l, offsets.Start, record.ReadOptions{}) {
		if s.ok(err); r.Offset != from || !slices.Equal(r.Value, numbered(from).Value) {
			s.t.Fatalf("got offset %d, want %d", r.Offset, from)
		}
		from++
	}
	if from != to {
		s.t.Fatalf("the log ends at %d, want %d", from, to)
	}
}

// traces lists the directories and checkpoints in dir that name topic t.
func (s testStore) traces(dir string) (traces []string) {
	names, err := s.fs.List(dir)
	s.ok(err)
	for _, name := range names {
		if strings.HasPrefix(name, "t-") {
			traces = append(traces, name)
		} else if strings.HasSuffix(name, "-checkpoint") {
			data, err := vfs.ReadFile(s.fs, filepath.Join(dir, name))
			if s.ok(err); strings.Contains(string(data), "\nt ") {
				traces = append(traces, name)
			}
		}
	}
	return traces
}

func TestAStoreSpreadsPartitionsAndGivesATopicOneID(t *testing.T) {
	a, b := t.TempDir(), t.TempDir()
	s := newTestStore(t, vfs.OS, a, b)
	s.ok(s.CreateTopic(t.Context(), "t", 1))
	s.ok(s.CreateTopic(t.Context(), "u", 1))
	s.ok(s.CreateTopic(t.Context(), "t", 3))
	for _, name := range []string{"", "..", "a/b", strings.Repeat("x", 250)} {
		if s.CreateTopic(t.Context(), name, 1) == nil {
			t.Errorf("created %q", name)
		}
	}
	long := strings.Repeat("x", 249)
	s.ok(s.CreateTopic(t.Context(), long, 1))
	s.ok(s.Move(t.Context(), long, 0, b))
	s.ok(s.DeleteTopic(t.Context(), long))
	s.ok(s.Close())

	s = newTestStore(t, vfs.OS, b, a)
	topics := s.Topics()
	if len(topics) != 2 || len(topics[0].Partitions) != 3 || topics[0].ID == topics[1].ID {
		t.Fatalf("got %+v", topics)
	}
	for number, dir := range []string{a, a, b} {
		data, err := os.ReadFile(filepath.Join(dir, fmt.Sprint("t-", number), checkpoint.TopicIDFile))
		if s.ok(err); !strings.Contains(string(data), topics[0].ID) {
			t.Errorf("partition %d has %q, want %s", number, data, topics[0].ID)
		}
	}
	if _, err := s.Log("t", 3); !errors.Is(err, ErrNoPartition) {
		t.Error(err)
	}
	s.ok(s.Close())
	s.ok(os.Mkdir(filepath.Join(b, "t-0"), 0o755))
	if _, err := OpenStore(t.Context(), []string{a, b}, Options{}); err == nil || !strings.Contains(err.Error(), "t-0 is in both") {
		t.Error(err)
	}
}

func TestAMoveDisturbsNeitherWriterNorReader(t *testing.T) {
	const count = 150
	dirs := []string{t.TempDir(), t.TempDir()}
	s := newTestStore(t, vfs.OS, dirs...)
	s.ok(s.CreateTopic(t.Context(), "t", 1))
	l := s.log("t", 0)
	g, ctx := errgroup.WithContext(t.Context())
	g.Go(func() (err error) {
		for n := int64(0); n < count && err == nil; n++ {
			_, err = l.Append(ctx, numbered(n))
		}
		return err
	})
	var next int64
	for r, err := range record.Records(ctx, l, 0, record.ReadOptions{Follow: true}) {
		if err != nil || r.Offset != next {
			t.Fatalf("got offset %d and %v, want %d: %v", r.Offset, err, next, g.Wait())
		}
		next++
		if next%30 == 0 {
			s.ok(s.Move(ctx, "t", 0, dirs[next/30%2]))
		}
		if next == count {
			break
		}
	}
	s.ok(errors.Join(g.Wait(), s.Close()))
	s = newTestStore(t, vfs.OS, dirs...)
	s.wantNumbers(s.log("t", 0), 0, count)
	if left := s.traces(dirs[0]); len(left) > 0 {
		t.Errorf("left behind: %q", left)
	}
}

func TestAMoveLosesNothingWhereverItCrashesOrFails(t *testing.T) {
	for _, fault := range []error{errCrashed, syscall.ENOSPC} {
		for n, done := 1, false; !done; n++ {
			disk := newMemFS()
			s := newTestStore(t, disk, "/a", "/b")
			s.ok(s.CreateTopic(t.Context(), "t", 1))
			l, end := s.log("t", 0), int64(8)
			s.fill(l, 0, end)
			s.ok(l.DeleteBefore(t.Context(), 1))
			before := disk.Ops()
			disk.FailAt(n, fault)
			err := s.Move(t.Context(), "t", 0, "/b")
			done = disk.Ops()-before < n
			if done {
				disk.Inject(nil)
				s.ok(err)
			}
			if _, err := l.Append(t.Context(), numbered(end)); err == nil {
				end++
			}
			restarted := disk.Crash()
			_ = s.Close()
			s = newTestStore(t, restarted, "/a", "/b")
			l = s.log("t", 0)
			s.wantNumbers(l, 1, end)
			if left := slices.Concat(s.traces("/a"), s.traces("/b")); slices.ContainsFunc(left, func(name string) bool { return strings.Contains(name, ".") }) {
				t.Fatalf("%v at %d left %q", fault, n, left)
			}
			if err == nil && l.Path() != "/b/t-0" {
				t.Fatalf("%v at %d: the log is back in %s", fault, n, l.Path())
			}
			s.ok(s.Close())
		}
	}
}

func TestADeletionThatCrashesLeavesAllOfATopicOrNone(t *testing.T) {
	for n, done := 1, false; !done; n++ {
		disk := newMemFS()
		s := newTestStore(t, disk, "/a", "/b")
		s.ok(s.CreateTopic(t.Context(), "t", 3))
		for number := range int32(3) {
			s.fill(s.log("t", number), 0, 2)
		}
		disk.CrashAt(n)
		err := s.DeleteTopic(t.Context(), "t")
		done = !disk.Crashed()
		s = newTestStore(t, disk.Crash(), "/a", "/b")
		if len(s.Topics()) > 0 && err != nil {
			for number := range int32(3) {
				s.wantNumbers(s.log("t", number), 0, 2)
			}
		} else if left := slices.Concat(s.traces("/a"), s.traces("/b")); len(left) > 0 {
			t.Fatalf("a crash at %d left %q", n, left)
		}
		s.ok(s.Close())
	}
}
