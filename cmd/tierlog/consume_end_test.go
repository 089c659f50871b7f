package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/internal/consume"
	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/filesystem"
)

// rolledBack is an archive whose orders-0 holds a to e, with the manifest that knew a to c.
type rolledBack struct {
	replacement
	// unnamed is the path of the object with d and e.
	unnamed string
	// putBackNewest undoes the mistake.
	putBackNewest func()
}

func newRolledBack(t *testing.T) rolledBack {
	r, lost := replacement{t, t.TempDir(), t.TempDir()}, t.TempDir()
	r.write(lost, "orders", 0, "", "a", "b", "c")
	r.says(exit.Done, "", "offload", "--archive", r.archive, "--log-dir", lost)
	manifest := glob(t, r.archive, "topics/orders/*/0/manifest.json")[0]
	older := readFile(t, manifest)
	r.write(lost, "orders", 0, "", "d", "e")
	r.says(exit.Done, "", "offload", "--archive", r.archive, "--log-dir", lost)
	newest := readFile(t, manifest)
	writeFile(t, manifest, older)
	return rolledBack{r, glob(t, r.archive, "topics/orders/*/0/*.log")[1], func() { writeFile(t, manifest, newest) }}
}

func (r result) saysNothing() {
	r.t.Helper()
	if r.stderr != "" {
		r.t.Errorf("stderr has %q", r.stderr)
	}
}

func TestConsumeNamesAnObjectPastTheManifestsEnd(t *testing.T) {
	r := newRolledBack(t)
	consume := func(want exit.Status, args string) result {
		t.Helper()
		return tierlog(t, want, append([]string{"consume", "-t", "orders", "--archive", r.archive}, strings.Fields(args)...)...)
	}
	words := []string{"orders-0: offsets from 3 on", filepath.Base(r.unnamed), "tierlog repair"}
	consume(exit.Partial, "").printsExactly("a\nb\nc\n").says(words...)
	consume(exit.Partial, "-c 4").says(words...)
	consume(exit.Done, "-c 3").saysNothing()
	r.putBackNewest()
	consume(exit.Done, "").printsExactly("a\nb\nc\nd\ne\n").saysNothing()
}

func TestConsumeNeedsNoRightToListButSaysWhatItCouldNotCheck(t *testing.T) {
	store, err := filesystem.New(newRolledBack(t).archive)
	must(t, err)
	for failure, wantPartial := range map[error]bool{bucket.ErrDenied: false, errors.New("503"): true} {
		archive, err := tier.Open(t.Context(), intercept.Bucket(store, func(_ context.Context, call intercept.Call, do func() error) error {
			if call.Op == intercept.List {
				return failure
			}
			return do()
		}), tier.Options{})
		must(t, err)
		defer archive.Close()
		var stderr strings.Builder
		consumer, err := consume.Open(t.Context(), consume.Options{Archive: archive, Topic: "orders", Partition: new(int32), Out: io.Discard, Warn: (&app{stderr: &stderr}).say})
		must(t, err)
		partial, err := consumer.Print(t.Context())
		if err != nil || partial != wantPartial || !strings.Contains(stderr.String(), "cannot check") {
			t.Errorf("%v: partial is %v, after %q and %v", failure, partial, stderr.String(), err)
		}
	}
}

func TestASeekByTimeMeetsTheGapThatItFallsIn(t *testing.T) {
	s := newSite(t)
	from, to := s.segmentBase("orders-0", 1), s.segmentBase("orders-0", 2)
	seekTo := func(offset int64) string {
		r := testenv.ParseRecords(t, s.kafkaRead("orders-0", "read_committed", offset, offset+1))[0]
		return fmt.Sprint("consume -t orders -p 0 --format json --time ", r.Timestamp)
	}
	inside, behind := seekTo((from+to)/2), seekTo(to+50)
	must(t, os.Remove(glob(t, s.broker, "orders-0", "*.log")[1]))
	s.offload(exit.Partial, "--topics orders")
	for _, source := range []string{"", " --log-dir " + s.broker} {
		s.run(exit.Partial, inside+source+" -c 1").says("gap", fmt.Sprintf("%d-%d", from, to-1)).printsExactly(s.kafkaRead("orders-0", "read_committed", to, to+1))
		s.run(exit.Done, behind+source+" -c 1").saysNothing()
	}
}

func TestConsumeNamesTheOpenTransactionThatItStopsAt(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics transactions")
	words := []string{"transactions-0: stopped at a transaction that is open since offset 1139", "104 offsets", "--isolation read_uncommitted"}
	s.run(exit.Done, "consume -t transactions").says(words...)
	s.run(exit.Done, "consume -t transactions -o 1240").printsExactly("").says("since offset 1139", "3 offsets")
	s.run(exit.Done, "consume -t transactions -c 1").saysNothing()
	s.run(exit.Done, "consume -t transactions --isolation read_uncommitted").saysNothing()
}
