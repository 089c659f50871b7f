package main

import (
	"context"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/restore"
	"github.com/tierlog/tierlog/internal/setting"
)

type restoreTopicsCommand struct {
	*app
	restoreFlags
	cluster          clusterFlags
	choice           restoreChoice
	replicas         int
	onBroker         int32
	reassignmentFile string
}

func newRestoreTopicsCommand(a *app) *cobra.Command {
	c := &restoreTopicsCommand{app: a}
	cmd := &cobra.Command{
		Use:   "topics",
		Short: "Create the topics on a running cluster, and plan what to restore in each",
		Long: `Create each archived topic, empty and with unlimited retention, from its saved
configs. Then store a plan for it: the offsets to restore, which are then the same
for all its replicas.

A topic that cannot be restored is skipped, with exit status 3, and the others go
on. It is safe to run again: a topic that has a plan keeps it. The exit status is
3 too if the archive may hold chosen records that a plan leaves out.`,
		Example: `  tierlog restore topics --archive s3://backups/kafka --bootstrap-server kafka1:9092 --from-time 2025-06-01
  tierlog restore topics --archive s3://backups/kafka --bootstrap-server kafka1:9092 --topics orders --on-broker 2`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	c.archive.registerWriter(flags)
	c.register(flags)
	c.cluster.register(flags)
	c.choice.register(flags)
	registerReplicationFactor(flags, &c.replicas)
	flags.Var(setting.Int(&c.onBroker, 0, math.MaxInt32), "on-broker", "put the only replica of every partition on the broker with this `id`, to be reassigned afterwards")
	flags.StringVar(&c.reassignmentFile, "reassignment-file", "", "with --on-broker, write the `file` with which kafka-reassign-partitions adds the other replicas")
	return cmd
}

func registerReplicationFactor(flags *pflag.FlagSet, replicas *int) {
	flags.Var(setting.Int(replicas, 1, math.MaxInt16), "replication-factor",
		fmt.Sprintf("replicas of each partition (default as saved, or else %d, but no more than there are brokers)", restore.DefaultReplicas))
}

func (c *restoreTopicsCommand) run(ctx context.Context) error {
	opts := restore.TopicOptions{Replicas: c.replicas, DryRun: c.dryRun}
	if c.set.Changed("on-broker") {
		opts.OnBroker = &c.onBroker
	} else if c.reassignmentFile != "" {
		return exit.Usagef("--reassignment-file needs --on-broker")
	}
	c.choice.sayShared(c.app)
	choice, err := c.choice.choice()
	if err != nil {
		return err
	}
	if c.reassignmentFile != "" {
		if err := restore.CheckFileWritable(c.reassignmentFile); err != nil {
			return fmt.Errorf("--reassignment-file %s cannot be written: %w", c.reassignmentFile, err)
		}
	}
	client, err := c.cluster.newClient()
	if err != nil {
		return err
	}
	defer client.Close()
	job, closeAll, err := c.open(ctx, c.app)
	if err != nil {
		return err
	}
	defer closeAll()
	topics, err := job.MakeTopics(ctx, client, choice, opts)
	if err != nil {
		return err
	}
	if c.reassignmentFile != "" && !c.dryRun && len(topics.Reports) > 0 {
		if err := topics.WriteReassignment(c.reassignmentFile); err != nil {
			return fmt.Errorf("--reassignment-file: %w; the topics were created, so run this again with another file", err)
		}
	}
	args := []string{"--log-dir", "LOG_DIR"}
	if choice.As != "" {
		args = append([]string{"--topics", regexp.QuoteMeta(choice.As)}, args...)
	}
	outcome := topics.Outcome()
	return withStatus(outcome.Status(), c.print(topics.Reports, outcome, c.nextCommand("data", args...)))
}

func (c *restoreTopicsCommand) print(reports []*restore.TopicReport, outcome restore.Outcome, next string) error {
	for _, r := range reports {
		for _, warning := range r.Warnings {
			c.sayLine(warning)
		}
	}
	if c.json {
		return printJSON(c.stdout, struct {
			DryRun  bool                   `json:"dryRun"`
			Topics  []*restore.TopicReport `json:"topics"`
			Skipped []restore.Skipped      `json:"skipped"`
			Next    string                 `json:"next"`
		}{c.dryRun, reports, outcome.Skipped, next})
	}
	if len(reports) == 0 {
		return nil
	}
	var rows [][]string
	var summary strings.Builder
	for _, r := range reports {
		var bytes int64
		for _, p := range r.Plan.Partitions {
			unarchived := ""
			if p.UsedUpTo > p.ArchiveEnd {
				unarchived = human.Offsets(p.ArchiveEnd, p.UsedUpTo)
			}
			rows = append(rows, []string{
				r.Plan.Name, strconv.Itoa(int(p.Partition)), human.Offsets(p.From, p.Until), human.Size(p.Bytes), unarchived,
				fmt.Sprint(p.UsedUpTo), fmt.Sprint(p.End),
			})
			bytes += p.Bytes
		}
		action := string(r.Action)
		if c.dryRun {
			action = "would be " + action
		}
		fmt.Fprintf(&summary, "%s: %s, with %s and %s of up to %s.\n", r.Plan.Name, action,
			human.Count(len(r.Plan.Partitions), "partition"), human.Count(r.Replicas, "replica"), human.Size(bytes))
	}
	if err := printTable(c.stdout, []string{"TOPIC", "PARTITION", "OFFSETS", "SIZE", "NOT ARCHIVED", "LAST KNOWN END OFFSET", "NEW RECORDS FROM"}, rows); err != nil {
		return err
	}
	summary.WriteString(outcome.Shortfall())
	if slices.ContainsFunc(reports, func(r *restore.TopicReport) bool { return r.Plan.Choice.ResumeBeyond == nil }) {
		summary.WriteString(offsetReuseNote)
	}
	_, err := fmt.Fprintf(c.stdout, "\n%s\n%s", summary.String(), c.nextSteps(next))
	return err
}

const offsetReuseNote = `
The original topics may have used offsets past the archive's end, and new records
will reuse them. If offsets are stored outside Kafka, give --resume-beyond N
to skip N past the last known one. To add that flag for a topic that this command
has already created, delete the empty topic first.
`

// nextSteps says what to do after this step. dataCommand is the restore data to run.
func (c *restoreTopicsCommand) nextSteps(dataCommand string) string {
	if c.dryRun {
		return "Nothing was changed. Next, run this without --dry-run.\n"
	}
	if !c.set.Changed("on-broker") {
		return fmt.Sprintf("Next, keep producers off, stop every broker, and run on each, with its log.dirs for LOG_DIR:\n  %s\nStart none until all are filled: an empty leader truncates its followers.\n", dataCommand)
	}
	steps := fmt.Sprintf("Next, keep producers off, stop broker %d, and run there, with its log.dirs for LOG_DIR:\n  %s\n", c.onBroker, dataCommand)
	if c.reassignmentFile != "" {
		reassign := slices.Concat([]string{"kafka-reassign-partitions.sh"}, clusterArgs(c.cluster), []string{"--reassignment-json-file", c.reassignmentFile, "--execute"})
		steps += fmt.Sprintf("Once it is up again, add the other replicas:\n  %s\n", shellLine(reassign...))
	}
	return steps
}
