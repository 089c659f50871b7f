package offload

import (
	"context"
	"fmt"
	"hash/crc32"
	"sort"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// Leader epochs tell two histories apart only while Kafka never uses one twice. A
// cluster that is restored from disk snapshots does, and writes other records at
// offsets that are already archived. So before a job adds to the archive, it
// compares the last batch that both sides should have.

// fingerprint identifies the batch at an offset. The zero value proves nothing:
// there is no batch, it cannot be read, or the cleaner has changed it.
type fingerprint struct {
	intact bool
	epoch  int32
	// header is a checksum of the batch's header, which holds that of its records.
	header uint32
}

func fingerprintOf(batch record.Batch, offset int64) fingerprint {
	_, horizon := batch.DeleteHorizon()
	thinned := int64(batch.Count()) < batch.NextOffset()-batch.BaseOffset()
	if horizon || thinned || offset < batch.BaseOffset() {
		return fingerprint{}
	}
	return fingerprint{intact: true, epoch: batch.LeaderEpoch(), header: crc32.ChecksumIEEE(batch[:record.HeaderSize])}
}

// conflicts says whether two batches differ although their leader epoch is the same.
func (f fingerprint) conflicts(other fingerprint) bool {
	return f.intact && other.intact && f.epoch == other.epoch && f.header != other.header
}

// archivedBatch is the fingerprint last taken in the archive, so that a writer
// which goes on from its own upload makes no request for it.
type archivedBatch struct {
	// end follows the offset in question, and superseded tells the history.
	end        int64
	superseded int
	fingerprint
}

// sharedRange is the offsets that both sides should have. It is empty for a Log,
// whose owner token tells its histories apart.
func (j *job) sharedRange() (from, to int64) {
	if j.known.removed || j.state.Owner != "" {
		return 0, 0
	}
	return max(j.known.start, j.state.LogStart), min(j.known.end, j.state.HighWatermark)
}

func (j *job) knowsArchivedBatch(end int64) bool {
	return j.lastArchived.end == end && j.lastArchived.superseded == j.known.superseded
}

// mayBeRewritten says, without a request, whether a replica that has nothing due
// must be compared all the same: it was written to after the last upload, and yet
// does not reach past it.
func (j *job) mayBeRewritten(ctx context.Context) bool {
	from, to := j.sharedRange()
	if from >= to || j.state.HighWatermark > j.known.end || len(j.state.Segments) == 0 {
		return false
	}
	if j.state.Segments[len(j.state.Segments)-1].ModTime.UnixMilli() <= j.known.advancedAt {
		return false
	}
	return !j.knowsArchivedBatch(to) || j.lastArchived.conflicts(j.replicaFingerprint(ctx, to-1))
}

// supersedeRewritten sets aside the archived records that the replica has replaced
// under the same leader epoch, and says whether there were any.
func (j *job) supersedeRewritten(ctx context.Context) (bool, error) {
	from, to := j.sharedRange()
	if from >= to {
		return false, nil
	}
	local := j.replicaFingerprint(ctx, to-1)
	if !j.knowsArchivedBatch(to) || j.lastArchived.conflicts(local) {
		j.lastArchived = archivedBatch{to, j.known.superseded, j.archiveFingerprint(ctx, j.head.Doc, to-1)}
	}
	if !j.lastArchived.conflicts(local) {
		return false, nil
	}
	find := func(m *manifest.Manifest) (int64, error) {
		first := from + int64(sort.Search(int(to-from), func(i int) bool {
			return j.archiveFingerprint(ctx, m, from+int64(i)).conflicts(j.replicaFingerprint(ctx, from+int64(i)))
		}))
		if first == to {
			return manifest.NoFork, ctx.Err()
		}
		return first, ctx.Err()
	}
	fork, err := find(j.head.Doc)
	switch {
	case err != nil || fork == manifest.NoFork:
		return true, err
	case !j.state.Live: // it may as well be an old copy of the disk
		return false, fmt.Errorf("from offset %d on this replica holds other records than the archive, under the same leader epoch, as after a disk snapshot was put back: offload it while its broker runs, or to another archive", fork)
	}
	return true, j.setAside(ctx, fork, find)
}

func (j *job) replicaFingerprint(ctx context.Context, offset int64) (f fingerprint) {
	_, _ = j.anyBatch(ctx, offset, offset+1, func(batch record.Batch) bool {
		f = fingerprintOf(batch, offset)
		return true
	})
	return f
}

// archiveFingerprint ignores errors: an old object that is damaged must not keep
// new records out of the archive.
func (j *job) archiveFingerprint(ctx context.Context, m *manifest.Manifest, offset int64) (f fingerprint) {
	if !m.Covers(offset) {
		return f
	}
	_ = j.replay(ctx, &m.History, offset, offset+1, func(batch record.Batch) (bool, error) {
		f = fingerprintOf(batch, offset)
		return false, nil
	})
	return f
}

// diverged says whether the replica has committed records that cannot be archived,
// because other records had their offsets: those of a later leader epoch, or ones
// that were pruned before this history replaced them.
func (j *job) diverged() bool {
	holds := func(from, to int64) bool { return max(from, j.state.LogStart) < min(to, j.state.HighWatermark) }
	c := manifest.Compare(j.known.epochs, EpochsOf(j.state))
	behind := c.Behind && len(j.state.Epochs) > 0 && holds(c.Fork, manifest.NoFork)
	return behind || !j.known.removed && holds(j.known.prunedBelow, j.known.floor)
}
