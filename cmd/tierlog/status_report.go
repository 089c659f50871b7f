package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tierlog/tierlog/tier"
)

// report prints the findings, and returns the exit status as an error.
func (c *statusCommand) report(partitions []*partitionStatus) error {
	status := exitDone
	var retention *retentionReport
	if c.retention > 0 {
		retention = c.judgeRetention(partitions, time.Now())
		if !retention.Safe {
			status = exitPartial
		}
	}
	printErr := c.print(partitions, retention)

	for _, err := range c.unreadable {
		c.say("%s", explain(err))
		status = max(status, exitPartial, statusOf(err))
	}
	var gapped, missing, startsLate, diverged, cleaned []string
	for _, p := range partitions {
		if p.err != nil {
			c.say("%s: %s", p.PartitionID, explain(p.err))
			status = max(status, exitPartial, statusOf(p.err))
		}
		if len(p.gaps()) > 0 {
			gapped = append(gapped, p.String())
		}
		if p.Missing {
			missing = append(missing, p.String())
		}
		if p.BeforeArchive != nil {
			startsLate = append(startsLate, p.String())
		}
		if p.DivergedAt != nil {
			diverged = append(diverged, p.String())
		}
		if p.Archived != nil && p.Archived.CleanedExtents > 0 {
			cleaned = append(cleaned, p.String())
		}
	}
	if len(cleaned) > 0 {
		c.say("%s: compacted before it was archived, so a tombstone may be missing and a deleted key may come back in a restore", someOf(cleaned))
	}
	for _, fault := range []struct {
		partitions []string
		message    string
	}{
		{gapped, "gap: offsets were deleted before they were archived; offload from a replica that still has them"},
		{missing, missingPartitionMessage},
		{startsLate, "the cluster has offsets below the archive's start, and offload will not add them"},
		{diverged, "the archive's newest records are not the cluster's, as after an unclean election; offload from the leader"},
	} {
		if len(fault.partitions) > 0 {
			c.say("%s: %s", someOf(fault.partitions), fault.message)
			status = max(status, exitPartial)
		}
	}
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
	firstID, severalIDs := map[string]string{}, map[string]bool{}
	for _, p := range partitions {
		if id, seen := firstID[p.Topic]; !seen {
			firstID[p.Topic] = p.TopicID
		} else if id != p.TopicID {
			severalIDs[p.Topic] = true
		}
	}
	rows := make([][]string, len(partitions))
	for i, p := range partitions {
		rows[i] = c.row(p, severalIDs[p.Topic])
	}
	header := []string{"TOPIC", "TOPIC ID", "PARTITION", "ARCHIVED", "SIZE", "LAG OFFSETS", "LAG BYTES", "LAG TIME", "NOTES"}
	return printTable(c.stdout, header, rows)
}

func (c *statusCommand) row(p *partitionStatus, showID bool) []string {
	id, archived, size := "", "-", "-"
	if showID {
		id = p.TopicID
	}
	if p.Archived != nil {
		archived, size = formatArchived(p.Archived), formatSize(p.Archived.Bytes)
	}
	var offsets, bytes, age string
	if p.Lag != nil {
		offsets, age = humanize.Comma(p.Lag.Offsets), "?"
		if p.Lag.Bytes != nil {
			bytes = formatSize(*p.Lag.Bytes)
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
		notes = append(notes, "gap "+formatGaps(p.Archived.Gaps))
	}
	if gap := p.PendingGap; gap != nil {
		notes = append(notes, "gap "+formatOffsets(gap.From, gap.To)+" (not yet recorded)")
	}
	if before := p.BeforeArchive; before != nil {
		notes = append(notes, formatOffsets(before.From, before.To)+" only in the cluster")
	}
	if p.DivergedAt != nil {
		notes = append(notes, fmt.Sprintf("differs from the cluster from %d", *p.DivergedAt))
	}
	for _, s := range p.Archived.Superseded {
		notes = append(notes, fmt.Sprintf("superseded %s (consume --superseded %d)", formatOffsets(s.Fork, s.End), s.ID))
	}
	if p.Archived.InDoubt > 0 {
		notes = append(notes, formatCount(p.Archived.InDoubt, "transaction")+" in doubt")
	}
	if p.Archived.CleanedExtents > 0 {
		notes = append(notes, "a tombstone may be missing")
	}
	return notes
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
