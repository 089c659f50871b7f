package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/tier"
)

// manifestLoads is how many partitions a command opens at a time.
const manifestLoads = 16

type lsCommand struct {
	*app
	archive        archiveFlags
	topic, topicID string
	extents, json  bool
}

func newLsCommand(a *app) *cobra.Command {
	c := &lsCommand{app: a}
	cmd := &cobra.Command{
		Use:   "ls",
		Short: "List what an archive holds",
		Long: `List the archived partitions, with their first and last offset, size and span of
time. A topic that was deleted and made again is listed once for each topic id.

The exit status is 3 if a topic had a partition that was never archived.`,
		Example: `  tierlog ls --archive s3://backups/kafka
  tierlog ls --archive ./archive --topic orders --extents`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	c.archive.register(flags)
	flags.StringVarP(&c.topic, "topic", "t", "", "list only the topic of this `name`")
	flags.StringVar(&c.topicID, "topic-id", "", "list only the history with this topic `id`")
	flags.BoolVar(&c.extents, "extents", false, "list the objects of --topic")
	flags.BoolVar(&c.json, "json", false, "print the list as JSON")
	return cmd
}

// listedPartition is an entry of ls --json. With an error it has only its name.
type listedPartition struct {
	tier.PartitionID
	*tier.PartitionInfo
	Objects []tier.Extent `json:"objects,omitempty"`
	Error   string        `json:"error,omitempty"`

	// shownID is the topic id, if the name alone would be ambiguous.
	shownID string
	err     error
}

func (c *lsCommand) run(ctx context.Context) error {
	if c.extents && c.topic == "" {
		return usagef("--extents needs --topic")
	}
	if c.topic != "" {
		if err := logdir.CheckTopicName(c.topic); err != nil {
			return usagef("--topic: %w", err)
		}
	}
	archive, err := c.archive.openExisting(ctx, c.app)
	if err != nil {
		return err
	}
	defer archive.Close()
	topics, listed, err := c.find(ctx, archive)
	if err != nil {
		return err
	}
	var loads errgroup.Group
	loads.SetLimit(manifestLoads)
	for _, p := range listed {
		loads.Go(func() error {
			if p.err = c.load(ctx, archive, p); p.err != nil {
				p.PartitionInfo, p.Objects, p.Error = nil, nil, p.err.Error()
			}
			return ctx.Err()
		})
	}
	if err := loads.Wait(); err != nil {
		return err
	}
	answered := func(p *listedPartition) bool { return !tier.RequestFailed(p.err) }
	if len(listed) > 0 && !slices.ContainsFunc(listed, answered) {
		return listed[0].err
	}

	printErr, status := c.print(listed), exitDone
	for _, p := range listed {
		if p.err != nil {
			c.say("%s: %s", p.PartitionID, explain(p.err))
			status = max(status, exitPartial, statusOf(p.err))
		}
	}
	missing, errs := missingPartitions(ctx, archive, topics, c.topicID)
	for _, err := range errs {
		c.say("%s", explain(err))
		status = max(status, exitPartial, statusOf(err))
	}
	if len(missing) > 0 {
		names := make([]string, len(missing))
		for i, id := range missing {
			names[i] = id.String()
		}
		c.say("%s: %s", human.SomeOf(names), missingPartitionMessage)
		status = max(status, exitPartial)
	}
	return withStatus(status, printErr)
}

func (c *lsCommand) find(ctx context.Context, archive *tier.Archive) (topics []tier.Topic, listed []*listedPartition, err error) {
	topics = make([]tier.Topic, 1)
	if c.topic == "" {
		topics, err = archive.Topics(ctx)
	} else if topics[0], err = archive.Topic(ctx, c.topic); err == nil && c.topicID != "" {
		_, err = topics[0].History(c.topicID)
	}
	if err != nil {
		return nil, nil, err
	}
	listed = []*listedPartition{}
	for _, topic := range topics {
		for _, history := range topic.Histories {
			if c.topicID != "" && c.topicID != history.TopicID {
				continue
			}
			for _, number := range history.Partitions {
				p := &listedPartition{PartitionID: tier.PartitionID{Topic: topic.Name, TopicID: history.TopicID, Partition: number}}
				if len(topic.Histories) > 1 {
					if p.shownID = history.TopicID; history.TopicID == topic.Current {
						p.shownID += " (current)"
					}
				}
				listed = append(listed, p)
			}
		}
	}
	if len(listed) == 0 && c.topicID != "" {
		return nil, nil, fmt.Errorf("--topic-id %s is %w", c.topicID, tier.ErrNotArchived)
	}
	return topics, listed, nil
}

func (c *lsCommand) load(ctx context.Context, archive *tier.Archive, p *listedPartition) error {
	partition, err := archive.Partition(ctx, p.PartitionID)
	if err != nil {
		return err
	}
	info, err := partition.Info(ctx)
	if p.PartitionInfo = &info; err != nil || !c.extents {
		return err
	}
	for extent, err := range partition.Extents(ctx, info.Start) {
		if err != nil {
			return err
		}
		p.Objects = append(p.Objects, extent)
	}
	return nil
}

func (c *lsCommand) print(listed []*listedPartition) error {
	if c.json {
		return printJSON(c.stdout, struct {
			Partitions []*listedPartition `json:"partitions"`
		}{listed})
	}
	header := []string{"TOPIC", "TOPIC ID", "PARTITION", "OFFSETS", "RECORDS", "SIZE", "EXTENTS", "OLDEST", "NEWEST", "NOTES"}
	if c.extents {
		header = []string{"TOPIC ID", "PARTITION", "OFFSETS", "RECORDS", "SIZE", "OLDEST", "NEWEST", "OBJECT", "NOTES"}
	}
	var rows [][]string
	for _, p := range listed {
		if c.extents {
			rows = append(rows, p.extentRows()...)
		} else {
			rows = append(rows, p.row())
		}
	}
	if len(rows) == 0 {
		c.say("nothing is archived there yet")
		return nil
	}
	return printTable(c.stdout, header, rows)
}

func (p *listedPartition) row() []string {
	row := []string{p.Topic, p.shownID, strconv.Itoa(int(p.Partition))}
	if p.err != nil {
		return append(row, "?", "?", "?", "?", "?", "?", "unreadable")
	}
	var notes []string
	if len(p.Gaps) > 0 {
		notes = append(notes, "gap "+human.Gaps(p.Gaps))
	}
	for _, s := range p.Superseded {
		notes = append(notes, fmt.Sprintf("superseded %s (consume --superseded %d)", human.Offsets(s.Fork, s.End), s.ID))
	}
	if p.InDoubt > 0 {
		notes = append(notes, human.Count(p.InDoubt, "transaction")+" in doubt")
	}
	if p.LastStable < p.End {
		notes = append(notes, fmt.Sprintf("transaction open from %d", p.LastStable))
	}
	return append(row, formatArchived(p.PartitionInfo), humanize.Comma(p.Records), human.Size(p.Bytes), humanize.Comma(p.Extents),
		human.Timestamp(p.MinTimestamp), human.Timestamp(p.MaxTimestamp), strings.Join(notes, "; "))
}

func (p *listedPartition) extentRows() [][]string {
	number := strconv.Itoa(int(p.Partition))
	if p.err != nil {
		return [][]string{{p.shownID, number, "?", "?", "?", "?", "?", "?", "unreadable"}}
	}
	rows := make([][]string, len(p.Objects))
	for i, e := range p.Objects {
		rows[i] = []string{p.shownID, number, human.Offsets(e.Base, e.End), humanize.Comma(e.Records), human.Size(e.Bytes),
			human.Timestamp(e.MinTimestamp), human.Timestamp(e.MaxTimestamp), e.Key}
		if e.Cleaned {
			rows[i] = append(rows[i], "compacted before it was archived")
		}
	}
	return rows
}
