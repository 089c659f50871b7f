package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/progress"
	"github.com/tierlog/tierlog/internal/restore"
	"github.com/tierlog/tierlog/internal/setting"
)

// restoreCacheBytes is small: a restore reads each block once, so it caches only indexes and pages.
const restoreCacheBytes = 8 << 20

type restoreDataCommand struct {
	*app
	restoreFlags
	logDirs  logDirFlags
	choice   restoreChoice
	parallel int
}

func newRestoreDataCommand(a *app) *cobra.Command {
	c := &restoreDataCommand{app: a, parallel: 4}
	cmd := &cobra.Command{
		Use:   "data",
		Short: "Fill a stopped broker's partitions from the archive",
		Long: `Fill the partitions of a stopped broker by the plans that restore topics stored.
Run it on every broker, as the user that the broker runs as, before you start
any. Each partition appears whole or not at all; after an interruption, run the
same command again. A topic that cannot be restored is skipped, with exit status
3. --dry-run reads every batch that the real run would.

In a directory with no cluster it makes the partitions itself, for the engine or
consume --log-dir to read. Only there does it take flags such as --from-time.`,
		Example: `  tierlog restore data --archive s3://backups/kafka --log-dir /var/lib/kafka
  tierlog restore data --archive ./archive --log-dir ./copy --topics orders --from-offset 5000`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	c.archive.register(flags)
	c.register(flags)
	c.logDirs.register(cmd)
	c.choice.register(flags)
	flags.Var(setting.Int(&c.parallel, 1, 64), "parallel", "fill this many partitions at once")
	return cmd
}

func (c *restoreDataCommand) run(ctx context.Context) error {
	dirs, err := c.logDirs.paths()
	if err != nil {
		return err
	}
	broker, err := restore.IsBroker(dirs, c.logDirs.brokerConfig != "" || c.planDir != "")
	switch given := c.choice.given(); {
	case err == nil && !broker:
		err = c.archive.checkOutside(dirs)
	case err == nil && given != "":
		err = exit.Usagef("%s is a broker's log directory, which is filled by the stored plans: give %s to restore topics instead", dirs[0], given)
	}
	c.choice.sayShared(c.app)
	choice, choiceErr := c.choice.choice()
	if err := cmp.Or(err, choiceErr); err != nil {
		return err
	}
	c.archive.Options.CacheBytes, c.archive.Options.ReadAheadBytes = restoreCacheBytes, boundedReadAhead
	job, closeAll, err := c.open(ctx, c.app)
	if err != nil {
		return err
	}
	defer closeAll()
	var data *restore.Data
	if broker {
		data, err = job.BrokerData(ctx, dirs)
	} else {
		data, err = job.LocalData(ctx, dirs[0], choice, c.choice.given())
	}
	if err != nil {
		return err
	}
	warnings := data.Warnings()
	for _, warning := range warnings {
		c.sayLine(warning)
	}
	if err := c.fill(ctx, job, data); err != nil {
		return err
	}
	return withStatus(data.Outcome().Status(), c.print(data, warnings, broker))
}

// fill writes the partitions, or in a dry run only reads their batches.
func (c *restoreDataCommand) fill(ctx context.Context, job restore.Job, data *restore.Data) error {
	label, work := "restoring", data.Write
	if c.dryRun {
		label, work = "checking", data.Check
	}
	job.WarnOfSkipped(data.Skipped)
	skippedBefore := len(data.Skipped)
	bar := progress.New(c.stderr, label)
	err := work(ctx, job.Archive, c.parallel, bar.Update)
	bar.Close()
	job.WarnOfSkipped(data.Skipped[skippedBefore:])
	if err != nil && !c.dryRun {
		return fmt.Errorf("%w; the partitions that are complete stay, and the same command restores the rest", err)
	}
	return err
}

func (c *restoreDataCommand) print(data *restore.Data, warnings []string, broker bool) error {
	var next, summary string
	switch {
	case c.dryRun || len(data.Replicas) == 0:
		summary = "Would restore %s."
	case broker:
		next = c.nextCommand("groups", "--bootstrap-server", "HOST:PORT")
		summary = "Restored %s. Once this has run on every broker with a replica, start them, and then:\n  "
	default:
		next = shellLine("tierlog", "consume", "--log-dir", data.Replicas[0].LogDir, "--topic", data.Replicas[0].Plan.Name)
		summary = "Restored %s. The directory belongs to no cluster. To read it:\n  "
	}
	if c.json {
		return printJSON(c.stdout, struct {
			DryRun     bool               `json:"dryRun"`
			Partitions []*restore.Replica `json:"partitions"`
			Bytes      int64              `json:"bytes"`
			Unplanned  []string           `json:"unplanned"`
			Skipped    []restore.Skipped  `json:"skipped"`
			Warnings   []string           `json:"warnings"`
			Next       string             `json:"next,omitempty"`
		}{c.dryRun, append([]*restore.Replica{}, data.Replicas...), data.Bytes(), append([]string{}, data.Unplanned...), data.Outcome().Skipped, warnings, next})
	}
	if len(data.Replicas) == 0 {
		return nil
	}
	var rows [][]string
	filled := 0
	for _, r := range data.Replicas {
		note := "already restored"
		if !r.Complete {
			note, filled = "", filled+1
		}
		rows = append(rows, []string{r.Plan.Name, fmt.Sprint(r.Part.Partition), human.Offsets(r.Part.From, r.Part.Until), human.Size(r.Part.Bytes), note})
	}
	if err := printTable(c.stdout, []string{"TOPIC", "PARTITION", "OFFSETS", "SIZE", "NOTE"}, rows); err != nil {
		return err
	}
	amount := fmt.Sprintf("%s (%s)", human.Count(filled, "partition"), human.Size(data.Bytes()))
	_, err := fmt.Fprintln(c.stdout, data.Outcome().Shortfall()+fmt.Sprintf(summary, amount)+next)
	return err
}
