package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/tier"
)

// report prints the findings, and returns the exit status as an error.
func (c *statusCommand) report(partitions []*partitionStatus) error {
	status := exitDone
	var retention *retentionReport
	if c.retention > 0 {
		retention = c.checkRetention(partitions, time.Now())
		if !retention.Safe {
			status = exitPartial
		}
	}
	printErr := c.print(partitions, retention)

	for _, err := range c.unreadable {
		c.say("%s", explain(err))
		status = max(status, exitPartial, statusOf(err))
	}
	for _, p := range partitions {
		if p.err != nil {
			c.say("%s: %s", p.PartitionID, explain(p.err))
			status = max(status, exitPartial, statusOf(p.err))
		}
	}
	warn := func(atLeast exitStatus, applies func(*partitionStatus) bool, message string) {
		var names []string
		for _, p := range partitions {
			if applies(p) {
				names = append(names, p.String())
			}
		}
		if len(names) > 0 {
			c.say("%s: %s", human.SomeOf(names), message)
			status = max(status, atLeast)
		}
	}
	warn(exitDone, func(p *partitionStatus) bool { return p.Archived != nil && p.Archived.CleanedExtents > 0 },
		"compacted before it was archived, so a tombstone may be missing and a deleted key may come back in a restore")
	warn(exitPartial, func(p *partitionStatus) bool { return len(p.gaps()) > 0 },
		"gap: offsets were deleted before they were archived; offload from a replica that still has them")
	warn(exitPartial, func(p *partitionStatus) bool { return p.Missing }, missingPartitionMessage)
	warn(exitPartial, func(p *partitionStatus) bool { return p.BeforeArchive != nil },
		"the cluster has offsets below the archive's start, and offload will not add them")
	warn(exitPartial, func(p *partitionStatus) bool { return p.DivergedAt != nil },
		"the archive's newest records are not the cluster's, as after an unclean election; offload from the leader")
	return withStatus(status, printErr)
}

func (c *statusCommand) print(partitions []*partitionStatus, retention *retentionReport) error {
	if c.json {
		return printJSON(c.stdout, struct {
			Partitions []*partitionStatus `json:"partitions"`
			Retention  *retentionReport   `json:"retention,omitempty"`
		}{partitions, retention})
	}
	if len(partitions) == 0 {
		c.say("there is no partition to show")
	} else if err := c.printPartitions(partitions); err != nil {
		return err
	}
	if retention == nil {
		return nil
	}
	_, err := fmt.Fprint(c.stdout, "\n", retention.text(c.retention))
	return err
}

func (c *statusCommand) printPartitions(partitions []*partitionStatus) error {
	severalIDs := topicsWithSeveralIDs(partitions, func(p *partitionStatus) tier.PartitionID { return p.PartitionID })
	rows := make([][]string, len(partitions))
	for i, p := range partitions {
		rows[i] = c.row(p, severalIDs[p.Topic])
	}
	header := []string{"TOPIC", "TOPIC ID", "PARTITION", "ARCHIVED", "SIZE", "LAG OFFSETS", "LAG BYTES", "LAG TIME", "NOTES"}
	return printTable(c.stdout, header, rows)
}

// topicsWithSeveralIDs returns the topics for which a table must show the topic id.
func topicsWithSeveralIDs[T any](partitions []T, idOf func(T) tier.PartitionID) map[string]bool {
	firstID, several := map[string]string{}, map[string]bool{}
	for _, p := range partitions {
		id := idOf(p)
		if first, seen := firstID[id.Topic]; !seen {
			firstID[id.Topic] = id.TopicID
		} else if first != id.TopicID {
			several[id.Topic] = true
		}
	}
	return several
}

