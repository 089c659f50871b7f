package main

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/metrics"
	"github.com/tierlog/tierlog/internal/offload"
	"github.com/tierlog/tierlog/internal/progress"
	"github.com/tierlog/tierlog/internal/tiering"
	"github.com/tierlog/tierlog/tier"
)

// offloadPatience outlasts the 9 s in which Kafka notices a dead broker.
const offloadPatience = 15 * time.Second

type offloadCommand struct {
	*app
	passFlags
	json     bool
	textfile string
}

func newOffloadCommand(a *app) *cobra.Command {
	c := &offloadCommand{app: a}
	c.network.Patience = offloadPatience
	cmd := &cobra.Command{
		Use:   "offload",
		Short: "Archive a broker's rolled segments, or a cluster's records",
		Long: `Copy the rolled segments that the archive lacks from a broker's log directories.
The broker may be running: its files are only read. It is safe to stop this at
any moment and to run it again. With --max-lag 0s it also archives the active
segments, and so everything below the high watermarks. With --bootstrap-server it
then trims the topics that "tierlog tier" has made tiered.

With --source cluster it needs no disk: it fetches every record below the high
watermarks from --bootstrap-server, as for a managed Kafka service.

The exit status is 3 if a partition failed or has a new gap, if records that were
due are not archived, if a log directory is unreadable, empty, left out or out of
date, if a name in --topics matches nothing and looks like another topic's, or if
the topic configs and group offsets could not be saved, or a trim failed.
Everything else is still archived. It is 4 if damage to the archive stops it.`,
		Example: `  tierlog offload --log-dir /var/lib/kafka --archive ./archive
  tierlog offload --broker-config /etc/kafka/server.properties \
      --archive s3://backups/kafka --topics 'orders|payments-.*'
  tierlog offload --source cluster --bootstrap-server kafka:9092 --archive ./archive`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	c.register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&c.textfile, "metrics-textfile", "", "write the metrics to this `file`, for node_exporter, even after a failure")
	flags.BoolVar(&c.options.DryRun, "dry-run", false, "check the segments and say what would be archived, but write nothing")
	flags.BoolVar(&c.json, "json", false, "print the report as JSON")
	return cmd
}

func (c *offloadCommand) run(ctx context.Context) error {
	if err := c.checkSource(c.settings); err != nil {
		return err
	}
	paths, err := c.paths()
	if err != nil {
		return err
	}
	defer c.holdHeap()()
	registry, bar := metrics.New(), progress.New(c.stderr, "offload")
	c.options.Progress = bar.Update
	job := c.job(c.app, registry)
	if job.Kafka != nil {
		defer job.Kafka.Close()
		if _, err := job.Kafka.Connect(); err != nil {
			return exit.Usagef("%w", err)
		}
	}
	var result offload.Result
	archive, err := c.open(ctx, c.app, registry)
	if err == nil {
		defer archive.Close()
		registry.WatchCache(archive)
		result, err = job.RunOnce(ctx, archive, paths, c.sayLine)
		bar.Close()
	}
	messages, status := result.Messages()
	if c.textfile != "" && !c.options.DryRun {
		job.Metrics.Resume(c.textfile)
		job.Metrics.Observe(result.Report, errors.Join(err, result.Incomplete))
		if err := job.Metrics.WriteTextfile(c.textfile); err != nil {
			c.say("--metrics-textfile: %s", err)
			status = max(status, exit.Failed)
		}
	}
	if err != nil {
		return err
	}
	status = max(status, c.checkDryRun(c.options.DryRun, "archived"))
	printErr := c.print(job, result.Report, result.Trimming.Trims)
	for _, message := range messages {
		c.sayLine(message)
	}
	return withStatus(status, printErr)
}

func (c *offloadCommand) print(job offload.Job, report tier.OffloadReport, trims []tiering.Change) error {
	if !c.json {
		_, err := io.WriteString(c.stdout, job.Summary(report, c.archive.Archive)+offload.TrimSummary(trims, c.options.DryRun))
		return err
	}
	type partition struct {
		tier.PartitionReport
		Error string `json:"error,omitempty"`
	}
	partitions := make([]partition, len(report.Partitions))
	for i, p := range report.Partitions {
		partitions[i].PartitionReport = p
		if p.Err != nil {
			partitions[i].Error = p.Err.Error()
		}
	}
	return printJSON(c.stdout, struct {
		tier.OffloadReport
		Partitions []partition      `json:"partitions"`
		Trims      []tiering.Change `json:"trims,omitempty"`
	}{report, partitions, trims})
}
