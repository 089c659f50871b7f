package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tierlog/tierlog/cmd/internal/restore"
	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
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
	flags.Var(config.Regexp(&f.filter.include), "topics", "only the topics whose whole name matches (default all)")
	flags.Var(config.Regexp(&f.filter.exclude), "exclude", "leave out the topics whose whole name matches")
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
	flags.Var(config.Time(&c.untilTime), "until-time", "end before the batch that first reaches this time")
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

// makePlans plans every archived topic that filter matches, and fails if any cannot be.
func (c *restoreChoice) makePlans(ctx context.Context, archive *tier.Archive, filter topicFilter) ([]*restore.Plan, error) {
	choice, err := c.choice()
	if err != nil {
		return nil, err
	}
	names, err := c.chooseTopics(ctx, archive, filter)
	if err != nil {
		return nil, err
	}
	plans, errs := make([]*restore.Plan, len(names)), make([]error, len(names))
	for i, name := range names {
		if plans[i], errs[i] = restore.MakePlan(ctx, archive, name, choice); ctx.Err() != nil {
			return nil, ctx.Err()
		}
	}
	return plans, errors.Join(errs...)
}

// damageWithin drops from an error of Archive.Topics the damage of the topics that
// filter leaves out. Whatever it cannot put down to such a topic stays.
func damageWithin(filter topicFilter, err error) error {
	joined, ok := err.(interface{ Unwrap() []error })
	if !ok {
		return err
	}
	kept := slices.DeleteFunc(slices.Clone(joined.Unwrap()), func(err error) bool {
		damage, ok := errors.AsType[*record.CorruptError](err)
		return ok && path.Base(damage.File) == "topic.json" && !filter.matches(path.Base(path.Dir(damage.File)))
	})
	if len(kept) == len(joined.Unwrap()) {
		return err
	}
	return errors.Join(kept...)
}

// chooseTopics returns at least one name, or an error.
func (c *restoreChoice) chooseTopics(ctx context.Context, archive *tier.Archive, filter topicFilter) ([]string, error) {
	topics, err := archive.Topics(ctx)
	if err = damageWithin(filter, err); err != nil {
		return nil, err
	}
	var all, names []string
	for _, topic := range topics {
		if all = append(all, topic.Name); filter.matches(topic.Name) {
			names = append(names, topic.Name)
		}
	}
	if len(all) == 0 {
		return nil, errors.New("the archive holds no topics")
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("--topics and --exclude leave no topic: each is a regular expression for a whole name, internal topics are never restored, and the archive has %s", someOf(all))
	}
	for _, flag := range []string{"as", "topic-id", "from-offset", "until-offset"} {
		if c.set.Changed(flag) && len(names) > 1 {
			return nil, usagef("--%s needs exactly one topic: use --topics to choose among %s", flag, someOf(names))
		}
	}
	return names, nil
}
