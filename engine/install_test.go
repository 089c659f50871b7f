package engine

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/tierlog/tierlog/engine/internal/checkpoint"
	"github.com/tierlog/tierlog/engine/internal/segment"
	"github.com/tierlog/tierlog/engine/internal/vfs"
	"github.com/tierlog/tierlog/engine/record"
)

const installedID = "c3ludGhldGljLXRvcGljLQ"

// installBench is a disk on which t-0 is to get offsets 100, 101, 110, 111, 120
// and 121, a segment for each pair, and to start at 101.
type installBench struct {
	*testing.T
	disk *memFS
}

func (b installBench) ok(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func (b installBench) options() Options {
	return Options{fs: b.disk, TopicID: installedID, SegmentBytes: 100}
}

func (b installBench) open() *Log {
	l, err := Open(b.Context(), "/d", "t", 0, b.options())
	b.ok(err)
	return l
}

func (b installBench) install(label string) error {
	ctx := b.Context()
	return Install(ctx, "/d", "t", 0, label, b.options(), func(l *Log) error {
		var data []byte
		for _, base := range []int64{100, 110, 120} {
			var err error
			data, err = record.AppendBatch(data, []record.Record{{Timestamp: 1}, {Timestamp: 2}}, record.BatchOptions{BaseOffset: base})
			b.ok(err)
		}
		return errors.Join(l.Reset(ctx, 100, nil), l.AppendAsFollower(ctx, data), l.DeleteBefore(ctx, 101))
	})
}

// files leaves out what lies beside the partition.
func (b installBench) files() string {
	var all strings.Builder
	names, _ := b.disk.List("/d/t-0")
	for _, name := range names {
		data, err := vfs.ReadFile(b.disk, "/d/t-0/"+name)
		b.ok(err)
		fmt.Fprintf(&all, "%s %q\n", name, data)
	}
	return all.String()
}

func (b installBench) checkpointOffsets() checkpointOffsets {
	m, err := (&logDir{fs: b.disk, path: "/d"}).read(checkpoint.TopicPartition{Topic: "t"})
	b.ok(err)
	return m
}

func (b installBench) holds(want ...int64) {
	b.Helper()
	l := b.open()
	defer l.Close()
	var got []int64
	for r, err := range record.Records(b.Context(), l, want[0], record.ReadOptions{}) {
		b.ok(err)
		got = append(got, r.Offset)
	}
	if r := l.Recovery(); !slices.Equal(got, want) || l.start != want[0] || len(r.Missing)+len(r.Rebuilt) > 0 {
		b.Fatalf("offsets %v from %d, want %v; recovery %+v", got, l.start, want, r)
	}
}

func TestAnInstallLeavesWhatABrokerExpects(t *testing.T) {
	b := installBench{t, newMemFS()}
	b.ok(b.install("plan"))
	for name, want := range map[string]string{
		checkpoint.EpochFile:                    "0\n1\n0 101\n",
		segment.FileName(122, segment.Log):      "",
		segment.FileName(122, segment.Snapshot): "\x00\x01\x48\x67\x4b\xc7\x00\x00\x00\x00",
	} {
		if got, err := vfs.ReadFile(b.disk, "/d/t-0/"+name); err != nil || string(got) != want {
			t.Errorf("%s holds %q (%v), want %q", name, got, err, want)
		}
	}
	b.holds(101, 110, 111, 120, 121)
}

func TestAFaultAtAnyFileOperationLeavesAnInstallUndoneOrWhole(t *testing.T) {
	whole := installBench{t, newMemFS()}
	whole.ok(whole.install("plan"))
	removable := regexp.MustCompile(`^t-0(\.[0-9a-f]{32}-delete)?$`)
	for _, exists := range []bool{true, false} {
		for _, fault := range []error{errCrashed, syscall.ENOSPC} {
			for n, reached := 1, true; reached; n++ {
				b := installBench{t, newMemFS()}
				b.ok(vfs.MkdirAll(b.disk, "/d"))
				if exists {
					b.ok(b.open().Close())
				}
				stale := checkpointOffsets{900, 900, 500, 700}
				b.ok((&logDir{fs: b.disk, path: "/d"}).write(map[checkpoint.TopicPartition]checkpointOffsets{{Topic: "t"}: stale}))
				before, ops := b.files(), b.disk.Ops()
				b.disk.FailAt(n, fault)
				err := b.install("plan")
				reached = b.disk.Ops()-ops >= n
				b.disk.Inject(nil)
				disks := []*memFS{b.disk}
				if b.disk.Crashed() || !reached {
					disks = []*memFS{b.disk.Crash(), b.disk.CrashTorn(rand.New(rand.NewPCG(uint64(n), 0)))}
				}
				for _, b.disk = range disks {
					complete := b.files() == whole.files()
					if complete && slices.Max(new(b.checkpointOffsets())[:]) > 122 || !complete && (err == nil || b.files() != before) {
						t.Fatalf("%v at operation %d gave %v, and left %v and\n%s", fault, n, err, b.checkpointOffsets(), b.files())
					}
					if i := slices.IndexFunc(b.directories(), func(name string) bool { return !removable.MatchString(name) }); i >= 0 {
						t.Fatalf("a broker would refuse %s", b.directories()[i])
					}
					b.ok(b.install("plan"))
					if b.files() != whole.files() || b.checkpointOffsets() != (checkpointOffsets{122, 122, 101, 0}) || len(b.directories()) != 1 {
						t.Fatalf("after %v at operation %d, a second run left %v, %v and\n%s", fault, n, b.directories(), b.checkpointOffsets(), b.files())
					}
				}
			}
		}
	}
}

func (b installBench) directories() []string {
	names, err := b.disk.List("/d")
	b.ok(err)
	return slices.DeleteFunc(names, func(name string) bool { _, err := b.disk.List("/d/" + name); return err != nil })
}

func TestASecondInstallKeepsWhatWasAppendedSince(t *testing.T) {
	b := installBench{t, newMemFS()}
	b.ok(b.install("plan"))
	l := b.open()
	_, err := l.Append(t.Context(), record.Record{})
	b.ok(errors.Join(err, l.DeleteBefore(t.Context(), 120), l.Close()))
	b.ok(b.install("plan"))
	if m := b.checkpointOffsets(); m != (checkpointOffsets{123, 123, 120, 0}) {
		t.Errorf("checkpoints %v", m)
	}
	b.holds(120, 121, 122)
}

func TestAnInstallRefillsAReplicaThatAnEmptyLeaderTruncated(t *testing.T) {
	b := installBench{t, newMemFS()}
	b.ok(b.install("plan"))
	l := b.open()
	b.ok(errors.Join(l.Reset(t.Context(), 0, nil), l.Close()))
	b.ok(b.install("plan"))
	b.holds(101, 110, 111, 120, 121)
}

func TestAnInstallReplacesNothingOfValue(t *testing.T) {
	ctx := context.Background()
	for name, prepare := range map[string]func(installBench){
		"records": func(b installBench) {
			l := b.open()
			_, err := l.Append(ctx, record.Record{})
			b.ok(errors.Join(err, l.Close()))
		},
		"spent offsets": func(b installBench) { l := b.open(); b.ok(errors.Join(l.Reset(ctx, 7, nil), l.Close())) },
		"another plan":  func(b installBench) { b.ok(b.install("other")) },
		"an open log":   func(b installBench) { l := b.open(); b.Cleanup(func() { l.Close() }) },
		"another topic id": func(b installBench) {
			l, err := Open(ctx, "/d", "t", 0, Options{fs: b.disk})
			b.ok(err)
			b.ok(l.Close())
		},
	} {
		b := installBench{t, newMemFS()}
		prepare(b)
		before := b.files()
		if err := b.install("plan"); err == nil || b.files() != before {
			t.Errorf("%s: got %v, and\n%s", name, err, b.files())
		}
	}
}
