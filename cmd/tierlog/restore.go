package main

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tierlog/tierlog/internal/restore"
	"github.com/tierlog/tierlog/internal/topicpattern"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket/filesystem"
)

func newRestoreCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore",
		Short: "Bring topics back from an archive, at their original offsets",
		Long: `Bring topics back in three steps, each of which prints the next: topics on the
running cluster, data on each broker while it is stopped, and groups once the
brokers are up again. Keep producers, consumers and sidecars off until the end.`,
		Example: `  tierlog restore topics --archive s3://backups/kafka --bootstrap-server kafka1:9092
  tierlog restore data --archive s3://backups/kafka --log-dir /var/lib/kafka
  tierlog restore groups --archive s3://backups/kafka --bootstrap-server kafka1:9092`,
		Args: noArgs,
		RunE: func(*cobra.Command, []string) error {
			return usagef("restore needs a step: topics, data or groups; see tierlog restore --help")
		},
	}
	cmd.AddCommand(newRestoreTopicsCommand(a), newRestoreDataCommand(a), newRestoreGroupsCommand(a))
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

// register adds all but the archive's flags, since only one step writes there.
func (f *restoreFlags) register(flags *pflag.FlagSet) {
	f.set = flags
	registerTopicPatterns(flags, &f.filter)
	flags.StringVar(&f.planDir, "plan-dir", "", "keep the restore plans in this `directory`, not in the archive")
	flags.BoolVar(&f.dryRun, "dry-run", false, "say what would be restored, and change nothing")
	flags.BoolVar(&f.json, "json", false, "print the report as JSON")
}

// openPlans returns the plans of --plan-dir, or else the archive's. The caller calls done.
func (f *restoreFlags) openPlans(ctx context.Context, archive *tier.Archive) (plans restore.Plans, done func(), err error) {
	if f.planDir == "" {
		return restore.Plans{Archive: archive}, func() {}, nil
	}
	dir, err := filesystem.New(f.planDir)
	if err == nil {
		plans.Archive, err = tier.Open(ctx, dir, tier.Options{})
	}
	if err != nil {
		return plans, nil, fmt.Errorf("--plan-dir %s: %w", f.planDir, err)
	}
	return plans, func() { plans.Archive.Close() }, nil
}

// nextCommand spells out a step, with args last. The settings that lead to the
// same plans are carried over from wherever they came, as the step may run on
// another machine. None of them can hold a secret.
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
