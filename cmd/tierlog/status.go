package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/setting"
	"github.com/tierlog/tierlog/internal/status"
)

type statusCommand struct {
	*app
	archive archiveFlags
	logDirs logDirFlags
	cluster clusterFlags
	options status.Options
	json    bool
}

func newStatusCommand(a *app) *cobra.Command {
	c := &statusCommand{app: a, options: status.Options{Warn: a.say}}
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show what is archived, what is not yet, and whether retention can be cut",
		Long: `Show each partition's archived offsets and gaps. Given a broker's log directories
or a cluster, also show the lag: what is not archived yet, and the age of its
first record. Only log directories give the lag in bytes. Nothing is written.

--check-retention answers whether it is safe to cut Kafka's retention to that
time, and lists the evidence. The answer is no if a partition was never archived,
has a gap, differs from its archive, or lags by more than half the time, or if a
consumer or share group's next record is older than the time. It is also no if
something could not be checked, as when an ACL or a leader is missing.

The exit status is 3 if there is a gap, a partition cannot be checked, or the
answer is no.`,
		Example: `  tierlog status --archive s3://backups/kafka --log-dir /var/lib/kafka
  tierlog status --archive s3://backups/kafka --bootstrap-server kafka:9092 \
      --check-retention 1d`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	c.archive.register(flags)
	c.logDirs.register(cmd)
	c.cluster.register(flags)
	registerTopicFilter(flags, &c.options.Filter)
	flags.StringVarP(&c.options.Topic, "topic", "t", "", "show only the topic of this `name`")
	flags.StringVar(&c.options.TopicID, "topic-id", "", "show only the history with this topic `id`")
	flags.Var(setting.Duration(&c.options.Retention), "check-retention", "say whether it is safe to cut retention to this; needs --bootstrap-server")
	flags.BoolVar(&c.json, "json", false, "print the report as JSON")
	return cmd
}

func (c *statusCommand) run(ctx context.Context) (err error) {
	switch empty := c.settings.EmptyOrigin("check-retention"); {
	case c.settings.Origin("check-retention") != "" && c.options.Retention <= 0:
		return exit.Usagef("--check-retention must be more than zero, such as 1d")
	case empty != "":
		return exit.Usagef("%s is empty, so nothing would be checked: give a time such as 1d, or leave it out", empty)
	case c.options.Retention > 0 && !c.cluster.given():
		return exit.Usagef("--check-retention needs --bootstrap-server: only the cluster knows every partition and consumer group")
	}
	if err := checkTopicFlags(c.options.Topic, ""); err != nil {
		return err
	}
	if c.cluster.given() {
		c.options.Client, err = c.cluster.connect()
		if err != nil {
			return err
		}
		defer c.options.Client.Close()
	}
	open := c.archive.openExisting
	if c.options.Retention > 0 { // without an archive the answer is no, which is not a failure
		open = c.archive.open
	}
	archive, err := open(ctx, c.app)
	if err != nil {
		return err
	}
	defer archive.Close()
	c.options.Archive, c.options.Location = archive, c.archive.Archive
	c.options.Dirs, err = c.logDirs.openIfGiven()
	if err != nil {
		return err
	}
	report, err := status.Check(ctx, c.options)
	if err != nil {
		return err
	}
	printErr := printReport(c.stdout, c.json, report, c.text)
	return withStatus(c.warn(report), printErr)
}
