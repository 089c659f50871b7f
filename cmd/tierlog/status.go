package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/progress"
	"github.com/tierlog/tierlog/internal/setting"
	"github.com/tierlog/tierlog/internal/status"
	"github.com/tierlog/tierlog/tier"
)

type statusCommand struct {
	*app
	archive           archiveFlags
	source            sourceFlag
	logDirs           logDirFlags
	cluster           clusterFlags
	options           status.Options
	json              bool
	summary, problems bool
	lagLimit          time.Duration
	// flags are all of the command's, and archiveFlagNames those that every command has for its archive.
	flags            *pflag.FlagSet
	archiveFlagNames []string
}

func newStatusCommand(a *app) *cobra.Command {
	c := &statusCommand{app: a, options: status.Options{Warn: a.say}, lagLimit: time.Hour}
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show whether anything is wrong, what is archived, and whether retention can be cut",
		Long: `Show each partition's archived offsets and gaps. Given a broker's log directories
or a cluster, also show the lag: what is not archived yet, and the age of its
first record. Only log directories give the lag in bytes. Nothing is written.
With --source cluster it needs only READ on the topics.

On a terminal, or with --summary, it opens with what is wrong, what is at risk
and what to do next, and sums up a large archive by topic.

LAG TIME goes by the record's timestamp, as retention does, so a backfill makes
it large; its metric is tierlog_lag_record_age_seconds. How long records have
waited is another measure: that of --lag-limit and of tierlog_lag_seconds.

--check-retention answers whether it is safe to cut Kafka's retention to that
time, and lists the evidence. The answer is no if a partition was never archived,
has a gap, differs from its archive, or lags by more than half the time, or if a
consumer or share group's next record is older than the time. It is also no if
something could not be checked, as when an ACL or a leader is missing.

The exit status is 3 if there is a gap, a partition cannot be checked, or the
answer is no. With --problems it is 3 for any problem. --summary leaves it as is.`,
		Example: `  tierlog status --archive s3://backups/kafka --log-dir /var/lib/kafka
  tierlog status --archive s3://backups/kafka --bootstrap-server kafka:9092 \
      --check-retention 1d`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	c.archive.noRecords = true
	c.archive.register(flags)
	c.flags = flags
	flags.VisitAll(func(f *pflag.Flag) { c.archiveFlagNames = append(c.archiveFlagNames, f.Name) })
	c.source.register(flags)
	c.logDirs.register(cmd)
	c.cluster.register(flags)
	registerTopicFilter(flags, &c.options.Filter)
	flags.StringVarP(&c.options.Topic, "topic", "t", "", "show only the topic of this `name`")
	flags.StringVar(&c.options.TopicID, "topic-id", "", "show only the history with this topic `id`")
	flags.Var(setting.Duration(&c.options.Retention), "check-retention", "say whether it is safe to cut retention to this; needs --bootstrap-server")
	flags.BoolVar(&c.summary, "summary", false, "open with what is wrong, and sum up a large archive by topic (default true on a terminal)")
	flags.BoolVar(&c.problems, "problems", false, "show only the partitions with a problem, and exit with status 3 if there is any problem")
	flags.Var(setting.Duration(&c.lagLimit), "lag-limit", "records that have waited longer than this for an upload are a problem")
	flags.BoolVar(&c.json, "json", false, "print the report as JSON")
	return cmd
}

func (c *statusCommand) run(ctx context.Context) (err error) {
	switch empty := c.settings.EmptyOrigin("check-retention"); {
	case c.settings.Origin("check-retention") != "" && c.options.Retention <= 0:
		return exit.Usagef("--check-retention must be more than zero, such as 1d")
	case empty != "":
		return exit.Usagef("%s is empty, so nothing would be checked: give a time such as 1d, or leave it out", empty)
	case c.options.Retention > 0 && !c.cluster.given():
		return exit.Usagef("--check-retention needs --bootstrap-server: only the cluster knows every partition and consumer group")
	case c.lagLimit <= 0:
		return exit.Usagef("--lag-limit must be more than zero, such as 1h")
	}
	if c.settings.Origin("summary") == "" {
		c.summary = c.stdoutIsTerminal()
	}
	if c.summary || c.problems || c.json {
		c.options.LagLimit = c.lagLimit
	}
	if err := cmp.Or(checkTopicFlags(c.options.Topic, ""), c.source.check(c.settings, &c.logDirs, c.cluster)); err != nil {
		return err
	}
	c.options.OffsetsOnly = c.source.isCluster() && c.options.Retention == 0
	if c.cluster.given() {
		c.options.Client, err = c.cluster.newClient()
		if err != nil {
			return err
		}
		defer c.options.Client.Close()
	}
	open := c.archive.openExisting
	if c.options.Retention > 0 { // without an archive the answer is no, which is not a failure
		open = c.archive.open
	}
	archive, err := open(ctx, c.app)
	if err != nil {
		return err
	}
	defer archive.Close()
	c.options.Archive, c.options.Location = archive, c.archive.Archive
	c.options.Dirs, err = c.logDirs.openIfGiven()
	if err != nil {
		return err
	}
	report, err := status.Check(ctx, c.options)
	if err != nil {
		return err
	}
	for _, flag := range []string{"topic", "topic-id", "topics", "exclude"} {
		if origin := c.settings.SharedOrigin(flag); origin != "" && c.options.LagLimit > 0 {
			c.say("%s limits which partitions are checked", origin)
		}
	}
	return c.print(report)
}

