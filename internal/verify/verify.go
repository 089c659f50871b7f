// Package verify is the verify command's check of an archive. To the library's
// report it adds the partitions that a broker has and the archive lacks, and it
// decides the exit status.
package verify

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/tier"
)

// Report is what Run found. Its JSON form is the output of verify --json.
type Report struct {
	// Problems are those that belong to no partition.
	Problems          []tier.Problem     `json:"problems"`
	Partitions        []Partition        `json:"partitions"`
	MissingPartitions []tier.PartitionID `json:"missingPartitions,omitempty"`
	NotInArchive      []BrokerPartition  `json:"notInArchive,omitempty"`

	// AllProblems are Problems and those of every partition.
	AllProblems []tier.Problem `json:"-"`
	// failed counts the partitions that were not completely checked.
	failed                    int
	withLogDirs, deep, dryRun bool
	// nothingCompared says that the log directories have none of the archive's partitions.
	nothingCompared bool
}

// Partition is one archived partition's outcome.
type Partition struct {
	tier.VerifiedPartition
	Error string `json:"error,omitempty"`
}

// Run checks the archive. If opts.Sources is not nil, it also compares it with those replicas.
func Run(ctx context.Context, archive *tier.Archive, opts tier.VerifyOptions) (*Report, error) {
	found, err := archive.Verify(ctx, opts)
	if err != nil {
		return nil, err
	}
	onBroker := brokerPartitions(ctx, opts)
	r := &Report{
		Problems: found.Problems, Partitions: []Partition{}, MissingPartitions: found.MissingPartitions, NotInArchive: notInArchive(onBroker, found),
		AllProblems: slices.Clone(found.Problems), withLogDirs: opts.Sources != nil, deep: opts.Deep, dryRun: opts.DryRun,
	}
	r.nothingCompared = r.withLogDirs && !slices.ContainsFunc(found.Partitions, func(p tier.VerifiedPartition) bool {
		return p.BatchesCompared > 0 || slices.Contains(onBroker, p.PartitionID)
	})
	for _, p := range found.Partitions {
		partition := Partition{VerifiedPartition: p}
		if p.Err != nil {
			partition.Error = p.Err.Error()
			r.failed++
		}
		r.Partitions, r.AllProblems = append(r.Partitions, partition), append(r.AllProblems, p.Problems...)
	}
	return r, nil
}

// Status is the command's exit status.
func (r *Report) Status() exit.Status {
	lacksPartition := len(r.MissingPartitions) > 0 || slices.ContainsFunc(r.NotInArchive, func(p BrokerPartition) bool { return !p.WholeTopic })
	switch {
	case slices.ContainsFunc(r.AllProblems, func(p tier.Problem) bool { return !p.Repaired }):
		return exit.Corrupt
	case r.failed > 0 && r.failed == len(r.Partitions):
		return exit.Failed
	case r.failed > 0 || r.nothingCompared || lacksPartition || slices.ContainsFunc(r.Partitions, func(p Partition) bool { return p.ClearExtents > 0 }):
		return exit.Partial
	}
	return exit.Done
}

// Warnings says what was not checked, and what the archive lacks.
func (r *Report) Warnings() (warnings []error) {
	add := func(format string, args ...any) { warnings = append(warnings, fmt.Errorf(format, args...)) }
	for _, p := range r.Partitions {
		if len(p.Gaps) > 0 {
			add("%s: gap %s: these offsets were deleted before they were archived, or lost from the archive; offload a replica that still has them", p.PartitionID, human.Ranges(p.Gaps))
		}
		if p.ClearExtents > 0 {
			add("%s has %s in the clear, though the archive is encrypted: run tierlog repack with --keyring", p.PartitionID, human.Count(p.ClearExtents, "extent"))
		}
	}
	warnings = append(warnings, r.failures()...)
	for _, id := range r.MissingPartitions {
		add("%s (topic id %s) was never archived: offload a broker that has it", id, id.TopicID)
	}
	for _, p := range r.NotInArchive {
		switch id := cmp.Or(p.TopicID, "unknown"); {
		case p.WholeTopic:
			add("topic %q (topic id %s) is on the broker but not in the archive: offload it, unless it is excluded on purpose", p.Topic, id)
		case !slices.Contains(r.MissingPartitions, p.PartitionID):
			add("%s (topic id %s) is on the broker but not in the archive: offload this broker", p.PartitionID, id)
		}
	}
	if r.nothingCompared {
		add("the log directories have none of these partitions, so nothing was compared: check --log-dir")
	}
	// The partitions of a whole topic all give the same line.
	return slices.CompactFunc(warnings, func(a, b error) bool { return a.Error() == b.Error() })
}

