package replay_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
)

func (r *rig) snapshot(partitions int32) {
	state, err := r.logs[0].State(r.Context())
	r.ok(err)
	r.ok(r.writer.SaveSnapshot(r.Context(), tier.Snapshot{Time: time.Now(), Topic: "t", TopicID: state.TopicID, Partitions: partitions}))
}

// elect replaces partition 0's records from offset on with n of a new leader.
func (r *rig) elect(offset int64, n int) {
	log := r.logs[0]
	next := log.Epoch() + 1
	r.ok(log.Truncate(r.Context(), offset))
	r.ok(log.BeginEpoch(r.Context(), next))
	r.write(0, 0, n)
	r.offload()
	time.Sleep(2 * lookupAge)
}

func TestAPartitionThatWasNeverArchivedIsListedAndIsAGap(t *testing.T) {
	for _, skip := range []bool{false, true} {
		var logged bytes.Buffer
		withRig(t, 3, Options{SkipGaps: skip, Logger: slog.New(slog.NewTextHandler(&logged, nil))}, func(r *rig) {
			for n := range r.logs {
				r.write(n, 0, 1)
			}
			all := r.logs
			r.logs = all[:2]
			r.offload()
			r.snapshot(3)
			listed, err := r.topics.List(r.Context())
			topic, lookupErr := r.topics.Lookup(r.Context(), "t")
			if r.ok(errors.Join(err, lookupErr)); topic.Partitions != 3 || listed[0] != topic {
				r.Errorf("looked up %+v, and listed %+v", topic, listed)
			}
			if offset := r.seek(2, -2); offset != 0 {
				r.Errorf("the earliest offset is %d", offset)
			}
			got := r.fetch(1<<20, 0, 0, 0)
			if len(got[0].offsets) != 1 || len(got[1].offsets) != 1 || errors.Is(got[2].err, kerr.CorruptMessage) == skip || r.gaps.Load() != 1 {
				r.Errorf("skip %v: %+v, and %d gaps counted", skip, got, r.gaps.Load())
			}

			r.down.Store(true)
			time.Sleep(time.Minute)
			if topic, err := r.topics.Lookup(r.Context(), "t"); topic.Partitions != 3 || err != nil {
				r.Errorf("with the store down: %+v, %v", topic, err)
			}
			r.down.Store(false)
			r.logs = all
			r.offload()
			time.Sleep(2 * lookupAge)
			if g := r.fetch(1<<20, 1, 1, 0)[2]; len(g.offsets) != 1 || g.err != nil {
				r.Errorf("once it is archived: %+v", g)
			}
		})
		if !strings.Contains(logged.String(), "partitions [2] were never archived") {
			t.Errorf("the log says:\n%s", logged.String())
		}
	}
}

func TestAConsumerPastAForkMeetsAGap(t *testing.T) {
	for _, test := range []struct {
		fork       int64
		newRecords int
		skip       bool
		want       string
		wantErr    error
		gaps       bool
	}{
		{fork: 10, newRecords: 2, want: "[10 11]"},
		{fork: 8, newRecords: 4, want: "[]", wantErr: kerr.CorruptMessage, gaps: true},
		{fork: 8, newRecords: 1, want: "[]", wantErr: kerr.CorruptMessage, gaps: true},
		{fork: 8, newRecords: 4, skip: true, want: "[10 11]", gaps: true},
	} {
		withRig(t, 1, Options{SkipGaps: test.skip}, func(r *rig) {
			r.write(0, 0, 10)
			r.offload()
			r.fetch(1<<20, 0)
			r.elect(test.fork, test.newRecords)
			if got, err := r.drain(10); fmt.Sprint(got) != test.want || !errors.Is(err, test.wantErr) || (r.gaps.Load() > 0) != test.gaps {
				r.Errorf("%+v: got %v, %v, and %d gaps counted", test, got, err, r.gaps.Load())
			}
			if got, err := r.drain(test.fork); len(got) != test.newRecords || err != nil {
				r.Errorf("%+v: from the fork: %v, %v", test, got, err)
			}
		})
	}
}

func TestATopicCreatedAgainIsServedFromTheBrokerBeforeItIsArchived(t *testing.T) {
	dir := t.TempDir()
	dirs, err := logdir.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	withRig(t, 1, Options{Dirs: dirs}, func(r *rig) {
		r.write(0, 0, 5)
		r.offload()
		successor, err := engine.Open(r.Context(), dir, "t", 0, engine.Options{TopicID: newID})
		r.ok(err)
		r.logs[0] = successor
		r.write(0, 0, 2)
		r.ok(successor.Close())
		if topic, err := r.topics.Lookup(r.Context(), "t"); topic.ID != newID || err != nil {
			r.Errorf("looked up %+v, %v", topic, err)
		}
		if offsets, err := r.drain(0); len(offsets) != 2 || err != nil {
			r.Errorf("read %v, %v", offsets, err)
		}
	})
}

func TestASeekByTimeStopsAtTheGapThatItMayFallIn(t *testing.T) {
	withRig(t, 1, Options{}, func(r *rig) {
		// Offset n is stamped 1000 + 10n, and 3 to 6 are lost.
		for n := range int64(10) {
			_, err := r.logs[0].Append(r.Context(), record.Record{Timestamp: 1000 + 10*n})
			r.ok(err)
			if n == 2 {
				r.offload()
			}
		}
		r.ok(r.logs[0].DeleteBefore(r.Context(), 7))
		r.offload()
		for timestamp, want := range map[int64]int64{1020: 2, 1021: 3, 1050: 3, 1070: 3, 1071: 8, 1091: -1} {
			if got := r.seek(0, timestamp); got != want {
				r.Errorf("a seek to %d found offset %d, want %d", timestamp, got, want)
			}
		}
	})
}

func TestNothingIsSentFromTheBoundOnAndAGapBeforeItIsSkippedToIt(t *testing.T) {
	withRig(t, 1, Options{SkipGaps: true}, func(r *rig) {
		r.write(0, 0, 4)
		r.offload()
		r.write(0, 0, 6)
		r.ok(r.logs[0].DeleteBefore(r.Context(), 7))
		r.offload()
		for _, step := range []struct {
			from, below int64
			want        string
		}{{0, 2, "[0 1] false"}, {2, 6, "[2 3] false"}, {4, 6, "[] true"}, {4, 7, "[] true"}, {4, 9, "[7 8] false"}} {
			r.below = step.below
			if g := r.fetch(1<<20, step.from)[0]; fmt.Sprint(g.offsets, g.exhausted) != step.want || g.err != nil {
				r.Errorf("%+v: got %+v", step, g)
			}
		}
	})
}
