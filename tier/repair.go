package tier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/repair"
)

// DefaultLease is the lease of a sidecar, and the default of RepairOptions.Lease.
const DefaultLease = 2 * time.Minute

// RepairOptions tune Repair. The zero value repairs the whole archive from the bucket alone.
type RepairOptions struct {
	// Topic narrows the repair to one topic, and tierlog.json.
	Topic string
	// Deep also reads every .log that a manifest names, to find damage inside it.
	Deep bool
	// Sources are replicas, from which gaps are filled.
	Sources []logdir.Source
	// FillStart also uploads what the Sources have before a history's start, unless it is known to
	// have been pruned. See RepairedPartition.BeforeStart.
	FillStart bool
	// Lease is how long a writer's lease must stay unchanged to count as expired. It should be
	// the writers' OffloadOptions.Lease. Repair may wait that long.
	Lease time.Duration
	// DryRun gives the same report, and changes nothing.
	DryRun bool
	// Progress, if set, is called with the bytes scanned and the bytes to scan. The total may
	// change. Calls do not overlap.
	Progress func(done, total int64)
	// OnWait, if set, is told how long Repair may wait for a partition's lease. Calls may overlap.
	OnWait func(PartitionID, time.Duration)
}

// RepairReport says what Repair found and did.
type RepairReport struct {
	// Findings are those of tierlog.json and of the topics' topic.json.
	Findings   []RepairFinding     `json:"findings"`
	Partitions []RepairedPartition `json:"partitions"`
	// Unknown says, for display, what those documents knew and no other object shows.
	Unknown []string `json:"unknown"`
}

// RepairFinding is an object that was missing, damaged or outdated.
type RepairFinding struct {
	Key string `json:"key"`
	// [From, To) are the offsets that depended on it, if they are known.
	From   int64  `json:"from"`
	To     int64  `json:"to"`
	Detail string `json:"detail"`
	// KeptAs is the key of a copy, if the object was replaced.
	KeptAs string `json:"keptAs,omitempty"`
}

// RepairedPartition is the outcome of Repair for one partition. Its offsets are those of the
// current history, unless a field says otherwise.
type RepairedPartition struct {
	PartitionID
	// Changed says that anything was repaired.
	Changed  bool            `json:"changed"`
	Findings []RepairFinding `json:"findings"`
	// Indexes counts the .idx objects that were made again.
	Indexes int `json:"indexes"`
	// Start and End bound the history afterwards.
	Start int64 `json:"start"`
	End   int64 `json:"end"`
	// Recovered are the offsets that were put back from the bucket.
	Recovered []OffsetRange `json:"recovered"`
	// Unconfirmed are those of them past the end of a sound manifest. A broker had them below its
	// high watermark, but their upload may never have been committed.
	Unconfirmed []OffsetRange `json:"unconfirmed"`
	// Assumed are offsets that no object has, and that count as compacted because they
	// follow a compacted object.
	Assumed []OffsetRange `json:"assumed"`
	// Filled are the gaps that RepairOptions.Sources filled.
	Filled []OffsetRange `json:"filled"`
	// NewGaps are the gaps that remain and that the manifest did not have. Gaps are all that remain.
	NewGaps []OffsetRange `json:"newGaps"`
	Gaps    []OffsetRange `json:"gaps"`
	// BeforeStart are the offsets that a source has before Start. They were lost with the manifest,
	// never archived, or pruned with no note left.
	BeforeStart []OffsetRange `json:"beforeStart"`
	// AfterEnd are the offsets that a source has in rolled segments from End on. Offload archives them.
	AfterEnd []OffsetRange `json:"afterEnd"`
	// SupersededGaps are the offsets that superseded histories have lost.
	SupersededGaps []OffsetRange `json:"supersededGaps"`
	// Superseded are the new histories of records that do not fit the current one. They have no At.
	Superseded []SupersededHistory `json:"superseded"`
	// InDoubt counts the transactions in doubt, before any gap was filled.
	InDoubt int64 `json:"inDoubt"`
	// Deferred counts the objects past the end that were left alone, since a writer has a live lease.
	Deferred int `json:"deferred"`
	// Removed says that the history was removed, and stays so.
	Removed bool `json:"removed,omitempty"`
	// Emptied says that the manifest was lost, and no object is left to show what it had.
	Emptied bool `json:"emptied,omitempty"`
	// Unknown says, for display, what a lost manifest knew and no other object shows.
	Unknown []string `json:"unknown"`
	// BytesRead sums the .log objects that were scanned.
	BytesRead int64 `json:"bytesRead"`
	// Err says why the repair is incomplete. Another call finishes it.
	Err error `json:"-"`
}

