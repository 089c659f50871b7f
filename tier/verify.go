package tier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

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
}

// Verify checks the archive's objects against its manifests, without using the cache. Damage is in
// the report, never in the error. It is safe to run during offloads and prunes.
func (a *Archive) Verify(ctx context.Context, opts VerifyOptions) (VerifyReport, error) {
	report := VerifyReport{Problems: []Problem{}, Partitions: []VerifiedPartition{}}
	encrypted, err := a.addPartitionsToVerify(ctx, opts, &report)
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
	err = archive.Each(ctx, verify.Parallel, report.Partitions, func(ctx context.Context, i int, p VerifiedPartition) error {
		r, err := verifier.Partition(ctx, archive.ID(p.PartitionID), sources[PartitionID{Topic: p.Topic, Partition: p.Partition}])
		report.Partitions[i] = newVerifiedPartition(p.PartitionID, r, err)
		return ctx.Err()
	})
	return report, err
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

// addPartitionsToVerify lists the partitions in the report, and adds a Problem for each damaged
// document that may hide some. It returns whether the archive is encrypted.
func (a *Archive) addPartitionsToVerify(ctx context.Context, opts VerifyOptions, report *VerifyReport) (encrypted bool, _ error) {
	noteDamage := func(err error) error {
		if damage, ok := errors.AsType[*record.CorruptError](err); ok {
			report.Problems = append(report.Problems, Problem{Key: damage.File, Detail: damage.Err.Error()})
			return nil
		}
		return err
	}
	if opts.Topic == "" && opts.TopicID != "" {
		return false, errors.New("a TopicID needs a Topic")
	}
	names := []string{opts.Topic}
	var listing errgroup.Group
	if opts.Topic == "" {
		listing.Go(func() (err error) {
			names, err = a.store.TopicNames(ctx)
			return err
		})
	}
	root, err := a.root(ctx)
	if err := cmp.Or(noteDamage(err), listing.Wait()); err != nil {
		return false, err
	}
	topics, damage := make([]VerifyReport, len(names)), make([]error, len(names))
	err = archive.Each(ctx, verify.Parallel, names, func(ctx context.Context, i int, name string) error {
		err := a.addTopicToVerify(ctx, name, opts, &topics[i])
		if _, damaged := errors.AsType[*record.CorruptError](err); damaged {
			damage[i], err = err, nil
		}
		return err
	})
	for i, topic := range topics {
		report.Partitions = append(report.Partitions, topic.Partitions...)
		report.MissingPartitions = append(report.MissingPartitions, topic.MissingPartitions...)
		err = cmp.Or(err, noteDamage(damage[i]))
	}
	return root != nil && len(root.KeyIDs) > 0, err
}

// addTopicToVerify adds one topic's partitions to the report, including those that are missing
// from its topic.json. It returns the first damage that it finds.
func (a *Archive) addTopicToVerify(ctx context.Context, name string, opts VerifyOptions, report *VerifyReport) error {
	doc, err := a.store.Topic(ctx, name)
	if err != nil {
		return err
	}
	inventory, err := a.store.Inventory(ctx, name, doc)
	if err != nil {
		return err
	}
	damage := inventory.Check()
	unwanted := func(topicID string) bool { return opts.TopicID != "" && topicID != opts.TopicID }
	histories := slices.DeleteFunc(newTopic(name, inventory.Doc).Histories, func(h History) bool { return unwanted(h.TopicID) })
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
