package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// topic is a topic's part of a repair.
type topic struct {
	name string
	// hasDocument says that there was a topic.json at first. doc is nil unless that was sound.
	hasDocument bool
	doc         *archive.Topic
	// ids are the partitions that it lists or that have a directory, except in removed histories.
	ids     []archive.ID
	results []Result
}

func (r *repairer) listTopics(ctx context.Context) ([]*topic, error) {
	names, err := []string{r.opts.Topic}, logdir.CheckTopicName(r.opts.Topic)
	if r.opts.Topic == "" {
		names, err = r.store.TopicNames(ctx)
	}
	if err != nil {
		return nil, err
	}
	topics, _, err := archive.LoadEach(ctx, names, r.listTopic)
	return topics, err
}

func (r *repairer) listTopic(ctx context.Context, name string) (*topic, error) {
	found, err := r.store.InspectTopic(ctx, name)
	if err != nil {
		return nil, err
	}
	t := &topic{name: name, hasDocument: found.ETag != "", doc: found.Doc}
	t.ids, err = r.store.PartitionDirs(ctx, name, t.doc)
	for _, h := range cmp.Or(t.doc, &archive.Topic{}).Histories {
		for _, number := range h.Partitions {
			if id := (archive.ID{Topic: name, TopicID: h.ID, Partition: number}); !h.Removed && id.Check() == nil {
				t.ids = append(t.ids, id)
			}
		}
	}
	slices.SortFunc(t.ids, archive.ID.Compare)
	t.ids = slices.Compact(t.ids)
	return t, err
}

// repairTopic makes topic.json list every partition, unless the repair of one has failed.
func (r *repairer) repairTopic(ctx context.Context, t *topic, report *Report) error {
	if slices.ContainsFunc(t.results, func(r Result) bool { return r.Err != nil }) {
		return nil
	}
	var doc archive.Topic
	inspect := func(ctx context.Context) (archive.Found[archive.Topic], error) {
		return r.store.InspectTopic(ctx, t.name)
	}
	replaced, err := replace(ctx, r.opts.DryRun, inspect, func(found archive.Found[archive.Topic]) *archive.Topic {
		var needed bool
		doc, needed = t.listing(found.Doc)
		doc.Upgraded = doc.Upgraded || r.formatOf(t.results).Upgraded
		if !needed && found.Damage == nil {
			return nil
		}
		return &doc
	})
	if replaced == nil || err != nil {
		return err
	}
	report.Findings = append(report.Findings, findingOf(*replaced, "it lacks a partition, or the removal of a history"))
	live := slices.DeleteFunc(slices.Clone(doc.Histories), func(h archive.TopicHistory) bool { return h.Removed })
	if len(live) > 1 && doc.Current == "" {
		report.Unknown = append(report.Unknown, fmt.Sprintf("which of the %d histories of topic %q is current, so reading it needs --topic-id "+
			"until offload or sidecar has run with --bootstrap-server", len(live), t.name))
	}
	return nil
}

// listing returns old, which may be nil, with all partitions in it. needed says that old is wrong,
// and does not only lack a partition that a writer is about to list.
func (t *topic) listing(old *archive.Topic) (doc archive.Topic, needed bool) {
	doc = *cmp.Or(old, &archive.Topic{})
	doc.Sequence, doc.Histories = max(doc.Sequence+1, time.Now().UnixMilli()), slices.Clone(doc.Histories)
	results := slices.SortedStableFunc(slices.Values(t.results), func(a, b Result) int { return a.firstWritten.Compare(b.firstWritten) })
	remains := map[string]bool{}
	for _, r := range results {
		needed = doc.Add(r.ID, max(r.firstWritten.UnixMilli(), 0)) && (r.written || r.Changed()) || needed
		remains[r.ID.TopicID] = remains[r.ID.TopicID] || !r.Removed || r.hasLogs
	}
	for topicID, remains := range remains {
		if h := doc.History(topicID); !remains && !h.Removed && len(h.Partitions) == t.partitionsOf(topicID) {
			h.Removed, needed = true, true
			if doc.Current == topicID {
				doc.Current = ""
			}
		}
	}
	return doc, needed
}

func (t *topic) partitionsOf(topicID string) (n int) {
	for _, r := range t.results {
		if r.ID.TopicID == topicID {
			n++
		}
	}
	return n
}

// formatOf is the format of a document that covers those partitions.
func (r *repairer) formatOf(results []Result) manifest.Format {
	return manifest.Format{Upgraded: r.store.Format().Upgraded || slices.ContainsFunc(results, func(r Result) bool { return r.upgraded })}
}

// repairRoot writes a tierlog.json that names no cluster. The next offload names its own.
func (r *repairer) repairRoot(ctx context.Context, report *Report) error {
	replaced, err := replace(ctx, r.opts.DryRun, r.store.InspectRoot, func(found archive.Found[archive.Root]) *archive.Root {
		if found.Doc != nil {
			return nil
		}
		root := &archive.Root{Format: r.formatOf(report.Partitions), Sequence: 1}
		for _, p := range report.Partitions {
			root.KeyIDs = append(root.KeyIDs, p.keyIDs...)
		}
		slices.Sort(root.KeyIDs)
		root.KeyIDs = slices.Compact(root.KeyIDs)
		newest := r.store.Packing().KeyID()
		slices.SortStableFunc(root.KeyIDs, func(a, b string) int { return falseFirst(a == newest, b == newest) })
		return root
	})
	if replaced != nil && err == nil {
		report.Findings = append(report.Findings, findingOf(*replaced, ""))
		report.Unknown = append(report.Unknown, "which cluster the archive belongs to, so the next offload makes it its own")
	}
	return err
}

// replace stores the document that next returns for the one that is there, unless that is nil.
// It returns what it replaced, or nil.
func replace[T any](ctx context.Context, dryRun bool, inspect func(context.Context) (archive.Found[T], error), next func(archive.Found[T]) *T) (replaced *archive.Found[T], _ error) {
	for attempt := 1; ; attempt++ {
		found, err := inspect(ctx)
		if err != nil {
			return nil, err
		}
		doc := next(found)
		if doc == nil {
			return replaced, nil // after a conflict, the write may have been this one's
		}
		replaced = &found
		data, err := manifest.Seal(doc)
		if err == nil && !dryRun {
			err = found.Replace(ctx, data)
		}
		if !errors.Is(err, bucket.ErrConflict) || attempt == maxAttempts {
			return replaced, err
		}
	}
}
