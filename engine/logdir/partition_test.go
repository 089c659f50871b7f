package logdir

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"reflect"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/engine/internal/vfs"
	"github.com/tierlog/tierlog/engine/record"
)

func TestStateDescribesAStoppedBroker(t *testing.T) {
	b := newBroker(t)
	created := b.now.Add(-time.Second)
	b.checkpoint(cleanerFile, "t 0 10", "t 1 99")
	b.after(time.Hour).checkpoint(epochFile, "0 0", "3 20")
	want := State{
		ClusterID: "the-cluster", TopicID: idA, HighWatermark: 21, CleanedTo: 10,
		Epochs:   []Epoch{{0, 0}, {3, 20}},
		Segments: []SegmentInfo{{0, 70, created}, {10, 70, created}, {20, 70, created}},
	}
	if got := stateOf(t, b.partition()); !reflect.DeepEqual(got, want) {
		t.Fatalf("got  %+v\nwant %+v", got, want)
	}
}

func TestOnlyTheTopicIDAndTheEpochsMakeAnotherHistory(t *testing.T) {
	b := newBroker(t)
	p := b.partition()
	for _, c := range []struct {
		name   string
		change func()
		same   bool
	}{
		{"watermark", func() { b.checkpoint(watermarkFile, "t 0 5") }, true},
		{"election", func() { b.checkpoint(epochFile, "0 0", "1 15") }, false},
		{"epoch begins earlier", func() { b.checkpoint(epochFile, "0 0", "1 14") }, false},
		{"topic made again", func() { b.setID(idB) }, false},
		{"id removed", func() { b.remove(idFile) }, false},
		{"nothing, without an id", func() {}, true},
	} {
		earlier := stateOf(t, p)
		c.change()
		if same, err := p.SameHistory(t.Context(), earlier); same != c.same || err != nil {
			t.Errorf("%s: got %v, %v", c.name, same, err)
		}
	}
}

func TestLiveFollowsTheBrokersLock(t *testing.T) {
	b := newBroker(t)
	p := b.partition()
	stateOf(t, p) // must leave no lock behind, or the broker could not start
	stop := b.start()
	if s := stateOf(t, p); !s.Live || !s.WatermarkTime.Equal(b.now) || s.HighWatermark != 21 {
		t.Errorf("running: %+v", s)
	}
	b.checkpoint(watermarkFile, "t 1 5")
	if s := stateOf(t, p); s.HighWatermark != -1 {
		t.Errorf("no entry: %+v", s)
	}
	b.remove(watermarkFile)
	if s := stateOf(t, p); !s.WatermarkTime.Equal(b.now.Add(-time.Second)) || s.HighWatermark != -1 {
		t.Errorf("no checkpoint: %+v", s)
	}
	stop()
	if s := stateOf(t, p); s.Live || !s.WatermarkTime.IsZero() {
		t.Errorf("killed: %+v", s)
	}
}

func TestARunningBrokersWatermarkCountsOnlyOnceItIsNewerThanTheHistory(t *testing.T) {
	b := newBroker(t)
	b.start()
	p := b.partition()
	for _, c := range []struct {
		name    string
		change  func()
		trusted bool
	}{
		{"nothing", func() {}, true},
		{"trim", func() { b.checkpoint(epochFile, "0 10") }, true},
		{"election", func() { b.checkpoint(epochFile, "0 10", "1 15") }, false},
		{"last epoch begins later", func() { b.checkpoint(epochFile, "0 10", "1 16") }, false},
		{"trim of an earlier epoch", func() { b.checkpoint(epochFile, "0 12", "1 16") }, true},
		{"trim into the last epoch", func() { b.checkpoint(epochFile, "1 20") }, true},
		{"last epoch begins earlier", func() { b.checkpoint(epochFile, "1 18") }, false},
		{"election and trim", func() { b.checkpoint(epochFile, "2 20") }, false},
		{"topic made again", func() { b.setID(idB) }, false},
		{"epochs cleared", func() { b.checkpoint(epochFile) }, false},
		{"id removed", func() { b.remove(idFile); b.checkpoint(epochFile, "0 0") }, false},
		{"topic without an id made again", func() {
			must(t, os.Rename(b.path("t-0"), b.path("t-0.1f-delete")))
			b.roll(0)
			b.checkpoint(epochFile, "0 0")
		}, false},
	} {
		b.after(time.Second)
		c.change()
		if got := stateOf(t, p).HighWatermark; (got == 21) != c.trusted {
			t.Errorf("%s: watermark %d", c.name, got)
		}
		b.after(100*time.Millisecond).checkpoint(watermarkFile, "t 0 21")
		if got := stateOf(t, p).HighWatermark; (got == 21) != c.trusted {
			t.Errorf("%s, within the margin: watermark %d", c.name, got)
		}
		b.after(time.Second).checkpoint(watermarkFile, "t 0 21")
		if got := stateOf(t, p).HighWatermark; got != 21 {
			t.Errorf("%s, then a checkpoint: watermark %d", c.name, got)
		}
	}
	b.after(time.Second).checkpoint(epochFile, "0 1")
	if got := stateOf(t, b.partition()).HighWatermark; got != -1 {
		t.Errorf("on first sight a trim cannot be told from an election: watermark %d", got)
	}
}

