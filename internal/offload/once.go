package offload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/tiering"
	"github.com/tierlog/tierlog/tier"
)

// Result is the outcome of RunOnce.
type Result struct {
	Report tier.OffloadReport
	// Incomplete says why the pass may not have seen every replica that it should.
	Incomplete  error
	snapshotErr error
	Trimming    tiering.Result
	sources     []logdir.Source
}

// RunOnce makes one pass over j.Cluster, or else the log directories, and then trims and saves the snapshots.
// It calls warn for what the user should see without waiting for the end.
func (j Job) RunOnce(ctx context.Context, archive *tier.Archive, paths []string, warn func(string)) (Result, error) {
	var dirs *logdir.Dirs
	var found listing
	if j.Cluster != nil {
		found.sources, found.topics, found.err = j.Cluster.Partitions(ctx)
	} else {
		var err error
		if dirs, err = logdir.Open(paths...); err != nil {
			return Result{}, err
		}
		var replicas []*logdir.Partition
		replicas, found.err = dirs.Replicas(ctx)
		found.sources, found.topics = j.Choose(replicas)
	}
	result, err := j.pass(ctx, archive, found, warn)
	if err != nil {
		return result, err
	}
	if len(result.Report.Partitions) > 0 {
		result.Trimming = j.NewTrimmer(archive).Run(ctx, result.sources)
	}
	if j.Kafka == nil {
		return result, nil
	}
	var state cluster.State
	switch {
	// Only a pass over some partition has shown that the archive belongs to this cluster.
	case len(result.Report.Partitions) > 0 && !j.Offload.DryRun:
		state, _, result.snapshotErr = j.SaveSnapshots(ctx, archive, cluster.NewSnapshotter(archive))
	case result.Report.WithoutBroker() > 0:
		state, err = j.describe(ctx)
	}
	err = cmp.Or(err, checkDirsAreCurrent(state, result.Report))
	if err == nil && dirs != nil {
		err = j.CheckLogDirs(ctx, dirs)
	}
	// If the cluster cannot be reached, the snapshot's error has said so already.
	if result.snapshotErr == nil || errors.Is(err, cluster.ErrLogDirLeftOut) {
		result.Incomplete = errors.Join(result.Incomplete, err)
	}
	return result, nil
}

// listing is the chosen partitions, and the names of all topics. err says why some may be missing.
type listing struct {
	sources []logdir.Source
	topics  []string
	err     error
}

func (j Job) pass(ctx context.Context, archive *tier.Archive, found listing, warn func(string)) (Result, error) {
	sources, topics, unreadable := found.sources, found.topics, found.err
	warnings := j.FilterWarnings(topics)
	if len(sources) == 0 {
		if unreadable != nil {
			return Result{}, unreadable
		}
		// A broker may just have no replica of the topics. There it is an error only if they look mistyped.
		nothing := strings.Join(append([]string{"nothing to archive: " + j.whyNoSources(topics)}, warnings...), ". ")
		if len(j.Filter.Include.Interpretations(topics)) > 0 || j.Cluster != nil {
			return Result{Incomplete: errors.New(nothing)}, nil
		}
		warn(nothing)
		return Result{}, nil
	}
	for _, warning := range warnings {
		warn(warning)
	}
	report, err := archive.Offload(ctx, sources, j.PassOptions(archive, func(err error) {
		if err != nil {
			warn("assuming a retention of one hour for the topics whose retention could not be read: " + err.Error())
		}
	}))
	if err == nil && storeFailedAll(report) {
		err = fmt.Errorf("nothing was archived: %w", report.Partitions[0].Err)
	}
	result := Result{Report: report, Incomplete: unreadable, sources: sources}
	if leftOut := j.Filter.LeftOutByMistake(topics); len(leftOut) > 0 {
		result.Incomplete = errors.Join(unreadable, fmt.Errorf("not archived, because --topics looks mistyped: %s; correct it, or name them in --exclude", human.SomeOf(leftOut)))
	}
	return result, err
}

