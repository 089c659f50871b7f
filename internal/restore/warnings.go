package restore

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// warnings are lines for the operator.
type warnings []string

func (w *warnings) add(format string, args ...any) { *w = append(*w, fmt.Sprintf(format, args...)) }

// noSnapshotWarning is one line for all the plans that have no snapshot, or none.
func noSnapshotWarning(plans []*Plan) []string {
	var names []string
	for _, p := range plans {
		if p.Snapshot == nil {
			names = append(names, p.Topic)
		}
	}
	if len(names) == 0 {
		return nil
	}
	subject := names[0]
	if len(names) > 1 {
		subject = fmt.Sprintf("%d of the %d topics, such as %s", len(names), len(plans), names[0])
	}
	return []string{subject + ": no configs, group offsets or partition count were saved, as the archive was written without --bootstrap-server or before a first snapshot; any partitions above the highest archived one are missing"}
}

// warnings returns the warnings that are particular to this topic.
func (p *Plan) warnings() warnings {
	lines := slices.Concat(p.historyWarnings(), p.missingDataWarnings())
	if until := p.Choice.UntilTime; until != nil && p.Snapshot != nil && p.Snapshot.Time.UnixMilli() > *until {
		lines.add("%s: no snapshot is as old as --until-time, so its groups get later offsets, and may skip restored records", p.Topic)
	}
	bounded := cmp.Or(p.Choice.FromTime, p.Choice.UntilTime, p.Choice.FromOffset, p.Choice.UntilOffset) != nil
	if bounded && !slices.ContainsFunc(p.Partitions, func(part PartitionPlan) bool { return !part.empty() }) {
		lines.add("%s: the archive has no record in the chosen range, so the topic will be empty", p.Topic)
	}
	switch {
	case p.Compacted && p.Choice.FromTime != nil:
		lines.add("%s is compacted, so --from-time does not apply to it, and all of it is restored", p.Topic)
	case p.Compacted && p.Choice.FromOffset != nil:
		lines.add("%s is compacted, and loses every key last written before --from-offset", p.Topic)
	case p.Snapshot == nil && p.Choice.FromTime != nil:
		lines.add("%s: if it was compacted, --from-time loses every key last written before then", p.Topic)
	}
	for _, part := range p.Partitions {
		name := fmt.Sprintf("%s-%d", p.Topic, part.Partition)
		if part.Archived && p.reachesPastArchive(part) {
			lines.add("%s: the chosen range reaches past the archive, which begins at offset %d and ends before %d", name, part.ArchiveStart, part.ArchiveEnd)
		}
		if part.End-part.Until > maxFilledOffsets {
			lines.add("%s: --resume-beyond leaves a hole of over 2^41 offsets, which consume --log-dir and an offload will report as a gap", name)
		}
		if n := len(part.InDoubt); n > 0 {
			lines.add("%s: transactions in doubt are left out: %d", name, n)
		}
		if n := len(part.Open); n > 0 {
			lines.add("%s: transactions that are still open where the archive ends are left out: %d", name, n)
		}
		if part.Cleaned {
			lines.add("%s: some records were compacted before they were archived, so a tombstone may be missing and a deleted key may return", name)
		}
	}
	return lines
}

// missingDataWarnings are those that every step repeats: what will be missing at the end.
func (p *Plan) missingDataWarnings() warnings {
	var cuts, gaps, onlyCopies, superseded warnings
	for _, part := range p.Partitions {
		name := fmt.Sprintf("%s-%d", p.Topic, part.Partition)
		if part.Cut != nil {
			cuts.add("%s: %s", name, part.Cut.describe(part.Until))
		}
		if !part.Archived {
			gaps.add("%s was never archived, and will be empty", name)
		}
		for _, gap := range part.Gaps {
			gaps.add("%s: offsets %d to %d are not in the archive, and will be missing", name, gap.From, gap.To-1)
		}
		if tail := p.missingTail(part); tail.from < tail.until {
			gaps.add("%s: the original topic also had offsets %d to %d, which were not archived when the plan was made, and will be missing", name, tail.from, tail.until-1)
		}
		if part.OnlyCopies != nil {
			onlyCopies.add("%s: %s", name, part.OnlyCopies.describe())
		}
		if part.Elections > 0 && part.Superseded == 0 {
			superseded.add("%s-%d also has superseded records, as after an unclean election or a replaced disk, and they are not restored: tierlog ls lists them, "+
				"tierlog consume --topic %[1]s --topic-id=%[3]s --partition %[2]d --superseded %[4]d reads the latest, and restore topics --superseded %[4]d restores that history instead",
				p.Topic, part.Partition, p.TopicID, part.Elections)
		}
	}
	lines := slices.Concat(cuts, gaps, onlyCopies, p.growthWarnings(), superseded)
	if p.saved().GroupsIncomplete {
		lines.add("%s: not every group could be read for its snapshot of %s, so some may get older offsets or none: check them before you start their consumers",
			p.Topic, p.Snapshot.Time.Format(time.RFC3339))
	}
	return lines
}

// reachesPastArchive reports whether the choice asks for records beyond the archive's bounds.
func (p *Plan) reachesPastArchive(part PartitionPlan) bool {
	c := p.Choice
	outside := func(offset *int64) bool {
		return offset != nil && (*offset < part.ArchiveStart || *offset > part.ArchiveEnd)
	}
	if outside(c.FromOffset) || outside(c.UntilOffset) {
		return true
	}
	return part.ArchiveStart > 0 && part.From == part.ArchiveStart &&
		(c.FromTime != nil && !p.Compacted && *c.FromTime < part.MinTimestamp || c.UntilTime != nil && part.Until == part.From)
}
