package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/metrics"
	"github.com/tierlog/tierlog/internal/progress"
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

The exit status is 3 if a partition failed or has a new gap, if records are left
that it should have taken, if a log directory is unreadable, empty, left out or
out of date, if --topics looks mistyped and chose nothing, or if the snapshot that
--bootstrap-server asks for failed. The rest is archived.`,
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
		if client != nil {
			c.useCluster(client, archive)
		}
		pass, err = c.offload(ctx, archive, paths)
	}
	status := exitDone
	if client != nil && err == nil {
		if err := c.saveSnapshots(ctx, client, archive, pass.report); err != nil {
			c.say("not all topic configs and group offsets were saved: %s", explain(err))
			observed.SnapshotErrors.Inc()
			status = exitPartial
		}
		err := c.checkLogDirs(ctx, client, pass)
		// That the cluster cannot be asked is said once.
		if status == exitDone || errors.Is(err, cluster.ErrLogDirLeftOut) {
			pass.incomplete = errors.Join(pass.incomplete, err)
		}
	}
	if c.textfile != "" && !c.options.DryRun {
		observed.Resume(c.textfile)
		observed.Observe(pass.report, errors.Join(err, pass.incomplete))
		if err := observed.WriteTextfile(c.textfile); err != nil {
			c.say("--metrics-textfile: %s", err)
			status = max(status, exitFailed)
		}
	}
	if err != nil {
		return err
	}
	// It may stand in a shared file for the sake of prune.
	if origin := c.settings.SharedOrigin("dry-run"); c.options.DryRun && origin != "" {
		c.say("nothing was archived, because of %s: give --dry-run=false, or --dry-run if that is meant", origin)
		status = max(status, exitPartial)
	}
	printErr := c.print(pass.report)
	return withStatus(max(status, c.warn(pass.report, pass.incomplete)), printErr)
}

// useCluster lets the pass ask for each topic's retention, and whether a topic
// was deleted.
func (c *offloadCommand) useCluster(client *cluster.Client, archive *tier.Archive) {
	advisor := &cluster.Advisor{
		Connect: func() (*cluster.Client, error) { return client, nil }, Archive: archive,
		OnRetention: func(err error) {
			if err != nil {
				c.say("retention is taken to be an hour where it could not be read: %s", err)
			}
		},
	}
	c.options.Retention, c.options.TopicExists = advisor.Retention, advisor.TopicExists
}

func (c *offloadCommand) saveSnapshots(ctx context.Context, client *cluster.Client, archive *tier.Archive, report tier.OffloadReport) error {
	// Only a pass over some partition has shown that the archive is this cluster's.
	if len(report.Partitions) == 0 || c.options.DryRun {
		return nil
	}
	_, err := cluster.NewSnapshotter(client, archive).Save(ctx, c.filter.Matches)
	return err
}

// checkLogDirs returns an error if the cluster shows that the log directories are
// not all that their broker has, or are an old copy.
func (c *offloadCommand) checkLogDirs(ctx context.Context, client *cluster.Client, pass offloadPass) error {
	if err := checkDirsAreCurrent(ctx, client, pass.report); err != nil {
		return err
	}
	return client.CheckLogDirs(ctx, pass.dirs, c.filter.Matches)
}

// checkDirsAreCurrent returns an error if no broker holds a log directory, and the
// cluster has records that both it and the archive lack.
func checkDirsAreCurrent(ctx context.Context, client *cluster.Client, report tier.OffloadReport) error {
	if report.WithoutBroker() == 0 {
		return nil
	}
	state, err := client.Describe(ctx, nil)
	if err != nil {
		return fmt.Errorf("no running broker holds the log directory, and it could not be compared with the cluster: %w", err)
	}
	var behind []string
	for _, p := range report.Partitions {
		topic := state.Topics[p.Topic]
		if !p.BrokerRunning && topic != nil && (topic.TopicID != p.TopicID || topic.EndOffsets[p.Partition] > max(p.End, p.HighWatermark)) {
			behind = append(behind, p.String())
		}
	}
	if len(behind) == 0 {
		return nil
	}
	return fmt.Errorf("no running broker holds the log directory, and the cluster has newer records in %s: check --log-dir against the broker's log.dirs", human.SomeOf(behind))
}

// offloadPass is what a pass over dirs did.
type offloadPass struct {
	dirs   *logdir.Dirs
	report tier.OffloadReport
	// incomplete says why the pass may not have seen every replica that it should.
	incomplete error
}

func (c *offloadCommand) offload(ctx context.Context, archive *tier.Archive, paths []string) (offloadPass, error) {
	dirs, err := logdir.Open(paths...)
	if err != nil {
		return offloadPass{}, err
	}
	partitions, unreadable := dirs.Replicas(ctx)
	topics := topicsOf(partitions)
	warnings := c.warnings(c.settings, topics)
	sources := sources(c.filter, partitions)
	if len(sources) == 0 {
		if unreadable != nil {
			return offloadPass{}, unreadable
		}
		// This broker may just have no replica of the topics, unless they look mistyped.
		nothing := errors.New(strings.Join(append([]string{"nothing to archive: " + whyNone(c.filter, partitions)}, warnings...), ". "))
		if len(c.filter.Include.Interpretations(topics)) > 0 {
			return offloadPass{dirs: dirs, incomplete: nothing}, nil
		}
		c.say("%s", nothing)
		return offloadPass{dirs: dirs}, nil
	}
	for _, warning := range warnings {
		c.say("%s", warning)
	}

	bar := progress.New(c.stderr, "offload")
	c.options.Progress = bar.Update
	report, err := archive.Offload(ctx, sources, c.options)
	bar.Close()
	if failure := storeFailure(report); err == nil && failure != nil {
		err = fmt.Errorf("nothing was archived: %w", failure)
	}
	return offloadPass{dirs, report, unreadable}, err
}

// storeFailure returns one partition's error if the store failed them all.
func storeFailure(report tier.OffloadReport) error {
	if report.Extents > 0 || len(report.Partitions) == 0 {
		return nil
	}
	for _, p := range report.Partitions {
		if !tier.RequestFailed(p.Err) || len(p.NewGaps) > 0 {
			return nil
		}
	}
	return report.Partitions[0].Err
}
