package tier_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

const manifestOfT = "topics/t/" + testTopicID + "/0/manifest.json"

// readWhile reads r from offset 0 as a consumer does, and calls each change once
// it has read that offset. It describes what it read as runs does, and how it failed.
func readWhile(t *testing.T, r record.Reader, opts record.ReadOptions, changes map[int64]func()) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var out []string
	first, next, epoch := int64(0), int64(-1), ""
	for rec, err := range record.Records(ctx, r, 0, opts) {
		switch _, isGap := errors.AsType[*record.GapError](err); {
		case isGap:
			out = append(out, "gap")
			continue
		case errors.Is(err, record.ErrOutOfRange):
			return strings.Join(append(out, "out of range"), " ")
		case errors.Is(err, context.DeadlineExceeded):
			return strings.Join(out, " ")
		}
		must(t, err)
		_, e, _ := strings.Cut(string(rec.Value), "@")
		if rec.Offset != next || e != epoch {
			out, first, epoch = append(out, ""), rec.Offset, e
		}
		out[len(out)-1], next = fmt.Sprintf("%d-%d@%s", first, rec.Offset, epoch), rec.Offset+1
		if change := changes[rec.Offset]; change != nil {
			change()
		}
	}
	return strings.Join(out, " ")
}

// joinedRig is an archive of offsets 0 to 99, and a replica that has 50 to 99.
type joinedRig struct {
	*testing.T
	store    bucket.Bucket
	replica  *replica
	archived *tier.Partition
	joined   record.Reader
	// early is the manifest as it was when the archive ended at 30.
	early []byte
}

func withJoinedRig(t *testing.T, test func(*joinedRig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &joinedRig{T: t, store: buckettest.NewMemory(), replica: newReplica().fill(3)}
		offload(t, r.store, r.replica)
		r.early = readObject(t, r.store, manifestOfT)
		offload(t, r.store, r.replica.fill(7))
		r.archived = openPartition(t, r.store, "t")
		r.joined = tier.Join(r.archived, replicaReader{replica: r.replica.expire(50)})
		test(r)
	})
}

// elect replaces the replica's records from 80 on with 80 to 109, in its active segment.
func (r *joinedRig) elect() {
	r.replica.elect(1, 80)
	for range 6 {
		r.replica.write(0, 5)
	}
}

func (r *joinedRig) offload(source *replica) {
	offload(r.T, r.store, source)
	must(r.T, r.archived.Refresh(r.Context()))
}

func (r *joinedRig) putBack(manifest []byte) {
	writeObject(r.T, r.store, manifestOfT, manifest)
	must(r.T, r.archived.Refresh(r.Context()))
}

func TestAJoinedReadSkipsNothingWhenASideChangesUnderIt(t *testing.T) {
	for name, test := range map[string]struct {
		at     int64
		change func(*joinedRig)
		want   string
	}{
		"an election that is archived": {10, func(r *joinedRig) { r.elect(); r.offload(r.replica) }, "0-79@0 80-109@1"},
		"an election that only the replica knows": {10, func(r *joinedRig) {
			r.elect()
			_, err := r.joined.Offsets(r.Context()) // as a gateway does for each reply
			must(r.T, err)
		}, "0-79@0 80-109@1"},
		"an election that nothing has noticed": {10, (*joinedRig).elect, "0-99@0 out of range"},
		"an election that the replica missed": {10, func(r *joinedRig) {
			r.offload(r.replica.clone().elect(1, 80).fill(1))
			r.replica.fill(1)
		}, "0-79@0 80-89@1"},
		"an election below the position": {89, func(r *joinedRig) { r.elect(); r.offload(r.replica) }, "0-89@0 out of range"},
		"an election and then retention": {10, func(r *joinedRig) {
			r.elect()
			r.offload(r.replica)
			r.replica.roll().fill(1).expire(110)
		}, "0-79@0 gap 110-119@1"},
		"retention": {10, func(r *joinedRig) { r.replica.fill(2).expire(110) }, "0-99@0 gap 110-119@0"},
		"a prune": {9, func(r *joinedRig) {
			_, err := openArchive(r.T, r.store).Prune(r.Context(), r.archived.ID(), tier.PruneOptions{BeforeOffset: 40})
			must(r.T, errors.Join(err, r.archived.Refresh(r.Context())))
		}, "0-9@0 out of range"},
		"an older manifest": {10, func(r *joinedRig) { r.putBack(r.early) }, "0-99@0"},
	} {
		t.Run(name, func(t *testing.T) {
			withJoinedRig(t, func(r *joinedRig) {
				got := readWhile(r.T, r.joined, record.ReadOptions{Follow: true}, map[int64]func(){test.at: func() { test.change(r) }})
				if got != test.want {
					r.Errorf("it reads as %q, want %q", got, test.want)
				}
			})
		})
	}
}