func (c *statusCommand) stdoutIsTerminal() bool {
	out, _ := c.stdout.(exit.PipeWriter)
	return progress.IsTerminal(out.Writer)
}

func (c *statusCommand) print(report status.Report) error {
	text, warnings := c.text, c.app
	if c.summary && !c.json { // the summary has the warnings
		text, warnings = c.summaryText, &app{stderr: io.Discard}
	}
	shown := report
	if c.problems {
		shown.Partitions = slices.DeleteFunc(status.WorstFirst(report.Partitions), func(p *status.Partition) bool { return len(p.Problems) == 0 })
	}
	printErr := printReport(c.stdout, c.json, shown, text)
	result := warnOfStatus(warnings, report)
	if c.problems {
		s := report.Summary
		checkedNothing := s.Partitions == 0 || c.cluster.given() && s.LagChecked == 0
		if len(s.Problems) > 0 || checkedNothing {
			result = max(result, exit.Partial)
		}
		for _, unchecked := range s.NotChecked {
			warnings.say("not checked: %s", unchecked)
		}
	}
	return withStatus(result, printErr)
}

// warnOfStatus prints a report's failures and findings on stderr, and returns the exit status.
func warnOfStatus(a *app, report status.Report) exit.Status {
	result := a.sayFailures(report.Errs)
	if report.Retention != nil && !report.Retention.Safe {
		result = max(result, exit.Partial)
	}
	warn := func(atLeast exit.Status, applies func(*status.Partition) bool, message string) {
		var names []string
		for _, p := range report.Partitions {
			if applies(p) {
				names = append(names, p.String())
			}
		}
		if len(names) > 0 {
			a.say("%s: %s", human.SomeOf(names), message)
			result = max(result, atLeast)
		}
	}
	warn(exit.Done, func(p *status.Partition) bool { return p.Archived != nil && p.Archived.CleanedExtents > 0 },
		"compacted before it was archived, so a tombstone may be missing and a deleted key may come back in a restore")
	warn(exit.Partial, func(p *status.Partition) bool { return len(p.Gaps()) > 0 },
		"gap: offsets were deleted before they were archived, or lost from the archive; offload from a replica that still has them")
	warn(exit.Partial, func(p *status.Partition) bool { return p.Missing }, missingPartitionMessage)
	warn(exit.Partial, func(p *status.Partition) bool { return p.BeforeArchive != nil },
		"the cluster has offsets below the archive's start, and offload will not add them")
	warn(exit.Partial, func(p *status.Partition) bool { return p.DivergedAt != nil },
		"the archive's newest records are not the cluster's, as after an unclean election; offload from the leader")
	return result
}

func (c *statusCommand) text(report status.Report) string {
	switch {
	case len(report.Partitions) > 0:
	case c.problems:
		c.say("no partition was found to have a problem")
	default:
		c.say("there is no partition to show")
	}
	return c.partitionTable(report.Partitions, report.TopicsHidden) + c.retentionText(report)
}

func (c *statusCommand) partitionTable(partitions []*status.Partition, topicsHidden bool) string {
	severalIDs := topicsWithSeveralIDs(partitions, func(p *status.Partition) tier.PartitionID { return p.PartitionID })
	var rows [][]string
	for _, p := range partitions {
		rows = append(rows, append(statusRow(p, severalIDs[p.Topic]), strings.Join(append(lagNotes(p), c.notes(p, topicsHidden)...), "; ")))
	}
	return human.Table([]string{"TOPIC", "TOPIC ID", "PARTITION", "ARCHIVED", "SIZE", "LAG OFFSETS", "LAG BYTES", "LAG TIME", "NOTES"}, rows)
}

// lagNotes name the problems that only a summary finds.
func lagNotes(p *status.Partition) (notes []string) {
	for _, kind := range p.Problems {
		if kind == status.AtRisk || kind == status.Lagging {
			notes = append(notes, wordingOf(kind).label)
		}
	}
	return notes
}

