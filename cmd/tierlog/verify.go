package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/internal/topicpattern"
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
	onBroker := c.brokerPartitions(ctx)
	result := newVerifyResult(report, onBroker)
	result.nothingCompared = c.logDirs.given() && !slices.ContainsFunc(report.Partitions, func(p tier.VerifiedPartition) bool {
		return p.BatchesCompared > 0 || slices.Contains(onBroker, p.PartitionID)
	})
	c.warn(result)
	if c.json {
		return withStatus(result.status(), c.printJSON(result))
	}
	return withStatus(result.status(), c.print(result))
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
	return sources(topicpattern.Filter{Internal: true}, partitions), err
}
