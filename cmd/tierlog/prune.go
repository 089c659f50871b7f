package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tierlog/tierlog/cmd/internal/retention"
	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/config"
	"github.com/tierlog/tierlog/tier"
)

const pruneRulesKey = "prune-rules"

type pruneCommand struct {
	*app
	archive                            archiveFlags
	topic, topicID                     string
	partition                          int32
	limits                             retention.Rule
	removeHistory, force, dryRun, json bool
}

func newPruneCommand(a *app) *cobra.Command {
	c := &pruneCommand{app: a}
	cmd := &cobra.Command{
		Use:   "prune",
		Short: "Delete old records and leftovers from an archive",
		Long: `Delete the oldest records of each partition, for good, then the objects and
unfinished uploads that no manifest names. With no limit it deletes no record.

Limits for each topic may stand in the --config file. The first rule that
matches a topic applies, and a limit given as a flag replaces all the rules:

  prune-rules:
    - {topics: audit}     # no limit
    - {topics: "logs-.*", older-than: 30d, max-bytes: 1TiB}`,
		Example: `  tierlog prune --archive s3://backups/kafka --older-than 365d --dry-run
  tierlog prune --archive ./archive --topic orders --partition 0 --before-offset 5000`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	c.archive.registerWriter(flags)
	flags.StringVarP(&c.topic, "topic", "t", "", "prune only the topic of this `name`")
	flags.VarP(config.Int(&c.partition, 0, math.MaxInt32), "partition", "p", "prune only this partition of --topic (default all)")
	flags.StringVar(&c.topicID, "topic-id", "", "prune only the history with this topic `id`")
	flags.Var(config.Duration(&c.limits.OlderThan), "older-than", "delete the extents whose records are all older than this")
	flags.Var(config.Size(&c.limits.MaxBytes), "max-bytes", "delete the oldest extents until each partition fits this size")
	flags.Var(config.Int(&c.limits.BeforeOffset, 0, math.MaxInt64), "before-offset", "delete the offsets of --topic below this one")
	flags.BoolVar(&c.removeHistory, "remove-history", false, "delete all that is archived of --topic under --topic-id")
	flags.BoolVar(&c.force, "force", false, "let --remove-history take the history that the topic's bare name means")
	flags.BoolVar(&c.dryRun, "dry-run", false, "say what would be deleted, and change nothing")
	flags.BoolVar(&c.json, "json", false, "print the report as JSON")
	declarePruneRules(cmd)
	return cmd
}

// declarePruneRules lets the config file have the rules that pruneRules reads.
func declarePruneRules(cmd *cobra.Command) { config.DeclareSection(cmd, pruneRulesKey) }

func (a *app) pruneRules() (retention.Rules, error) {
	var entries []map[string]string
	if err := a.settings.Section(pruneRulesKey, &entries); err != nil {
		return nil, usagef("%w; write a list of rules such as \"- {topics: orders, older-than: 30d}\"", err)
	}
	rules := make(retention.Rules, len(entries))
	for i, entry := range entries {
		var err error
		if rules[i], err = parsePruneRule(entry); err != nil {
			return nil, usagef("%s, rule %d: %w", pruneRulesKey, i+1, err)
		}
	}
	return rules, nil
}

func parsePruneRule(entry map[string]string) (retention.Rule, error) {
	var rule retention.Rule
	fields := map[string]pflag.Value{
		"topics": config.Regexp(&rule.Topics), "older-than": config.Duration(&rule.OlderThan), "max-bytes": config.Size(&rule.MaxBytes),
	}
	for _, key := range slices.Sorted(maps.Keys(entry)) {
		field, known := fields[key]
		if !known {
			return rule, fmt.Errorf("unknown key %q: the nearest is %q", key, config.Nearest(key, slices.Sorted(maps.Keys(fields))))
		}
		if err := field.Set(entry[key]); err != nil {
			return rule, fmt.Errorf("%s: %w", key, err)
		}
		if key == "older-than" && rule.OlderThan <= 0 || key == "max-bytes" && rule.MaxBytes <= 0 {
			return rule, fmt.Errorf("%s must be above 0: leave it out for no limit", key)
		}
	}
	// A forgotten key must not turn one topic's limit on them all.
	if rule.Topics.Empty() {
		return rule, errors.New(`topics is required: write topics: ".*" for every topic`)
	}
	return rule, nil
}

func (c *pruneCommand) given(flag string) bool { return c.settings.Origin(flag) != "" }

// rules checks the settings, and returns the rules that they make.
func (c *pruneCommand) rules() (retention.Rules, error) {
	rules, err := c.pruneRules()
	if err != nil {
		return nil, err
	}
	if err := checkTopicFlags(c.topic, c.topicID); err != nil {
		return nil, err
	}
	// An unset shell variable must not widen a deletion.
	if c.given("topic") && c.topic == "" || c.given("topic-id") && c.topicID == "" {
		return nil, usagef("--topic or --topic-id is empty: leave it out to prune them all")
	}
	values := map[string]int64{"older-than": int64(c.limits.OlderThan), "max-bytes": c.limits.MaxBytes, "before-offset": c.limits.BeforeOffset}
	for _, flag := range []string{"older-than", "max-bytes", "before-offset", "partition"} {
		value, limit := values[flag]
		switch {
		case !c.given(flag):
		case c.removeHistory:
			return nil, usagef("--remove-history takes a whole history, so it cannot go with %s", c.settings.Origin(flag))
		case limit && value <= 0:
			return nil, usagef("%s must be above 0: leave it out for no limit, or use --remove-history to delete everything", c.settings.Origin(flag))
		case c.topic == "" && (flag == "before-offset" || flag == "partition"):
			return nil, usagef("%s needs --topic", c.settings.Origin(flag))
		case limit && !rules.Empty() && !strings.HasPrefix(c.settings.Origin(flag), "--"):
			return nil, usagef("%s would override every rule of %s: move it into a rule, or give it as a flag", c.settings.Origin(flag), pruneRulesKey)
		}
	}
	if c.removeHistory && c.topicID == "" {
		return nil, usagef("--remove-history needs --topic and --topic-id; tierlog ls --json shows the ids")
	}
	if c.limits.Limited() {
		return retention.Rules{c.limits}, nil
	}
	return rules, nil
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
	rules, err := c.rules()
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
	topics, listErr := c.find(ctx, archive)
	if listErr != nil && (len(topics) == 0 || !errors.Is(listErr, record.ErrCorrupt)) {
		return listErr
	}
	keep := func(_ string, partition int32) bool { return !c.given("partition") || partition == c.partition }
	report, err := retention.ApplyTo(ctx, archive, topics, rules, keep, c.dryRun)
	// Snapshots belong to the whole topic.
	if err == nil && !c.given("partition") {
		report.Snapshots, err = retention.PruneSnapshots(ctx, archive, report.Partitions, rules, c.dryRun)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if len(report.Partitions) == 0 && c.given("partition") {
		return fmt.Errorf("partition %d of topic %q is %w", c.partition, c.topic, tier.ErrNotArchived)
	}
	return c.finish(report, errors.Join(listErr, err))
}

func (c *pruneCommand) find(ctx context.Context, archive *tier.Archive) ([]tier.Topic, error) {
	if c.topic == "" {
		return archive.Topics(ctx)
	}
	topic, err := archive.Topic(ctx, c.topic)
	// An offset has a meaning in one history only.
	if err == nil && (c.topicID != "" || c.limits.BeforeOffset > 0) {
		var history tier.History
		history, err = topic.History(c.topicID)
		topic.Histories = []tier.History{history}
	}
	if err != nil {
		return nil, err
	}
	return []tier.Topic{topic}, nil
}

func (c *pruneCommand) remove(ctx context.Context, archive *tier.Archive) error {
	topic, err := archive.Topic(ctx, c.topic)
	if err != nil && !errors.Is(err, tier.ErrNotArchived) {
		return err
	}
	if topic.Current == c.topicID && !c.force {
		return fmt.Errorf("%s is the current history of topic %q, which could then never be archived again under that id: add --force if the topic is deleted", c.topicID, c.topic)
	}
	removed, err := archive.RemoveHistory(ctx, c.topic, c.topicID, c.dryRun)
	if err != nil && len(removed) == 0 {
		return err
	}
	var report retention.Report
	for _, p := range removed {
		report.Partitions, report.Bytes = append(report.Partitions, retention.Partition{PruneReport: p}), report.Bytes+p.Bytes
	}
	return c.finish(report, err)
}

func (c *pruneCommand) finish(report retention.Report, err error) error {
	printErr, status, failed := c.print(report), exitDone, 0
	for _, p := range report.Partitions {
		if p.Err != nil {
			c.say("%s: %s", p.PartitionID, explain(p.Err))
			status, failed = max(status, exitPartial, statusOf(p.Err)), failed+1
		} else if c.limits.BeforeOffset > p.End {
			c.say("%s: --before-offset %d lies past the archive's end, %d: what is archived later stays until you prune again", p.PartitionID, c.limits.BeforeOffset, p.End)
		}
	}
	if status == exitPartial && failed == len(report.Partitions) {
		status = exitFailed
	}
	if err != nil {
		c.say("%s", explain(err))
		status = max(status, statusOf(err))
	}
	return withStatus(status, printErr)
}

func (c *pruneCommand) print(report retention.Report) error {
	if c.json {
		return printJSON(c.stdout, struct {
			DryRun bool `json:"dryRun"`
			retention.Report
		}{c.dryRun, report})
	}
	ids, several := map[string]string{}, map[string]bool{}
	for _, p := range report.Partitions {
		ids[p.Topic] = cmp.Or(ids[p.Topic], p.TopicID)
		several[p.Topic] = ids[p.Topic] != p.TopicID
	}
	var rows [][]string
	var objects, bytes, uploads int64
	for _, p := range report.Partitions {
		objects, bytes, uploads = objects+p.DeletedObjects, bytes+p.DeletedBytes, uploads+p.AbortedUploads
		if !several[p.Topic] {
			p.TopicID = ""
		}
		if p.To > p.From {
			rows = append(rows, []string{p.Topic, p.TopicID, strconv.Itoa(int(p.Partition)), formatOffsets(p.From, p.To), formatSize(p.Bytes), formatOffsets(p.To, p.End)})
		}
	}
	if len(rows) > 0 {
		if err := printTable(c.stdout, []string{"TOPIC", "TOPIC ID", "PARTITION", "PRUNED", "SIZE", "LEFT"}, rows); err != nil {
			return err
		}
	}
	summary, noun := "Pruned %s from %s. Deleted %s (%s), %s and %s.\n", "object"
	if c.dryRun {
		summary, noun = "Would prune %s from %s, and also delete %s (%s), %s and %s.\n", "orphan"
	}
	_, err := fmt.Fprintf(c.stdout, summary, formatSize(report.Bytes), formatCount(len(rows), "partition"),
		formatCount(objects, noun), formatSize(bytes), formatCount(uploads, "unfinished upload"), formatCount(report.Snapshots, "snapshot"))
	return err
}