func TestLogStartIgnoresTheEntryOfAnEarlierTopic(t *testing.T) {
	for name, c := range map[string]struct {
		change func(b *broker)
		want   int64
	}{
		"records deleted":         {func(b *broker) { b.checkpoint(epochFile, "0 5") }, 5},
		"then retention":          {func(b *broker) { b.checkpoint(epochFile, "0 10"); b.remove(logName(0)) }, 10},
		"made again":              {func(b *broker) { b.after(time.Second).setID(idB) }, 0},
		"made again, then copied": {func(*broker) {}, 0},
		"no epochs":               {func(b *broker) { b.remove(epochFile) }, 5},
		"no epochs, made again":   {func(b *broker) { b.remove(epochFile); b.after(time.Second).setID(idB) }, 0},
	} {
		b := newBroker(t)
		b.checkpoint(logStartFile, "t 0 5")
		c.change(b)
		if got := stateOf(t, b.partition()).LogStart; got != c.want {
			t.Errorf("%s: log start %d, want %d", name, got, c.want)
		}
	}
}

func TestAHoleInOneListingIsNotBelieved(t *testing.T) {
	for _, torn := range []int{1, 2} {
		p, calls := newBroker(t).partition(), 0
		p.readDir = func(path string) ([]string, error) {
			names, err := vfs.OS.List(path)
			calls++
			if calls == torn {
				names = slices.DeleteFunc(names, func(name string) bool { return "t-0/"+name == logName(10) })
			}
			return names, err
		}
		if got := bases(stateOf(t, p)); !slices.Equal(got, []int64{0, 10, 20}) {
			t.Errorf("listing %d torn: %v", torn, got)
		}
	}
}

func TestAChangeInMidLookGivesAConsistentState(t *testing.T) {
	for name, c := range map[string]struct {
		change func(b *broker)
		ok     func(State) bool
	}{
		"the watermark is older than the listing": {
			func(b *broker) { b.roll(30); b.checkpoint(watermarkFile, "t 0 31") },
			func(s State) bool { return s.HighWatermark == 21 && len(s.Segments) == 3 }},
		"the cleaner's checkpoint is newer": {
			func(b *broker) { b.checkpoint(cleanerFile, "t 0 20") },
			func(s State) bool { return s.CleanedTo == 20 }},
		"retention": {
			func(b *broker) { b.remove(logName(0)) },
			func(s State) bool { return s.LogStart == 10 && len(s.Segments) == 2 }},
		"election": {
			func(b *broker) { b.checkpoint(epochFile, "0 0", "1 20") },
			func(s State) bool { return len(s.Epochs) == 2 }},
		"topic made again": {
			func(b *broker) { b.setID(idB) },
			func(s State) bool { return s.TopicID == idB }},
		"broker starts": {
			func(b *broker) { b.start() },
			func(s State) bool { return s.Live }},
	} {
		b := newBroker(t)
		p := b.partition()
		afterListing(p, 2, func() { c.change(b) })
		if s := stateOf(t, p); !c.ok(s) {
			t.Errorf("%s: %+v", name, s)
		}
	}
}

