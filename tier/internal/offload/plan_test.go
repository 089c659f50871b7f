package offload

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// replicaAt has segments of 100 offsets, all of leader epoch 0, with the last one active.
func replicaAt(logStart, highWatermark int64) logdir.State {
	state := logdir.State{LogStart: logStart, HighWatermark: highWatermark, Epochs: []logdir.Epoch{{StartOffset: logStart}}}
	for base := logStart; base <= max(highWatermark, logStart); base += 100 {
		state.Segments = append(state.Segments, logdir.SegmentInfo{BaseOffset: base, Size: 1000})
	}
	return state
}

func archivedUpTo(end int64, gaps ...manifest.Gap) *manifestSummary {
	return &manifestSummary{end: end, gaps: gaps, epochs: []manifest.Epoch{{}}}
}

func TestThePlansNextStep(t *testing.T) {
	electedAt := func(offset int64, state logdir.State) logdir.State {
		state.Epochs = append(state.Epochs, logdir.Epoch{Epoch: 1, StartOffset: offset})
		return state
	}
	afterElection := &manifestSummary{end: 900, epochs: []manifest.Epoch{{}, {Epoch: 1, Start: 800}}}
	gap := manifest.Gap{From: 100, To: 300}
	for name, c := range map[string]struct {
		archived         *manifestSummary
		replica          logdir.State
		fillFrom, target int64
		want             step
		waits            bool
	}{
		"caught up":                           {archivedUpTo(200), replicaAt(0, 250), 0, 200, step{}, false},
		"a segment has rolled":                {archivedUpTo(100), replicaAt(0, 250), 0, 200, step{action: extend, from: 100, to: 200}, false},
		"only up to the high watermark":       {archivedUpTo(100), replicaAt(0, 150), 0, 200, step{action: extend, from: 100, to: 150}, false},
		"the rest is not committed":           {archivedUpTo(150), replicaAt(0, 150), 0, 200, step{}, true},
		"no high watermark":                   {archivedUpTo(100), replicaAt(0, -1), 0, 200, step{}, true},
		"retention came first":                {archivedUpTo(100), replicaAt(300, 450), 0, 400, step{action: recordGap, from: 100, to: 300}, false},
		"a gap comes before new records":      {archivedUpTo(400, gap), replicaAt(200, 650), 0, 600, step{action: fill, from: 200, to: 300}, false},
		"a gap that was tried":                {archivedUpTo(400, gap), replicaAt(200, 650), 300, 600, step{action: extend, from: 400, to: 600}, false},
		"a gap that the replica lacks too":    {archivedUpTo(400, gap), replicaAt(300, 450), 0, 400, step{}, false},
		"an unclean election":                 {archivedUpTo(1000), electedAt(800, replicaAt(0, 1200)), 0, 1200, step{action: supersede, from: 800}, false},
		"a clean election":                    {archivedUpTo(800), electedAt(800, replicaAt(0, 1200)), 0, 1200, step{action: extend, from: 800, to: 1200}, false},
		"the loser of an election comes back": {afterElection, replicaAt(0, 1000), 0, 1000, step{}, true},
		"a history that was removed":          {&manifestSummary{removed: true}, replicaAt(0, 250), 0, 200, step{}, true},
	} {
		got, err := plan(c.archived, c.replica, c.fillFrom, c.target)
		waits := got.waiting != ""
		got.waiting = ""
		if got != c.want || waits != c.waits || err != nil {
			t.Errorf("%s: got %+v, waiting %t, %v; want %+v, waiting %t", name, got, waits, err, c.want, c.waits)
		}
	}
}

func TestThePlanRefusesAPartitionThatAnotherWriterOwns(t *testing.T) {
	if _, err := plan(&manifestSummary{owner: "another"}, replicaAt(0, 250), 0, 200); !errors.Is(err, ErrFenced) {
		t.Errorf("got %v", err)
	}
}

func TestWhenTheActiveSegmentIsDue(t *testing.T) {
	now := time.Unix(1_800_000_000, 0)
	maxLag := Options{Active: true, MaxLag: 15 * time.Minute}
	for name, c := range map[string]struct {
		opts            Options
		waited          time.Duration
		urgent, deleted bool
		want            int64
	}{
		"rolled segments only":      {Options{}, time.Hour, true, false, 200},
		"within the lag":            {maxLag, 14 * time.Minute, false, false, 200},
		"at the lag":                {maxLag, 15 * time.Minute, false, false, 250},
		"retention could take it":   {maxLag, 0, true, false, 250},
		"the broker is deleting it": {Options{}, 0, false, true, 250},
	} {
		p := position{archivedUpTo(200), replicaAt(0, 250), now.Add(-c.waited)}
		p.state.Deleted = c.deleted
		if got := p.target(c.opts, c.urgent, now); got != c.want {
			t.Errorf("%s: records below %d are due, want %d", name, got, c.want)
		}
	}
}

func TestPartitionsGoInTheOrderOfTheirRisk(t *testing.T) {
	priorityOf := func(archivedEnd, logStart int64, urgent bool) priority {
		p := position{archived: archivedUpTo(archivedEnd), state: replicaAt(logStart, 950)}
		for i, s := range p.state.Segments {
			p.state.Segments[i].ModTime = time.Unix(s.BaseOffset, 0)
		}
		return p.priority(urgent)
	}
	want := []priority{
		priorityOf(100, 200, false), // retention has already taken records
		priorityOf(900, 200, true),  // it could soon take the active segment
		priorityOf(200, 200, false), // it is at work, and takes the unarchived segment next
		priorityOf(0, 0, false),     // it has not begun
		priorityOf(800, 200, false), // six archived segments go first
	}
	got := slices.Clone(want)
	slices.Reverse(got)
	slices.SortStableFunc(got, priority.compare)
	if !slices.Equal(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
