package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/cmd/internal/cluster"
	"github.com/tierlog/tierlog/cmd/internal/metrics"
	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/tier"
)

type offloadCommand struct {
	*app
	passFlags
	json     bool
	textfile string
}

func newOffloadCommand(a *app) *cobra.Command {
	c := &offloadCommand{app: a}
	cmd := &cobra.Command{
		Use:   "offload",
		Short: "Archive a broker's rolled segments",
		Long: `Copy the rolled segments that the archive lacks from a broker's log directories.
The broker may be running: its files are only read. It is safe to stop this at
any moment and to run it again. With --max-lag 0s it also takes the active
segments, and so everything below the high watermarks.

The status is 3 if a partition failed or has a new gap, if one of several log
directories cannot be read, or if the snapshot that --bootstrap-server asks for
failed. The rest is archived.`,
		Example: `  tierlog offload --log-dir /var/lib/kafka --archive ./archive
  tierlog offload --broker-config /etc/kafka/server.properties \
      --archive s3://backups/kafka --topics 'orders|payments-.*'`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	c.register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&c.textfile, "metrics-textfile", "", "leave the metrics in this `file`, for node_exporter, even after a failure")
	flags.BoolVar(&c.options.DryRun, "dry-run", false, "check the segments and say what would be archived, but write nothing")
	flags.BoolVar(&c.json, "json", false, "print the report as JSON")
	return cmd
}

func (c *offloadCommand) run(ctx context.Context) error {
	paths, err := c.paths()
	if err != nil {
		return err
	}
	var client *cluster.Client
	if c.cluster.given() {
		if client, err = c.cluster.connect(); err != nil {
			return err
		}
		defer client.Close()
	}
	registry := metrics.New()
	observed := registry.NewOffload()
	var pass offloadPass
	archive, err := c.archive.open(ctx, c.app, c.layers(registry)...)
	if err == nil {
		defer archive.Close()
		registry.WatchCache(archive)
		pass, err = c.offload(ctx, archive, paths)
	}
	status := exitDone
	// Only a pass over some partition has shown that the archive is this cluster's.
	if client != nil && err == nil && len(pass.report.Partitions) > 0 && !c.options.DryRun {
		if _, err := cluster.NewSnapshotter(client, archive).Save(ctx, c.filter.matches); err != nil {
			c.say("topic configs and group offsets were not saved: %s", explain(err))
			observed.SnapshotErrors.Inc()
			status = exitPartial
		}
	}
	if c.textfile != "" && !c.options.DryRun {
		observed.Resume(c.textfile)
		observed.Observe(pass.report, errors.Join(err, pass.unreadable))
		if err := observed.WriteTextfile(c.textfile); err != nil {
			c.say("--metrics-textfile: %s", err)
			status = max(status, exitFailed)
		}
	}
	if err != nil {
		return err
	}
	printErr := c.print(pass.report)
	return withStatus(max(status, c.warn(pass.report, pass.unreadable)), printErr)
}

// offloadPass is what a pass did, and why it could not see every log directory.
type offloadPass struct {
	report     tier.OffloadReport
	unreadable error
}

func (c *offloadCommand) offload(ctx context.Context, archive *tier.Archive, paths []string) (offloadPass, error) {
	dirs, err := logdir.Open(paths...)
	if err != nil {
		return offloadPass{}, err
	}
	partitions, unreadable := dirs.Partitions(ctx)
	sources := c.filter.sources(partitions)
	if len(sources) == 0 {
		if unreadable == nil {
			c.say("nothing to archive: %s", c.filter.whyNone(partitions))
		}
		return offloadPass{}, unreadable
	}

	bar := c.newProgressBar("offload")
	c.options.Progress = bar.update
	report, err := archive.Offload(ctx, sources, c.options)
	bar.close()
	if failure := storeFailure(report); err == nil && failure != nil {
		err = fmt.Errorf("nothing was archived: %w", failure)
	}
	return offloadPass{report, unreadable}, err
}

