package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/prune"
	"github.com/tierlog/tierlog/internal/setting"
	"github.com/tierlog/tierlog/tier"
)

type pruneCommand struct {
	*app
	archive archiveFlags
	options prune.Options
	json    bool
}

func newPruneCommand(a *app) *cobra.Command {
	c := &pruneCommand{app: a}
	c.options.Filter.Internal = true
	cmd := &cobra.Command{
		Use:   "prune",
		Short: "Delete old records and leftovers from an archive",
		Long: `Delete the oldest records of each partition permanently, then the objects and
unfinished uploads that no manifest names. With no limit it deletes no record.

Limits for each topic can be set in the --config file. The first rule that
matches a topic applies, and a limit given as a flag replaces all the rules,
but a rule with no limit still protects its topics unless --topic names one:

  prune-rules:
    - {topics: [audit, payments]}     # no limit
    - {topics: "logs-.*", older-than: 30d, max-bytes: 1TiB}

The exit status is 3 if a topic is skipped because a rule or an overridden setting
may be meant to keep it, or if a record's wrong timestamp blocks pruning by age.`,
		Example: `  tierlog prune --archive s3://backups/kafka --older-than 365d --dry-run
  tierlog prune --archive ./archive --topic orders --partition 0 --before-offset 5000`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	c.archive.registerWriter(flags)
	registerTopicPatterns(flags, &c.options.Filter)
	flags.StringVarP(&c.options.Topic, "topic", "t", "", "prune only the topic of this `name`")
	flags.VarP(setting.Int(&c.options.Partition, 0, math.MaxInt32), "partition", "p", "prune only this partition of --topic (default all)")
	flags.StringVar(&c.options.TopicID, "topic-id", "", "prune only the history with this topic `id`")
	flags.Var(setting.Duration(&c.options.Limits.OlderThan), "older-than", "delete the extents whose records are all older than this")
	flags.Var(c.options.Limits.MaxBytesFlag(), "max-bytes", "delete the oldest extents until each partition fits this size")
	flags.Var(setting.Int(&c.options.Limits.BeforeOffset, 0, math.MaxInt64), "before-offset", "delete the offsets of --topic below this one")
	flags.BoolVar(&c.options.RemoveHistory, "remove-history", false, "delete all that is archived of --topic under --topic-id")
	flags.BoolVar(&c.options.Force, "force", false, "let --remove-history delete a history that may be the live topic's")
	flags.BoolVar(&c.options.DryRun, "dry-run", false, "say what would be deleted, and change nothing")
	flags.BoolVar(&c.json, "json", false, "print the report as JSON")
	return cmd
}

func (c *pruneCommand) run(ctx context.Context) error {
	job, err := prune.NewJob(c.settings, c.options)
	if err := cmp.Or(checkTopicFlags(c.options.Topic, c.options.TopicID), err); err != nil {
		return err
	}
	archive, err := c.archive.openExisting(ctx, c.app)
	if err != nil {
		return err
	}
	defer archive.Close()
	report, err := job.Run(ctx, archive, c.sayLine)
	if ctx.Err() != nil && !c.options.RemoveHistory {
		return ctx.Err()
	} else if report == nil {
		return err
	}
	printErr := printReport(c.stdout, c.json, report, pruneText)
	for _, note := range report.Notes() {
		c.sayLine(note)
	}
	problems, status := report.Problems()
	if err != nil {
		problems, status = append(problems, err), max(status, exit.StatusOf(err))
	}
	c.sayErrors(problems)
	return withStatus(status, printErr)
}

func pruneText(report *prune.Report) string {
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
	table := human.Table([]string{"TOPIC", "TOPIC ID", "PARTITION", "PRUNED", "SIZE", "LEFT"}, rows)
	summary, noun := "Pruned %s from %s. Deleted %s (%s), %s and %s.\n", "object"
	if report.DryRun {
		summary, noun = "Would prune %s from %s, and also delete %s (%s), %s and %s.\n", "orphan"
	}
	return table + fmt.Sprintf(summary, human.Size(report.Bytes), human.Count(len(rows), "partition"),
		human.Count(objects, noun), human.Size(bytes), human.Count(uploads, "unfinished upload"), human.Count(report.Snapshots, "snapshot"))
}
