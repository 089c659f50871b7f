package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/bench"
	"github.com/tierlog/tierlog/internal/setting"
)

const (
	benchLeastSize = 4 << 20
	benchMostSize  = 64 << 30
	// benchCleanup bounds the removal of the objects, which goes on after an interrupt.
	benchCleanup = 5 * time.Minute
)

type benchCommand struct {
	*app
	archive            archiveFlags
	suite              bench.Suite
	size, segmentBytes int64
	json               bool
}

func newBenchCommand(a *app) *cobra.Command {
	c := &benchCommand{app: a, size: 256 << 20, segmentBytes: 1 << 30}
	c.suite.Rounds = 3
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure your store, with tierlog and without",
		Long: `Offload made-up records, scan them cold and read single ones, each beside the
bare AWS SDK doing the same transfer with the best of several settings. For a
directory, the baseline is plain file copies, and reads come from the page cache.

It works under a new prefix inside --archive, and removes that again, so it needs
the right to delete. It touches nothing else there. With 3 rounds it uploads and
downloads about a dozen times --size, and it keeps one copy in $TMPDIR. A bucket
with versioning keeps all those uploads, until its lifecycle rule expires them.`,
		Example: `  tierlog bench --archive s3://backups/kafka
  tierlog bench --archive s3://backups/kafka --size 2GiB --segment-bytes 1MiB`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	c.archive.noRetry = true // a wait would pass for the store's speed
	c.archive.registerWriter(flags)
	c.archive.registerParallel(flags, &c.suite.Offloading.Parallel)
	flags.Var(setting.Size(&c.size), "size", "how much to transfer each time; less than 2GiB understates a fast store")
	flags.Var(setting.Size(&c.segmentBytes), "segment-bytes", "the size of the segments, as your brokers roll them")
	flags.Var(setting.Int(&c.suite.Rounds, 1, 99), "rounds", "report the median of this many rounds, an odd number")
	flags.BoolVar(&c.json, "json", false, "print the report as JSON")
	return cmd
}

func (c *benchCommand) run(ctx context.Context) error {
	switch {
	case c.size < benchLeastSize || c.size > benchMostSize:
		return usagef("--size must be from 4MiB to 64GiB")
	case c.suite.Rounds%2 == 0:
		return usagef("--rounds must be odd, so that one round is the median")
	case c.segmentBytes < 1<<20 || c.segmentBytes > 1<<30:
		return usagef("--segment-bytes must be from 1MiB to 1GiB")
	}
	place, err := parseLocation(c.archive.location)
	if err != nil {
		return err
	}
	name := "bench-" + strings.ToLower(rand.Text())
	if place.dir != "" {
		place.dir = filepath.Join(place.dir, name)
		c.archive.location = place.dir
		defer func() { _ = os.RemoveAll(place.dir) }() // the emptied directories
	} else {
		place.prefix = strings.TrimPrefix(strings.Trim(place.prefix, "/")+"/"+name, "/")
		c.archive.location = "s3://" + place.bucket + "/" + place.prefix
	}
	if err := c.openStore(ctx, place); err != nil {
		return err
	}
	if err := c.suite.Check(ctx); err != nil {
		return fmt.Errorf("%s: %w", c.archive.location, err)
	}
	c.say("Working in %s.", c.archive.location)
	rows, err := c.measure(ctx)
	if err == nil {
		err = c.print(rows)
	}
	cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), benchCleanup)
	defer cancel()
	if clearErr := c.suite.Clear(cleanup); clearErr != nil {
		c.say("Objects may be left in %s: delete that prefix.", c.archive.location)
		return errors.Join(err, clearErr)
	}
	return err
}

func (c *benchCommand) openStore(ctx context.Context, place location) (err error) {
	c.suite.Archive = c.archive.options
	if c.suite.Bucket, err = c.archive.openBucket(ctx, c.app); err != nil {
		return err
	}
	if place.dir != "" {
		c.suite.Raw = bench.Direct{Bucket: c.suite.Bucket}
		return nil
	}
	c.suite.Raw, err = bench.NewSDK(ctx, c.archive.s3Config(place))
	return err
}

func (c *benchCommand) measure(ctx context.Context) ([]bench.Row, error) {
	dir, err := os.MkdirTemp("", "tierlog-bench")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	workload, err := bench.NewWorkload()
	if err != nil {
		return nil, err
	}
	if err := workload.WriteLog(ctx, dir, 0, c.size, c.segmentBytes); err != nil {
		return nil, fmt.Errorf("%w; lower --size, or set TMPDIR to a disk with room for it", err)
	}
	c.say("Offloading...")
	offload, err := c.suite.Offload(ctx, dir)
	if err != nil {
		return nil, err
	}
	if err := c.suite.Fill(ctx, dir); err != nil {
		return nil, err
	}
	c.say("Reading...")
	scan, err := c.suite.Scan(ctx)
	if err != nil {
		return nil, err
	}
	points, err := c.suite.PointReads(ctx)
	return append([]bench.Row{offload, scan}, points...), err
}

func (c *benchCommand) print(rows []bench.Row) error {
	if c.json {
		return printJSON(c.stdout, struct {
			Rows []bench.Row `json:"rows"`
		}{rows})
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
