package offload

import (
	"context"

	"github.com/tierlog/tierlog/tier/internal/archive"
)

// topicJobs are the jobs of one topic that this Offloader has not met before.
type topicJobs struct {
	doc  *archive.Topic
	jobs []*job
}

// enrol gives each new partition a manifest, and only then lists it in
// topic.json, so that a listed partition without a manifest is always damage.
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
		t.doc, err = p.store.Topic(ctx, t.jobs[0].ID.Topic)
		fail(t.jobs, p.stored(err))
	})
	each(p, where(jobs, isNew), func(j *job) {
		doc := byName[j.ID.Topic].doc
		if h := doc.History(j.ID.TopicID); h != nil && h.Removed {
			j.known = &outline{removed: true} // a partition added since gets no manifest either
			return
		}
		j.Err = p.stored(j.ensureManifest(ctx, doc.Lists(j.ID)))
	})
	each(p, topics, func(t *topicJobs) {
		unlisted := where(t.jobs, func(j *job) bool { return j.Err == nil && !j.known.removed && !t.doc.Lists(j.ID) })
		if len(unlisted) == 0 || p.opts.DryRun {
			return
		}
		ids := make([]archive.ID, len(unlisted))
		for i, j := range unlisted {
			ids[i] = j.ID
		}
		fail(unlisted, p.stored(p.store.Register(ctx, ids, p.Clock().UnixMilli())))
	})
}

func fail(jobs []*job, err error) {
	if err == nil {
		return
	}
	for _, j := range jobs {
		j.Err, j.known = err, nil
	}
}

func (j *job) ensureManifest(ctx context.Context, listed bool) error {
	var head archive.Head
	var err error
	switch {
	case listed:
		head, err = j.objects.Require(ctx, head)
	case j.opts.DryRun:
		if head, err = j.objects.Load(ctx, head); err == nil && head.Doc == nil {
			head.Doc = j.initial(ctx)
			j.head = head
		}
	default:
		if head, err = j.objects.Load(ctx, head); err == nil && head.Doc == nil {
			head, err = j.objects.Create(ctx, j.initial(ctx))
		}
	}
	if err == nil {
		j.remember(head.Doc)
	}
	return err
}
