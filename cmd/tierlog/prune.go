package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/prune"
	"github.com/tierlog/tierlog/internal/setting"
	"github.com/tierlog/tierlog/internal/topicpattern"
	"github.com/tierlog/tierlog/tier"
)

const pruneRulesKey = "prune-rules"

type pruneCommand struct {
	*app
	archive                            archiveFlags
	filter                             topicpattern.Filter
	topic, topicID                     string
	partition                          int32
	limits                             prune.Rule
	removeHistory, force, dryRun, json bool
}

func newPruneCommand(a *app) *cobra.Command {
	c := &pruneCommand{app: a, filter: topicpattern.Filter{Internal: true}}
	cmd := &cobra.Command{
		Use:   "prune",
		Short: "Delete old records and leftovers from an archive",
		Long: `Delete the oldest records of each partition, for good, then the objects and
unfinished uploads that no manifest names. With no limit it deletes no record.

Limits for each topic may stand in the --config file. The first rule that
matches a topic applies, and a limit given as a flag replaces all the rules,
but a rule with no limit still shields its topics unless --topic names one:

  prune-rules:
    - {topics: [audit, payments]}     # no limit
    - {topics: "logs-.*", older-than: 30d, max-bytes: 1TiB}

The exit status is 3 if a topic is skipped because a rule or an overridden setting
may be meant to keep it, or if a record's wrong timestamp holds back pruning by age.`,
		Example: `  tierlog prune --archive s3://backups/kafka --older-than 365d --dry-run
  tierlog prune --archive ./archive --topic orders --partition 0 --before-offset 5000`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	c.archive.registerWriter(flags)
	registerTopicPatterns(flags, &c.filter)
	flags.StringVarP(&c.topic, "topic", "t", "", "prune only the topic of this `name`")
	flags.VarP(setting.Int(&c.partition, 0, math.MaxInt32), "partition", "p", "prune only this partition of --topic (default all)")
	flags.StringVar(&c.topicID, "topic-id", "", "prune only the history with this topic `id`")
	flags.Var(setting.Duration(&c.limits.OlderThan), "older-than", "delete the extents whose records are all older than this")
	flags.Var(setting.Size(&c.limits.MaxBytes), "max-bytes", "delete the oldest extents until each partition fits this size")
	flags.Var(setting.Int(&c.limits.BeforeOffset, 0, math.MaxInt64), "before-offset", "delete the offsets of --topic below this one")
	flags.BoolVar(&c.removeHistory, "remove-history", false, "delete all that is archived of --topic under --topic-id")
	flags.BoolVar(&c.force, "force", false, "let --remove-history take the history that may be the live topic's")
	flags.BoolVar(&c.dryRun, "dry-run", false, "say what would be deleted, and change nothing")
	flags.BoolVar(&c.json, "json", false, "print the report as JSON")
	declarePruneRules(cmd)
	return cmd
}

// declarePruneRules lets the config file have the rules that pruneRules reads.
func declarePruneRules(cmd *cobra.Command) { setting.DeclareSection(cmd, pruneRulesKey) }

func (a *app) pruneRules() (prune.Rules, error) {
	var entries []map[string][]string
	if err := a.settings.Section(pruneRulesKey, &entries); err != nil {
		return nil, usagef("%w; write a list of rules such as \"- {topics: orders, older-than: 30d}\"", err)
	}
	rules := make(prune.Rules, len(entries))
	for i, entry := range entries {
		rule, err := prune.ParseRule(entry)
		if err != nil {
			return nil, usagef("%s, rule %d: %w", pruneRulesKey, i+1, err)
		}
		rules[i] = rule
	}
	return rules, nil
}

func (c *pruneCommand) given(flag string) bool { return c.settings.Origin(flag) != "" }

func (c *pruneCommand) onCommandLine(flag string) bool {
	return c.given(flag) && c.settings.SharedOrigin(flag) == ""
}

// checkTopicChoice refuses settings that may choose other topics than were meant.
func (c *pruneCommand) checkTopicChoice() error {
	if err := cmp.Or(c.refuseEmptyChoice("partition"), checkTopicFlags(c.topic, c.topicID)); err != nil {
		return err
	}
	switch emptyConfig := c.settings.EmptyOrigin("config"); {
	case emptyConfig != "" && c.limits.Limited():
		return usagef("%s is empty, so no rule would shield a topic: give it a file, or leave it out", emptyConfig)
	case c.given("exclude") && c.filter.Exclude.Empty():
		return usagef("%s is empty: leave it out to prune every topic", c.settings.Origin("exclude"))
	case c.topic != "" && (c.onCommandLine("topics") || c.onCommandLine("exclude")):
		return usagef("%s names one topic, so it cannot go with --topics or --exclude", c.settings.Origin("topic"))
	}
	return nil
}

// checkLimits refuses limits that do not go with the other settings, or with the file's rules.
func (c *pruneCommand) checkLimits(rules prune.Rules) error {
	limits := map[string]int64{"older-than": int64(c.limits.OlderThan), "max-bytes": c.limits.MaxBytes, "before-offset": c.limits.BeforeOffset}
	for _, flag := range []string{"older-than", "max-bytes", "before-offset", "partition"} {
		value, isLimit := limits[flag]
		switch origin := c.settings.Origin(flag); {
		case origin == "":
		case c.removeHistory:
			return usagef("--remove-history takes a whole history, so it cannot go with %s", origin)
		case isLimit && value <= 0:
			return usagef("%s must be above 0: leave it out for no limit, or use --remove-history to delete everything", origin)
		case c.topic == "" && (flag == "before-offset" || flag == "partition"):
			return usagef("%s needs --topic", origin)
		case isLimit && !rules.Empty() && !c.onCommandLine(flag):
			return usagef("%s would override every rule of %s: move it into a rule, or give it as a flag", origin, pruneRulesKey)
		}
	}
	if c.removeHistory && c.topicID == "" {
		return usagef("--remove-history needs --topic and --topic-id; tierlog ls --json shows the ids")
	}
	return nil
}

// checkTopicFlags checks an optional --topic, and the --topic-id that narrows it.
func checkTopicFlags(topic, topicID string) error {
	if topic == "" && topicID != "" {
		return usagef("--topic-id needs --topic")
	}
	if err := logdir.CheckTopicName(topic); topic != "" && err != nil {
		return usagef("--topic: %w", err)
	}
	return nil
}

func (c *pruneCommand) run(ctx context.Context) error {
	rules, err := c.pruneRules()
	if err := cmp.Or(err, c.checkTopicChoice(), c.checkLimits(rules)); err != nil {
		return err
	}
	overridden, err := c.overriddenChoices()
	if err != nil {
		return err
	}
	archive, err := c.archive.openExisting(ctx, c.app)
	if err != nil {
		return err
	}
	defer archive.Close()
	if c.removeHistory {
		return c.remove(ctx, archive)
	}
	job := prune.Job{Rules: rules, Overridden: overridden, Probes: c.topic == "", DryRun: c.dryRun, Warn: func(warning string) { c.say("%s", warning) }}
	if c.limits.Limited() {
		job.Rules, job.Replaced = prune.Rules{c.limits}, rules
	}
	if c.given("partition") {
		job.Partition = &c.partition
	}
	listErr := c.chooseTopics(ctx, archive, &job)
	if listErr != nil && (len(job.Topics) == 0 || !errors.Is(listErr, record.ErrCorrupt)) {
		return listErr
	}
	c.warnOfReplacedRules(rules, job.Topics)
	report, err := prune.Apply(ctx, archive, job)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if len(report.Partitions)+len(report.Skipped) == 0 && c.given("partition") {
		return fmt.Errorf("partition %d of topic %q is %w", c.partition, c.topic, tier.ErrNotArchived)
	}
	return c.finish(report, errors.Join(listErr, err))
}

func (c *pruneCommand) remove(ctx context.Context, archive *tier.Archive) error {
	topic, err := archive.Topic(ctx, c.topic)
	if err != nil && !errors.Is(err, tier.ErrNotArchived) {
		return err
	}
	const risk = "which could then never be archived again under that id: add --force if the topic is deleted"
	switch {
	case c.force || len(topic.Histories) == 0:
	case topic.Current == c.topicID:
		return fmt.Errorf("%s is the current history of topic %q, %s", c.topicID, c.topic, risk)
	case topic.Current == "" && topic.Histories[len(topic.Histories)-1].TopicID == c.topicID:
		return fmt.Errorf("%s is the newest history of topic %q and may be the live one, %s", c.topicID, c.topic, risk)
	}
	report, err := prune.RemoveHistory(ctx, archive, c.topic, c.topicID, c.dryRun)
	if err != nil && len(report.Partitions) == 0 {
		return err
	}
	return c.finish(report, err)
}
