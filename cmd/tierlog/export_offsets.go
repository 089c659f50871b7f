package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/tier"
)

type exportOffsetsCommand struct {
	*app
	archive      archiveFlags
	group, topic string
}

func newExportOffsetsCommand(a *app) *cobra.Command {
	c := &exportOffsetsCommand{app: a}
	cmd := &cobra.Command{
		Use:   "export-offsets",
		Short: "Print a gateway group's offsets, to hand it over to a broker",
		Long: `Print the offsets that a consumer group has committed through "tierlog serve", as
the lines of topic,partition,offset that kafka-consumer-groups --reset-offsets
--from-file reads. Stop the group's consumers first.`,
		Example: `  tierlog export-offsets --archive s3://backups/kafka --group backfill > offsets.csv`,
		Args:    noArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	c.archive.register(flags)
	flags.StringVar(&c.group, "group", "", "the consumer group's `name`")
	flags.StringVarP(&c.topic, "topic", "t", "", "print only the topic of this `name`")
	return cmd
}

func (c *exportOffsetsCommand) run(ctx context.Context) error {
	if c.group == "" {
		return usagef("--group is required")
	}
	archive, err := c.archive.openExisting(ctx, c.app)
	if err != nil {
		return err
	}
	defer archive.Close()
	offsets, err := archive.GroupOffsets(ctx, c.group)
	if err != nil {
		return err
	}
	offsets = slices.DeleteFunc(offsets, func(o tier.CommittedOffset) bool { return o.Offset < 0 || c.topic != "" && o.Topic != c.topic })
	// Nothing is printed until all is known: half a file would hand over half a group.
	var csv bytes.Buffer
	for len(offsets) > 0 {
		n := 1
		for n < len(offsets) && offsets[n].Topic == offsets[0].Topic {
			n++
		}
		current, err := c.current(ctx, archive, offsets[:n])
		if err != nil {
			return err
		}
		for _, o := range current {
			fmt.Fprintf(&csv, "%s,%d,%d\n", o.Topic, o.Partition, o.Offset)
		}
		offsets = offsets[n:]
	}
	if csv.Len() == 0 {
		return fmt.Errorf("group %q has no offsets to export: check --group and --topic, and that the gateway may write to the archive", c.group)
	}
	_, err = csv.WriteTo(c.stdout)
	return err
}

// current keeps those of one topic's offsets that belong to its present history.
func (c *exportOffsetsCommand) current(ctx context.Context, archive *tier.Archive, offsets []tier.CommittedOffset) ([]tier.CommittedOffset, error) {
	first := offsets[0]
	topic, err := archive.Topic(ctx, first.Topic)
	if errors.Is(err, tier.ErrNotArchived) && first.TopicID == offsets[len(offsets)-1].TopicID {
		return offsets, nil // the gateway served it from a log directory
	} else if err != nil {
		return nil, err
	}
	if topic.Current == "" {
		return nil, fmt.Errorf("topic %q has several histories and none is current, so its offsets are ambiguous: export other topics with --topic", topic.Name)
	}
	offsets = slices.DeleteFunc(offsets, func(o tier.CommittedOffset) bool { return o.TopicID != topic.Current })
	if len(offsets) == 0 {
		c.say("%s is left out: the group's offsets belong to another topic of that name", topic.Name)
	}
	return offsets, nil
}
