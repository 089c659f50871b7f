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
// -delete directory. For the rest it goes on watching the archive, where a moved
// partition's other replicas will put it.

// watchDeparted is how long the unarchived rest of a deleted replica is reported.
const watchDeparted = 24 * time.Hour

// Departure is the unarchived rest of a deleted replica; see tier.DeletedReplica.
type Departure struct {
	ID           archive.ID
	From, To     int64
	TopicDeleted bool
}

// replica is what the last pass saw of a live source.
type replica struct {
	source logdir.Source
	// archived and committed are the archive's end and the high watermark.
	archived, committed int64
}

// departed is a deleted replica whose records the archive may lack.
type departed struct {
	Departure
	// end is where the replica's log ended, as far as that is known.
	end            int64
	since, checked time.Time
	// looked says that an earlier pass has checked it.
	looked bool
	// directorySeen says that end is from the -delete directory.
	directorySeen bool
	// replaced says that the broker has the partition again, without those records.
	replaced bool
	// moved says that the cluster still had the topic when it was last asked.
	moved bool
}

// withoutCopies drops the deleted replicas that leave nothing to archive: empty
// ones, and those that only moved to another of this broker's disks.
func withoutCopies(jobs []*job) []*job {
	present := map[archive.ID]bool{}
	for _, j := range jobs {
		present[j.ID] = present[j.ID] || !j.state.Deleted
	}
	return where(jobs, func(j *job) bool {
		holdsRecords := slices.ContainsFunc(j.state.Segments, func(s logdir.SegmentInfo) bool { return s.Size > 0 })
		return !j.state.Deleted || !present[j.ID] && holdsRecords
	})
}

// noteDepartures starts to watch the replicas that have been deleted since the
// last pass. It makes no request, so it works while the store is down.
func (p *pass) noteDepartures(ctx context.Context, jobs []*job) {
	gone := p.replicas
	p.replicas = make(map[archive.ID]replica, len(jobs))
	for _, j := range jobs {
		last, seen := gone[j.ID]
		if !seen {
			last.archived = j.state.LogStart
		}
		if d := p.departed[j.ID]; d != nil && !seen {
			last.archived = min(last.archived, d.From)
		}
		j.firstSeenStart = min(last.archived, j.state.LogStart)
		switch {
		case j.Err != nil:
			continue
		case !j.state.Deleted:
			p.notePresent(j, last)
		case p.departed[j.ID] == nil || !p.departed[j.ID].directorySeen:
			// A torn last batch was never committed, and other damage fails the upload.
			end, _ := j.segmentEnd(ctx, rolledEnd(j.state))
			p.watch(j.ID, last.archived, max(end, j.state.HighWatermark))
			p.departed[j.ID].directorySeen = true
		}
		delete(gone, j.ID)
	}
	for id, last := range gone {
		state, err := last.source.State(ctx)
		switch {
		case errors.Is(err, fs.ErrNotExist) || err == nil && state.TopicID != id.TopicID:
			p.watch(id, last.archived, last.committed)
		default: // it failed, or the caller left it out of this pass
			p.replicas[id] = last
		}
	}
}

// notePresent remembers a live replica. If its high watermark has fallen, its
// directory was lost or truncated, which is a departure of the records above.
func (p *pass) notePresent(j *job, last replica) {
	watermark := j.state.HighWatermark
	if watermark < 0 {
		watermark = last.committed
	}
	p.replicas[j.ID] = replica{j.source, last.archived, watermark}
	if watermark < last.committed {
		p.watch(j.ID, max(last.archived, watermark), last.committed)
	}
	if d := p.departed[j.ID]; d != nil && watermark >= d.end {
		delete(p.departed, j.ID)
	} else if d != nil && j.state.HighWatermark >= 0 {
		d.replaced, d.moved = true, false
	}
}

func (p *pass) watch(id archive.ID, archived, end int64) {
	p.departed[id] = &departed{Departure: Departure{ID: id, From: archived, To: end}, end: end, since: p.started}
}

// reportDepartures learns what the archive still lacks of the deleted replicas.
func (p *pass) reportDepartures(ctx context.Context, jobs []*job) []Departure {
	draining := map[archive.ID]*job{}
	for _, j := range jobs {
		if last, ok := p.replicas[j.ID]; ok && j.known != nil {
			last.archived = j.known.end
			p.replicas[j.ID] = last
		}
		if j.state.Deleted {
			draining[j.ID] = j
		}
	}
	maps.DeleteFunc(p.departed, func(id archive.ID, d *departed) bool {
		return draining[id] == nil && (d.From >= d.To || p.started.Sub(d.since) > watchDeparted)
	})
	watched := slices.SortedFunc(maps.Values(p.departed), func(a, b *departed) int {
		return cmp.Or(cmp.Compare(a.ID.Topic, b.ID.Topic), cmp.Compare(a.ID.Partition, b.ID.Partition), cmp.Compare(a.ID.TopicID, b.ID.TopicID))
	})
	each(p, watched, func(d *departed) { p.checkDeparted(ctx, d, draining[d.ID]) })

	var report []Departure
	for _, d := range watched {
		if d.From < d.To && !d.moved {
			report = append(report, d.Departure)
		}
	}
	return report
}

// checkDeparted updates what the archive lacks of a deleted replica, and records
// that as a gap if the topic is known to be deleted. j is nil once the directory
// is gone. After an error the last answer stands, and a later pass asks again.
func (p *pass) checkDeparted(ctx context.Context, d *departed, j *job) {
	if j != nil && j.known != nil && !d.TopicDeleted {
		d.From = j.known.end
	}
	if d.From >= d.To || j == nil && p.started.Sub(d.checked) < gapRefresh {
		return
	}
	// A directory that was renamed after this pass listed it shows in the next.
	mayBeDrained := j == nil && !d.looked
	d.looked = true
	if !mayBeDrained {
		d.checked = p.started
	}
	if !d.TopicDeleted && !d.replaced && p.opts.TopicExists != nil {
		if exists, err := p.opts.TopicExists(ctx, d.ID.Topic, d.ID.TopicID); err == nil {
			d.moved, d.TopicDeleted = exists, !exists && !mayBeDrained
		}
	}
	if p.opts.DryRun {
		return
	}
	objects := p.store.Partition(d.ID)
	head, err := objects.Load(ctx, archive.Head{})
	if err != nil || head.Doc == nil {
		return
	}
	if drained := j == nil || j.Err == nil && !j.More; d.TopicDeleted && drained {
		head, _ = objects.Commit(ctx, head, func(m *manifest.Manifest, _ manifest.PageStore) error {
			if m.Removed || m.Owner != "" || m.End >= d.end {
				return archive.ErrUnchanged
			}
			m.Skip(d.end)
			return nil
		})
	}
	d.From, d.To = lacking(head.Doc, d.From, d.end)
}

// lacking narrows [from, to) to the first and last offsets that m does not hold.
func lacking(m *manifest.Manifest, from, to int64) (int64, int64) {
	first, end := to, from
	for _, gap := range append(slices.Clone(m.Gaps), manifest.Gap{From: m.End, To: to}) {
		if a, b := max(gap.From, from), min(gap.To, to); a < b && !m.Removed {
			first, end = min(first, a), max(end, b)
		}
	}
	return first, max(first, end)
}