// Repair makes manifests, pages, indexes, topic lists and tierlog.json again from the .log objects,
// if they are missing, damaged or outdated. It changes nothing in a sound archive, keeps what it
// replaces under replaced/, and is safe beside writers, readers and Prune. It can be stopped at any
// moment and run again.
//
// A partition's failure is in its report, and the other partitions continue. The error is for a
// store that is down or cannot be listed. It matches ErrNoArchive or ErrNotArchived if there is
// nothing to repair.
func (a *Archive) Repair(ctx context.Context, opts RepairOptions) (RepairReport, error) {
	if opts.Lease < 0 {
		return RepairReport{}, errors.New("RepairOptions.Lease cannot be negative")
	}
	inner := repair.Options{
		Topic: opts.Topic, Deep: opts.Deep, DryRun: opts.DryRun, Lease: cmp.Or(opts.Lease, DefaultLease), Sources: opts.Sources,
		FillStart: opts.FillStart, Progress: opts.Progress,
	}
	if opts.OnWait != nil {
		inner.OnWait = func(id archive.ID, d time.Duration) { opts.OnWait(PartitionID(id), d) }
	}
	done, err := repair.Run(ctx, a.store, a.fetcher, inner)
	switch {
	case errors.Is(err, repair.ErrNothingThere) && opts.Topic != "":
		err = fmt.Errorf("topic %q is %w", opts.Topic, ErrNotArchived)
	case errors.Is(err, repair.ErrNothingThere):
		err = fmt.Errorf("%w: there is no partition under topics/", ErrNoArchive)
	}
	report := RepairReport{Findings: newFindings(done.Findings), Partitions: []RepairedPartition{}, Unknown: append([]string{}, done.Unknown...)}
	for _, r := range done.Partitions {
		report.Partitions = append(report.Partitions, newRepairedPartition(r))
	}
	return report, err
}

func newRepairedPartition(r repair.Result) RepairedPartition {
	p := RepairedPartition{
		PartitionID: PartitionID(r.ID), Changed: r.Changed(), Findings: newFindings(r.Findings), Indexes: r.Indexes, Start: r.Start, End: r.End,
		Recovered: newRanges(r.Recovered), Unconfirmed: newRanges(r.Unconfirmed), Assumed: newRanges(r.Assumed), Filled: newRanges(r.Filled),
		NewGaps: newRanges(r.NewGaps), Gaps: newRanges(r.Gaps), SupersededGaps: newRanges(r.SupersededGaps), Superseded: []SupersededHistory{},
		InDoubt: r.InDoubt, Deferred: r.Deferred, Removed: r.Removed, Emptied: r.Emptied, Unknown: append([]string{}, r.Unknown...),
		BeforeStart: newRanges(r.BeforeStart), AfterEnd: newRanges(r.AfterEnd), BytesRead: r.BytesRead, Err: r.Err,
	}
	for _, s := range r.Superseded {
		p.Superseded = append(p.Superseded, SupersededHistory{ID: s.ID, Fork: s.Fork, End: s.End})
	}
	return p
}

func newFindings(findings []repair.Finding) []RepairFinding {
	out := make([]RepairFinding, len(findings))
	for i, f := range findings {
		out[i] = RepairFinding(f)
	}
	return out
}

func newRanges(ranges []repair.Range) []OffsetRange {
	out := make([]OffsetRange, len(ranges))
	for i, r := range ranges {
		out[i] = OffsetRange(r)
	}
	return out
}
