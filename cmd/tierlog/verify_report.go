package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/tier"
)

// verifyResult is the library's report, with what the command adds to it.
type verifyResult struct {
	tier.VerifyReport
	// allProblems are those of the archive and of each partition.
	allProblems []tier.Problem
	// failed counts the partitions that were not wholly checked.
	failed int
	absent []absentPartition
	// nothingCompared says that the log directories hold none of the partitions.
	nothingCompared bool
}

func newVerifyResult(report tier.VerifyReport, onBroker []tier.PartitionID) verifyResult {
	r := verifyResult{VerifyReport: report, allProblems: slices.Clone(report.Problems), absent: absentPartitions(onBroker, report)}
	for _, p := range report.Partitions {
		r.allProblems = append(r.allProblems, p.Problems...)
		if p.Err != nil {
			r.failed++
		}
	}
	return r
}

func (r verifyResult) status() exitStatus {
	lacksPartition := len(r.MissingPartitions) > 0 || slices.ContainsFunc(r.absent, func(p absentPartition) bool { return !p.WholeTopic })
	switch {
	case slices.ContainsFunc(r.allProblems, func(p tier.Problem) bool { return !p.Repaired }):
		return exitCorrupt
	case r.failed > 0 && r.failed == len(r.Partitions):
		return exitFailed
	case r.failed > 0 || r.nothingCompared || lacksPartition:
		return exitPartial
	}
	return exitDone
}

// warn says on stderr what was not checked, and what the archive lacks.
func (c *verifyCommand) warn(r verifyResult) {
	if origin := c.settings.SharedOrigin("topic"); origin != "" {
		c.say("only topic %q was checked, because of %s", c.options.Topic, origin)
	}
	if origin := c.settings.SharedOrigin("topic-id"); origin != "" {
		c.say("only topic id %s was checked, because of %s", c.options.TopicID, origin)
	}
	for _, p := range r.Partitions {
		if len(p.Gaps) > 0 {
			c.say("%s: gap %s: these offsets were deleted before they were archived; offload a replica that still has them", p.PartitionID, human.Gaps(p.Gaps))
		}
		if p.Err != nil {
			c.say("%s was not wholly checked: %s", p.PartitionID, explain(p.Err))
		}
	}
	for _, id := range r.MissingPartitions {
		c.say("%s (topic id %s) was never archived: offload a broker that holds it", id, id.TopicID)
	}
	for _, line := range describeAbsent(r.absent, r.MissingPartitions) {
		c.say("%s", line)
	}
	if r.nothingCompared {
		c.say("the log directories hold none of these partitions, so nothing was compared: check --log-dir")
	}
}

func (c *verifyCommand) printJSON(r verifyResult) error {
	type partition struct {
		tier.VerifiedPartition
		Error string `json:"error,omitempty"`
	}
	partitions := make([]partition, len(r.Partitions))
	for i, p := range r.Partitions {
		partitions[i].VerifiedPartition = p
		if p.Err != nil {
			partitions[i].Error = p.Err.Error()
		}
	}
	return printJSON(c.stdout, struct {
		Problems          []tier.Problem     `json:"problems"`
		Partitions        []partition        `json:"partitions"`
		MissingPartitions []tier.PartitionID `json:"missingPartitions,omitempty"`
		NotInArchive      []absentPartition  `json:"notInArchive,omitempty"`
	}{r.Problems, partitions, r.MissingPartitions, r.absent})
}

func (c *verifyCommand) print(r verifyResult) error {
	if rows := r.rows(); len(rows) > 0 {
		if err := printTable(c.stdout, []string{"STATE", "OBJECT", "OFFSETS", "PROBLEM"}, rows); err != nil {
			return err
		}
	}
	_, err := fmt.Fprint(c.stdout, r.summary(c.logDirs.given()))
	return err
}

func (r verifyResult) rows() (rows [][]string) {
	for _, p := range r.allProblems {
		state := "damaged"
		if p.Repaired {
			state = "repaired"
		} else if p.Repairable {
			state = "repairable"
		}
		rows = append(rows, []string{state, p.Key, human.Offsets(p.From, p.To), p.Detail})
	}
	for _, p := range r.Partitions {
		for _, o := range p.OnlyCopies {
			if !o.Overdue { // or it is among the problems
				rows = append(rows, []string{"unnamed", o.Key, human.Offsets(o.From, o.To), "no manifest names it yet: an upload in flight, or the only copy of its records"})
			}
		}
	}
	return rows
}

func (r verifyResult) summary(withLogDirs bool) string {
	var sum tier.VerifiedPartition
	for _, p := range r.Partitions {
		sum.Extents, sum.Bytes, sum.BytesRead = sum.Extents+p.Extents, sum.Bytes+p.Bytes, sum.BytesRead+p.BytesRead
		sum.BatchesCompared, sum.Orphans, sum.OrphanBytes = sum.BatchesCompared+p.BatchesCompared, sum.Orphans+p.Orphans, sum.OrphanBytes+p.OrphanBytes
		sum.OnlyCopies = append(sum.OnlyCopies, p.OnlyCopies...)
	}
	repaired := countFunc(r.allProblems, func(p tier.Problem) bool { return p.Repaired })
	var out strings.Builder
	fmt.Fprintf(&out, "Checked %d of %s, with %s (%s, of which %s read): %s, %d repaired.\n", len(r.Partitions)-r.failed, human.Count(len(r.Partitions), "partition"),
		human.Count(sum.Extents, "extent"), human.Size(sum.Bytes), human.Size(sum.BytesRead), human.Count(len(r.allProblems), "problem"), repaired)
	if withGaps := countFunc(r.Partitions, func(p tier.VerifiedPartition) bool { return len(p.Gaps) > 0 }); withGaps > 0 {
		fmt.Fprintf(&out, "Incomplete: %s with a gap.\n", human.Count(withGaps, "partition"))
	}
	if len(r.absent) > 0 {
		topics := make([]string, len(r.absent))
		for i, p := range r.absent {
			topics[i] = p.Topic
		}
		fmt.Fprintf(&out, "Not checked: %s that the broker has and the archive lacks, of %s.\n", human.Count(len(r.absent), "partition"), human.SomeOf(slices.Compact(topics)))
	}
	if withLogDirs {
		fmt.Fprintf(&out, "Batches that match the broker's: %s.\n", humanize.Comma(sum.BatchesCompared))
	} else if len(r.allProblems) > countFunc(sum.OnlyCopies, func(o tier.OnlyCopy) bool { return o.Overdue }) {
		out.WriteString("A .log or .idx may be repaired with --log-dir, on a broker that still has its offsets.\n")
	}
	if len(sum.OnlyCopies) > 0 {
		fmt.Fprintf(&out, "Found %s (%s). tierlog prune keeps the %s that may hold the only copy of some records.\n",
			human.Count(sum.Orphans, "orphan"), human.Size(sum.OrphanBytes), human.Count(len(sum.OnlyCopies), ".log object"))
		out.WriteString("Offload a broker that still has those offsets or, if an older manifest was put back, put back the newest. tierlog dump reads a .log.\n")
	} else if sum.Orphans > 0 {
		fmt.Fprintf(&out, "Found %s (%s), which tierlog prune deletes.\n", human.Count(sum.Orphans, "orphan"), human.Size(sum.OrphanBytes))
	}
	return out.String()
}

func countFunc[T any](items []T, counts func(T) bool) (n int) {
	for _, item := range items {
		if counts(item) {
			n++
		}
	}
	return n
}
