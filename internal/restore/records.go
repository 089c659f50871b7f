package restore

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/pause"
)

// saveInterval is how often a topic's progress is stored, and so how soon a run sees that another has taken over.
const saveInterval = 2 * time.Second

// RecordOptions say how ProduceRecords works.
type RecordOptions struct {
	// Replicas is the replication factor, or 0 for the saved one.
	Replicas int
	// Parallel is how many partitions are written at once. It bounds the memory.
	Parallel int
	DryRun   bool
	// Progress is given bytes of the archive. Its calls do not overlap.
	Progress func(done, total int64)
}

// RecordsReport is one topic's outcome.
type RecordsReport struct {
	*TopicReport
	// Written is how many records were acknowledged to this run, or how many a dry run would write.
	Written int64 `json:"written"`
	// FinishedEarlier says that an earlier run had written them all.
	FinishedEarlier bool                `json:"finishedEarlier"`
	Partitions      []ProducedPartition `json:"partitions"`
}

// ProducedPartition is a partition that has all its records, at the offsets from 0 up to Records.
type ProducedPartition struct {
	Partition int32 `json:"partition"`
	Records   int64 `json:"records"`
	// OffsetsChanged says that some record's offset differs from its archived one.
	OffsetsChanged bool `json:"offsetsChanged"`
}

// ProduceRecords creates each chosen topic as MakeTopics does, and produces its committed records.
// A topic that fails is skipped, and the others go on. However often it is interrupted and
// run again, each record is written once.
func (job Job) ProduceRecords(ctx context.Context, client *cluster.Client, choice Choice, opts RecordOptions) ([]*RecordsReport, Outcome, error) {
	probe, err := newProbe(client)
	if err != nil {
		return nil, Outcome{}, err
	}
	defer probe.kafka.Close()
	topics, err := job.MakeTopics(ctx, client, choice, TopicOptions{Replicas: opts.Replicas, DryRun: opts.DryRun, probe: probe})
	if err != nil {
		return nil, Outcome{}, err
	}
	run := &recordsRun{job: job, client: client, dryRun: opts.DryRun, writers: make(chan *writer, opts.Parallel), report: opts.Progress}
	for range opts.Parallel {
		sent := make(produceWritten, 1)
		kafka, err := kgo.NewClient(append(client.Options(), kgo.WithHooks(sent))...)
		if err != nil {
			return nil, Outcome{}, err
		}
		defer kafka.Close()
		run.writers <- &writer{kafka: kafka, sent: sent}
	}
	for _, r := range topics.Reports {
		for _, warning := range r.Warnings {
			job.Warn(warning)
		}
		for _, part := range r.Plan.Partitions {
			if !r.Plan.progress.Done {
				run.total += part.Bytes
			}
		}
	}
	all, errs := make([]*RecordsReport, len(topics.Reports)), make([]error, len(topics.Reports))
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(opts.Parallel)
	for i, r := range topics.Reports {
		g.Go(func() error {
			all[i], errs[i] = run.produceTopic(ctx, r, probe.kafka)
			if concernsOneTopic(errs[i]) {
				return nil
			}
			return errs[i]
		})
	}
	if err := g.Wait(); err != nil {
		if !opts.DryRun {
			err = fmt.Errorf("%w; the records that are written stay, and the same command writes the rest", err)
		}
		return nil, Outcome{}, err
	}
	reports, outcome := []*RecordsReport{}, newOutcome(nil, topics.Skipped)
	for i, r := range topics.Reports {
		if errs[i] != nil {
			outcome.Skipped = append(outcome.Skipped, skip(r.Plan.Name, errs[i]))
			continue
		}
		plan := *r.Plan
		if all[i].FinishedEarlier {
			plan.Growth = nil // it is warned of, but a restore that was complete stays so
		}
		reports, outcome.done = append(reports, all[i]), append(outcome.done, &plan)
	}
	job.WarnOfSkipped(outcome.Skipped[len(topics.Skipped):])
	return reports, outcome, nil
}

// recordsRun is what the topics of one run share.
type recordsRun struct {
	job     Job
	client  *cluster.Client
	dryRun  bool
	writers chan *writer

	mu          sync.Mutex // guards done, and the calls of report and job.Warn
	done, total int64
	report      func(done, total int64)
}

func (r *recordsRun) advance(bytes int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.done += bytes
	r.report(r.done, r.total)
}

// topicRun writes one topic.
type topicRun struct {
	*recordsRun
	topic *TopicReport
	plan  *Plan
	// planned is false in a dry run, for a topic that has no plan yet.
	planned    bool
	journal    *journal
	leaders    *leaders
	settings   *settings
	batchLimit int
	written    atomic.Int64
}

