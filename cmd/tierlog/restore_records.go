package main

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/progress"
	"github.com/tierlog/tierlog/internal/restore"
	"github.com/tierlog/tierlog/internal/setting"
)

type restoreRecordsCommand struct {
	*app
	restoreFlags
	cluster clusterFlags
	choice  restoreChoice
	options restore.RecordOptions
}

func newRestoreRecordsCommand(a *app) *cobra.Command {
	c := &restoreRecordsCommand{app: a, options: restore.RecordOptions{Parallel: 4}}
	cmd := &cobra.Command{
		Use:   "records",
		Short: "Produce archived records into a running cluster",
		Long: `Create each archived topic with its saved configs and unlimited retention, and
produce its committed records, with their partition, order, key, headers and
timestamp. No broker is stopped. Offsets begin at 0 and have no holes: the report
says where that changes them, and restore groups translates the saved ones.

After an interruption, run the same command again: each record is written once.
A topic that someone else writes to, or that cannot be restored, is skipped with
exit status 3, and the others go on. --dry-run reads and counts every record.`,
		Example: `  tierlog restore records --archive s3://backups/kafka --bootstrap-server kafka1:9092 --topics orders
  tierlog restore records --archive s3://backups/kafka --bootstrap-server kafka1:9092 --topics orders \
    --as orders-june --from-time 2025-06-01 --until-time 2025-07-01`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	c.archive.registerWriter(flags)
	c.register(flags)
	c.cluster.register(flags)
	c.choice.register(flags)
	flags.Lookup("until-time").Usage = "end before the first record from this time on"
	flags.Lookup("until-offset").Usage = "end before this offset, in every partition of one topic"
	flags.Lookup("resume-beyond").Hidden = true
	registerReplicationFactor(flags, &c.options.Replicas)
	flags.Var(setting.Int(&c.options.Parallel, 1, 64), "parallel", "write this many partitions at once")
	return cmd
}

func (c *restoreRecordsCommand) run(ctx context.Context) error {
	if flag := c.set.Lookup("resume-beyond"); flag.Changed {
		origin := c.settings.SharedOrigin(flag.Name)
		if origin == "" {
			return exit.Usagef("--resume-beyond needs restore topics and restore data, since a producer cannot skip offsets")
		}
		c.say("--resume-beyond, from %s, does not apply to restore records", origin)
		flag.Changed = false
	}
	c.choice.sayShared(c.app)
	choice, err := c.choice.choice()
	if err != nil {
		return err
	}
	client, err := c.cluster.newClient()
	if err != nil {
		return err
	}
	defer client.Close()
	c.archive.Options.CacheBytes, c.archive.Options.ReadAheadBytes = restoreCacheBytes, boundedReadAhead
	job, closeAll, err := c.open(ctx, c.app)
	if err != nil {
		return err
	}
	defer closeAll()
	label := "restoring"
	if c.dryRun {
		label = "checking"
	}
	bar := progress.New(c.stderr, label)
	c.options.DryRun, c.options.Progress = c.dryRun, bar.Update
	reports, outcome, err := job.ProduceRecords(ctx, client, choice, c.options)
	bar.Close()
	if err != nil {
		return err
	}
	args := clusterArgs(c.cluster)
	if choice.As != "" {
		args = append(args, "--topics", regexp.QuoteMeta(choice.As))
	}
	return withStatus(outcome.Status(), c.print(reports, outcome, c.nextCommand("groups", args...)))
}

func (c *restoreRecordsCommand) print(reports []*restore.RecordsReport, outcome restore.Outcome, next string) error {
	if c.json {
		return printJSON(c.stdout, struct {
			DryRun  bool                     `json:"dryRun"`
			Topics  []*restore.RecordsReport `json:"topics"`
			Skipped []restore.Skipped        `json:"skipped"`
			Next    string                   `json:"next"`
		}{c.dryRun, reports, outcome.Skipped, next})
	}
	if len(reports) == 0 {
		return nil
	}
	var rows [][]string
	var summary strings.Builder
	for _, r := range reports {
		changed := 0
		for i, p := range r.Partitions {
			part, note, unarchived := r.Plan.Partitions[i], "same", ""
			if p.OffsetsChanged {
				note, changed = "changed", changed+1
			}
			if part.UsedUpTo > part.ArchiveEnd {
				unarchived = human.Offsets(part.ArchiveEnd, part.UsedUpTo)
			}
			rows = append(rows, []string{r.Plan.Name, fmt.Sprint(p.Partition), human.Offsets(part.From, part.Until), human.Offsets(0, p.Records), note, unarchived})
		}
		work := "wrote " + human.Count(r.Written, "record")
		switch {
		case r.FinishedEarlier:
			work = "already restored, so nothing was written"
		case c.dryRun:
			work = "would write " + human.Count(r.Written, "record")
		}
		offsets := "Every record keeps its offset."
		if changed > 0 {
			offsets = fmt.Sprintf("Offsets change in %s: restore groups translates the saved ones, but none that are stored outside Kafka.", human.Count(changed, "partition"))
		}
		fmt.Fprintf(&summary, "%s: %s. %s\n", r.Plan.Name, work, offsets)
	}
	if err := printTable(c.stdout, []string{"TOPIC", "PARTITION", "ARCHIVED OFFSETS", "NEW OFFSETS", "OFFSETS", "NOT ARCHIVED"}, rows); err != nil {
		return err
	}
	steps := fmt.Sprintf("Next, before the consumers start, commit the groups' offsets and put retention back:\n  %s\n", next)
	if c.dryRun {
		steps = "Nothing was changed. Next, run this without --dry-run.\n"
	}
	_, err := fmt.Fprintf(c.stdout, "\n%s%s\n%s", summary.String(), outcome.Shortfall(), steps)
	return err
}
