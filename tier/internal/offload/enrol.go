package offload

import (
	"context"

	"github.com/tierlog/tierlog/tier/internal/archive"
)

// topicJobs are the jobs of one topic that this Offloader has not met before.
type topicJobs struct {
	inventory archive.Inventory
	jobs      []*job
}

// enrol gives each new partition a manifest, and only then lists it in
// topic.json, so that a listed partition without a manifest is always damage.
// A partition is new only if neither topic.json nor any object shows otherwise.
func (p *pass) enrol(ctx context.Context, jobs []*job) {
	isNew := func(j *job) bool { return j.Err == nil && j.known == nil }
	byName := map[string]*topicJobs{}
	var topics []*topicJobs
	for _, j := range where(jobs, isNew) {
		if byName[j.ID.Topic] == nil {
			byName[j.ID.Topic] = &topicJobs{}
			topics = append(topics, byName[j.ID.Topic])
		}
		byName[j.ID.Topic].jobs = append(byName[j.ID.Topic].jobs, j)
	}

	each(p, topics, func(t *topicJobs) {
		var err error
		t.inventory, err = p.store.InventoryFor(ctx, idsOf(t.jobs))
		fail(t.jobs, p.stored(err))
		fail(t.unlisted(), t.inventory.Check(idsOf(t.jobs)...))
	})
	p.claimForNewTopics(ctx, topics)
	each(p, where(jobs, isNew), func(j *job) {
		inventory := byName[j.ID.Topic].inventory
		if inventory.Doc.Removed(j.ID.TopicID) {
			j.known = &outline{removed: true} // a partition added since gets no manifest either
			return
		}
		j.Err = p.stored(j.ensureManifest(ctx, inventory))
	})
	each(p, topics, func(t *topicJobs) {
		unlisted := where(t.unlisted(), func(j *job) bool { return !j.known.removed })
		// A partition that failed just now may be one that topic.json had lost.
		err := t.inventory.Check(idsOf(unlisted)...)
		if err == nil && len(unlisted) > 0 && !p.opts.DryRun {
			err = p.stored(p.store.Register(ctx, idsOf(unlisted), p.Clock().UnixMilli()))
		}
		fail(unlisted, err)
	})
}

// claimForNewTopics makes sure of tierlog.json before a topic is begun. The archive
// may have been emptied since it was claimed, and a topic without tierlog.json
// beside it would read as damage.
func (p *pass) claimForNewTopics(ctx context.Context, topics []*topicJobs) {
	var jobs []*job
	for _, t := range topics {
		if t.inventory.Doc == nil {
			jobs = append(jobs, t.unlisted()...)
		}
	}
	if len(jobs) > 0 && !p.opts.DryRun {
		fail(jobs, p.stored(p.store.Claim(ctx, *p.claimed, false)))
	}
}

// unlisted returns the jobs that have not failed, and that topic.json lacks.
func (t *topicJobs) unlisted() []*job {
	return where(t.jobs, func(j *job) bool { return j.Err == nil && !t.inventory.Doc.Lists(j.ID) })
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
		j.Err, j.known = err, nil
	}
}

func (j *job) ensureManifest(ctx context.Context, inventory archive.Inventory) error {
	load := j.objects.Load
	if inventory.Known(j.ID) {
		load = j.objects.Require
	}
	head, err := load(ctx, archive.Head{})
	if err == nil && head.Doc == nil {
		head, err = j.createManifest(ctx, inventory.Doc.History(j.ID.TopicID))
	}
	if err == nil {
		j.remember(head.Doc)
	}
	return err
}

func (j *job) createManifest(ctx context.Context, history *archive.TopicHistory) (archive.Head, error) {
	initial, err := j.initialManifest(ctx, history)
	if err != nil {
		return archive.Head{}, err
	}
	if j.opts.DryRun {
		j.head = archive.Head{Doc: initial}
		return j.head, nil
	}
	return j.objects.Create(ctx, initial)
}
