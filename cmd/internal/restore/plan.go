// Package restore turns an archive back into log directories that an unmodified
// broker starts on, at the original offsets.
//
// A Plan fixes what a topic will hold. It is made once, and then gives the same
// batches to every replica, however the archive moves on.
package restore

import (
	"fmt"
	"slices"
	"time"

	"github.com/tierlog/tierlog/tier"
)

// Choice says which part of a topic's archive to restore. The zero value is all
// of its current history.
type Choice struct {
	// FromTime and UntilTime are in Unix milliseconds. A restore begins at the
	// first record that reaches FromTime, and ends before the batch that holds the
	// first to reach UntilTime. A transaction's marker is not a record here. FromTime
	// leaves a compacted topic whole.
	FromTime  *int64 `json:"fromTime,omitempty"`
	UntilTime *int64 `json:"untilTime,omitempty"`
	// FromOffset and UntilOffset do the same by offset, in every partition.
	FromOffset  *int64 `json:"fromOffset,omitempty"`
	UntilOffset *int64 `json:"untilOffset,omitempty"`
	// TopicID chooses among a name's histories.
	TopicID string `json:"topicId,omitempty"`
	// Superseded chooses that superseded history, in the partitions that have it.
	Superseded int `json:"superseded,omitempty"`
	// As is the restored topic's name, if not the original's.
	As        string `json:"as,omitempty"`
	AllowGaps bool   `json:"allowGaps,omitempty"`
	// ResumeBeyond, if set, gives new records offsets this far past the highest
	// that the lost topic is known to have used.
	ResumeBeyond *int64 `json:"resumeBeyond,omitempty"`
}

// Plan is the restore point of one topic.
type Plan struct {
	// Topic and TopicID are the archived history's. Name is the restored topic's.
	Topic   string    `json:"topic"`
	TopicID string    `json:"topicId"`
	Name    string    `json:"name"`
	Made    time.Time `json:"made"`
	Choice  Choice    `json:"choice"`
	// Snapshot has the saved configs and group offsets, or is nil. With UntilTime
	// it is the one in force then, if there is one so old.
	Snapshot  *tier.Snapshot `json:"snapshot"`
	Compacted bool           `json:"compacted"`
	// ReplicationFactor is what the topic is to have in the end, or 0 for the saved one.
	ReplicationFactor int `json:"replicationFactor,omitempty"`
	// OwnRetention has the retention overrides of a reused topic that it gets back at the end.
	OwnRetention map[string]string `json:"ownRetention,omitempty"`
	// Histories describes all of the name's histories, if it has several.
	Histories []HistorySummary `json:"histories,omitempty"`
	// Partitions has an entry for each of the topic's partitions, in order.
	Partitions []PartitionPlan `json:"partitions"`
	// Growth is not stored. Each later run sets it, if the history has grown.
	Growth *Growth `json:"growth,omitempty"`
}

// PartitionPlan is the restore point of one partition.
type PartitionPlan struct {
	Partition int32 `json:"partition"`
	// Archived is false for a partition of which the archive knows nothing.
	Archived bool `json:"archived"`
	// Superseded is the history to read, or 0 for the one that was current while
	// the latest superseded history was Elections.
	Superseded int `json:"superseded,omitempty"`
	Elections  int `json:"elections,omitempty"`

	// [From, Until) are the offsets to restore. From may lie inside a batch.
	From  int64 `json:"from"`
	Until int64 `json:"until"`
	// End, at least Until, is the least offset that a new record may get. The
	// markers that abort open transactions may take the log past it.
	End int64 `json:"end"`
	// ArchiveStart and ArchiveEnd bound the archived history. UsedUpTo, at least the
	// latter, is how far the lost topic is known to have got; it may have got further.
	ArchiveStart int64 `json:"archiveStart"`
	ArchiveEnd   int64 `json:"archiveEnd"`
	UsedUpTo     int64 `json:"usedUpTo"`

	// Gaps stay empty, even if they are filled later.
	Gaps []tier.Gap `json:"gaps,omitempty"`
	// InDoubt are left out: they have no marker to settle them.
	InDoubt []Doubt `json:"inDoubt,omitempty"`
	// Cut is set if UntilTime leaves out records that are older than it.
	Cut *Cut `json:"cut,omitempty"`
	// OnlyCopies is set if objects that no manifest names may hold chosen records.
	OnlyCopies *OnlyCopies `json:"onlyCopies,omitempty"`

	// Bytes, the timestamps and Cleaned describe the extents that are read, whole.
	// A timestamp is record.NoTimestamp if there is none.
	Bytes        int64 `json:"bytes"`
	MinTimestamp int64 `json:"minTimestamp"`
	MaxTimestamp int64 `json:"maxTimestamp"`
	Cleaned      bool  `json:"cleaned,omitempty"`
}

// Doubt is a transaction in doubt. First and Last are both inclusive.
type Doubt struct {
	ProducerID int64 `json:"producerId"`
	First      int64 `json:"first"`
	Last       int64 `json:"last"`
}

