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
	var verdict *retentionVerdict
	if c.retention > 0 {
		if verdict = judgeRetention(partitions, c.unreadable, c.retention, time.Now()); !verdict.Safe {
			status = exitPartial
		}
	}
	printErr := c.print(partitions, verdict)

	for _, err := range c.unreadable {
		c.say("%s", explain(err))
		status = max(status, exitPartial, statusOf(err))
	}
	var gapped, cleaned []string
	for _, p := range partitions {
		if p.err != nil {
			c.say("%s: %s", p.PartitionID, explain(p.err))
			status = max(status, exitPartial, statusOf(p.err))
		}
		if p.hasGap() {
			gapped = append(gapped, p.String())
		}
		if p.Archived != nil && p.Archived.CleanedExtents > 0 {
			cleaned = append(cleaned, p.String())
		}
	}
	if len(cleaned) > 0 {
		c.say("%s: compacted before it was archived, so a tombstone may be missing and a deleted key may come back in a restore", someOf(cleaned))
	}
	if len(gapped) > 0 {
		c.say("%s: gap: offsets were deleted before they were archived; offload from a replica that still has them", someOf(gapped))
		status = max(status, exitPartial)
	}
	return withStatus(status, printErr)
}

func (c *statusCommand) print(partitions []*partitionStatus, verdict *retentionVerdict) error {
	if c.json {
		return printJSON(c.stdout, struct {
			Partitions []*partitionStatus `json:"partitions"`
			Retention  *retentionVerdict  `json:"retention,omitempty"`
		}{partitions, verdict})
	}
	if len(partitions) == 0 {
		c.say("there is no partition to show")
		return nil
	}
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
	if err := printTable(c.stdout, header, rows); err != nil || verdict == nil {
		return err
	}
	_, err := fmt.Fprint(c.stdout, "\n", verdict.words(c.retention))
	return err
}

func (c *statusCommand) row(p *partitionStatus, showID bool) []string {
	id, archived, size := "", "-", "-"
	if showID {
		id = p.TopicID
	}
	if p.Archived != nil {
		archived, size = formatOffsets(p.Archived.Start, p.Archived.End), formatSize(p.Archived.Bytes)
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
	if p.PendingGap == nil {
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
