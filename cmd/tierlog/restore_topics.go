package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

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
		Short: "Make the topics on a running cluster, and plan what each will hold",
		Long: `Make each archived topic, empty and with unlimited retention, from its saved
configs. Then store a plan for it, which gives all its replicas the same batches.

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
	flags.Var(setting.Int(&c.replicas, 1, math.MaxInt16), "replication-factor", "replicas of each partition (default as saved, or else 3, but no more than there are brokers)")
	flags.Var(setting.Int(&c.onBroker, 0, math.MaxInt32), "on-broker", "put the only replica of every partition on the broker with this `id`, to be reassigned afterwards")
	flags.StringVar(&c.reassignmentFile, "reassignment-file", "", "with --on-broker, write the `file` with which kafka-reassign-partitions adds the other replicas")
	return cmd
}

func (c *restoreTopicsCommand) run(ctx context.Context) error {
	opts := restore.TopicOptions{Replicas: c.replicas, DryRun: c.dryRun}
	if c.set.Changed("on-broker") {
		opts.OnBroker = &c.onBroker
	} else if c.reassignmentFile != "" {
		return usagef("--reassignment-file needs --on-broker")
	}
	choice, err := c.choice.choice()
	if err != nil {
		return err
	}
	if c.reassignmentFile != "" {
		if err := checkFileWritable(c.reassignmentFile); err != nil {
			return fmt.Errorf("--reassignment-file %s cannot be written: %w", c.reassignmentFile, err)
		}
	}
	client, err := c.cluster.connect()
	if err != nil {
		return err
	}
	defer client.Close()
	archive, err := c.archive.openExisting(ctx, c.app)
	if err != nil {
		return err
	}
	defer archive.Close()
	chosen, err := c.choice.chooseTopics(ctx, c.app, archive, c.filter)
	if err != nil {
		return err
	}
	store, done, err := c.openPlans(ctx, archive)
	if err != nil {
		return err
	}
	defer done()
	topics, err := restore.MakeTopics(ctx, client, archive, store, chosen, choice, opts)
	c.saySkipped(topics.Skipped)
	if err != nil {
		return err
	}
	if c.reassignmentFile != "" && !c.dryRun && len(topics.Reports) > 0 {
		if err := writeReassignment(c.reassignmentFile, topics.Reports); err != nil {
			return fmt.Errorf("--reassignment-file: %w; the topics are made, so run this again with another", err)
		}
	}
	args := []string{"--log-dir", "LOG_DIR"}
	if choice.As != "" {
		args = append([]string{"--topics", regexp.QuoteMeta(choice.As)}, args...)
	}
	outcome := newRestoreOutcome(topics.Plans(), topics.Skipped)
	return withStatus(outcome.status(), c.print(topics.Reports, outcome, c.nextCommand("data", args...)))
}

// checkFileWritable tells whether a file could be written, without making it.
func checkFileWritable(path string) error {
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
		path = filepath.Dir(path)
	case err != nil:
		return err
	case info.IsDir():
		return unix.EISDIR
	}
	return unix.Access(path, unix.W_OK)
}

func writeReassignment(path string, reports []*restore.TopicReport) error {
	type partition struct {
		Topic     string  `json:"topic"`
		Partition int     `json:"partition"`
		Replicas  []int32 `json:"replicas"`
	}
	file := struct {
		Version    int         `json:"version"`
		Partitions []partition `json:"partitions"`
	}{Version: 1}
	for _, r := range reports {
		for p, replicas := range r.Reassignment {
			file.Partitions = append(file.Partitions, partition{r.Plan.Name, p, replicas})
		}
	}
	var out strings.Builder
	if err := printJSON(&out, file); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(out.String()), 0o644)
}

func (c *restoreTopicsCommand) print(reports []*restore.TopicReport, outcome restoreOutcome, next string) error {
	for _, r := range reports {
		for _, warning := range r.Warnings {
			c.say("%s", warning)
		}
	}
	if c.json {
		return printJSON(c.stdout, struct {
			DryRun  bool                   `json:"dryRun"`
			Topics  []*restore.TopicReport `json:"topics"`
			Skipped []restore.Skipped      `json:"skipped"`
			Next    string                 `json:"next"`
		}{c.dryRun, append([]*restore.TopicReport{}, reports...), append([]restore.Skipped{}, outcome.skipped...), next})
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
				fmt.Sprintf("%d on", p.UsedUpTo), fmt.Sprintf("%d on", p.End),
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
	if err := printTable(c.stdout, []string{"TOPIC", "PARTITION", "OFFSETS", "SIZE", "USED, NOT ARCHIVED", "MAY HAVE BEEN USED", "NEW RECORDS"}, rows); err != nil {
		return err
	}
	summary.WriteString(outcome.shortfall())
	if slices.ContainsFunc(reports, func(r *restore.TopicReport) bool { return r.Plan.Choice.ResumeBeyond == nil }) {
		summary.WriteString(offsetReuseNote)
	}
	_, err := fmt.Fprintf(c.stdout, "\n%s\n%s", summary.String(), c.nextSteps(next))
	return err
}

const offsetReuseNote = `
The original topics may have used offsets past the archive's end, and new records
will get them again. If offsets are stored outside Kafka, give --resume-beyond N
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