func (c *statusCommand) row(p *partitionStatus, showID bool) []string {
	id, archived, size := "", "-", "-"
	if showID {
		id = p.TopicID
	}
	if p.Archived != nil {
		archived, size = formatArchived(p.Archived), human.Size(p.Archived.Bytes)
	}
	var offsets, bytes, age string
	if p.Lag != nil {
		offsets, age = humanize.Comma(p.Lag.Offsets), "?"
		if p.Lag.Bytes != nil {
			bytes = human.Size(*p.Lag.Bytes)
		}
		if p.Lag.Seconds != nil {
			age = formatAge(p.Lag.age().Round(time.Second))
		}
	}
	return []string{p.Topic, id, strconv.Itoa(int(p.Partition)), archived, size, offsets, bytes, age, strings.Join(c.notes(p), "; ")}
}

func (c *statusCommand) notes(p *partitionStatus) (notes []string) {
	switch {
	case p.err != nil:
		notes = append(notes, "could not be checked")
	case p.Archived == nil:
		notes = append(notes, "never archived")
	case c.client != nil && p.live == nil && c.live.HiddenErr != nil:
		notes = append(notes, "not in the cluster, or hidden from this user")
	case c.client != nil && p.live == nil:
		notes = append(notes, "not in the cluster")
	case c.logDirs.given() && p.Lag == nil:
		notes = append(notes, "not on this broker")
	}
	if p.Archived == nil {
		return notes
	}
	if len(p.Archived.Gaps) > 0 {
		notes = append(notes, "gap "+human.Gaps(p.Archived.Gaps))
	}
	if gap := p.PendingGap; gap != nil {
		notes = append(notes, "gap "+human.Offsets(gap.From, gap.To)+" (not yet recorded)")
	}
	if before := p.BeforeArchive; before != nil {
		notes = append(notes, human.Offsets(before.From, before.To)+" only in the cluster")
	}
	if p.DivergedAt != nil {
		notes = append(notes, fmt.Sprintf("differs from the cluster from %d", *p.DivergedAt))
	}
	for _, s := range p.Archived.Superseded {
		notes = append(notes, fmt.Sprintf("superseded %s (consume --superseded %d)", human.Offsets(s.Fork, s.End), s.ID))
	}
	if p.Archived.InDoubt > 0 {
		notes = append(notes, human.Count(p.Archived.InDoubt, "transaction")+" in doubt")
	}
	if p.Archived.CleanedExtents > 0 {
		notes = append(notes, "a tombstone may be missing")
	}
	return notes
}

// formatArchived shows the offsets that a partition holds, without its gaps, as
// one word such as 0-49,80-99.
func formatArchived(info *tier.PartitionInfo) string {
	var ranges []string
	from := info.Start
	for _, gap := range append(slices.Clone(info.Gaps), tier.Gap{From: info.End}) {
		if from < gap.From {
			ranges = append(ranges, human.Offsets(from, gap.From))
		}
		from = gap.To
	}
	const most = 4
	switch {
	case len(ranges) == 0:
		return "-"
	case len(ranges) > most:
		ranges = slices.Replace(ranges, most-2, len(ranges)-1, "...")
	}
	return strings.Join(ranges, ",")
}

// gaps are those that the archive records, and the one that it will.
func (p *partitionStatus) gaps() []tier.Gap {
	switch {
	case p.Archived == nil:
		return nil
	case p.PendingGap == nil:
		return p.Archived.Gaps
	}
	return append(slices.Clone(p.Archived.Gaps), *p.PendingGap)
}

// formatAge gives a duration in its two largest units, such as 3d4h or 12m.
func formatAge(d time.Duration) string {
	units := []struct {
		length time.Duration
		name   string
	}{{24 * time.Hour, "d"}, {time.Hour, "h"}, {time.Minute, "m"}, {time.Second, "s"}}
	for i, unit := range units[:len(units)-1] {
		if d < unit.length {
			continue
		}
		text := fmt.Sprintf("%d%s", int64(d/unit.length), unit.name)
		if rest := int64(d % unit.length / units[i+1].length); rest > 0 {
			text += fmt.Sprintf("%d%s", rest, units[i+1].name)
		}
		return text
	}
	return d.Round(time.Millisecond).String()
}
