package offload

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/archive"
)

// lookUp reads the manifests of new partitions, and of all partitions at a recheck. If the archive
// cannot be used, every job fails with that error. Damage to tierlog.json stops only the first
// pass: once the archive is known to be this cluster's, stopping the uploads would lose records.
func (p *pass) lookUp(ctx context.Context, jobs []*job) error {
	recheck := p.recheckDue()
	err := p.claim(ctx, jobs, recheck || p.rootDamaged)
	p.rootDamaged = p.clusterID != nil && errors.Is(err, record.ErrCorrupt)
	if err != nil && !p.rootDamaged {
		for _, j := range jobs {
			j.Err = cmp.Or(j.Err, err)
		}
		return err
	}
	if recheck {
		p.lastRecheck = p.started
		p.recheckNow.Store(false)
	}
	for _, j := range jobs {
		if recheck || j.recheckFailed {
			j.beginRecheck()
		}
	}
	p.register(ctx, where(jobs, func(j *job) bool { return j.ok() && j.archived == nil }))
	for _, j := range jobs {
		j.endRecheck()
	}
	return err
}

// claim makes sure that the sources and the archive are of one cluster.
func (p *pass) claim(ctx context.Context, jobs []*job, recheck bool) error {
	var cluster string
	for _, j := range jobs {
		id := j.replica.state.ClusterID
		if id != "" && cluster != "" && id != cluster {
			return fmt.Errorf("the log directories are of two clusters, %q and %q: give each cluster an archive of its own", cluster, id)
		}
		cluster = cmp.Or(cluster, id)
	}
	claimed := p.clusterID != nil && (cluster == "" || cluster == *p.clusterID)
	if claimed && (!recheck || len(jobs) == 0) {
		return nil
	}
	// A recheck must not take back an archive that another cluster has adopted since.
	if err := p.destination.Claim(ctx, cluster, p.opts.Adopt && !claimed); err != nil {
		return err
	}
	p.clusterID, p.claimedInPass = &cluster, true
	return nil
}

// topicJobs are the jobs of one topic that this Offloader has not seen before.
type topicJobs struct {
	inventory archive.Inventory
	jobs      []*job
}

// register gives each new partition a manifest, and only then lists it in
// topic.json, so that a listed partition without a manifest is always damage.
// A partition is new only if neither topic.json nor any object shows otherwise.
func (p *pass) register(ctx context.Context, jobs []*job) {
	byName := map[string]*topicJobs{}
	var topics []*topicJobs
	for _, j := range jobs {
		if byName[j.ID.Topic] == nil {
			byName[j.ID.Topic] = &topicJobs{}
			topics = append(topics, byName[j.ID.Topic])
		}
		byName[j.ID.Topic].jobs = append(byName[j.ID.Topic].jobs, j)
	}

	each(p, topics, func(t *topicJobs) {
		var err error
		t.inventory, err = p.store.InventoryFor(ctx, idsOf(t.jobs))
		fail(t.jobs, p.health.observe(err))
		fail(t.unlisted(), t.inventory.Check(idsOf(t.jobs)...))
	})
	p.claimForNewTopics(ctx, topics)
	each(p, where(jobs, (*job).ok), func(j *job) {
		inventory := byName[j.ID.Topic].inventory
		if inventory.Doc.Removed(j.ID.TopicID) {
			j.archived = &manifestSummary{removed: true} // a partition added since gets no manifest either
			return
		}
		j.Err = p.health.observe(j.ensureManifest(ctx, inventory))
	})
	each(p, topics, func(t *topicJobs) {
		unlisted := where(t.unlisted(), func(j *job) bool { return !j.archived.removed })
		// A partition that failed just now may be one that topic.json had lost.
		err := t.inventory.Check(idsOf(unlisted)...)
		if err == nil && len(unlisted) > 0 {
			err = p.health.observe(p.destination.Register(ctx, idsOf(unlisted), p.Clock().UnixMilli()))
		}
		fail(unlisted, err)
	})
}

// claimForNewTopics makes sure that tierlog.json exists before a topic is added. The archive may
// have been emptied since an earlier pass claimed it, and a topic in an archive without tierlog.json would be
// reported as damage.
func (p *pass) claimForNewTopics(ctx context.Context, topics []*topicJobs) {
	var jobs []*job
	for _, t := range topics {
		if t.inventory.Doc == nil {
			jobs = append(jobs, t.unlisted()...)
		}
	}
	if len(jobs) > 0 && !p.claimedInPass {
		fail(jobs, p.health.observe(p.destination.Claim(ctx, *p.clusterID, false)))
	}
}

// unlisted returns the jobs that have not failed, and that topic.json lacks.
func (t *topicJobs) unlisted() []*job {
	return where(t.jobs, func(j *job) bool { return j.ok() && !t.inventory.Doc.Lists(j.ID) })
}

func idsOf(jobs []*job) []archive.ID {
	ids := make([]archive.ID, len(jobs))
	for i, j := range jobs {
		ids[i] = j.ID
	}
	return ids
}

func fail(jobs []*job, err error) {
	if err == nil {
		return
	}
	for _, j := range jobs {
		j.Err, j.archived = err, nil
	}
}

func (j *job) ensureManifest(ctx context.Context, inventory archive.Inventory) error {
	load := j.writer.objects.Load
	if inventory.Known(j.ID) {
		load = j.writer.objects.Require
	}
	head, err := load(ctx, archive.Head{})
	if err == nil && head.Doc == nil {
		head, err = j.createManifest(ctx, inventory.Doc.History(j.ID.TopicID))
	}
	if err == nil {
		j.writer.remember(head.Doc)
	}
	return err
}