// storeFailure returns one partition's error if the store failed them all.
func storeFailure(report tier.OffloadReport) error {
	if report.Extents > 0 || len(report.Partitions) == 0 {
		return nil
	}
	for _, p := range report.Partitions {
		if !isStoreFault(p.Err) || len(p.NewGaps) > 0 {
			return nil
		}
	}
	return report.Partitions[0].Err
}

// warn says on stderr what needs an operator's attention.
func (c *offloadCommand) warn(report tier.OffloadReport, unreadable error) exitStatus {
	status := exitDone
	if unreadable != nil {
		c.say("%s", unreadable)
		status = exitPartial
	}
	for _, p := range report.Partitions {
		if p.Err != nil {
			c.say("%s: %s", p.PartitionID, explain(p.Err))
			status = exitPartial
		}
		if len(p.NewGaps) > 0 {
			c.say("%s: new gap: offsets %s were deleted before they were archived; offload from a replica that still has them", p.PartitionID, formatGaps(p.NewGaps))
			status = exitPartial
		}
		if p.Superseded {
			c.say("%s: an unclean election superseded archived records; they are kept, and tierlog ls lists them", p.PartitionID)
		}
		if p.InDoubt > 0 {
			c.say("%s: %s in doubt for want of a marker, and hidden from read_committed", p.PartitionID, formatCount(p.InDoubt, "transaction"))
		}
	}
	return status
}

func (c *offloadCommand) print(report tier.OffloadReport) error {
	if !c.json {
		_, err := io.WriteString(c.stdout, summarizeOffload(report, c.archive.location, c.options.DryRun))
		return err
	}
	type partition struct {
		tier.PartitionReport
		Error string `json:"error,omitempty"`
	}
	partitions := make([]partition, len(report.Partitions))
	for i, p := range report.Partitions {
		if partitions[i].PartitionReport = p; p.Err != nil {
			partitions[i].Error = p.Err.Error()
		}
	}
	return printJSON(c.stdout, struct {
		tier.OffloadReport
		Partitions []partition `json:"partitions"`
	}{report, partitions})
}

// summarizeOffload stays a few lines long, however many partitions there are.
func summarizeOffload(report tier.OffloadReport, location string, dryRun bool) string {
	var (
		records                   int64
		moved, current            int
		unrolled, failed, reasons []string
		waiting                   = map[string][]string{}
	)
	for _, p := range report.Partitions {
		name := p.String()
		if records += p.Records; p.Extents > 0 {
			moved++
		}
		switch {
		case p.Err != nil:
			failed = append(failed, name)
		case p.Waiting != "":
			if waiting[p.Waiting] == nil {
				reasons = append(reasons, p.Waiting)
			}
			waiting[p.Waiting] = append(waiting[p.Waiting], name)
		case p.Extents > 0:
		case p.End > p.Start:
			current++
		default:
			unrolled = append(unrolled, name)
		}
	}

	var out strings.Builder
	if moved > 0 {
		verb := "Archived"
		if dryRun {
			verb = "Would archive"
		}
		fmt.Fprintf(&out, "%s %s (%s, %s) from %s to %s.\n", verb, formatCount(records, "record"),
			formatSize(report.Bytes), formatCount(report.Extents, "extent"), formatCount(moved, "partition"), location)
	}
	if current > 0 {
		fmt.Fprintf(&out, "Nothing new in %s: every rolled segment is already archived.\n", formatCount(current, "partition"))
	}
	if len(unrolled) > 0 {
		fmt.Fprintf(&out, "Nothing has rolled yet in %s.\n", someOf(unrolled))
		fmt.Fprintln(&out, "Kafka rolls a segment at segment.bytes (1 GiB by default), or on the first write after segment.ms (7 days).")
		fmt.Fprintln(&out, "To archive the active segment too, use --max-lag 0s.")
	}
	for _, reason := range reasons {
		fmt.Fprintf(&out, "Waiting in %s: %s.\n", someOf(waiting[reason]), reason)
	}
	if len(failed) > 0 {
		fmt.Fprintf(&out, "%s failed: %s.\n", formatCount(len(failed), "partition"), someOf(failed))
	}
	return out.String()
}
