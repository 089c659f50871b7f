package main

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/restore"
	"github.com/tierlog/tierlog/internal/topicpattern"
)

func newRestoreCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore",
		Short: "Bring topics back from an archive",
		Long: `Bring topics back in steps, each of which prints the next.

With no broker stopped: records, and then groups. Offsets may change.

At the original offsets: topics on the running cluster, data on each broker while
it is stopped, and groups once the brokers are up again.

Keep producers, consumers and sidecars off until the end.`,
		Example: `  tierlog restore records --archive s3://backups/kafka --bootstrap-server kafka1:9092 --topics orders
  tierlog restore topics --archive s3://backups/kafka --bootstrap-server kafka1:9092
  tierlog restore data --archive s3://backups/kafka --log-dir /var/lib/kafka
  tierlog restore groups --archive s3://backups/kafka --bootstrap-server kafka1:9092`,
		Args: noArgs,
		RunE: func(*cobra.Command, []string) error {
			return exit.Usagef("restore needs a step: records, topics, data or groups; see tierlog restore --help")
		},
	}
	cmd.AddCommand(newRestoreRecordsCommand(a), newRestoreTopicsCommand(a), newRestoreDataCommand(a), newRestoreGroupsCommand(a))
	return cmd
}

// restoreFlags are what every step takes.
type restoreFlags struct {
	archive      archiveFlags
	filter       topicpattern.Filter
	planDir      string
	dryRun, json bool

	set *pflag.FlagSet
}

// register adds all but the archive's flags, since restore data does not write there.
func (f *restoreFlags) register(flags *pflag.FlagSet) {
	f.set = flags
	registerTopicPatterns(flags, &f.filter)
	flags.StringVar(&f.planDir, "plan-dir", "", "keep the restore plans in this `directory`, not in the archive")
	flags.BoolVar(&f.dryRun, "dry-run", false, "say what would be restored, and change nothing")
	flags.BoolVar(&f.json, "json", false, "print the report as JSON")
}

// open opens the archive and the store of the plans. The caller calls closeAll.
func (f *restoreFlags) open(ctx context.Context, a *app) (job restore.Job, closeAll func(), err error) {
	archive, err := f.archive.openExisting(ctx, a)
	if err != nil {
		return job, nil, err
	}
	if origin := a.settings.SharedOrigin("topics"); origin != "" {
		a.say("only the topics that match %s are restored, because of %s", f.set.Lookup("topics").Value, origin)
	}
	job = restore.Job{Archive: archive, Plans: restore.Plans{Archive: archive}, Filter: f.filter, ExcludeOrigin: a.settings.SharedOrigin("exclude"), Warn: a.sayLine}
	if f.planDir == "" {
		return job, func() { archive.Close() }, nil
	}
	job.Plans, err = restore.OpenPlanDir(ctx, f.planDir)
	if err != nil {
		archive.Close()
		return job, nil, fmt.Errorf("--plan-dir %s: %w", f.planDir, err)
	}
	return job, func() { archive.Close(); job.Plans.Archive.Close() }, nil
}

// nextCommand returns the command line of a step, with args last. It repeats the settings
// that locate the plans, even those from the config file or the environment, since the
// step may run on another machine. None of them can contain a secret.
func (f *restoreFlags) nextCommand(step string, args ...string) string {
	words := []string{"tierlog", "restore", step}
	for _, name := range []string{"archive", "s3-endpoint", "s3-region", "s3-client", "plan-dir", "topics", "exclude"} {
		replaced := slices.Contains(args, "--"+name) || name == "exclude" && slices.Contains(args, "--topics")
		if flag := f.set.Lookup(name); flag.Changed && flag.Value.String() != "" && !replaced {
			words = append(words, "--"+name, flag.Value.String())
		}
	}
	return shellLine(append(words, args...)...)
}

// shellLine quotes words so that a POSIX shell reads them back unchanged.
func shellLine(words ...string) string {
	plain := regexp.MustCompile(`^[\w@%+:,./-]+$`)
	quoted := slices.Clone(words)
	for i, word := range words {
		if !plain.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}

// clusterArgs repeats the cluster's flags. Its secrets stay in their file.
func clusterArgs(f clusterFlags) []string {
	args := []string{"--bootstrap-server", f.bootstrap}
	if f.commandConfig != "" {
		args = append(args, "--command-config", f.commandConfig)
	}
	return args
}
