package tier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/verify"
)

// VerifyOptions say how much to check. The zero value checks every manifest,
// page and index, and the size of every .log.
type VerifyOptions struct {
	// Topic, and within it TopicID, narrow the check.
	Topic, TopicID string
	// Deep reads every byte of every .log.
	Deep bool
	// Sources are replicas. The batches that both sides have are compared, and a damaged .log or
	// .idx is repaired if the replica's batches give the recorded checksums.
	Sources []logdir.Source
	// DryRun repairs nothing.
	DryRun bool
}

// VerifyReport says what Verify found.
type VerifyReport struct {
	// Problems are those of tierlog.json, of the topics' topic.json and of their
	// newest snapshots.
	Problems   []Problem           `json:"problems"`
	Partitions []VerifiedPartition `json:"partitions"`
	// MissingPartitions were never archived; see Archive.MissingPartitions.
	MissingPartitions []PartitionID `json:"missingPartitions,omitempty"`
}

// VerifiedPartition covers a partition's current and superseded histories.
type VerifiedPartition struct {
	PartitionID
	Extents int64 `json:"extents"`
	Bytes   int64 `json:"bytes"`
	// BytesRead sums the batches of the .log objects that were read whole and found undamaged.
	BytesRead int64 `json:"bytesRead"`
	// BatchesCompared counts those that a source has too, byte for byte.
	BatchesCompared int64 `json:"batchesCompared"`
	// Orphans are objects that no manifest names, or not yet. They are not damage, but see
	// OnlyCopies.
	Orphans     int64     `json:"orphans"`
	OrphanBytes int64     `json:"orphanBytes"`
	Problems    []Problem `json:"problems"`
	// OnlyCopies are the orphans that Prune keeps.
	OnlyCopies []OnlyCopy `json:"onlyCopies,omitempty"`
	// Gaps are the offsets that were deleted before they were archived, or whose
	// object Repair found missing. They are not damage.
	Gaps []Gap `json:"gaps,omitempty"`
	// ClearExtents counts the extents that are not encrypted, if the archive is. Repack encrypts them.
	ClearExtents int64 `json:"clearExtents,omitempty"`
	// Err says why the check is incomplete, as when the store did not answer.
	Err error `json:"-"`
}

// Problem is an object that is damaged, missing, or different from a source.
type Problem struct {
	Key string `json:"key"`
	// [From, To) are the offsets that depend on it, if they are known.
	From   int64  `json:"from"`
	To     int64  `json:"to"`
	Detail string `json:"detail"`
	// Repairable says that the original bytes can be reproduced. Repaired says that they were
	// stored and read back.
	Repairable bool `json:"repairable"`
	Repaired   bool `json:"repaired"`
	// Differs says that the object is as it was archived, and a source has other bytes.
	Differs bool `json:"differs,omitempty"`
}

// Verify checks the archive's objects against its manifests, without using the cache. Damage is in
// the report, never in the error. It is safe to run during offloads and prunes.
func (a *Archive) Verify(ctx context.Context, opts VerifyOptions) (VerifyReport, error) {
	report := VerifyReport{Problems: []Problem{}, Partitions: []VerifiedPartition{}}
	names, encrypted, err := a.topicsToVerify(ctx, opts, &report)
	if err != nil {
		return report, err
	}
	sources := map[PartitionID][]logdir.Source{}
	for _, source := range opts.Sources {
		var id PartitionID
		id.Topic, id.Partition = source.Name()
		sources[id] = append(sources[id], source)
	}
	verifier := verify.New(a.store, opts.Deep, opts.DryRun, encrypted)
	checking, stop := context.WithCancel(ctx)
	checks := &partitionChecks{begun: map[PartitionID]chan VerifiedPartition{}, check: func(id PartitionID) VerifiedPartition {
		r, err := verifier.Partition(checking, archive.ID(id), sources[PartitionID{Topic: id.Topic, Partition: id.Partition}])
		return newVerifiedPartition(id, r, err)
	}}
	defer checks.early.Wait()
	defer stop()
	if err := a.addPartitionsToVerify(ctx, names, opts, checks, &report); err != nil {
		return report, err
	}
	err = archive.Each(ctx, verify.Parallel, report.Partitions, func(ctx context.Context, i int, p VerifiedPartition) error {
		report.Partitions[i] = checks.result(p.PartitionID)
		return ctx.Err()
	})
	return report, err
}

// partitionChecks checks each partition once, and begins with the first few while the others are
// still being looked up. Those few are beyond the bound on partitions at a time.
type partitionChecks struct {
	check func(PartitionID) VerifiedPartition
	early sync.WaitGroup

	mu    sync.Mutex
	begun map[PartitionID]chan VerifiedPartition
}

func (c *partitionChecks) beginEarly(id PartitionID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.begun) < verify.Parallel {
		result := make(chan VerifiedPartition, 1)
		c.begun[id] = result
		c.early.Go(func() { result <- c.check(id) })
	}
}

// result is called after the last beginEarly.
func (c *partitionChecks) result(id PartitionID) VerifiedPartition {
	c.mu.Lock()
	result := c.begun[id]
	delete(c.begun, id)
	c.mu.Unlock()
	if result != nil {
		return <-result
	}
	return c.check(id)
}

