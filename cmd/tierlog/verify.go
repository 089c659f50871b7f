package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/tier"
)

type verifyCommand struct {
	*app
	archive archiveFlags
	logDirs logDirFlags
	options tier.VerifyOptions
	json    bool
}

func newVerifyCommand(a *app) *cobra.Command {
	c := &verifyCommand{app: a}
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Check an archive, and repair it from a broker",
		Long: `Check that every object that a manifest names is there and has its size, and
that every page and index has its checksum. --deep also reads every record batch.

Given a broker's log directories, it compares the batches that both sides have,
and puts a damaged or missing object back, but only with its recorded checksum.
It names the broker's topics and partitions that are not in the archive.

It names each .log that no manifest names and that may be the only copy of its
records. That is damage once it is an hour old and no writer holds a lease for it.

Exit status: 0 sound or repaired, 4 damage remains, 1 or 3 not all was checked,
3 the archive lacks a partition of one of its topics.`,
		Example: `  tierlog verify --archive s3://backups/kafka
  tierlog verify --archive ./archive --deep --log-dir /var/lib/kafka`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	c.archive.registerWriter(flags)
	c.logDirs.register(cmd)
	flags.StringVarP(&c.options.Topic, "topic", "t", "", "check only the topic of this `name`")
	flags.StringVar(&c.options.TopicID, "topic-id", "", "check only the history with this topic `id`")
	flags.BoolVar(&c.options.Deep, "deep", false, "read and check every byte")
	flags.BoolVar(&c.options.DryRun, "dry-run", false, "say what could be repaired, and change nothing")
	flags.BoolVar(&c.json, "json", false, "print the report as JSON")
	return cmd
}

func (c *verifyCommand) run(ctx context.Context) error {
	if err := checkTopicFlags(c.options.Topic, c.options.TopicID); err != nil {
		return err
	}
	archive, err := c.archive.open(ctx, c.app)
	if err != nil {
		return err
	}
	defer archive.Close()
	if c.options.Sources, err = c.sources(ctx); err != nil {
		return err
	}
	report, err := archive.Verify(ctx, c.options)
	if err != nil {
		return fmt.Errorf("%s: %w", c.archive.location, err)
	}
	if origin := c.settings.SharedOrigin("topic"); origin != "" {
		c.say("only topic %q was checked, because of %s", c.options.Topic, origin)
	}
	if origin := c.settings.SharedOrigin("topic-id"); origin != "" {
		c.say("only topic id %s was checked, because of %s", c.options.TopicID, origin)
	}
	gaps := recordedGaps(ctx, archive, report.Partitions)
	problems, failed := report.Problems, 0
	for _, p := range report.Partitions {
		if lost := gaps[p.PartitionID]; len(lost) > 0 {
			c.say("%s: gap %s: these offsets were deleted before they were archived; offload a replica that still has them", p.PartitionID, formatGaps(lost))
		}
		if problems = slices.Concat(problems, p.Problems); p.Err != nil {
			c.say("%s was not wholly checked: %s", p.PartitionID, explain(p.Err))
			failed++
		}
	}
	for _, id := range report.MissingPartitions {
		c.say("%s (topic id %s) was never archived: offload a broker that holds it", id, id.TopicID)
	}
	onBroker := c.brokerPartitions(ctx)
	absent := absentPartitions(onBroker, report)
	for _, line := range describeAbsent(absent, report.MissingPartitions) {
		c.say("%s", line)
	}
	nothingCompared := c.logDirs.given() && !slices.ContainsFunc(report.Partitions, func(p tier.VerifiedPartition) bool {
		return p.BatchesCompared > 0 || slices.Contains(onBroker, p.PartitionID)
	})
	if nothingCompared {
		c.say("the log directories hold none of these partitions, so nothing was compared: check --log-dir")
	}
	status := exitDone
	switch {
	case slices.ContainsFunc(problems, func(p tier.Problem) bool { return !p.Repaired }):
		status = exitCorrupt
	case failed > 0 && failed == len(report.Partitions):
		status = exitFailed
	case failed > 0 || nothingCompared || len(report.MissingPartitions) > 0 || slices.ContainsFunc(absent, func(p absentPartition) bool { return !p.WholeTopic }):
		status = exitPartial
	}
	if c.json {
		return withStatus(status, c.printJSON(report, absent, gaps))
	}
	return withStatus(status, c.print(report, problems, failed, absent, len(gaps)))
}

func (c *verifyCommand) sources(ctx context.Context) ([]logdir.Source, error) {
	if !c.logDirs.given() {
		return nil, nil
	}
	paths, err := c.logDirs.paths()
	if err != nil {
		return nil, err
	}
	if err := c.archive.checkOutside(paths); err != nil {
		return nil, err
	}
	dirs, err := logdir.Open(paths...)
	if err != nil {
		return nil, err
	}
	partitions, err := dirs.Partitions(ctx)
	return topicFilter{internal: true}.sources(partitions), err
}

