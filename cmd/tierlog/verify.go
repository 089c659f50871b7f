package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/verify"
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
		Short: "Check an archive, and compare it with a broker",
		Long: `Check that every object that a manifest names exists and has the right size, and
that every page and index matches its checksum. --deep also reads every record batch,
and so needs the --keyring of an encrypted archive.

Given a broker's log directories, it compares the batches that both sides have, and
uploads a damaged or missing object again if the broker's bytes match its checksum.
It names the broker's topics and partitions that are not in the archive.

It lists each .log that is in no manifest and may be the only copy of its records.
That counts as damage once it is an hour old and no writer has a lease for it.
tierlog repair mends what this cannot.

Exit status: 0 undamaged or repaired, 4 damage remains, 1 or 3 not all was checked,
3 the archive lacks a partition of one of its topics, or is encrypted and has an
extent in the clear.`,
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
	c.options.Sources, err = c.logDirs.replicas(ctx, c.archive.Settings)
	if err != nil {
		return err
	}
	report, err := verify.Run(ctx, archive, c.options)
	if err != nil {
		return fmt.Errorf("%s: %w", c.archive.Archive, err)
	}
	c.sayIfTopicIsShared(c.options.Topic, "checked")
	if origin := c.settings.SharedOrigin("topic-id"); origin != "" {
		c.say("only topic id %s was checked, because of %s", c.options.TopicID, origin)
	}
	c.sayErrors(report.Warnings())
	return withStatus(report.Status(), printReport(c.stdout, c.json, report, verifyText))
}

func verifyText(report *verify.Report) string {
	var rows [][]string
	for _, p := range report.AllProblems {
		state := "damaged"
		if p.Repaired {
			state = "repaired"
		} else if p.Repairable {
			state = "repairable"
		} else if p.Differs {
			state = "differs"
		}
		rows = append(rows, []string{state, p.Key, human.Offsets(p.From, p.To), p.Detail})
	}
	for _, p := range report.Partitions {
		for _, o := range p.OnlyCopies {
			if o.NeedsKey {
				rows = append(rows, []string{"unnamed", o.Key, human.Offsets(o.From, o.To), "probably a duplicate, which prune can prove and delete only with --keyring"})
			} else if !o.Overdue { // an overdue one is among the problems
				rows = append(rows, []string{"unnamed", o.Key, human.Offsets(o.From, o.To), "no manifest names it yet: an upload in flight, or the only copy of its records"})
			}
		}
	}
	return human.Table([]string{"STATE", "OBJECT", "OFFSETS", "PROBLEM"}, rows) + report.Summary()
}
