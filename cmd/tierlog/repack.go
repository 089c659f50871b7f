package main

import (
	"context"
	"fmt"
	"runtime/debug"
	"strconv"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/setting"
	"github.com/tierlog/tierlog/tier"
)

type repackCommand struct {
	*app
	archive archiveFlags
	options tier.RepackOptions
	json    bool
}

// repackReport is the output of repack --json. It has only the partitions that changed or failed.
type repackReport struct {
	DryRun     bool                `json:"dryRun"`
	Checked    int                 `json:"checked"`
	Partitions []repackedPartition `json:"partitions"`
}

type repackedPartition struct {
	tier.RepackedPartition
	Error string `json:"error,omitempty"`
}

func newRepackCommand(a *app) *cobra.Command {
	c := &repackCommand{app: a, options: tier.RepackOptions{TargetSize: tier.DefaultRepackSize, MaxSpan: tier.DefaultRepackSpan}}
	cmd := &cobra.Command{
		Use:   "repack",
		Short: "Merge small extents, and apply the current compression and key",
		Long: `Merge runs of small extents, rewrite those that lack --archive-compression or the
newest key of --keyring, and delete the old objects. Readers get the same batches
as before. Without --archive-compression, what is compressed stays so.

It is safe beside running sidecars, readers and prune, and to stop and run again.
Run it on a schedule: it does nothing to what is already in shape.

Exit status: 0 done, 3 a partition is not finished, 4 an extent is damaged.`,
		Example: `  tierlog repack --archive s3://backups/kafka --dry-run
  tierlog repack --archive s3://backups/kafka --archive-compression zstd --keyring keyring.txt`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	c.archive.registerPacking(flags)
	flags.StringVarP(&c.options.Topic, "topic", "t", "", "repack only the topic of this `name`")
	flags.Var(setting.Size(&c.options.TargetSize), "target-size", "merge extents up to this size, before compression; from 64KiB to 64MiB")
	flags.Var(setting.Duration(&c.options.MaxSpan), "max-span", "merge only extents this close in time; pruning by age keeps a record that much longer at most")
	flags.BoolVar(&c.options.DryRun, "dry-run", false, "say what would be rewritten, and change nothing")
	flags.BoolVar(&c.json, "json", false, "print the report as JSON")
	return cmd
}

func (c *repackCommand) run(ctx context.Context) error {
	switch {
	case c.options.TargetSize < 64<<10 || c.options.TargetSize > tier.MaxRepackSize:
		return exit.Usagef("--target-size is %s: give from 64KiB to 64MiB", human.Size(c.options.TargetSize))
	case c.options.MaxSpan == 0:
		return exit.Usagef("--max-span is 0: give a time such as 1h or 1d")
	}
	if err := checkTopicFlags(c.options.Topic, ""); err != nil {
		return err
	}
	archive, err := c.archive.openExisting(ctx, c.app)
	if err != nil {
		return err
	}
	defer archive.Close()
	defer debug.SetGCPercent(debug.SetGCPercent(bufferedGCPercent))
	done, err := archive.Repack(ctx, c.options)
	if err != nil {
		return fmt.Errorf("%s: %w", c.archive.Archive, err)
	}
	c.sayIfTopicIsShared(c.options.Topic, "repacked")
	report := repackReport{DryRun: c.options.DryRun, Checked: len(done), Partitions: []repackedPartition{}}
	var failures []error
	for _, p := range done {
		if p.Err != nil {
			failures = append(failures, fmt.Errorf("%s is not finished: %w", p.PartitionID, p.Err))
			report.Partitions = append(report.Partitions, repackedPartition{p, p.Err.Error()})
		} else if p.Extents > 0 {
			report.Partitions = append(report.Partitions, repackedPartition{RepackedPartition: p})
		}
	}
	printErr := printReport(c.stdout, c.json, report, repackReport.text)
	return withStatus(max(c.sayFailures(failures), c.checkDryRun(c.options.DryRun, "repacked")), printErr)
}

func (r repackReport) text() string {
	var rows [][]string
	var sum tier.RepackedPartition
	for _, p := range r.Partitions {
		row := []string{p.Topic, strconv.Itoa(int(p.Partition)), humanize.Comma(p.Extents), human.Size(p.StoredBytes), humanize.Comma(p.NewExtents), "", ""}
		if !r.DryRun {
			row[5] = human.Size(p.NewStoredBytes)
		}
		if p.Err != nil {
			row[6] = "not finished"
		}
		rows = append(rows, row)
		sum.Extents, sum.StoredBytes = sum.Extents+p.Extents, sum.StoredBytes+p.StoredBytes
		sum.NewExtents, sum.NewStoredBytes = sum.NewExtents+p.NewExtents, sum.NewStoredBytes+p.NewStoredBytes
	}
	summary := fmt.Sprintf("Rewrote %s (%s) as %s (%s).", human.Count(sum.Extents, "extent"), human.Size(sum.StoredBytes), humanize.Comma(sum.NewExtents), human.Size(sum.NewStoredBytes))
	if len(rows) == 0 {
		summary = fmt.Sprintf("Nothing to repack in %s.", human.Count(r.Checked, "partition"))
	} else if r.DryRun {
		summary = fmt.Sprintf("Would rewrite %s (%s) as about %s.", human.Count(sum.Extents, "extent"), human.Size(sum.StoredBytes), humanize.Comma(sum.NewExtents))
	}
	return human.Table([]string{"TOPIC", "PARTITION", "EXTENTS", "STORED", "NEW EXTENTS", "NEW STORED", "NOTES"}, rows) + summary + "\n"
}
