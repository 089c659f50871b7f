package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tierlog/tierlog/cmd/internal/restore"
	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/internal/config"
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
	cmd.AddCommand(newRestoreTopicsCommand(a), newRestoreGroupsCommand(a))
	cmd.AddCommand(newRestoreDataCommand(a))
	return cmd
}

// restoreFlags are what every step takes.
type restoreFlags struct {
	archive      archiveFlags
	filter       topicFilter
	planDir      string
	dryRun, json bool

	set *pflag.FlagSet
}

// register adds all but the archive's flags, since only one step writes there.
func (f *restoreFlags) register(flags *pflag.FlagSet) {
	f.set = flags
	f.filter.registerPatterns(flags)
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

// restoreChoice says which part of a topic's archive to restore.
type restoreChoice struct {
	fromTime, untilTime                   time.Time
	fromOffset, untilOffset, resumeBeyond int64
	plain                                 restore.Choice

	set *pflag.FlagSet
}

func (c *restoreChoice) register(flags *pflag.FlagSet) {
	c.set = flags
	flags.Var(config.Time(&c.fromTime), "from-time", "begin at the first record from this time on; compacted topics stay whole")
	flags.Var(config.Time(&c.untilTime), "until-time", "end before the batch with the first record that reaches this time")
	flags.Var(config.Int(&c.fromOffset, 0, math.MaxInt64), "from-offset", "begin at this offset, in every partition of one topic")
	flags.Var(config.Int(&c.untilOffset, 0, math.MaxInt64), "until-offset", "end before the batch that holds this offset, in every partition of one topic")
	flags.StringVar(&c.plain.TopicID, "topic-id", "", "restore the history with this topic `id`")
	flags.Var(config.Int(&c.plain.Superseded, 1, math.MaxInt32), "superseded", "restore this superseded history, as tierlog ls numbers them")
	flags.StringVar(&c.plain.As, "as", "", "restore one topic under this `name`")
	flags.BoolVar(&c.plain.AllowGaps, "allow-gaps", false, "go on although some offsets were never archived")
	flags.Var(config.Int(&c.resumeBeyond, 0, math.MaxInt64), "resume-beyond", "give new records offsets this far past the last that the lost topic is known to have used")
}

func (c *restoreChoice) given() bool {
	return slices.ContainsFunc([]string{
		"from-time", "until-time", "from-offset", "until-offset", "topic-id", "superseded", "as", "allow-gaps", "resume-beyond",
	}, c.set.Changed)
}

func (c *restoreChoice) choice() (restore.Choice, error) {
	ifGiven := func(flag string, value int64) *int64 {
		if !c.set.Changed(flag) {
			return nil
		}
		return &value
	}
	choice := c.plain
	choice.FromTime, choice.UntilTime = ifGiven("from-time", c.fromTime.UnixMilli()), ifGiven("until-time", c.untilTime.UnixMilli())
	choice.FromOffset, choice.UntilOffset = ifGiven("from-offset", c.fromOffset), ifGiven("until-offset", c.untilOffset)
	choice.ResumeBeyond = ifGiven("resume-beyond", c.resumeBeyond)
	switch {
	case choice.FromTime != nil && choice.UntilTime != nil && *choice.FromTime >= *choice.UntilTime:
		return choice, usagef("--from-time must lie before --until-time")
	case choice.FromOffset != nil && choice.UntilOffset != nil && c.fromOffset >= c.untilOffset:
		return choice, usagef("--from-offset must lie below --until-offset")
	case c.set.Changed("topic-id") && choice.TopicID == "":
		return choice, usagef("--topic-id is empty: leave it out for the current history")
	case c.set.Changed("as"):
		if err := logdir.CheckTopicName(choice.As); err != nil {
			return choice, usagef("--as: %w", err)
		}
		if strings.HasPrefix(choice.As, "__") {
			return choice, usagef("--as %s: names that begin with __ are for Kafka's own topics", choice.As)
		}
	}
	return choice, nil
}

// chooseTopics returns at least one topic, or an error.
func (c *restoreChoice) chooseTopics(ctx context.Context, a *app, archive *tier.Archive, filter topicFilter) (restore.Selection, error) {
	chosen, err := restore.Select(ctx, archive, filter.matches)
	if err != nil {
		return chosen, err
	}
	names := slices.DeleteFunc(slices.Clone(chosen.Archived), func(name string) bool { return !filter.matches(name) })
	if len(chosen.Archived) == 0 {
		return chosen, errors.New("the archive holds no topics")
	}
	warnings := append(filter.warnings(chosen.Archived), filter.sharedExcludeWarning(a.settings, chosen.Archived, "restored")...)
	if len(names) == 0 {
		problem := "--topics and --exclude leave no topic: each is a regular expression for a whole name, internal topics are never restored, and the archive has " + someOf(chosen.Archived)
		return chosen, errors.New(strings.Join(append([]string{problem}, warnings...), "; "))
	}
	for _, warning := range warnings {
		a.say("%s", warning)
	}
	for _, flag := range []string{"as", "topic-id", "from-offset", "until-offset"} {
		if c.set.Changed(flag) && len(names) > 1 {
			return chosen, usagef("--%s needs exactly one topic: use --topics to choose among %s", flag, someOf(names))
		}
	}
	return chosen, nil
}