func TestTheCleanersFilesShowThatItIsAtWork(t *testing.T) {
	for name, want := range map[string]bool{
		logName(10) + ".cleaned":              true,
		"t-0/00000000000000000010.index.swap": true,
		logName(10) + ".deleted":              true,
		logName(5) + ".deleted":               false,
		"t-0/00000000000000000015.snapshot":   false,
		"t-0/15.log":                          false,
	} {
		b := newBroker(t)
		b.write(name, "")
		p := b.partition()
		afterListing(p, 1, func() { b.remove(name) })
		if s := stateOf(t, p); s.Cleaning != want || !slices.Equal(bases(s), []int64{0, 10, 20}) {
			t.Errorf("%s: %+v", name, s)
		}
	}
}

func TestASwapIsWaitedForAndThenNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBroker(t)
		swap := b.path(logName(10) + ".swap")
		must(t, os.Rename(b.path(logName(10)), swap))
		p := b.partition()
		_, err := p.State(t.Context())
		if wantError(t, err, swap); !errors.Is(err, ErrChanged) {
			t.Error(err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		if _, err := p.State(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Error(err)
		}
		afterListing(p, 3, func() { must(t, os.Rename(swap, b.path(logName(10)))) })
		if got := bases(stateOf(t, p)); !slices.Equal(got, []int64{0, 10, 20}) {
			t.Error(got)
		}
	})
}

func TestAMissingTopicIDIsAwaitedOnlyWhileARunningBrokersLogIsEmpty(t *testing.T) {
	b := newBroker(t)
	b.remove(idFile, logName(10), logName(20))
	p := b.partition()
	stop := b.start()
	if s := stateOf(t, p); s.TopicID != NoTopicID {
		t.Errorf("with records: %+v", s)
	}
	for _, size := range []int{4096, 0} {
		b.write(logName(0), string(make([]byte, size)))
		if _, err := p.State(t.Context()); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%d zeros: %v", size, err)
		}
	}
	stop()
	if s := stateOf(t, p); s.TopicID != NoTopicID {
		t.Errorf("stopped: %+v", s)
	}
}

func TestDamagedFilesAreNamedWithTheirLine(t *testing.T) {
	for file, content := range map[string]string{
		watermarkFile: "0\n2\nt 0 21\n",
		logStartFile:  "\n1\n0\n",
		cleanerFile:   "0\nmany\n",
		epochFile:     "0\n1\n",
		idFile:        "version: 0\ntopic_id: ../../../../../../../x",
	} {
		b := newBroker(t)
		p := b.partition()
		stateOf(t, p)
		b.write(file, content)
		for range 2 {
			_, err := p.State(t.Context())
			if wantError(t, err, b.path(file), "line 2"); !errors.Is(err, record.ErrCorrupt) {
				t.Error(err)
			}
		}
	}
}

func TestADeletedReplicaOrSegmentDoesNotExist(t *testing.T) {
	b := newBroker(t)
	p := b.partition()
	if _, err := p.OpenSegment(t.Context(), 5); !errors.Is(err, fs.ErrNotExist) {
		t.Error(err)
	}
	afterListing(p, 2, func() { must(t, os.Rename(b.path("t-0"), b.path("t-0.1f-delete"))) })
	if _, err := p.State(t.Context()); !errors.Is(err, fs.ErrNotExist) {
		t.Error(err)
	}
}

func TestACheckpointIsParsedOnceForEachVersion(t *testing.T) {
	b := newBroker(t)
	b.write("t-1/00000000000000000000.log", "")
	partitions := list(t, b.dir)
	file, parses := partitions[0].dir.watermarks, 0
	parse := file.parse
	file.parse = func(data []byte) (offsets, error) { parses++; return parse(data) }
	stateOf(t, partitions[0])
	stateOf(t, partitions[1])
	b.checkpoint(watermarkFile, "t 0 22") // of the same size and time
	stateOf(t, partitions[1])
	if got := stateOf(t, partitions[0]).HighWatermark; got != 22 || parses != 2 {
		t.Fatalf("watermark %d after %d parses", got, parses)
	}
}

func TestOnlyAStoppedBrokersReplicaMayHaveNoSegment(t *testing.T) {
	b := newBroker(t)
	b.remove(logName(0), logName(10), logName(20))
	p := b.partition()
	if s := stateOf(t, p); len(s.Segments) != 0 {
		t.Errorf("stopped: %+v", s)
	}
	b.start()
	afterListing(p, 2, func() { b.roll(500) })
	if got := bases(stateOf(t, p)); !slices.Equal(got, []int64{500}) {
		t.Errorf("running: %v", got)
	}
}
