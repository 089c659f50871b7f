package main

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/prune"
	"github.com/tierlog/tierlog/tier"
)

// pruneShortfalls says where a prune that met no failure still did less than it was asked.
func pruneShortfalls(report prune.Report) []error {
	var shortfalls []error
	for _, skipped := range report.Skipped {
		shortfalls = append(shortfalls, fmt.Errorf("topic %q is skipped: %s", skipped.Topic, skipped.Reason))
	}
	for _, p := range report.Partitions {
		if held := p.HeldBack; held != nil {
			shortfalls = append(shortfalls, fmt.Errorf(
				"%s: offset %d is stamped %s, and holds back pruning by age; to delete it and all before it, run tierlog prune --topic %s --topic-id=%s --partition %d --before-offset %d",
				p.PartitionID, held.Offset, human.Timestamp(held.Timestamp.UnixMilli()), p.Topic, p.TopicID, p.Partition, held.Offset+1))
		}
	}
	return shortfalls
}

// pruneNotes says what stays in the store although it looks deleted, unused or old.
func pruneNotes(report prune.Report) []string {
	var notes []string
	for _, p := range report.Partitions {
		if p.StampedIn1970 {
			notes = append(notes, fmt.Sprintf("%s has records stamped in 1970, as when a producer gives seconds for milliseconds: their age is counted from when they were archived", p.PartitionID))
		}
		if p.HiddenOffsets > 0 {
			notes = append(notes, fmt.Sprintf("%s: the extent that holds offset %d is kept, and with it %s: unreadable, but not erased until the whole extent is pruned",
				p.PartitionID, p.To, human.Count(p.HiddenOffsets, "pruned offset")))
		}
		if p.KeptObjects > 0 {
			notes = append(notes, fmt.Sprintf("%s: kept %s (%s) that no manifest names, as what may be the only copy of some records: run tierlog verify --topic %s",
				p.PartitionID, human.Count(p.KeptObjects, "object"), human.Size(p.KeptBytes), p.Topic))
		}
	}
	if report.Versioned {
		notes = append(notes, "the bucket is versioned, so deleting frees no space and erases nothing until a lifecycle rule expires the noncurrent versions: see deploy/lifecycle.json")
	}
	return notes
}

// finish prints the report and what went wrong, and chooses the exit status.
func (c *pruneCommand) finish(report prune.Report, err error) error {
	printErr, status, failed := c.print(report), exitDone, 0
	for _, p := range report.Partitions {
		if p.Err != nil {
			c.say("%s: %s", p.PartitionID, explain(p.Err))
			status, failed = max(status, exitPartial, statusOf(p.Err)), failed+1
		} else if c.limits.BeforeOffset > p.End {
			c.say("%s: --before-offset %d lies past the archive's end, %d: what is archived later stays until you prune again", p.PartitionID, c.limits.BeforeOffset, p.End)
		}
	}
	if status == exitPartial && failed == len(report.Partitions) {
		status = exitFailed
	}
	for _, note := range pruneNotes(report) {
		c.say("%s", note)
	}
	for _, shortfall := range pruneShortfalls(report) {
		c.say("%s", shortfall)
		status = cmp.Or(status, exitPartial)
	}
	if err != nil {
		c.say("%s", explain(err))
		status = max(status, statusOf(err))
	}
	return withStatus(status, printErr)
}

func (c *pruneCommand) print(report prune.Report) error {
	if c.json {
		return printJSON(c.stdout, struct {
			DryRun bool `json:"dryRun"`
			prune.Report
		}{c.dryRun, report})
	}
	severalIDs := topicsWithSeveralIDs(report.Partitions, func(p prune.Partition) tier.PartitionID { return p.PartitionID })
	var rows [][]string
	objects, bytes, uploads := int64(report.Probes), int64(0), int64(0)
	for _, p := range report.Partitions {
		objects, bytes, uploads = objects+p.DeletedObjects, bytes+p.DeletedBytes, uploads+p.AbortedUploads
		if !severalIDs[p.Topic] {
			p.TopicID = ""
		}
		if p.To > p.From {
			rows = append(rows, []string{p.Topic, p.TopicID, strconv.Itoa(int(p.Partition)), human.Offsets(p.From, p.To), human.Size(p.Bytes), human.Offsets(p.To, p.End)})
		}
	}
	if len(rows) > 0 {
		if err := printTable(c.stdout, []string{"TOPIC", "TOPIC ID", "PARTITION", "PRUNED", "SIZE", "LEFT"}, rows); err != nil {
			return err
		}
	}
	summary, noun := "Pruned %s from %s. Deleted %s (%s), %s and %s.\n", "object"
	if c.dryRun {
		summary, noun = "Would prune %s from %s, and also delete %s (%s), %s and %s.\n", "orphan"
	}
	_, err := fmt.Fprintf(c.stdout, summary, human.Size(report.Bytes), human.Count(len(rows), "partition"),
		human.Count(objects, noun), human.Size(bytes), human.Count(uploads, "unfinished upload"), human.Count(report.Snapshots, "snapshot"))
	return err
}
