package offload

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// A replica leaves a broker because its topic was deleted or because the partition
// moved, and the disk does not tell which. A pass archives what it can from the
// -delete directory. It then keeps checking the archive for the remaining records,
// which a moved partition's other replicas will upload.

// watchDeletedFor is how long a deleted replica's unarchived records are reported.
const watchDeletedFor = 24 * time.Hour

// DeletedReplica is the unarchived offsets of a deleted replica; see tier.DeletedReplica.
type DeletedReplica struct {
	ID           archive.ID
	From, To     int64
	TopicDeleted bool
}

// presentReplica is what the last pass saw of a source that was not deleted.
type presentReplica struct {
	source logdir.Source
	// archived and committed are the archive's end and the high watermark.
	archived, committed int64
}

// deletionCause is why a replica's records left the broker, as far as that is known.
type deletionCause int

const (
	causeUnknown   deletionCause = iota
	partitionMoved               // the cluster still had the topic when it was last asked
	topicDeleted
	replicaTruncated // the broker has the partition again, without those records
)

// watchedReplica is a deleted replica whose offsets [from, to) the archive may lack.
type watchedReplica struct {
	id       archive.ID
	from, to int64
	cause    deletionCause
	// logEnd is where the replica's log ended, as far as that is known, and
	// logEndIsExact says that it was read from the -delete directory.
	logEnd        int64
	logEndIsExact bool
	since         time.Time
	// checkedBefore says that an earlier pass has checked it. checkedAt is the last time.
	checkedBefore bool
	checkedAt     time.Time
}

// withoutRedundantDeleted drops the deleted replicas that leave nothing to archive: empty
// ones, and those that only moved to another of this broker's disks.
func withoutRedundantDeleted(jobs []*job) []*job {
	present := map[archive.ID]bool{}
	for _, j := range jobs {
		present[j.ID] = present[j.ID] || !j.replica.state.Deleted
	}
	return where(jobs, func(j *job) bool {
		holdsRecords := slices.ContainsFunc(j.replica.state.Segments, func(s logdir.SegmentInfo) bool { return s.Size > 0 })
		return !j.replica.state.Deleted || !present[j.ID] && holdsRecords
	})
}

// noteDeletedReplicas starts to watch the replicas that have been deleted since the
// last pass. It makes no request, so it works while the store is down.
func (p *pass) noteDeletedReplicas(ctx context.Context, jobs []*job) {
	gone := p.presentReplicas
	p.presentReplicas = make(map[archive.ID]presentReplica, len(jobs))
	for _, j := range jobs {
		last, seen := gone[j.ID]
		if !seen {
			last.archived = j.replica.state.LogStart
		}
		if d := p.deletedReplicas[j.ID]; d != nil && !seen {
			last.archived = min(last.archived, d.from)
		}
		j.firstSeenStart = min(last.archived, j.replica.state.LogStart)
		switch {
		case j.Err != nil:
			continue
		case !j.replica.state.Deleted:
			p.notePresent(j, last)
		case p.deletedReplicas[j.ID] == nil || !p.deletedReplicas[j.ID].logEndIsExact:
			// A torn last batch was never committed, and other damage fails the upload.
			end, _ := logdir.SegmentEnd(ctx, j.replica.open, RolledEnd(j.replica.state))
			p.watch(j.ID, last.archived, max(end, j.replica.state.HighWatermark))
			p.deletedReplicas[j.ID].logEndIsExact = true
		}
		delete(gone, j.ID)
	}
	for id, last := range gone {
		state, err := last.source.State(ctx)
		switch {
		case errors.Is(err, fs.ErrNotExist) || err == nil && state.TopicID != id.TopicID:
			p.watch(id, last.archived, last.committed)
			_, p.deletedReplicas[id].checkedBefore = last.source.(remoteLog) // no -delete directory can follow
		default: // it failed, or the caller left it out of this pass
			p.presentReplicas[id] = last
		}
	}
}

