package main

import (
	"bytes"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/gateway/groups"
	"github.com/tierlog/tierlog/tier"
)

type exportOffsetsCommand struct {
	*app
	archive      archiveFlags
	cluster      clusterFlags
	group, topic string
}

func newExportOffsetsCommand(a *app) *cobra.Command {
	c := &exportOffsetsCommand{app: a}
	cmd := &cobra.Command{
		Use:   "export-offsets",
		Short: "Print a gateway group's offsets, to hand it over to a broker",
		Long: `Print the offsets that a consumer group has committed through "tierlog serve", as
the lines of topic,partition,offset that kafka-consumer-groups --reset-offsets
--from-file reads. Stop the group's consumers first.

Kafka's tool silently moves an offset that the cluster no longer has. With
--bootstrap-server each offset is checked against the cluster, and so is each
partition without one. The exit status is 3 if the group would skip or repeat
records.`,
		Example: `  tierlog export-offsets --archive s3://backups/kafka --group backfill \
      --bootstrap-server localhost:9092 > offsets.csv`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	c.archive.noRecords = true
	c.archive.register(flags)
	c.cluster.register(flags)
	flags.StringVar(&c.group, "group", "", "the consumer group's `name`")
	flags.StringVarP(&c.topic, "topic", "t", "", "print only the topic of this `name`")
	return cmd
}

func (c *exportOffsetsCommand) run(ctx context.Context) error {
	if c.group == "" {
		return exit.Usagef("--group is required")
	}
	archive, err := c.archive.openExisting(ctx, c.app)
	if err != nil {
		return err
	}
	defer archive.Close()
	offsets, err := groups.Export(ctx, archive, c.group, c.topic, c.sayLine)
	if err != nil {
		return err
	}
	if len(offsets) == 0 {
		return fmt.Errorf("group %q has no offsets to export: check --group and --topic, and that the gateway may write to the archive", c.group)
	}
	faults, err := c.check(ctx, offsets)
	if err != nil {
		return err
	}
	var csv bytes.Buffer
	for _, o := range offsets {
		fmt.Fprintf(&csv, "%s,%d,%d\n", o.Topic, o.Partition, o.Offset)
	}
	if _, err := csv.WriteTo(c.stdout); err != nil || len(faults) == 0 {
		return err
	}
	c.sayErrors(faults)
	return exit.Partial
}

// check compares the offsets with the cluster, if one is given.
func (c *exportOffsetsCommand) check(ctx context.Context, offsets []tier.CommittedOffset) (faults []error, _ error) {
	if !c.cluster.given() {
		return nil, nil
	}
	client, err := c.cluster.newClient()
	if err != nil {
		return nil, err
	}
	defer client.Close()
	return groups.CheckHandover(ctx, client, offsets)
}
