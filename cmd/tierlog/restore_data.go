package main

import (
	"context"
	"fmt"
	"path/filepath"
	"sync"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/restore"
	"github.com/tierlog/tierlog/internal/setting"
	"github.com/tierlog/tierlog/tier"
)

// A restore reads each block once, so its cache is only for indexes and pages.
// Its memory goes to read-ahead, which makes for fewer and larger requests.
const (
	restoreCacheBytes     = 8 << 20
	restoreReadAheadBytes = 96 << 20
)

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
	broker, err := c.isBroker(dirs)
	if err != nil {
		return err
	}
	c.archive.options.CacheBytes, c.archive.options.ReadAheadBytes = restoreCacheBytes, restoreReadAheadBytes
	archive, err := c.archive.openExisting(ctx, c.app)
	if err != nil {
		return err
	}
	defer archive.Close()
	prepare := c.prepareLocal
	if broker {
		prepare = c.prepareBroker
	}
	data, err := prepare(ctx, archive, dirs)
	if err != nil {
		return err
	}
	warnings := dataWarnings(data)
	for _, warning := range warnings {
		c.say("%s", warning)
	}
	c.saySkipped(data.Skipped)
	said := len(data.Skipped)
	err = c.fill(ctx, archive, data)
	c.saySkipped(data.Skipped[said:])
	if err != nil {
		return err
	}
	outcome := newRestoreOutcome(data.Plans, data.Skipped)
	return withStatus(outcome.status(), c.print(c.report(data, warnings, broker), outcome, broker))
}

// isBroker tells a broker's directories from one with no cluster, and refuses
// the settings that do not fit what it finds.
func (c *restoreDataCommand) isBroker(dirs []string) (bool, error) {
	for _, dir := range dirs {
		formatted, err := restore.HasCluster(dir)
		if err != nil {
			return false, err
		}
		if formatted {
			continue
		}
		if len(dirs) > 1 || c.logDirs.brokerConfig != "" || c.planDir != "" {
			return false, fmt.Errorf("%s has no meta.properties, so no broker has used it: check it against log.dirs; to restore with no cluster, give one --log-dir and no --plan-dir", dir)
		}
		inside, err := restore.HasCluster(filepath.Join(dir, ".."))
		if inside {
			err = usagef("--log-dir %s is inside a broker's log directory: give that directory, or one outside it", dir)
		}
		if err != nil {
			return false, err
		}
		return false, c.archive.checkOutside(dirs)
	}
	if given := c.choice.given(); given != "" {
		return false, usagef("%s is a broker's log directory, which is filled by the stored plans: give %s to restore topics instead", dirs[0], given)
	}
	return true, nil
}

func (c *restoreDataCommand) prepareBroker(ctx context.Context, archive *tier.Archive, dirs []string) (*restore.Data, error) {
	plans, done, err := c.openPlans(ctx, archive)
	if err != nil {
		return nil, err
	}
	defer done()
	matches, warn := watch(c.filter, c.app)
	data, err := restore.BrokerData(ctx, archive, plans, dirs, matches)
	warn()
	switch {
	case err != nil || len(data.Replicas) > 0 || len(data.Skipped) > 0:
		return data, err
	case len(data.Unplanned) > 0:
		return nil, fmt.Errorf("there is no restore plan for %s: make the topics with tierlog restore topics, and give the same --archive and --plan-dir here", human.SomeOf(data.Unplanned))
	}
	return nil, fmt.Errorf("no partition in %s matches: run tierlog restore topics while the broker is up, and check --topics against the restored names", human.SomeOf(dirs))
}

func (c *restoreDataCommand) prepareLocal(ctx context.Context, archive *tier.Archive, dirs []string) (*restore.Data, error) {
	choice, err := c.choice.choice()
	if err != nil {
		return nil, err
	}
	chosen, err := c.choice.chooseTopics(ctx, c.app, archive, c.filter)
	if err != nil {
		return nil, err
	}
	data, err := restore.LocalData(ctx, archive, dirs[0], chosen.Topics, choice, c.choice.given())
	if err != nil {
		return nil, err
	}
	data.Skipped = append(data.Skipped, chosen.Damaged...)
	return data, nil
}

// fill writes the partitions, or in a dry run only reads what they would get.
func (c *restoreDataCommand) fill(ctx context.Context, archive *tier.Archive, data *restore.Data) error {
	label, work := "restoring", data.Write
	if c.dryRun {
		label, work = "checking", data.Check
	}
	bar := c.newProgressBar(label)
	defer bar.close()
	var mu sync.Mutex
	done, total := int64(0), data.Bytes()
	err := work(ctx, archive, c.parallel, func(bytes int64) {
		mu.Lock()
		defer mu.Unlock()
		done += bytes
		bar.update(done, total)
	})
	if err != nil && !c.dryRun {
		return fmt.Errorf("%w; the partitions that are complete stay, and the same command restores the rest", err)
	}
	return err
}