func newVerifiedPartition(id PartitionID, r verify.Result, err error) VerifiedPartition {
	p := VerifiedPartition{
		PartitionID: id, Extents: r.Extents, Bytes: r.Bytes, BytesRead: r.BytesRead, BatchesCompared: r.BatchesCompared,
		Orphans: r.Orphans, OrphanBytes: r.OrphanBytes, Problems: []Problem{}, OnlyCopies: newOnlyCopies(r.OnlyCopies), ClearExtents: r.ClearExtents, Err: err,
	}
	for _, problem := range r.Problems {
		p.Problems = append(p.Problems, Problem(problem))
	}
	if len(r.Gaps) > 0 {
		p.Gaps = newGaps(r.Gaps)
	}
	return p
}

// noteDamage adds a Problem if err is damage, and otherwise returns it.
func (r *VerifyReport) noteDamage(err error) error {
	if damage, ok := errors.AsType[*record.CorruptError](err); ok {
		r.Problems = append(r.Problems, Problem{Key: damage.File, Detail: damage.Err.Error()})
		return nil
	}
	return err
}

// topicsToVerify also reads tierlog.json, and returns whether the archive is encrypted.
func (a *Archive) topicsToVerify(ctx context.Context, opts VerifyOptions, report *VerifyReport) (names []string, encrypted bool, _ error) {
	if opts.Topic == "" && opts.TopicID != "" {
		return nil, false, errors.New("a TopicID needs a Topic")
	}
	names = []string{opts.Topic}
	var listing errgroup.Group
	if opts.Topic == "" {
		listing.Go(func() (err error) {
			names, err = a.store.TopicNames(ctx)
			return err
		})
	}
	root, err := a.root(ctx)
	err = cmp.Or(report.noteDamage(err), listing.Wait())
	return names, root != nil && len(root.KeyIDs) > 0, err
}

// addPartitionsToVerify lists the topics' partitions in the report, and adds a Problem for each damaged
// document that may hide some.
func (a *Archive) addPartitionsToVerify(ctx context.Context, names []string, opts VerifyOptions, checks *partitionChecks, report *VerifyReport) error {
	topics, damage := make([]VerifyReport, len(names)), make([]error, len(names))
	err := archive.Each(ctx, verify.Parallel, names, func(ctx context.Context, i int, name string) error {
		err := a.addTopicToVerify(ctx, name, opts, checks, &topics[i])
		if _, damaged := errors.AsType[*record.CorruptError](err); damaged {
			damage[i], err = err, nil
		}
		return err
	})
	for i, topic := range topics {
		report.Partitions = append(report.Partitions, topic.Partitions...)
		report.MissingPartitions = append(report.MissingPartitions, topic.MissingPartitions...)
		err = cmp.Or(err, report.noteDamage(damage[i]))
	}
	return err
}

// addTopicToVerify adds one topic's partitions to the report, including those that are missing
// from its topic.json. It returns the first damage that it finds.
func (a *Archive) addTopicToVerify(ctx context.Context, name string, opts VerifyOptions, checks *partitionChecks, report *VerifyReport) error {
	doc, err := a.store.Topic(ctx, name)
	if err != nil {
		return err
	}
	unwanted := func(topicID string) bool { return opts.TopicID != "" && topicID != opts.TopicID }
	wantedHistories := func(doc *archive.Topic) []History {
		return slices.DeleteFunc(newTopic(name, doc).Histories, func(h History) bool { return unwanted(h.TopicID) })
	}
	for _, h := range wantedHistories(doc) {
		for _, number := range h.Partitions {
			checks.beginEarly(PartitionID{Topic: name, TopicID: h.TopicID, Partition: number})
		}
	}
	inventory, err := a.store.Inventory(ctx, name, doc)
	if err != nil {
		return err
	}
	damage, histories := inventory.Check(), wantedHistories(inventory.Doc)
	switch {
	case damage != nil || len(histories) > 0:
	case opts.TopicID != "":
		return historyNotArchived(name, opts.TopicID)
	case opts.Topic != "":
		return fmt.Errorf("topic %q is %w", name, ErrNotArchived)
	}
	for _, h := range histories {
		for _, number := range h.Partitions {
			report.Partitions = append(report.Partitions, VerifiedPartition{PartitionID: PartitionID{Topic: name, TopicID: h.TopicID, Partition: number}})
		}
		missing, err := a.MissingPartitions(ctx, name, h)
		if err != nil && !errors.Is(err, record.ErrCorrupt) {
			return err
		}
		damage = cmp.Or(damage, err)
		for _, number := range missing {
			if id := (archive.ID{Topic: name, TopicID: h.TopicID, Partition: number}); !inventory.Known(id) {
				report.MissingPartitions = append(report.MissingPartitions, PartitionID(id))
			}
		}
	}
	for _, id := range inventory.Unlisted {
		if !unwanted(id.TopicID) {
			report.Partitions = append(report.Partitions, VerifiedPartition{PartitionID: PartitionID(id)})
		}
	}
	return damage
}
