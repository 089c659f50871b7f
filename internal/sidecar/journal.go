package sidecar

import (
	"errors"
	"io/fs"
	"log/slog"
	"slices"

	"github.com/tierlog/tierlog/tier"
)

// journal logs what changes from pass to pass, so an idle sidecar is silent.
type journal struct {
	log                *slog.Logger
	unreadable, outage trouble
	failed             map[tier.PartitionID]trouble
	risks              map[tier.PartitionID]string
	deleted            []tier.DeletedReplica
	brokerMissing      bool
	// partitions is the count last logged, or -1.
	partitions int
}

func newJournal(log *slog.Logger) *journal {
	return &journal{log: log, partitions: -1}
}

func (j *journal) record(out outcome) {
	if errors.Is(out.unreadable, fs.ErrNotExist) {
		if j.unreadable.changed(out.unreadable) {
			j.log.Warn("waiting for the log directory", "error", out.unreadable)
		}
	} else {
		j.unreadable.note(j.log, out.unreadable, "a log directory is unreadable or left out", "every log directory is being archived")
	}
	j.outage.note(j.log, out.outage, "the pass failed; backing off", "passes work again")
	if n := len(out.Partitions); n != j.partitions && out.outage == nil && out.unreadable == nil {
		j.partitions = n
		j.log.Info("watching", "partitions", n)
	}

	failed := map[tier.PartitionID]trouble{}
	for _, p := range out.Partitions {
		last := j.failed[p.PartitionID]
		if p.Err == nil && last == "" && p.Extents == 0 && len(p.NewGaps) == 0 && !p.Superseded && p.InDoubt == 0 && p.Waiting == "" && !p.RolledBack {
			continue
		}
		log := j.log.With("topic", p.Topic, "partition", p.Partition)
		// An outage is one line, not one for each partition.
		if out.outage == nil {
			last.note(log, p.Err, "partition failed", "partition works again")
		}
		if last != "" {
			failed[p.PartitionID] = last
		}
		logEvents(log, p)
	}
	if len(out.Partitions) > 0 {
		j.failed = failed
		j.recordRisks(out.Partitions)
		j.recordBroker(out.WithoutBroker())
	}
	if out.outage == nil || len(out.Partitions) > 0 {
		j.recordDeleted(out.DeletedReplicas)
	}
	if out.Extents > 0 {
		j.log.Info("archived", "extents", out.Extents, "bytes", out.Bytes)
	}
}

// recordSalvage leaves failures to the pass that the salvage runs beside.
func (j *journal) recordSalvage(report tier.OffloadReport) {
	if len(report.Partitions) == 0 {
		return
	}
	for _, p := range report.Partitions {
		if p.Extents > 0 || len(p.NewGaps) > 0 || p.Superseded || p.RolledBack {
			logEvents(j.log.With("topic", p.Topic, "partition", p.Partition), p)
		}
	}
	j.recordRisks(report.Partitions)
	j.recordDeleted(report.DeletedReplicas)
}

// recordRisks logs the partitions whose records have come to be at risk, and the
// histories that begin after offsets which retention has taken.
func (j *journal) recordRisks(partitions []tier.PartitionReport) {
	risks := map[tier.PartitionID]string{}
	for _, p := range partitions {
		if p.BeganLate {
			j.log.Error("records were never archived: the partition is newer than the archive, and the broker deleted them before tierlog first saw it",
				"topic", p.Topic, "partition", p.Partition, "start", p.BeganAt)
		} else if p.BeganAt > 0 {
			j.log.Warn("the archive begins above offset 0: the broker deleted the older records before tierlog first saw the partition",
				"topic", p.Topic, "partition", p.Partition, "start", p.BeganAt)
		}
		switch {
		case p.Removed && !p.Deleted:
			risks[p.PartitionID] = "nothing of this partition is archived, because prune --remove-history removed its topic id: --exclude the topic, or archive it under another prefix"
		case p.Diverged:
			risks[p.PartitionID] = "some of this replica's records are not archived, because a later leader's or pruned ones had the same offsets: if it stays so, as after a disk was replaced or restored, archive it under another prefix"
		case p.AtRisk:
			risks[p.PartitionID] = "retention could soon delete records of the active segment, which --max-lag off does not archive: set --max-lag, or raise the topic's retention"
		default:
			continue
		}
		if risks[p.PartitionID] != j.risks[p.PartitionID] {
			j.log.Warn(risks[p.PartitionID], "topic", p.Topic, "partition", p.Partition)
		}
	}
	j.risks = risks
}

func (j *journal) recordBroker(partitionsWithout int) {
	switch missing := partitionsWithout > 0; {
	case missing == j.brokerMissing:
	case missing:
		j.log.Warn("no running broker holds the log directory: if the broker is up, check --log-dir against its log.dirs", "partitions", partitionsWithout)
	default:
		j.log.Info("the broker is running")
	}
	j.brokerMissing = partitionsWithout > 0
}

func (j *journal) recordDeleted(replicas []tier.DeletedReplica) {
	for _, d := range replicas {
		log := j.log.With("topic", d.Topic, "topicId", d.TopicID, "partition", d.Partition, "from", d.From, "to", d.To)
		switch {
		case slices.Contains(j.deleted, d):
		case d.TopicDeleted:
			log.Error("records are lost: the topic was deleted before they were archived")
		default:
			log.Warn("a replica was deleted or cut back before all its records were archived: they are lost, unless another broker has them")
		}
	}
	j.deleted = replicas
}

func logEvents(log *slog.Logger, p tier.PartitionReport) {
	if p.RolledBack {
		log.Error("the archive was rolled back or emptied: uploading again what the broker still has; run tierlog verify")
	}
	if p.Rescued {
		log.Warn("retention deleted records before they were archived, and they were rescued from the broker's disk: raise the topic's retention")
	}
	for _, gap := range p.NewGaps {
		log.Error("gap: offsets were deleted before they were archived; a replica that has them can fill it", "from", gap.From, "to", gap.To)
	}
	if p.Superseded {
		log.Warn("an unclean election, or a restore from a disk snapshot, superseded archived records; they are kept, and tierlog ls lists them")
	}
	if p.InDoubt > 0 {
		log.Warn("transactions are in doubt, because no commit or abort marker was found, and are hidden from read_committed", "transactions", p.InDoubt)
	}
	if p.Extents > 0 {
		log.Debug("partition archived", "records", p.Records, "bytes", p.Bytes, "end", p.End)
	}
	if p.Waiting != "" {
		log.Debug("partition waits", "reason", p.Waiting)
	}
}

// trouble is the last error's innermost cause, or empty. The words around that
// name an object or a request, and differ each time.
type trouble string

func (t *trouble) changed(err error) bool {
	before := *t
	for *t = ""; err != nil; err = errors.Unwrap(err) {
		*t = trouble(err.Error())
	}
	return *t != before
}

// note logs err, or its end, unless it is what was logged last.
func (t *trouble) note(log *slog.Logger, err error, failed, mended string) {
	switch {
	case !t.changed(err):
	case err != nil:
		log.Error(failed, "error", err)
	default:
		log.Info(mended)
	}
}

// LogChanges returns a function that logs the outcomes of what, but not the same
// one twice in a row.
func LogChanges(log *slog.Logger, what string) func(error) {
	var last trouble
	return func(err error) { last.note(log, err, what+" failed", what+" works again") }
}