// notePresent remembers a live replica. If its high watermark has fallen, its
// directory was lost or truncated, and the records above count as deleted.
func (p *pass) notePresent(j *job, last presentReplica) {
	watermark := j.replica.state.HighWatermark
	if watermark < 0 {
		watermark = last.committed
	}
	p.presentReplicas[j.ID] = presentReplica{j.replica.source, last.archived, watermark}
	if watermark < last.committed {
		p.watch(j.ID, max(last.archived, watermark), last.committed)
	}
	if d := p.deletedReplicas[j.ID]; d != nil && watermark >= d.logEnd {
		delete(p.deletedReplicas, j.ID)
	} else if d != nil && d.cause != topicDeleted && j.replica.state.HighWatermark >= 0 {
		d.cause = replicaTruncated
	}
}

func (p *pass) watch(id archive.ID, archived, end int64) {
	p.deletedReplicas[id] = &watchedReplica{id: id, from: archived, to: end, logEnd: end, since: p.started}
}

// reportDeletedReplicas learns what the archive still lacks of the deleted replicas.
func (p *pass) reportDeletedReplicas(ctx context.Context, jobs []*job) []DeletedReplica {
	draining := map[archive.ID]*job{}
	for _, j := range jobs {
		if last, ok := p.presentReplicas[j.ID]; ok && j.archived != nil {
			last.archived = j.archived.end
			p.presentReplicas[j.ID] = last
		}
		if j.replica.state.Deleted {
			draining[j.ID] = j
		}
	}
	maps.DeleteFunc(p.deletedReplicas, func(id archive.ID, d *watchedReplica) bool {
		return draining[id] == nil && (d.from >= d.to || p.started.Sub(d.since) > watchDeletedFor)
	})
	watched := slices.SortedFunc(maps.Values(p.deletedReplicas), func(a, b *watchedReplica) int {
		return cmp.Or(cmp.Compare(a.id.Topic, b.id.Topic), cmp.Compare(a.id.Partition, b.id.Partition), cmp.Compare(a.id.TopicID, b.id.TopicID))
	})
	each(p, watched, func(d *watchedReplica) { p.checkDeleted(ctx, d, draining[d.id]) })

	var report []DeletedReplica
	for _, d := range watched {
		if d.from < d.to && d.cause != partitionMoved {
			report = append(report, DeletedReplica{d.id, d.from, d.to, d.cause == topicDeleted})
		}
	}
	return report
}

// checkDeleted updates what the archive lacks of a deleted replica, and records
// that as a gap if the topic is known to be deleted. j is nil once the directory
// is gone. After an error the last answer is kept, and a later pass asks again.
func (p *pass) checkDeleted(ctx context.Context, d *watchedReplica, j *job) {
	if j != nil && j.archived != nil && d.cause != topicDeleted {
		d.from = j.archived.end
	}
	if d.from >= d.to || j == nil && p.started.Sub(d.checkedAt) < gapRefresh {
		return
	}
	// A directory that was renamed after this pass listed it appears only in the next pass.
	mayBeDrained := j == nil && !d.checkedBefore
	d.checkedBefore = true
	if !mayBeDrained {
		d.checkedAt = p.started
	}
	if p.opts.TopicExists != nil && (d.cause == causeUnknown || d.cause == partitionMoved) {
		switch exists, err := p.opts.TopicExists(ctx, d.id.Topic, d.id.TopicID); {
		case err != nil:
		case exists:
			d.cause = partitionMoved
		case mayBeDrained:
			d.cause = causeUnknown
		default:
			d.cause = topicDeleted
		}
	}
	head, err := p.store.Partition(d.id).Load(ctx, archive.Head{})
	if err != nil || head.Doc == nil {
		return
	}
	if drained := j == nil || j.Err == nil && !j.More; d.cause == topicDeleted && drained {
		head, _ = p.destination.partition(d.id).Commit(ctx, head, func(m *manifest.Manifest, _ manifest.PageStore) error {
			if m.Removed || m.Owner != "" || m.End >= d.logEnd {
				return archive.ErrUnchanged
			}
			m.Skip(d.logEnd)
			return nil
		})
	}
	d.from, d.to = missingRange(head.Doc, d.from, d.logEnd)
}

// missingRange narrows [from, to) to the first and last offsets that m does not have.
func missingRange(m *manifest.Manifest, from, to int64) (int64, int64) {
	first, end := to, from
	for _, gap := range append(slices.Clone(m.Gaps), manifest.Gap{From: m.End, To: to}) {
		if a, b := max(gap.From, from), min(gap.To, to); a < b && !m.Removed {
			first, end = min(first, a), max(end, b)
		}
	}
	return first, max(first, end)
}
