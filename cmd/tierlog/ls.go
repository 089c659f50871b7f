package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/status"
	"github.com/tierlog/tierlog/tier"
)

const missingPartitionMessage = "gap: never archived, though other partitions of the topic are; offload from a broker that has a replica"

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
		Short: "List the partitions in an archive",
		Long: `List the archived partitions, with their first and last offset, size and time
range. A topic that was deleted and re-created is listed once for each topic id.
SIZE is that of the batches, and STORED what they take after compression and encryption.

The exit status is 3 if a topic had a partition that was never archived.`,
		Example: `  tierlog ls --archive s3://backups/kafka
  tierlog ls --archive ./archive --topic orders --extents`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	c.archive.noRecords = true
	c.archive.register(flags)
	flags.StringVarP(&c.topic, "topic", "t", "", "list only the topic of this `name`")
	flags.StringVar(&c.topicID, "topic-id", "", "list only the history with this topic `id`")
	flags.BoolVar(&c.extents, "extents", false, "list the objects of --topic")
	flags.BoolVar(&c.json, "json", false, "print the list as JSON")
	return cmd
}

func (c *lsCommand) run(ctx context.Context) error {
	if c.extents && c.topic == "" {
		return exit.Usagef("--extents needs --topic")
	}
	if err := checkTopicFlags(c.topic, ""); err != nil {
		return err
	}
	archive, err := c.archive.openExisting(ctx, c.app)
	if err != nil {
		return err
	}
	defer archive.Close()
	listing, err := status.List(ctx, archive, c.topic, c.topicID, c.extents)
	if err != nil {
		return err
	}
	printErr := printReport(c.stdout, c.json, listing, c.text)
	result := c.sayFailures(listing.Errs)
	if len(listing.Missing) > 0 {
		names := make([]string, len(listing.Missing))
		for i, id := range listing.Missing {
			names[i] = id.String()
		}
		c.say("%s: %s", human.SomeOf(names), missingPartitionMessage)
		result = max(result, exit.Partial)
	}
	return withStatus(result, printErr)
}

func (c *lsCommand) text(listing status.Listing) string {
	header := []string{"TOPIC", "TOPIC ID", "PARTITION", "OFFSETS", "RECORDS", "SIZE", "STORED", "EXTENTS", "OLDEST", "NEWEST", "NOTES"}
	if c.extents {
		header = []string{"TOPIC ID", "PARTITION", "OFFSETS", "RECORDS", "SIZE", "STORED", "OLDEST", "NEWEST", "OBJECT", "KEY", "NOTES"}
	}
	// The table leaves out an empty column.
	stored := func(int64) string { return "" }
	if slices.ContainsFunc(listing.Partitions, func(p *status.Listed) bool { return p.Error == "" && p.StoredBytes != p.Bytes }) {
		stored = human.Size
	}
	var rows [][]string
	for _, p := range listing.Partitions {
		if c.extents {
			rows = append(rows, extentRows(p, stored)...)
		} else {
			rows = append(rows, lsRow(p, stored))
		}
	}
	if len(rows) == 0 {
		c.say("nothing is archived there yet")
	}
	return human.Table(header, rows)
}

func lsRow(p *status.Listed, stored func(int64) string) []string {
	row := []string{p.Topic, p.IDLabel, strconv.Itoa(int(p.Partition))}
	if p.Error != "" {
		return append(row, "?", "?", "?", "", "?", "?", "?", "unreadable")
	}
	var notes []string
	if len(p.Gaps) > 0 {
		notes = append(notes, "gap "+human.Ranges(p.Gaps))
	}
	notes = append(notes, historyNotes(p.PartitionInfo)...)
	if p.EncryptedExtents > 0 {
		notes = append(notes, "encrypted: "+human.Count(p.EncryptedExtents, "extent"))
	}
	if p.LastStable < p.End {
		notes = append(notes, fmt.Sprintf("transaction open from %d", p.LastStable))
	}
	return append(row, formatArchived(p.PartitionInfo), humanize.Comma(p.Records), human.Size(p.Bytes), stored(p.StoredBytes), humanize.Comma(p.Extents),
		human.Timestamp(p.MinTimestamp), human.Timestamp(p.MaxTimestamp), strings.Join(notes, "; "))
}

func extentRows(p *status.Listed, stored func(int64) string) [][]string {
	number := strconv.Itoa(int(p.Partition))
	if p.Error != "" {
		return [][]string{{p.IDLabel, number, "?", "?", "?", "", "?", "?", "?", "", "unreadable"}}
	}
	rows := make([][]string, len(p.Objects))
	for i, e := range p.Objects {
		rows[i] = []string{p.IDLabel, number, human.Offsets(e.Base, e.End), humanize.Comma(e.Records), human.Size(e.Bytes), stored(e.StoredBytes),
			human.Timestamp(e.MinTimestamp), human.Timestamp(e.MaxTimestamp), e.Key, e.KeyID}
		if e.Cleaned {
			rows[i] = append(rows[i], "compacted before it was archived")
		}
	}
	return rows
}

// historyNotes describes the superseded records and the transactions in doubt.
func historyNotes(info *tier.PartitionInfo) (notes []string) {
	for _, s := range info.Superseded {
		notes = append(notes, fmt.Sprintf("superseded %s (consume --superseded %d)", human.Offsets(s.Fork, s.End), s.ID))
	}
	if info.InDoubt > 0 {
		notes = append(notes, human.Count(info.InDoubt, "transaction")+" in doubt")
	}
	return notes
}

// formatArchived shows the archived offsets, without the gaps, as one word such as 0-49,80-99.
func formatArchived(info *tier.PartitionInfo) string {
	var ranges []string
	from := info.Start
	for _, gap := range append(slices.Clone(info.Gaps), tier.Gap{From: info.End}) {
		if from < gap.From {
			ranges = append(ranges, human.Offsets(from, gap.From))
		}
		from = gap.To
	}
	const most = 4
	switch {
	case len(ranges) == 0:
		return "-"
	case len(ranges) > most:
		ranges = slices.Replace(ranges, most-2, len(ranges)-1, "...")
	}
	return strings.Join(ranges, ",")
}