func (j Job) whyNoSources(topics []string) string {
	j.Filter.Internal = true
	owner := "broker has"
	if j.Cluster != nil {
		owner = "cluster shows this user"
	}
	switch {
	case len(topics) == 0 && j.Cluster != nil:
		return "the cluster has no topics, or this user lacks READ on all of them"
	case len(topics) == 0:
		return "the log directories have no partitions"
	case slices.ContainsFunc(topics, j.Filter.Matches):
		return "only internal topics match, and they need --include-internal"
	}
	return "--topics and --exclude leave no topic: each is a regular expression for a whole name, and the " + owner + " " + human.SomeOf(topics)
}

// storeFailedAll reports whether a request to the store failed for every partition, and nothing else happened.
func storeFailedAll(report tier.OffloadReport) bool {
	otherOutcome := func(p tier.PartitionReport) bool { return !tier.RequestFailed(p.Err) || len(p.NewGaps) > 0 }
	return report.Extents == 0 && len(report.Partitions) > 0 && !slices.ContainsFunc(report.Partitions, otherOutcome)
}

// describe gets the state for checkDirsAreCurrent in a dry run, which takes no snapshots.
func (j Job) describe(ctx context.Context) (state cluster.State, err error) {
	client, err := j.Kafka.Connect()
	if err == nil {
		state, err = client.Describe(ctx, j.Filter.Matches)
	}
	if err != nil {
		err = fmt.Errorf("no running broker is using the log directory, and it could not be compared with the cluster: %w", err)
	}
	return state, err
}

// checkDirsAreCurrent detects an old copy of a log directory: no broker is using it,
// and the cluster has records that both it and the archive lack.
func checkDirsAreCurrent(state cluster.State, report tier.OffloadReport) error {
	var behind []string
	for _, p := range report.Partitions {
		topic := state.Topics[p.Topic]
		if !p.BrokerRunning && topic != nil && (topic.TopicID != p.TopicID || topic.EndOffsets[p.Partition] > max(p.End, p.HighWatermark)) {
			behind = append(behind, p.String())
		}
	}
	if len(behind) == 0 || report.WithoutBroker() == 0 {
		return nil
	}
	return fmt.Errorf("no running broker is using the log directory, and the cluster has newer records in %s: check --log-dir against the broker's log.dirs", human.SomeOf(behind))
}

// Messages returns a line for each thing that needs the user's attention, and the exit status.
func (r Result) Messages() (lines []string, status exit.Status) {
	if r.snapshotErr != nil {
		lines, status = append(lines, "not all topic configs and group offsets were saved: "+strings.ReplaceAll(exit.Explain(r.snapshotErr).Error(), "\n", "; ")), exit.Partial
	}
	if r.Incomplete != nil {
		lines, status = append(lines, strings.Split(r.Incomplete.Error(), "\n")...), exit.Partial
	}
	if r.Trimming.Err != nil {
		lines, status = append(lines, strings.Split(r.Trimming.Err.Error(), "\n")...), exit.Partial
	}
	for _, deletion := range r.Trimming.Deletions {
		lines = append(lines, fmt.Sprintf("%s: someone deleted the records below offset %d, so a proxy no longer serves them", deletion.PartitionID, deletion.To))
	}
	var findings []Finding
	for _, p := range r.Report.Partitions {
		findings = append(append(findings, unfinished(p)...), Findings(p)...)
	}
	for _, d := range r.Report.DeletedReplicas {
		findings = append(findings, DeletedReplica(d))
	}
	subjects := map[string][]string{} // by message
	for _, f := range findings {
		if f.incomplete {
			status = exit.Partial
		}
		if f.merged {
			subjects[f.Message] = append(subjects[f.Message], f.subject())
		} else {
			lines = append(lines, f.String())
		}
	}
	for _, message := range slices.Sorted(maps.Keys(subjects)) {
		lines = append(lines, human.SomeOf(subjects[message])+": "+message)
	}
	return lines, status
}
