package main

import (
	"context"
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/bench"
	"github.com/tierlog/tierlog/internal/setting"
)

type benchCommand struct {
	*app
	bench.Command
	archive archiveFlags
	json    bool
}

func newBenchCommand(a *app) *cobra.Command {
	c := &benchCommand{app: a, Command: bench.Command{Size: 256 << 20, SegmentBytes: 1 << 30, Say: a.say}}
	c.Rounds = 3
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure your store, with tierlog and without",
		Long: `Offload generated records, scan them with an empty cache, and read single ones.
Each is compared with the plain AWS SDK at the best of several settings. For a
directory, the baseline is plain file copies, and reads come from the page cache.

It works under a new prefix inside --archive, and removes it afterwards, so it needs
permission to delete. It touches nothing else there. With 3 rounds it uploads and
downloads about a dozen times --size, and it keeps one copy in $TMPDIR. A bucket
with versioning keeps all those uploads, until its lifecycle rule expires them.`,
		Example: `  tierlog bench --archive s3://backups/kafka
  tierlog bench --archive s3://backups/kafka --size 2GiB --segment-bytes 1MiB`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	c.archive.noRetry = true // time spent retrying would distort the results
	c.archive.noRecords = true
	c.archive.registerWriter(flags)
	c.archive.registerParallel(flags, &c.Offloading.Parallel)
	flags.Var(setting.Size(&c.Size), "size", "how much to transfer each time; less than 2GiB understates a fast store")
	flags.Var(setting.Size(&c.SegmentBytes), "segment-bytes", "the size of the segments, as your brokers roll them")
	flags.Var(setting.Int(&c.Rounds, 1, 99), "rounds", "report the median of this many rounds, an odd number")
	flags.BoolVar(&c.json, "json", false, "print the report as JSON")
	return cmd
}

func (c *benchCommand) run(ctx context.Context) error {
	settings, err := c.archive.resolve(c.app)
	if err != nil {
		return err
	}
	return c.Run(ctx, settings, c.print)
}

func (c *benchCommand) print(rows []bench.Row) error {
	if c.json {
		return printJSON(c.stdout, struct {
			Rows []bench.Row `json:"rows"`
		}{rows})
	}
	if c.Size < 2<<30 {
		c.say("the fixed cost of starting lowers the ratios on a fast store: give --size 2GiB to compare with the manual")
	}
	var cells [][]string
	for _, row := range rows {
		ours, raw, cpu := row.Tierlog, row.Baseline, ""
		if ours.CPU != nil {
			cpu = fmt.Sprintf("%.2f / %.2f", ours.CPU[bench.Client], raw.CPU[bench.Client])
		}
		cells = append(cells, []string{
			row.Work, row.Format(ours), row.Format(raw), fmt.Sprintf("%.2f", row.Ratio),
			humanize.Comma(ours.Requests) + " / " + humanize.Comma(raw.Requests), cpu, raw.Setting,
		})
	}
	return printTable(c.stdout, []string{"WORK", "TIERLOG", "RAW", "RATIO", "REQUESTS", "CPU S/GIB", "RAW SETTING"}, cells)
}