func (c *statusCommand) retentionText(report status.Report) string {
	if report.Retention == nil {
		return ""
	}
	return "\n" + verdictText(report.Retention, c.options.Retention)
}

// topicsWithSeveralIDs returns the topics for which a table must show the topic id.
func topicsWithSeveralIDs[T any](partitions []T, idOf func(T) tier.PartitionID) map[string]bool {
	firstID, several := map[string]string{}, map[string]bool{}
	for _, p := range partitions {
		id := idOf(p)
		if first, seen := firstID[id.Topic]; !seen {
			firstID[id.Topic] = id.TopicID
		} else if first != id.TopicID {
			several[id.Topic] = true
		}
	}
	return several
}

func statusRow(p *status.Partition, showID bool) []string {
	id, archived, size := "", "-", "-"
	if showID {
		id = p.TopicID
	}
	if p.Archived != nil {
		archived, size = formatArchived(p.Archived), human.Size(p.Archived.Bytes)
	}
	var offsets, bytes, age string
	if p.Lag != nil {
		offsets, age = humanize.Comma(p.Lag.Offsets), "?"
		if p.Lag.Bytes != nil {
			bytes = human.Size(*p.Lag.Bytes)
		}
		if p.Lag.Seconds != nil {
			age = formatSeconds(*p.Lag.Seconds)
		}
	}
	return []string{p.Topic, id, strconv.Itoa(int(p.Partition)), archived, size, offsets, bytes, age}
}

func (c *statusCommand) notes(p *status.Partition, topicsHidden bool) (notes []string) {
	switch {
	case p.Error != "":
		notes = append(notes, "could not be checked")
	case p.Archived == nil:
		notes = append(notes, "never archived")
	case c.options.Client != nil && p.Live == nil && topicsHidden:
		notes = append(notes, "not in the cluster, or hidden from this user")
	case c.options.Client != nil && p.Live == nil:
		notes = append(notes, "not in the cluster")
	case c.logDirs.given() && p.Lag == nil:
		notes = append(notes, "not on this broker")
	}
	if p.Archived == nil {
		return notes
	}
	if len(p.Archived.Gaps) > 0 {
		notes = append(notes, "gap "+human.Ranges(p.Archived.Gaps))
	}
	if gap := p.PendingGap; gap != nil {
		notes = append(notes, "gap "+human.Offsets(gap.From, gap.To)+" (not yet recorded)")
	}
	if before := p.BeforeArchive; before != nil {
		notes = append(notes, human.Offsets(before.From, before.To)+" only in the cluster")
	}
	if p.DivergedAt != nil {
		notes = append(notes, fmt.Sprintf("differs from the cluster from %d", *p.DivergedAt))
	}
	notes = append(notes, historyNotes(p.Archived)...)
	if p.Archived.CleanedExtents > 0 {
		notes = append(notes, "a tombstone may be missing")
	}
	return notes
}

func verdictText(v *status.Verdict, retention time.Duration) string {
	var out strings.Builder
	switch v.Answer {
	case status.Safe:
		fmt.Fprintf(&out, "Yes, it is safe to cut retention to %s for the cluster's topics above: each partition is archived without a gap,\n"+
			"none lags by more than %s, and no consumer group would lose unread records.\n", human.Age(retention), human.Age(retention/2))
	case status.Unchecked:
		fmt.Fprintf(&out, "No, it is not safe to cut retention to %s while this is unchecked:\n", human.Age(retention))
	default:
		fmt.Fprintf(&out, "No, it is not safe to cut retention to %s:\n", human.Age(retention))
	}
	for _, reason := range v.Reasons {
		fmt.Fprintf(&out, "- %s.\n", reason.Message)
	}
	e := v.Evidence
	fmt.Fprintf(&out, "\nEvidence:\n- %d of %s in %s: archived under the present topic id, from the log start, with no gap, in agreement with the leader.\n",
		e.Covered, human.Count(e.Partitions, "partition"), human.Count(e.Topics, "topic"))
	fmt.Fprintf(&out, "- The greatest lag seen is %s.\n", formatSeconds(e.LagSeconds))
	fmt.Fprintf(&out, "- %s seen on these topics, at most %s behind.\n", human.Count(e.Groups, "group"), formatSeconds(e.GroupSeconds))
	fmt.Fprintf(&out, "\nNotes:\n- %s.\n", strings.Join(v.Notes, ".\n- "))
	return out.String()
}

func formatSeconds(seconds float64) string {
	return human.Age(status.Duration(seconds).Round(time.Second))
}