// reachesPastArchive reports whether the choice asks for records beyond the archive's bounds.
func (p *Plan) reachesPastArchive(part PartitionPlan) bool {
	c := p.Choice
	outside := func(offset *int64) bool {
		return offset != nil && (*offset < part.ArchiveStart || *offset > part.ArchiveEnd)
	}
	if outside(c.FromOffset) || outside(c.UntilOffset) {
		return true
	}
	return part.ArchiveStart > 0 && part.From == part.ArchiveStart &&
		(c.FromTime != nil && !p.Compacted && *c.FromTime < part.MinTimestamp || c.UntilTime != nil && part.Until == part.From)
}

// LeavesOut reports whether the bucket may hold chosen records that the plan does
// not restore, as no manifest named them, or as they were archived later.
func (p *Plan) LeavesOut() bool {
	return p.Growth != nil && (p.Growth.Chosen > 0 || p.Growth.Unchecked != "") ||
		slices.ContainsFunc(p.Partitions, func(part PartitionPlan) bool { return part.OnlyCopies != nil })
}

// Warnings says, a line each, how the restored topics will fall short of the originals.
func Warnings(plans ...*Plan) []string {
	lines := unsavedWarning(plans)
	for _, p := range plans {
		lines = append(lines, p.shortfalls()...)
	}
	return lines
}

// unsavedWarning is one line for all the plans that have no snapshot, or none.
func unsavedWarning(plans []*Plan) []string {
	var names []string
	for _, p := range plans {
		if p.Snapshot == nil {
			names = append(names, p.Topic)
		}
	}
	if len(names) == 0 {
		return nil
	}
	subject := names[0]
	if len(names) > 1 {
		subject = fmt.Sprintf("%d of the %d topics, such as %s", len(names), len(plans), names[0])
	}
	return []string{subject + ": no configs or group offsets were saved, as that takes --bootstrap-server when archiving; nor was the number of partitions, so any above the highest archived one are missing"}
}

// shortfalls are the warnings that are particular to this topic.
func (p *Plan) shortfalls() []string {
	lines := slices.Concat(p.historyWarnings(), p.omissions())
	warn := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	if until := p.Choice.UntilTime; until != nil && p.Snapshot != nil && p.Snapshot.Time.UnixMilli() > *until {
		warn("%s: no snapshot is as old as --until-time, so its groups get later offsets, and may skip restored records", p.Topic)
	}
	switch {
	case p.Compacted && p.Choice.FromTime != nil:
		warn("%s is compacted, so --from-time leaves it whole", p.Topic)
	case p.Compacted && p.Choice.FromOffset != nil:
		warn("%s is compacted, and loses every key last written before --from-offset", p.Topic)
	case p.Snapshot == nil && p.Choice.FromTime != nil:
		warn("%s: if it was compacted, --from-time loses every key last written before then", p.Topic)
	}
	for _, part := range p.Partitions {
		name := fmt.Sprintf("%s-%d", p.Topic, part.Partition)
		if part.Archived && p.reachesPastArchive(part) {
			warn("%s: the choice reaches past the archive, which begins at offset %d and ends before %d", name, part.ArchiveStart, part.ArchiveEnd)
		}
		if part.End-part.Until > maxBridgedOffsets {
			warn("%s: --resume-beyond leaves a hole of over 2^41 offsets, which consume --log-dir and an offload will call a gap", name)
		}
		if n := len(part.InDoubt); n > 0 {
			warn("%s: transactions in doubt are left out: %d", name, n)
		}
		if part.Cleaned {
			warn("%s: the cleaner reached some records before they were archived, so a tombstone may be missing and a deleted key may return", name)
		}
	}
	return lines
}

// omissions are the warnings that every step repeats: what will be missing at the end.
func (p *Plan) omissions() []string {
	lines := slices.Concat(p.cutWarnings(), p.gapWarnings(), p.onlyCopyWarnings(), p.growthWarnings())
	if p.Snapshot != nil && p.Snapshot.GroupsIncomplete {
		lines = append(lines, fmt.Sprintf("%s: not every group could be read for its snapshot of %s, so some may get older offsets or none: check them before you start their consumers",
			p.Topic, p.Snapshot.Time.Format(time.RFC3339)))
	}
	return lines
}

// gapWarnings name the partitions and offsets that were never archived.
func (p *Plan) gapWarnings() []string {
	var lines []string
	for _, part := range p.Partitions {
		if !part.Archived {
			lines = append(lines, fmt.Sprintf("%s-%d was never archived, and will be empty", p.Topic, part.Partition))
		}
		for _, gap := range part.Gaps {
			lines = append(lines, fmt.Sprintf("%s-%d: offsets %d to %d were never archived, and will be missing", p.Topic, part.Partition, gap.From, gap.To-1))
		}
	}
	return lines
}