// failures names each cause of an incomplete check once, since a store that is down fails all partitions alike.
func (r *Report) failures() (failures []error) {
	var causes []error
	partitions := map[string][]string{}
	for _, p := range r.Partitions {
		if p.Err == nil {
			continue
		}
		if partitions[p.Error] == nil {
			causes = append(causes, p.Err)
		}
		partitions[p.Error] = append(partitions[p.Error], p.String())
	}
	for _, cause := range causes {
		failures = append(failures, fmt.Errorf("%s could not be completely checked: %w", strings.Join(partitions[cause.Error()], ", "), cause))
	}
	return failures
}

// Summary totals the report in a few lines.
func (r *Report) Summary() string {
	var sum tier.VerifiedPartition
	for _, p := range r.Partitions {
		sum.Extents, sum.Bytes, sum.BytesRead = sum.Extents+p.Extents, sum.Bytes+p.Bytes, sum.BytesRead+p.BytesRead
		sum.BatchesCompared, sum.Orphans, sum.OrphanBytes = sum.BatchesCompared+p.BatchesCompared, sum.Orphans+p.Orphans, sum.OrphanBytes+p.OrphanBytes
		sum.OnlyCopies = append(sum.OnlyCopies, p.OnlyCopies...)
		sum.ClearExtents += p.ClearExtents
	}
	repaired := countFunc(r.AllProblems, func(p tier.Problem) bool { return p.Repaired })
	var out strings.Builder
	fmt.Fprintf(&out, "Checked %d of %s, with %s (%s, of which %s read): %s, %d repaired.\n", len(r.Partitions)-r.failed, human.Count(len(r.Partitions), "partition"),
		human.Count(sum.Extents, "extent"), human.Size(sum.Bytes), human.Size(sum.BytesRead), human.Count(len(r.AllProblems), "problem"), repaired)
	if withGaps := countFunc(r.Partitions, func(p Partition) bool { return len(p.Gaps) > 0 }); withGaps > 0 {
		fmt.Fprintf(&out, "Incomplete: %s with a gap.\n", human.Count(withGaps, "partition"))
	}
	if sum.ClearExtents > 0 {
		fmt.Fprintf(&out, "Not encrypted: %s.\n", human.Count(sum.ClearExtents, "extent"))
	}
	if len(r.NotInArchive) > 0 {
		topics := make([]string, len(r.NotInArchive))
		for i, p := range r.NotInArchive {
			topics[i] = p.Topic
		}
		fmt.Fprintf(&out, "Not checked: %s that the broker has and the archive lacks, of %s.\n", human.Count(len(r.NotInArchive), "partition"), human.SomeOf(slices.Compact(topics)))
	}
	if r.withLogDirs {
		fmt.Fprintf(&out, "Batches that match the broker's: %s.\n", humanize.Comma(sum.BatchesCompared))
	}
	out.WriteString(r.advice(sum.OnlyCopies))
	if len(sum.OnlyCopies) > 0 {
		fmt.Fprintf(&out, "Found %s (%s). tierlog prune keeps the %s that may be the only copy of some records.\n",
			human.Count(sum.Orphans, "orphan"), human.Size(sum.OrphanBytes), human.Count(len(sum.OnlyCopies), ".log object"))
	} else if sum.Orphans > 0 {
		fmt.Fprintf(&out, "Found %s (%s), which tierlog prune deletes.\n", human.Count(sum.Orphans, "orphan"), human.Size(sum.OrphanBytes))
	}
	return out.String()
}

// advice has a line for each kind of problem that remains.
func (r *Report) advice(onlyCopies []tier.OnlyCopy) (lines string) {
	var repairable, differs bool
	needsRepair := slices.ContainsFunc(onlyCopies, func(c tier.OnlyCopy) bool { return !c.NeedsKey })
	for _, p := range r.AllProblems {
		switch {
		case p.Repaired:
		case p.Differs:
			differs = true
		case p.Repairable && r.dryRun:
			repairable = true
		default:
			needsRepair = true
		}
	}
	if repairable {
		lines += "Run this again without --dry-run, to repair what is repairable.\n"
	}
	if differs {
		lines += "An object that differs is undamaged, so the broker's segment may be damaged: compare with another replica.\n"
	}
	if needsRepair {
		command := "tierlog repair"
		if r.deep || r.withLogDirs { // this check has read the records, and so must the repair
			command += " --deep"
		}
		lines += "Run " + command + ", with --log-dir if a broker still has the offsets of a missing or damaged .log.\n"
	}
	return lines
}

func countFunc[T any](items []T, counts func(T) bool) (n int) {
	for _, item := range items {
		if counts(item) {
			n++
		}
	}
	return n
}
