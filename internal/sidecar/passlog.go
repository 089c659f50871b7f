package sidecar

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"

	"github.com/tierlog/tierlog/internal/offload"
	"github.com/tierlog/tierlog/tier"
)

// passLog logs what changes from pass to pass, so an idle sidecar is silent.
type passLog struct {
	log                *slog.Logger
	fromCluster        bool
	unreadable, outage lastError
	failed             map[tier.PartitionID]lastError
	// These are the recurring findings of the last pass, which are not logged again.
	recurring, deleted map[findingKey]bool
	brokerMissing      bool
	// partitions is the count last logged, or -1.
	partitions int
}

type findingKey struct{ topicID, text string }

func (l *passLog) record(out outcome) {
	if l.fromCluster {
		l.unreadable.note(l.log, out.unreadable, "the cluster or a topic cannot be read", "the cluster is being archived")
	} else if errors.Is(out.unreadable, fs.ErrNotExist) {
		if l.unreadable.changed(out.unreadable) {
			l.log.Warn("waiting for the log directory", "error", out.unreadable)
		}
	} else {
		l.unreadable.note(l.log, out.unreadable, "a log directory is unreadable or left out", "every log directory is being archived")
	}
	l.outage.note(l.log, out.outage, "the pass failed; backing off", "passes work again")
	if n := len(out.Partitions); n != l.partitions && out.outage == nil && out.unreadable == nil {
		l.partitions = n
		l.log.Info("watching", "partitions", n)
	}

	if len(out.Partitions) > 0 {
		l.recordFailures(out)
		l.recordFindings(out.Partitions)
		l.recordBroker(out.WithoutBroker())
	}
	if out.outage == nil || len(out.Partitions) > 0 {
		l.recordDeleted(out.DeletedReplicas)
	}
	if out.Extents > 0 {
		l.log.Info("archived", "extents", out.Extents, "bytes", out.Bytes)
	}
}

// recordSalvage does not log failures, since the pass that runs at the same time will.
func (l *passLog) recordSalvage(report tier.OffloadReport) {
	if len(report.Partitions) > 0 {
		l.recordFindings(report.Partitions)
		l.recordDeleted(report.DeletedReplicas)
	}
}

// recordFailures logs the partitions that began or ceased to fail, and those that wait.
func (l *passLog) recordFailures(out outcome) {
	failed := map[tier.PartitionID]lastError{}
	for _, p := range out.Partitions {
		last := l.failed[p.PartitionID]
		// An outage is one line, not one for each partition.
		if out.outage == nil && (p.Err != nil || last != "") {
			last.note(l.logFor(p.PartitionID), p.Err, "partition failed", "partition works again")
		}
		if last != "" {
			failed[p.PartitionID] = last
		}
		if p.Waiting != "" {
			l.logFor(p.PartitionID).Debug("partition waits", "reason", p.Waiting)
		}
	}
	l.failed = failed
}

func (l *passLog) recordFindings(partitions []tier.PartitionReport) {
	var findings []offload.Finding
	for _, p := range partitions {
		findings = append(findings, offload.Findings(p)...)
		if p.Extents > 0 {
			l.logFor(p.PartitionID).Debug("partition archived", "records", p.Records, "bytes", p.Bytes, "end", p.End)
		}
	}
	l.recurring = l.logNew(findings, l.recurring)
}

func (l *passLog) recordDeleted(replicas []tier.DeletedReplica) {
	var findings []offload.Finding
	for _, d := range replicas {
		findings = append(findings, offload.DeletedReplica(d))
	}
	l.deleted = l.logNew(findings, l.deleted)
}

// logNew logs the findings that are not in previous, and returns the recurring ones.
func (l *passLog) logNew(findings []offload.Finding, previous map[findingKey]bool) map[findingKey]bool {
	recurring := map[findingKey]bool{}
	for _, f := range findings {
		key := findingKey{f.TopicID, f.String()}
		if !previous[key] {
			l.logFor(f.PartitionID).Log(context.Background(), f.Level, f.Message, f.Attrs...)
		}
		recurring[key] = f.Recurring
	}
	return recurring
}

func (l *passLog) logFor(id tier.PartitionID) *slog.Logger {
	return l.log.With("topic", id.Topic, "partition", id.Partition)
}

func (l *passLog) recordBroker(partitionsWithout int) {
	switch missing := partitionsWithout > 0; {
	case missing == l.brokerMissing:
	case missing:
		l.log.Warn("no running broker is using the log directory: if the broker is up, check --log-dir against its log.dirs", "partitions", partitionsWithout)
	default:
		l.log.Info("the broker is running")
	}
	l.brokerMissing = partitionsWithout > 0
}

// lastError is the text of the last error's innermost cause, or empty. The rest of
// an error's text names an object or a request, and so differs each time.
type lastError string

func (t *lastError) changed(err error) bool {
	before := *t
	for *t = ""; err != nil; err = errors.Unwrap(err) {
		*t = lastError(err.Error())
	}
	return *t != before
}

// note logs a new error as failed, and the first success after an error as recovered.
func (t *lastError) note(log *slog.Logger, err error, failed, recovered string) {
	switch {
	case !t.changed(err):
	case err != nil:
		log.Error(failed, "error", err)
	default:
		log.Info(recovered)
	}
}

// logChanges returns a function that logs "<what> failed" or "<what> works again",
// but not the same outcome twice in a row.
func logChanges(log *slog.Logger, what string) func(error) {
	var last lastError
	return func(err error) { last.note(log, err, what+" failed", what+" works again") }
}