func (t *topicRun) warn(format string, args ...any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.topic.Warnings.add(format, args...)
	t.job.Warn(fmt.Sprintf(format, args...))
}

func (r *recordsRun) produceTopic(ctx context.Context, topic *TopicReport, kafka *kgo.Client) (*RecordsReport, error) {
	plan := topic.Plan
	t := &topicRun{
		recordsRun: r, topic: topic, plan: plan, planned: topic.planStored,
		journal: &journal{plans: r.job.Plans, plan: plan, topicID: topic.NewTopicID, state: plan.progress},
		leaders: &leaders{topic: plan.Name, topicID: topic.NewTopicID},
	}
	t.settings = &settings{
		target: &target{admin: r.client.Admin()}, journal: t.journal, kafka: kafka, topic: plan.Name, warn: t.warn, changed: map[string]string{},
	}
	var err error
	switch {
	case !t.planned:
		t.journal.state, err = decodeProgress(nil, plan)
	case !r.dryRun && !plan.progress.Done:
		err = t.journal.claim(ctx)
	}
	report := &RecordsReport{TopicReport: topic, FinishedEarlier: t.journal.state.Done}
	if err == nil && !report.FinishedEarlier {
		err = t.write(ctx)
	}
	if err != nil {
		return nil, err
	}
	report.Written = t.written.Load()
	for n, p := range t.journal.state.Partitions {
		report.Partitions = append(report.Partitions, ProducedPartition{Partition: int32(n), Records: p.Records, OffsetsChanged: p.Next != p.Records})
	}
	return report, nil
}

func (t *topicRun) write(ctx context.Context) error {
	if t.planned {
		if err := t.settings.load(ctx); err != nil {
			return err
		}
		t.batchLimit = t.settings.batchLimit()
	}
	if t.dryRun {
		return t.eachPartition(ctx, (*partitionRun).run)
	}
	if err := t.writeAndSave(ctx); err != nil {
		return err
	}
	if err := t.checkEnds(ctx); err != nil {
		return err
	}
	if err := t.settings.putBack(ctx); err != nil {
		return err
	}
	t.journal.with(func(p *progress) { p.Done = true })
	return t.journal.save(ctx)
}

// writeAndSave writes the partitions, and stores the progress meanwhile.
func (t *topicRun) writeAndSave(ctx context.Context) error {
	g, ctx := errgroup.WithContext(ctx)
	writing, finished := context.WithCancel(ctx)
	g.Go(func() error {
		defer finished()
		return t.eachPartition(ctx, (*partitionRun).run)
	})
	g.Go(func() error {
		for pause.For(writing, saveInterval) {
			if err := t.journal.save(ctx); err != nil {
				return err
			}
		}
		return nil
	})
	return g.Wait()
}

// eachPartition calls do for each partition as writers become free, until one fails.
func (t *topicRun) eachPartition(ctx context.Context, do func(*partitionRun, context.Context) error) error {
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(cap(t.writers))
	for _, part := range t.plan.Partitions {
		g.Go(func() error {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case w := <-t.writers:
				defer func() { t.writers <- w }()
				return do(&partitionRun{topicRun: t, writer: w, part: part, live: livePartition{w.kafka, t.leaders, part.Partition}}, ctx)
			}
		})
	}
	return g.Wait()
}

// checkEnds looks for what may have happened to a partition since its last record was written.
func (t *topicRun) checkEnds(ctx context.Context) error {
	var live *cluster.Topic
	err := retryFor(ctx, changeTimeout, func() error {
		state, err := t.client.DescribeOffsets(ctx, func(name string) bool { return name == t.plan.Name })
		live = state.Topics[t.plan.Name]
		switch {
		case err != nil:
			return err
		case live == nil || live.TopicID != t.topic.NewTopicID:
			return t.leaders.errDeleted()
		case len(live.EndOffsets) < len(t.plan.Partitions):
			return fmt.Errorf("topic %q: %w", t.plan.Name, kerr.LeaderNotAvailable)
		}
		return nil
	})
	if err != nil {
		return err
	}
	var others atomic.Int64
	err = t.eachPartition(ctx, func(p *partitionRun, ctx context.Context) error {
		n, err := p.checkEnd(ctx, live.StartOffsets[p.part.Partition], live.EndOffsets[p.part.Partition])
		others.Add(n)
		return err
	})
	if n := others.Load(); err == nil && n > 0 {
		t.warn("%s: someone else has already written %s, which follow the restored ones in their partitions", t.plan.Name, human.Count(n, "record"))
	}
	return err
}
