package engine_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/record"
)

// replica is a Log that plays a broker's part in replication.
type replica struct {
	*engine.Log
	t *testing.T
}

func (r replica) ok(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r replica) offsets() record.Offsets {
	offsets, err := r.Offsets(r.t.Context())
	r.ok(err)
	return offsets
}

// batches returns the bytes of the batches that begin in [from, to).
func (r replica) batches(from, to int64) (data []byte) {
	cursor, err := r.Read(r.t.Context(), from)
	r.ok(err)
	defer cursor.Close()
	for {
		batch, err := cursor.Next(r.t.Context())
		if errors.Is(err, io.EOF) || err == nil && batch.BaseOffset() >= to {
			return data
		}
		r.ok(err)
		data = append(data, batch...)
	}
}

// follow truncates as Kafka's follower does, until the leader knows its last
// epoch, and then fetches. It returns how many offsets it gave up.
func (r replica) follow(leader replica) (dropped int64) {
	ctx, before := r.t.Context(), r.offsets().End
	for agreed := false; !agreed && r.offsets().End > 0; {
		asked := r.Epoch()
		epoch, end := leader.EndOffsetForEpoch(asked)
		_, ownEnd := r.EndOffsetForEpoch(epoch)
		r.ok(r.Truncate(ctx, max(0, min(end, ownEnd))))
		agreed = epoch == asked
	}
	end := r.offsets().End
	if data := leader.batches(end, leader.offsets().End); len(data) > 0 {
		r.ok(r.AppendAsFollower(ctx, data))
	}
	return before - end
}

func TestThreeReplicasAgreeAfterLeaderChanges(t *testing.T) {
	ctx, luck := t.Context(), rand.New(rand.NewPCG(1, 2))
	replicas := make([]replica, 3)
	for i := range replicas {
		log, err := engine.Open(ctx, t.TempDir(), "t", 0, engine.Options{Replicated: true, SegmentBytes: int64(1024 * (i + 1)), Sync: engine.SyncNever})
		replicas[i] = replica{log, t}
		replicas[i].ok(err)
		t.Cleanup(func() { replicas[i].ok(log.Close()) })
	}
	var (
		committed []byte
		dropped   int64
	)
	write := func(leader replica, epoch int32, count int) {
		for n := range count {
			value := record.Record{Value: fmt.Appendf(nil, "epoch %d, %0100d", epoch, n)}
			_, err := leader.Append(ctx, value, value)
			leader.ok(err)
		}
	}
	const lastEpoch = 25
	for epoch := int32(1); epoch <= lastEpoch; epoch++ {
		order := luck.Perm(3)
		leader, followers := replicas[order[0]], order[1:]
		leader.ok(leader.BeginEpoch(ctx, epoch))
		write(leader, epoch, 1+luck.IntN(3))
		if epoch < lastEpoch {
			followers = followers[:luck.IntN(3)] // the others are cut off
		}
		for _, i := range followers {
			dropped += replicas[i].follow(leader)
		}
		if !bytes.HasPrefix(leader.batches(0, leader.offsets().End), committed) {
			t.Fatalf("the leader of epoch %d lacks committed records", epoch)
		}
		if end := leader.offsets().End; len(followers) == 2 {
			committed = leader.batches(0, end)
			for _, r := range replicas {
				r.ok(r.SetHighWatermark(end))
			}
		}
		if watermark := leader.offsets().HighWatermark; epoch < lastEpoch {
			write(leader, epoch, 1+luck.IntN(3)) // a tail that no follower has
			if got := leader.offsets().HighWatermark; got != watermark {
				t.Fatalf("an append moved the high watermark from %d to %d", watermark, got)
			}
		}
	}
	for i, r := range replicas {
		if o := r.offsets(); o.HighWatermark != o.End || !bytes.Equal(r.batches(0, o.End), committed) {
			t.Errorf("replica %d differs, at %+v", i, o)
		}
	}
	if dropped == 0 {
		t.Error("no replica ever diverged")
	}
}
