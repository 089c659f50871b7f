// Package verdict decides whether Kafka's retention can be cut without losing a
// record. It does no I/O. What could not be checked is never safe.
package verdict

import (
	"slices"
	"time"

	"github.com/tierlog/tierlog/tier"
)

// Answer is the verdict in one word.
type Answer string

// The answers. Unsafe wins over Unchecked.
const (
	Safe      Answer = "safe"
	Unsafe    Answer = "unsafe"
	Unchecked Answer = "unchecked"
)

// Cause is what stands in the way.
type Cause int

// These causes make the answer Unsafe.
const (
	// NeverArchived: the archive lacks the partition under the topic's present id.
	NeverArchived Cause = iota
	// Gap: offsets were deleted before they were archived.
	Gap
	// Diverged: the archive's newest records are not the cluster's.
	Diverged
	// LagTooOld: the first unarchived record is older than half of Reason.Retention.
	LagTooOld
	// LagTooLarge: the unarchived bytes are more than half of retention.bytes.
	LagTooLarge
	// GroupBehind: a group's next record is older than the retention.
	GroupBehind
)

// These causes make the answer Unchecked.
const (
	// Unreadable: Reason.Err says what could not be found out.
	Unreadable Cause = iota + GroupBehind + 1
	// NothingChecked: there was no partition.
	NothingChecked
	// NoTopicID: the archive may be of an earlier topic with the same name.
	NoTopicID
	// BeforeArchive: the cluster has older offsets than the archive, which no prune explains.
	BeforeArchive
	// LagAgeUnknown: the first unarchived record has no timestamp.
	LagAgeUnknown
	// GroupAgeUnknown: a group's next record has no timestamp.
	GroupAgeUnknown
	// GroupWithoutOffset: a group reads the topic, but has no offset in a partition
	// whose first record is older than the retention.
	GroupWithoutOffset
)

// Partition is what is known of a partition that the cluster has.
type Partition struct {
	ID tier.PartitionID
	// Err says why the other fields are incomplete.
	Err error
	// Archived says that the archive has the partition under the topic's present id.
	Archived bool
	Gaps     []tier.Gap
	// BeforeArchive and Pruned are as BelowArchive returns them.
	BeforeArchive, Pruned *tier.Gap
	// DivergedAt is nil if the leader's log continues the archive.
	DivergedAt *int64
	// LagOffsets and LagBytes are what the cluster has past the archive's end.
	LagOffsets, LagBytes int64
	// LagAge is the age of the first such record, or nil if that is not known.
	// Kafka deletes from the front, so later records cannot go before that one.
	LagAge *time.Duration
	// Retention and RetentionBytes are the topic's present limits, or negative for none.
	Retention      time.Duration
	RetentionBytes int64
	Groups         []Group
}

// Group is where a consumer group or share group stands in a partition.
type Group struct {
	Name string
	// Offset is the next to read. Without HasOffset it is the log start.
	Offset    int64
	HasOffset bool
	// CaughtUp says that no record is left to read.
	CaughtUp bool
	// Timestamp is that of the next record, in Unix milliseconds, or negative for none.
	Timestamp int64
}

// Reason is one thing that stands in the way, with the fields that its Cause needs.
type Reason struct {
	Cause Cause
	// Partition is nil for a reason that concerns the whole check.
	Partition *Partition
	Group     Group
	// Age is that of the record that is too old for Retention.
	Age, Retention time.Duration
	Err            error
}

// Evidence counts what a verdict rests on.
type Evidence struct {
	// Topics and Partitions were looked at.
	Topics     int `json:"topics"`
	Partitions int `json:"partitions"`
	// Covered are the partitions whose archive is of the same topic id, reaches
	// back to the log start, has no gap and agrees with the leader.
	Covered int `json:"covered"`
	// LagSeconds is the greatest known age of a first unarchived record.
	LagSeconds float64 `json:"lagSeconds"`
	// Groups are the groups that read these topics.
	Groups int `json:"groups"`
	// GroupSeconds is the greatest known age of a group's next record.
	GroupSeconds float64 `json:"groupSeconds"`
}

// Verdict is an answer, and why.
type Verdict struct {
	Answer   Answer
	Reasons  []Reason
	Evidence Evidence
}

// BelowArchive divides the offsets from the cluster's log start to the archive's
// start into those that were pruned on purpose and the rest. Either may be nil.
func BelowArchive(logStart, prunedBelow, archiveStart int64) (pruned, unexplained *tier.Gap) {
	between := func(from, to int64) *tier.Gap {
		if from >= to {
			return nil
		}
		return &tier.Gap{From: from, To: to}
	}
	return between(logStart, prunedBelow), between(max(logStart, prunedBelow), archiveStart)
}

// Decide says whether retention.ms can be cut to retention for these partitions.
// listingErrs say why topics or groups may be missing from them.
func Decide(partitions []Partition, listingErrs []error, retention time.Duration, now time.Time) Verdict {
	var v Verdict
	for _, err := range listingErrs {
		v.Reasons = append(v.Reasons, Reason{Cause: Unreadable, Err: err})
	}
	if len(partitions) == 0 {
		v.Reasons = append(v.Reasons, Reason{Cause: NothingChecked})
	}
	for i := range partitions {
		p := &partitions[i]
		for _, reason := range slices.Concat(p.checkCoverage(), p.checkLag(retention), p.checkGroups(retention, now)) {
			reason.Partition = p
			v.Reasons = append(v.Reasons, reason)
		}
	}
	v.Evidence = gatherEvidence(partitions, now)
	switch {
	case len(v.Reasons) == 0:
		v.Answer = Safe
	case slices.ContainsFunc(v.Reasons, func(r Reason) bool { return r.Cause < Unreadable }):
		v.Answer = Unsafe
	default:
		v.Answer = Unchecked
	}
	return v
}
