package main

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/progress"
	"github.com/tierlog/tierlog/internal/repair"
	"github.com/tierlog/tierlog/internal/setting"
	"github.com/tierlog/tierlog/tier"
)

type repairCommand struct {
	*app
	archive archiveFlags
	logDirs logDirFlags
	options tier.RepairOptions
	json    bool
}

func newRepairCommand(a *app) *cobra.Command {
	c := &repairCommand{app: a, options: tier.RepairOptions{Lease: tier.DefaultLease}}
	cmd := &cobra.Command{
		Use:   "repair",
		Short: "Make an archive's lost or damaged metadata again from its records",
		Long: `Make manifests, pages, indexes, topic lists and tierlog.json again from the .log
objects, if they are missing, damaged or rolled back. A sound archive is not changed.
It is safe beside running sidecars and readers, and to stop and run again. What it
replaces is kept under replaced/, and what was pruned does not come back.

A missing .log becomes a gap. So does the damaged part of one, which only --deep is
sure to find. Given a broker's log directories, it fills the gaps from them.

Exit status: 0 sound or repaired, 3 records are missing or a partition is not finished,
1 it was stopped, or failed and repaired nothing.`,
		Example: `  tierlog repair --archive s3://backups/kafka --dry-run
  tierlog repair --archive ./archive --topic orders --deep --log-dir /var/lib/kafka`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	c.archive.registerPacking(flags)
	c.logDirs.register(cmd)
	flags.StringVarP(&c.options.Topic, "topic", "t", "", "repair only the topic of this `name`")
	flags.BoolVar(&c.options.Deep, "deep", false, "read and check every byte")
	flags.BoolVar(&c.options.FillStart, "fill-start", false, "also archive what the log directories have before a partition's start, unless a note says that it was pruned")
	flags.Var(setting.Duration(&c.options.Lease), "lease", "take over a partition from a replica that has made no progress for this long")
	flags.BoolVar(&c.options.DryRun, "dry-run", false, "print the same report, and change nothing")
	flags.BoolVar(&c.json, "json", false, "print the report as JSON")
	return cmd
}

func (c *repairCommand) run(ctx context.Context) error {
	if err := checkTopicFlags(c.options.Topic, ""); err != nil {
		return err
	}
	if c.options.FillStart && !c.logDirs.given() {
		return exit.Usagef("--fill-start needs --log-dir or --broker-config")
	}
	archive, err := c.archive.open(ctx, c.app)
	if err != nil {
		return err
	}
	defer archive.Close()
	c.options.Sources, err = c.logDirs.replicas(ctx, c.archive.Settings)
	if err != nil {
		return err
	}
	defer debug.SetGCPercent(debug.SetGCPercent(bufferedGCPercent)) // a partition's extents stay in memory throughout
	bar := progress.New(c.stderr, "reading")
	c.options.Progress = bar.Update
	var once sync.Once
	c.options.OnWait = func(id tier.PartitionID, wait time.Duration) {
		once.Do(func() {
			c.say("waiting up to %s to see whether the lease on %s is live (--lease)", wait.Round(time.Second), id)
		})
	}
	done, err := archive.Repair(ctx, c.options)
	bar.Close()
	report := repair.NewReport(done, c.options)
	if err != nil {
		return c.stopped(report, err)
	}
	c.sayIfTopicIsShared(c.options.Topic, "checked")
	c.sayErrors(report.Warnings())
	return withStatus(report.Status(), printReport(c.stdout, c.json, report, (*repair.Report).Text))
}

// stopped reports the partitions that were repaired before err, since another run would find them sound.
func (c *repairCommand) stopped(report *repair.Report, err error) error {
	report.Partitions = slices.DeleteFunc(report.Partitions, func(p repair.Partition) bool { return !p.Changed })
	if len(report.Partitions) > 0 {
		c.sayErrors(report.Warnings())
		_ = printReport(c.stdout, c.json, report, (*repair.Report).Tables) // err matters more
		c.say("the repair is not finished: run it again")
	}
	if errors.Is(err, tier.ErrNoArchive) {
		err = fmt.Errorf("%w; check --archive", err)
	}
	return fmt.Errorf("%s: %w", c.archive.Archive, err)
}