func TestAJoinReadsTheWinnerOfAnElectionThatIsNotArchivedYet(t *testing.T) {
	withJoinedRig(t, func(r *joinedRig) {
		r.elect()
		wantRead(r.T, r.joined, "0-79@0 80-109@1")
	})
}

func TestAJoinReportsAGapWhereTheArchiveHoldsOnlyReplacedRecords(t *testing.T) {
	withJoinedRig(t, func(r *joinedRig) {
		_, err := openArchive(r.T, r.store).Prune(r.Context(), r.archived.ID(), tier.PruneOptions{BeforeOffset: 90})
		must(r.T, errors.Join(err, r.archived.Refresh(r.Context())))
		epochs := r.replica.elect(1, 80).fill(4).state.Epochs
		r.replica.expire(110).state.Epochs = epochs // a broker trims its epochs a moment later
		wantRead(r.T, r.joined, "gap 110-119@1")
	})
}

func TestAJoinFailsAtAnElectionThatTheArchiveHasMissed(t *testing.T) {
	withJoinedRig(t, func(r *joinedRig) {
		r.offload(r.replica.elect(1, 80).fill(4).clone().expire(100))
		if got := readWhile(r.T, r.joined, record.ReadOptions{}, nil); got != "0-99@0 out of range" {
			r.Errorf("it reads as %q", got)
		}
	})
}

func TestAJoinedReadEndsOnlyWhereBothSidesDo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, lagging := buckettest.NewMemory(), newReplica().fill(1)
		offload(t, store, newReplica().fill(3))
		joined := tier.Join(openPartition(t, store, "t"), replicaReader{replica: lagging})
		if got := readWhile(t, joined, record.ReadOptions{}, map[int64]func(){0: func() { lagging.fill(1) }}); got != "0-29@0" {
			t.Errorf("it reads as %q", got)
		}
	})
}

func TestAFollowerGoesOnOnceAnOlderManifestHasCaughtUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, r := buckettest.NewMemory(), newReplica().fill(1)
		offload(t, store, r)
		early := readObject(t, store, manifestOfT)
		for range 9 {
			offload(t, store, r.fill(1))
		}
		got := readWhile(t, openPartition(t, store, "t"), record.ReadOptions{Follow: true}, map[int64]func(){99: func() {
			writeObject(t, store, manifestOfT, early)
			offload(t, store, r.fill(1))
		}})
		if got != "0-109@0" {
			t.Errorf("it reads as %q", got)
		}
	})
}

func TestAnAbortThatAnElectionReplacedHidesNoNewRecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// The committed transactions make the consumer load the aborts far ahead of it.
		store, r := buckettest.NewMemory(), newReplica().write(1, 1).write(1, 3).mark(1, record.Commit).roll()
		offload(t, store, r.write(1, 9).mark(1, record.Abort).roll())
		p := openPartition(t, store, "t")
		got := readWhile(t, p, record.ReadOptions{}, map[int64]func(){1: func() {
			offload(t, store, r.elect(1, 5).write(1, 4).mark(1, record.Commit).write(2, 5).roll())
			must(t, p.Refresh(t.Context()))
		}})
		// Producer 2's transaction is open, though it lies below the old stable offset.
		if got != "0-3@0 5-8@1" {
			t.Errorf("it reads as %q", got)
		}
	})
}
