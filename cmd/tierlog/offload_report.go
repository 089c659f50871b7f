package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/tier"
)

// warn says on stderr what needs an operator's attention.
func (c *offloadCommand) warn(report tier.OffloadReport, incomplete error) exitStatus {
	status := exitDone
	if incomplete != nil {
		c.say("%s", incomplete)
		status = exitPartial
	}
	var atRisk, rescued, begunAbove0, begunLate, removed, noWatermark []string
	for _, p := range report.Partitions {
		if p.Removed && !p.Deleted {
			removed = append(removed, p.String())
		}
		if p.HighWatermark < 0 && p.LagOffsets > 0 && p.Waiting != "" && !p.Deleted {
			noWatermark = append(noWatermark, p.String())
		}
		if p.AtRisk {
			atRisk = append(atRisk, p.String())
		}
		if p.Rescued {
			rescued = append(rescued, p.String())
		}
		if p.BeganLate {
			begunLate = append(begunLate, fmt.Sprintf("%s (offsets %s)", p.PartitionID, human.Offsets(0, p.BeganAt)))
		} else if p.BeganAt > 0 {
			begunAbove0 = append(begunAbove0, fmt.Sprintf("%s (at %d)", p.PartitionID, p.BeganAt))
		}
		if past := p.PastWatermark; past.From < past.To {
			c.say("%s: offsets %s lie past the last high watermark that was written down, and are left: start the broker, and run this again", p.PartitionID, human.Offsets(past.From, past.To))
			status = exitPartial
		}
		if p.Err != nil {
			c.say("%s: %s", p.PartitionID, explain(p.Err))
			status = exitPartial
		}
		if len(p.NewGaps) > 0 {
			c.say("%s: new gap: offsets %s were deleted before they were archived; offload from a replica that still has them", p.PartitionID, human.Gaps(p.NewGaps))
			status = exitPartial
		}
		if p.Diverged {
			c.say("%s: some of this replica's records are not archived, because a later leader's or pruned ones had the same offsets: offload the leader or, if this is the leader, use another archive", p.PartitionID)
			status = exitPartial
		}
		if p.Superseded {
			c.say("%s: an unclean election, or a restore from a disk snapshot, superseded archived records; they are kept, and tierlog ls lists them", p.PartitionID)
		}
		if p.InDoubt > 0 {
			c.say("%s: %s in doubt, because no commit or abort marker was found, and hidden from read_committed", p.PartitionID, human.Count(p.InDoubt, "transaction"))
		}
	}
	if len(removed) > 0 {
		c.say("nothing of %s is archived, because prune --remove-history removed the topic id: --exclude the topic, or archive it under another prefix", human.SomeOf(removed))
		status = exitPartial
	}
	if len(noWatermark) > 0 {
		c.say("records of %s are left, because the broker has not written down their high watermark: run this again while the broker runs", human.SomeOf(noWatermark))
		status = exitPartial
	}
	if len(atRisk) > 0 {
		c.say("retention could soon delete records in the active segment of %s, which is not archived: use --max-lag 0s", human.SomeOf(atRisk))
	}
	if len(rescued) > 0 {
		c.say("retention had already deleted records of %s, which were rescued from the broker's disk: raise it, or offload more often", human.SomeOf(rescued))
	}
	if len(begunAbove0) > 0 {
		c.say("the archive begins above offset 0 in %s: the broker deleted the older records before this first offload", human.SomeOf(begunAbove0))
	}
	if len(begunLate) > 0 {
		c.say("records of %s were never archived: the topic is newer than the archive, and the broker deleted them before its first offload; raise its retention, or offload more often", human.SomeOf(begunLate))
		status = exitPartial
	}
	for _, d := range report.DeletedReplicas {
		status = exitPartial
		if d.TopicDeleted {
			c.say("%s: offsets %s are lost: the topic with id %s was deleted before they were archived", d.PartitionID, human.Offsets(d.From, d.To), d.TopicID)
			continue
		}
		c.say("%s: the broker is deleting this replica, and offsets %s are not archived: they are lost, unless the partition only moved to another broker", d.PartitionID, human.Offsets(d.From, d.To))
	}
	return status
}

// takesEverything says whether --max-lag is 0s.
func (c *offloadCommand) takesEverything() bool { return c.options.Active && c.options.MaxLag == 0 }

func (c *offloadCommand) print(report tier.OffloadReport) error {
	if !c.json {
		_, err := io.WriteString(c.stdout, summarizeOffload(report, c.archive.Archive, c.options.DryRun, c.takesEverything()))
		return err
	}
	type partition struct {
		tier.PartitionReport
		Error string `json:"error,omitempty"`
	}
	partitions := make([]partition, len(report.Partitions))
	for i, p := range report.Partitions {
		partitions[i].PartitionReport = p
		if p.Err != nil {
			partitions[i].Error = p.Err.Error()
		}
	}
	return printJSON(c.stdout, struct {
		tier.OffloadReport
		Partitions []partition `json:"partitions"`
	}{report, partitions})
}

// summarizeOffload stays a few lines long, however many partitions there are.
func summarizeOffload(report tier.OffloadReport, location string, dryRun, tookEverything bool) string {
	var (
		records                            int64
		moved, current                     int
		unrolled, failed, reasons, oldGaps []string
		waiting                            = map[string][]string{}
	)
	for _, p := range report.Partitions {
		name := p.String()
		records += p.Records
		if p.Extents > 0 {
			moved++
		}
		if len(p.Gaps) > 0 && len(p.NewGaps) == 0 {
			oldGaps = append(oldGaps, name)
		}
		switch {
		case p.Err != nil:
			failed = append(failed, name)
		case p.Waiting != "":
			if waiting[p.Waiting] == nil {
				reasons = append(reasons, p.Waiting)
			}
			waiting[p.Waiting] = append(waiting[p.Waiting], name)
		case p.Extents > 0, p.Deleted:
		case p.End > p.Start:
			current++
		default:
			unrolled = append(unrolled, name)
		}
	}

	var out strings.Builder
	if moved > 0 {
		verb := "Archived"
		if dryRun {
			verb = "Would archive"
		}
		fmt.Fprintf(&out, "%s %s (%s, %s) from %s to %s.\n", verb, human.Count(records, "record"),
			human.Size(report.Bytes), human.Count(report.Extents, "extent"), human.Count(moved, "partition"), location)
	}
	if current > 0 {
		fmt.Fprintf(&out, "Nothing new in %s: every rolled segment is already archived.\n", human.Count(current, "partition"))
	}
	if len(unrolled) > 0 && tookEverything {
		fmt.Fprintf(&out, "No records yet in %s.\n", human.SomeOf(unrolled))
	} else if len(unrolled) > 0 {
		fmt.Fprintf(&out, "Nothing has rolled yet in %s.\n", human.SomeOf(unrolled))
		fmt.Fprintln(&out, "Kafka rolls a segment at segment.bytes (1 GiB by default), or on the first write after segment.ms (7 days).")
		fmt.Fprintln(&out, "To archive the active segment too, use --max-lag 0s.")
	}
	for _, reason := range reasons {
		fmt.Fprintf(&out, "Waiting in %s: %s.\n", human.SomeOf(waiting[reason]), reason)
	}
	if len(oldGaps) > 0 {
		fmt.Fprintf(&out, "Earlier gaps remain in %s: tierlog status gives the offsets.\n", human.SomeOf(oldGaps))
	}
	if len(failed) > 0 {
		fmt.Fprintf(&out, "%s failed: %s.\n", human.Count(len(failed), "partition"), human.SomeOf(failed))
	}
	return out.String()
}
