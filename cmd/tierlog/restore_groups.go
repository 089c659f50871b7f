package main

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/restore"
	"github.com/tierlog/tierlog/internal/setting"
)

type restoreGroupsCommand struct {
	*app
	restoreFlags
	cluster clusterFlags
	options restore.GroupOptions
}

func newRestoreGroupsCommand(a *app) *cobra.Command {
	c := &restoreGroupsCommand{app: a}
	cmd := &cobra.Command{
		Use:   "groups",
		Short: "Commit the saved group offsets, and put retention back",
		Long: `For each restored topic whose data is in place, commit the saved offsets,
clamped to what was restored, or after restore records translated to the same
records. A group that is active, or has committed in that topic, is left alone.
Then put the saved retention back, unless it would delete restored records. It is
safe to run again: retention is put back only once.`,
		Example: `  tierlog restore groups --archive s3://backups/kafka --bootstrap-server kafka1:9092`,
		Args:    noArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	c.archive.registerWriter(flags)
	c.register(flags)
	c.cluster.register(flags)
	flags.BoolVar(&c.options.KeepRetention, "keep-retention", false, "leave retention unlimited")
	flags.BoolVar(&c.options.ApplyRetention, "apply-retention", false, "put the saved retention back even if it deletes restored records, or was put back before")
	setting.Exclusive(cmd, "keep-retention", "apply-retention")
	return cmd
}

func (c *restoreGroupsCommand) run(ctx context.Context) error {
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
	c.options.DryRun = c.dryRun
	reports, outcome, err := job.Finish(ctx, client, c.options)
	if err != nil {
		return err
	}
	for _, r := range reports {
		for _, warning := range r.Warnings {
			c.sayLine(warning)
		}
		if r.Error != "" {
			c.say("%s: %s", r.Topic, r.Error)
		}
	}
	return withStatus(outcome.Status(), c.print(reports, outcome))
}

func (c *restoreGroupsCommand) print(reports []*restore.FinishReport, outcome restore.Outcome) error {
	if c.json {
		return printJSON(c.stdout, struct {
			DryRun  bool                    `json:"dryRun"`
			Topics  []*restore.FinishReport `json:"topics"`
			Skipped []restore.Skipped       `json:"skipped"`
		}{c.dryRun, reports, outcome.Skipped})
	}
	var out strings.Builder
	for _, r := range reports {
		for _, group := range r.Groups {
			printRestoredGroup(&out, r.Topic, group, r.Plan.Producer != nil)
		}
		if r.Retention != nil {
			fmt.Fprintf(&out, "%s: retention.ms=%s, retention.bytes=%s\n", r.Topic, r.Retention["retention.ms"], r.Retention["retention.bytes"])
		}
	}
	out.WriteString("\n" + c.summary(reports, outcome))
	_, err := fmt.Fprint(c.stdout, out.String())
	return err
}

func printRestoredGroup(out *strings.Builder, topic string, group restore.GroupReport, translated bool) {
	change := "clamped"
	if translated {
		change = "translated"
	}
	if group.Action == restore.GroupCommitted {
		fmt.Fprintf(out, "%s: group %q: committed in %s\n", topic, group.Group, human.Count(len(group.Offsets), "partition"))
		for _, commit := range group.Offsets {
			if commit.Offset != commit.Saved {
				fmt.Fprintf(out, "  partition %d: %s from %d to %d\n", commit.Partition, change, commit.Saved, commit.Offset)
			}
		}
		return
	}
	fmt.Fprintf(out, "%s: group %q: %s, so left alone\n", topic, group.Group, group.Action)
	if group.Action != restore.GroupHasOffset {
		return
	}
	for _, commit := range group.Offsets {
		existing := "no offset"
		if offset, ok := group.Existing[commit.Partition]; ok {
			existing = fmt.Sprint("offset ", offset)
		}
		saved := fmt.Sprint(commit.Saved)
		if translated && commit.Offset != commit.Saved {
			saved += fmt.Sprint(", which translates to ", commit.Offset)
		}
		fmt.Fprintf(out, "  partition %d: has %s; the saved offset is %s\n", commit.Partition, existing, saved)
	}
}

// summary says whether the restore is complete, and what is left to do.
func (c *restoreGroupsCommand) summary(reports []*restore.FinishReport, outcome restore.Outcome) string {
	var held, withGaps, underReplicated, active []string
	for _, r := range reports {
		if r.RetentionHeld {
			held = append(held, regexp.QuoteMeta(r.Topic))
		}
		for _, group := range r.Groups {
			if group.Action == restore.GroupActive && !slices.Contains(active, group.Group) {
				active = append(active, group.Group)
			}
		}
		if r.HasGaps {
			withGaps = append(withGaps, r.Topic)
		}
		if r.UnderReplicated {
			underReplicated = append(underReplicated, r.Topic)
		}
	}
	const start = " Start the consumers, the producers and the sidecars.\n"
	summary := outcome.Shortfall()
	if len(underReplicated) > 0 {
		summary += fmt.Sprintf("Replicas of %s are still to be added or to catch up. Run this again once they are in sync.\n", human.SomeOf(underReplicated))
	}
	if len(active) > 0 {
		summary += fmt.Sprintf("Active groups did not get their saved offsets: %s. To commit those, stop their consumers and run this again.\n", human.SomeOf(active))
	}
	switch {
	case c.dryRun:
		return summary + "That is what would be done. Nothing was changed.\n"
	case summary != "":
	case len(withGaps) > 0:
		summary = fmt.Sprintf("Everything is restored, except for the offsets of %s that the archive lacks.", human.SomeOf(withGaps)) + start
	default:
		summary = "The restore is complete." + start
	}
	if len(held) > 0 {
		args := append(clusterArgs(c.cluster), "--topics", strings.Join(held, "|"), "--apply-retention")
		summary += fmt.Sprintf("Once the old records may be deleted, put retention back:\n  %s\n", c.nextCommand("groups", args...))
	}
	return summary
}