func (c *verifyCommand) printJSON(report tier.VerifyReport, absent []absentPartition, gaps map[tier.PartitionID][]tier.Gap) error {
	type partition struct {
		tier.VerifiedPartition
		Gaps  []tier.Gap `json:"gaps,omitempty"`
		Error string     `json:"error,omitempty"`
	}
	partitions := make([]partition, len(report.Partitions))
	for i, p := range report.Partitions {
		partitions[i] = partition{VerifiedPartition: p, Gaps: gaps[p.PartitionID]}
		if p.Err != nil {
			partitions[i].Error = p.Err.Error()
		}
	}
	return printJSON(c.stdout, struct {
		Problems          []tier.Problem     `json:"problems"`
		Partitions        []partition        `json:"partitions"`
		MissingPartitions []tier.PartitionID `json:"missingPartitions,omitempty"`
		NotInArchive      []absentPartition  `json:"notInArchive,omitempty"`
	}{report.Problems, partitions, report.MissingPartitions, absent})
}

func (c *verifyCommand) print(report tier.VerifyReport, problems []tier.Problem, failed int, absent []absentPartition, withGaps int) error {
	var rows [][]string
	repaired := 0
	for _, p := range problems {
		state := "damaged"
		if p.Repaired {
			state, repaired = "repaired", repaired+1
		} else if p.Repairable {
			state = "repairable"
		}
		rows = append(rows, []string{state, p.Key, formatOffsets(p.From, p.To), p.Detail})
	}
	var onlyCopies, overdue int
	for _, p := range report.Partitions {
		for _, o := range p.OnlyCopies {
			onlyCopies++
			if o.Overdue {
				overdue++ // it has a row among the problems
			} else {
				rows = append(rows, []string{"unnamed", o.Key, formatOffsets(o.From, o.To), "no manifest names it yet: an upload in flight, or the only copy of its records"})
			}
		}
	}
	if len(rows) > 0 {
		if err := printTable(c.stdout, []string{"STATE", "OBJECT", "OFFSETS", "PROBLEM"}, rows); err != nil {
			return err
		}
	}
	var sum tier.VerifiedPartition
	for _, p := range report.Partitions {
		sum.Extents, sum.Bytes, sum.BytesRead = sum.Extents+p.Extents, sum.Bytes+p.Bytes, sum.BytesRead+p.BytesRead
		sum.BatchesCompared, sum.Orphans, sum.OrphanBytes = sum.BatchesCompared+p.BatchesCompared, sum.Orphans+p.Orphans, sum.OrphanBytes+p.OrphanBytes
	}
	var out strings.Builder
	fmt.Fprintf(&out, "Checked %d of %s, with %s (%s, of which %s read): %s, %d repaired.\n", len(report.Partitions)-failed, formatCount(len(report.Partitions), "partition"),
		formatCount(sum.Extents, "extent"), formatSize(sum.Bytes), formatSize(sum.BytesRead), formatCount(len(problems), "problem"), repaired)
	if withGaps > 0 {
		fmt.Fprintf(&out, "Incomplete: %s with a gap.\n", formatCount(withGaps, "partition"))
	}
	if len(absent) > 0 {
		topics := make([]string, len(absent))
		for i, p := range absent {
			topics[i] = p.Topic
		}
		fmt.Fprintf(&out, "Not checked: %s that the broker has and the archive lacks, of %s.\n", formatCount(len(absent), "partition"), someOf(slices.Compact(topics)))
	}
	if c.logDirs.given() {
		fmt.Fprintf(&out, "Batches that match the broker's: %s.\n", humanize.Comma(sum.BatchesCompared))
	} else if len(problems) > overdue {
		out.WriteString("A .log or .idx may be repaired with --log-dir, on a broker that still has its offsets.\n")
	}
	if onlyCopies > 0 {
		fmt.Fprintf(&out, "Found %s (%s). tierlog prune keeps the %s that may hold the only copy of some records.\n",
			formatCount(sum.Orphans, "orphan"), formatSize(sum.OrphanBytes), formatCount(onlyCopies, ".log object"))
		out.WriteString("Offload a broker that still has those offsets or, if an older manifest was put back, put back the newest. tierlog dump reads a .log.\n")
	} else if sum.Orphans > 0 {
		fmt.Fprintf(&out, "Found %s (%s), which tierlog prune deletes.\n", formatCount(sum.Orphans, "orphan"), formatSize(sum.OrphanBytes))
	}
	_, err := fmt.Fprint(c.stdout, out.String())
	return err
}
