package logdir

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

const deletedDir = "t-0.0123456789abcdef0123456789abcdef-delete"

func (b *broker) dirs() *Dirs {
	dirs, err := Open(b.dir)
	must(b.t, err)
	return dirs
}

func (b *broker) deleteReplica() { must(b.t, os.Rename(b.path("t-0"), b.path(deletedDir))) }

func wantDeletedWatermark(t *testing.T, dirs *Dirs, want int64) {
	t.Helper()
	deleted, err := dirs.Deleted(t.Context())
	must(t, err)
	if len(deleted) != 1 {
		t.Fatalf("%d deleted replicas, want 1", len(deleted))
	}
	topic, _ := deleted[0].Name()
	if state := stateOf(t, deleted[0]); topic != "t" || !state.Deleted || state.TopicID != idA || state.HighWatermark != want {
		t.Errorf("topic %q is %+v, want a high watermark of %d", topic, state, want)
	}
}

func TestADeletedReplicaKeepsTheWatermarkSeenUnderItsTopicID(t *testing.T) {
	b := newBroker(t)
	b.start()
	watching := b.dirs()
	watching.NoteWatermarks(t.Context())
	b.deleteReplica()
	wantDeletedWatermark(t, b.dirs(), 21) // the checkpoint still has it

	b.after(time.Second).setID(idB)
	b.roll(0)
	b.after(time.Second).checkpoint(watermarkFile, "t 0 500")
	watching.NoteWatermarks(t.Context())
	wantDeletedWatermark(t, watching, 21)
	wantDeletedWatermark(t, b.dirs(), -1)
}

func TestAnElectionAfterTheWatermarkWasSeenLimitsIt(t *testing.T) {
	b := newBroker(t)
	b.start()
	dirs := b.dirs()
	dirs.NoteWatermarks(t.Context())
	b.after(time.Second).checkpoint(epochFile, "0 0", "1 10")
	b.deleteReplica()
	wantDeletedWatermark(t, dirs, 10)
}

func TestAStoppedBrokersDeletedReplicasAreListedOnlyIfTheyWereSeen(t *testing.T) {
	b := newBroker(t)
	watching := b.dirs()
	watching.NoteWatermarks(t.Context())
	b.deleteReplica()
	wantDeletedWatermark(t, watching, 21)
	if deleted, err := b.dirs().Deleted(t.Context()); err != nil || len(deleted) > 0 {
		t.Errorf("got %v, %v", deleted, err)
	}
}

func TestAStrayReplicaIsListedOnlyIfItWasSeen(t *testing.T) {
	b := newBroker(t)
	b.start()
	watching := b.dirs()
	watching.NoteWatermarks(t.Context())
	must(t, os.Rename(b.path("t-0"), b.path(strings.Replace(deletedDir, "-delete", "-stray", 1))))
	wantDeletedWatermark(t, watching, 21)
	if deleted, err := b.dirs().Deleted(t.Context()); err != nil || len(deleted) > 0 {
		t.Errorf("got %v, %v", deleted, err)
	}
}

func TestATopicNameThatWasCutShortIsNeverGuessed(t *testing.T) {
	b := newBroker(t)
	b.start()
	watching := b.dirs()
	watching.NoteWatermarks(t.Context())
	must(t, os.Rename(b.path("t-0"), b.path(strings.Repeat("x", 255-len(deletedDir))+deletedDir)))
	wantDeletedWatermark(t, watching, 21)
	_, err := b.dirs().Deleted(t.Context())
	wantError(t, err, "cut short")
}

func TestDeletedSegmentsStayReadableOnceOpened(t *testing.T) {
	b := newBroker(t)
	for _, base := range []int64{0, 10} {
		must(t, os.Rename(b.path(logName(base)), b.path(logName(base)+".deleted")))
	}
	segments, err := b.partition().OpenDeletedSegments(t.Context())
	must(t, err)
	b.remove(logName(10) + ".deleted")
	if got := slices.Sorted(maps.Keys(segments)); !slices.Equal(got, []int64{0, 10}) {
		t.Fatalf("opened %v", got)
	}
	content := make([]byte, segments[10].Size())
	_, err = segments[10].ReadAt(content, 0)
	must(t, err)
	if !slices.Equal(content, batchAt(t, 10, []byte("hi"))) {
		t.Errorf("read %x", content)
	}
	for _, s := range segments {
		must(t, s.Close())
	}
}
