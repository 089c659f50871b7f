package offload

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"sort"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// Leader epochs distinguish two histories only while Kafka never uses one twice. A
// cluster that is restored from disk snapshots does, and writes other records at
// offsets that are already archived. So before a job adds to the archive, it
// compares the last batch that both sides should have.

// fingerprint identifies the batch at an offset. The zero value proves nothing:
// there is no batch, it cannot be read, or the cleaner has changed it.
type fingerprint struct {
	intact bool
	epoch  int32
	// header is a checksum of the batch's header, which includes the CRC of its records.
	header uint32
}

func fingerprintOf(batch record.Batch, offset int64) fingerprint {
	if extent.Compacted(batch) || offset < batch.BaseOffset() {
		return fingerprint{}
	}
	return fingerprint{intact: true, epoch: batch.LeaderEpoch(), header: crc32.ChecksumIEEE(batch[:record.HeaderSize])}
}

// conflicts says whether two batches differ although their leader epoch is the same.
func (f fingerprint) conflicts(other fingerprint) bool {
	return f.intact && other.intact && f.epoch == other.epoch && f.header != other.header
}

// archivedBatch is the fingerprint last taken in the archive, so that a writer
// which continues after its own upload makes no request for it.
type archivedBatch struct {
	// The batch is at offset end-1. superseded, the count of replaced histories, identifies the history.
	end        int64
	superseded int
	fingerprint
}

func (f forkCheck) knowsArchivedBatch(end int64) bool {
	return f.lastArchived.end == end && f.lastArchived.superseded == f.archived.superseded
}

// mayBeRewritten reports, without a request, whether a replica with nothing to upload must still be
// compared: it was modified after the last upload, yet does not reach past the archive's end.
func (f forkCheck) mayBeRewritten(ctx context.Context) bool {
	from, to := position{archived: f.archived, state: f.replica.state}.sharedRange()
	if from >= to || f.replica.state.HighWatermark > f.archived.end || len(f.replica.state.Segments) == 0 {
		return false
	}
	if f.replica.state.Segments[len(f.replica.state.Segments)-1].ModTime.UnixMilli() <= f.archived.advancedAt {
		return false
	}
	return !f.knowsArchivedBatch(to) || f.lastArchived.conflicts(f.replica.fingerprintAt(ctx, to-1))
}

// supersedeRewritten supersedes the archived records that the replica has replaced
// under the same leader epoch. It returns errStale if there were any.
func (f forkCheck) supersedeRewritten(ctx context.Context) error {
	from, to := position{archived: f.archived, state: f.replica.state}.sharedRange()
	if from >= to {
		return nil
	}
	local := f.replica.fingerprintAt(ctx, to-1)
	if !f.knowsArchivedBatch(to) || f.lastArchived.conflicts(local) {
		f.lastArchived = archivedBatch{to, f.archived.superseded, f.archiveFingerprint(ctx, f.head.Doc, to-1)}
	}
	if !f.lastArchived.conflicts(local) {
		return nil
	}
	find := func(m *manifest.Manifest) (int64, error) {
		first := from + int64(sort.Search(int(to-from), func(i int) bool {
			return f.archiveFingerprint(ctx, m, from+int64(i)).conflicts(f.replica.fingerprintAt(ctx, from+int64(i)))
		}))
		if first == to {
			return manifest.NoFork, ctx.Err()
		}
		return first, ctx.Err()
	}
	fork, err := find(f.head.Doc)
	switch {
	case err != nil || fork == manifest.NoFork:
		return cmp.Or(err, errStale)
	case !f.replica.state.Live: // it could equally be an old copy of the disk
		return fmt.Errorf("from offset %d on this replica holds other records than the archive, under the same leader epoch, as after a disk snapshot was put back: offload it while its broker runs, or to another archive; if no snapshot was put back, tierlog verify --log-dir names a segment that may be damaged", fork)
	}
	return cmp.Or(f.commitFork(ctx, fork, find), errStale)
}

func (r *replica) fingerprintAt(ctx context.Context, offset int64) (f fingerprint) {
	_, _ = r.anyBatch(ctx, offset, offset+1, func(batch record.Batch) bool {
		f = fingerprintOf(batch, offset)
		return true
	})
	return f
}

// archiveFingerprint ignores errors: an old object that is damaged must not keep
// new records out of the archive.
func (f forkCheck) archiveFingerprint(ctx context.Context, m *manifest.Manifest, offset int64) (found fingerprint) {
	if !m.Covers(offset) {
		return found
	}
	_ = f.replay(ctx, &m.History, offset, offset+1, func(batch record.Batch) (bool, error) {
		found = fingerprintOf(batch, offset)
		return false, nil
	})
	return found
}
