package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/setting"
	"github.com/tierlog/tierlog/internal/status"
	"github.com/tierlog/tierlog/internal/tiering"
	"github.com/tierlog/tierlog/tier"
)

type tierCommand struct {
	*app
	archive                  archiveFlags
	cluster                  clusterFlags
	command                  tiering.Command
	undo, serveDeleted, json bool
}

func newTierCommand(a *app) *cobra.Command {
	c := &tierCommand{app: a}
	cmd := &cobra.Command{
		Use:   "tier",
		Short: "Have Kafka delete a topic's records only once they are archived",
		Long: `Make topics tiered: store a policy in the archive, and set their retention.ms to
-1. From then on each sidecar or offload that has --bootstrap-server trims them
with DeleteRecords, up to what is both archived and older than --local-retention.
Consumers read the whole history through "tierlog proxy".

Run it again to change the local retention, or with --undo to put retention.ms
back. With neither it lists the tiered topics and their offsets.

It refuses a topic that is compacted, has a gap or was never archived, and one
with a group whose next records would leave the brokers. The exit status is 3 if
a topic was refused or has a fault. The other topics are still changed.`,
		Example: `  tierlog tier --archive s3://backups/kafka --bootstrap-server localhost:9092 \
      --topics 'orders|payments-.*' --local-retention 1d
  tierlog tier --archive s3://backups/kafka --bootstrap-server localhost:9092`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return c.run(cmd.Context(), cmd.Flags().Changed("local-retention"))
		},
	}
	flags := cmd.Flags()
	c.archive.noRecords = true
	c.archive.registerWriter(flags)
	c.cluster.register(flags)
	registerTopicPatterns(flags, &c.command.Filter)
	flags.Var(setting.Duration(&c.command.LocalRetention), "local-retention", "keep records on the brokers for this long, and until they are archived")
	flags.BoolVar(&c.undo, "undo", false, "put the topics' retention.ms back, and stop trimming them")
	flags.BoolVar(&c.serveDeleted, "serve-deleted", false, "let proxies serve again the archived records that someone deleted with DeleteRecords")
	flags.BoolVar(&c.command.AllowLaggingGroups, "allow-lagging-groups", false, "go ahead although a group's next records would leave the brokers, as when it reads through a proxy")
	flags.BoolVar(&c.command.DryRun, "dry-run", false, "say what would be changed, and change nothing")
	flags.BoolVar(&c.json, "json", false, "print the report as JSON")
	setting.Exclusive(cmd, "local-retention", "undo", "serve-deleted")
	return cmd
}

func (c *tierCommand) run(ctx context.Context, retentionGiven bool) error {
	retentionGiven = retentionGiven || c.command.LocalRetention != 0
	changes := retentionGiven || c.undo || c.serveDeleted
	switch origin := c.settings.SharedOrigin("topics"); {
	case retentionGiven && c.command.LocalRetention < time.Second:
		return exit.Usagef("--local-retention must be at least 1s")
	case changes && c.command.Filter.Include.Empty():
		return exit.Usagef("--topics is required: name the topics to change, or give '.*' for all")
	case changes && origin != "":
		return exit.Usagef("give --topics on the command line: %s may be meant only for archiving", origin)
	}
	client, err := c.cluster.newClient()
	if err != nil {
		return err
	}
	defer client.Close()
	archive, err := c.archive.openExisting(ctx, c.app)
	if err != nil {
		return err
	}
	defer archive.Close()
	c.command.Archive, c.command.Client, c.command.Warn = archive, client, c.say
	do := c.command.List
	switch {
	case retentionGiven:
		do = c.command.Tier
	case c.undo:
		do = c.command.Undo
	case c.serveDeleted:
		do = c.command.ServeDeleted
	}
	report, err := do(ctx)
	if err != nil {
		return err
	}
	if !c.command.Filter.Include.Empty() && len(report.Topics) == 0 {
		return errors.New("no tiered topic matches --topics: tierlog tier lists them")
	}
	printErr, status := printReport(c.stdout, c.json, report, tierText), exit.Done
	for _, topic := range report.Topics {
		for _, problem := range topic.Problems {
			c.say("%s: %s", topic.Topic, problem)
			status = exit.Partial
		}
	}
	return withStatus(status, printErr)
}

func tierText(report tiering.Report) string {
	if len(report.Topics) == 0 {
		return "No topic is tiered.\n"
	}
	offsets := func(r *tier.OffsetRange) string {
		if r == nil {
			return "?"
		}
		return human.Offsets(r.From, r.To)
	}
	var out strings.Builder
	var rows [][]string
	for _, t := range report.Topics {
		retention := human.Age(status.Duration(t.LocalRetentionSeconds))
		for _, p := range t.Partitions {
			deleted := ""
			if p.DeletedBelow > 0 {
				deleted = human.Offsets(0, p.DeletedBelow)
			}
			rows = append(rows, []string{t.Topic, fmt.Sprint(p.Partition), retention, offsets(p.Local), offsets(p.Archived), deleted})
		}
		if t.Action == tiering.Listed {
			continue
		}
		fmt.Fprintf(&out, "%s: %s", t.Topic, t.Action)
		if t.LocalRetentionSeconds > 0 && len(t.Problems) == 0 {
			fmt.Fprintf(&out, ", with a local retention of %s", retention)
		}
		fmt.Fprintln(&out, strings.Join(append([]string{""}, t.Notes...), "; "))
	}
	switch {
	case report.DryRun:
		out.WriteString("This was a dry run: nothing was changed.\n")
	case slices.ContainsFunc(report.Topics, func(t *tiering.TopicReport) bool { return t.Action == tiering.Tiered }):
		out.WriteString("Kafka now keeps these topics until a sidecar or offload with --bootstrap-server trims them.\n")
	}
	return out.String() + human.Table([]string{"TOPIC", "PARTITION", "LOCAL RETENTION", "ON THE BROKERS", "ARCHIVED", "DELETED"}, rows)
}
