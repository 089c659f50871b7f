package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/verdict"
)

// retentionReport answers --check-retention.
type retentionReport struct {
	Seconds  float64           `json:"seconds"`
	Safe     bool              `json:"safe"`
	Answer   verdict.Answer    `json:"answer"`
	Reasons  []retentionReason `json:"reasons"`
	Evidence verdict.Evidence  `json:"evidence"`
	// Notes say what the answer does not cover.
	Notes []string `json:"notes"`
}

// retentionReason is one thing that stands in the way.
type retentionReason struct {
	// Kind is never-archived, gap, diverged, lag, group or unchecked.
	Kind string `json:"kind"`
	// Partition is a name such as orders-0.
	Partition string `json:"partition,omitempty"`
	Group     string `json:"group,omitempty"`
	Message   string `json:"message"`
}

func newRetentionReason(r verdict.Reason) retentionReason {
	kind, message := describeReason(r)
	if r.Partition == nil {
		return retentionReason{Kind: kind, Message: "not all could be checked: " + message}
	}
	name := r.Partition.ID.String()
	return retentionReason{Kind: kind, Partition: name, Group: r.Group.Name, Message: name + " " + message}
}

// describeReason returns a message that follows the partition's name, if there is one.
func describeReason(r verdict.Reason) (kind, message string) {
	p, group := r.Partition, r.Group
	switch r.Cause {
	case verdict.NeverArchived:
		return "never-archived", "was never archived: run the sidecar or offload beside one of its replicas"
	case verdict.Gap:
		return "gap", fmt.Sprintf("has a gap: offsets %s were deleted before they were archived", human.Gaps(p.Gaps))
	case verdict.Diverged:
		return "diverged", fmt.Sprintf("differs from its archive from offset %d on, as after an unclean election: offload from its leader", *p.DivergedAt)
	case verdict.LagTooOld:
		return "lag", fmt.Sprintf("lags too much: its oldest unarchived record is %s old, more than half of %s; check its sidecar and --max-lag", formatAge(r.Age), formatAge(r.Retention))
	case verdict.LagTooLarge:
		return "lag", fmt.Sprintf("lags too much: about %s is not archived, more than half of its retention.bytes of %s; check its sidecar", human.Size(p.LagBytes), human.Size(p.RetentionBytes))
	case verdict.LagAgeUnknown:
		return "lag", fmt.Sprintf("lags by %s of unknown age, since the first has no timestamp", human.Count(p.LagOffsets, "offset"))
	case verdict.GroupBehind:
		return "group", fmt.Sprintf("would drop records that group %q has not read: its next, at offset %d, is %s old; let it catch up, or delete it", group.Name, group.Offset, formatAge(r.Age))
	case verdict.GroupAgeUnknown:
		return "group", fmt.Sprintf("may drop records that group %q has not read: its next, at offset %d, has no timestamp", group.Name, group.Offset)
	case verdict.GroupWithoutOffset:
		return "unchecked", fmt.Sprintf("may drop records that group %q has not read: the group reads the topic but has no offset here, and the first record is %s old; give it an offset, or delete it", group.Name, formatAge(r.Age))
	case verdict.BeforeArchive:
		return "unchecked", fmt.Sprintf("has offsets %s in the cluster that are not in the archive and were not pruned from it: they may be in Kafka's own tiered storage, or on a replica that was not archived first", human.Offsets(p.BeforeArchive.From, p.BeforeArchive.To))
	case verdict.NoTopicID:
		return "unchecked", "has no topic id, so its archive may be of an earlier topic with that name"
	case verdict.NothingChecked:
		return "unchecked", "the cluster shows no such topic to this user"
	}
	if p == nil {
		return "unchecked", r.Err.Error()
	}
	return "unchecked", "could not be checked: " + r.Err.Error()
}

// retentionNotes name what an operator could wrongly take the answer to cover.
func retentionNotes(partitions []verdict.Partition, leftOut []string) []string {
	var pruned, sizeLimited []string
	for _, p := range partitions {
		if p.Pruned != nil {
			pruned = append(pruned, fmt.Sprintf("%s (%s)", p.ID, human.Offsets(p.Pruned.From, p.Pruned.To)))
		}
		if p.Err == nil && p.RetentionBytes >= 0 {
			sizeLimited = append(sizeLimited, p.ID.Topic)
		}
	}
	var notes []string
	if len(leftOut) > 0 {
		notes = append(notes, "not checked, because --topic, --topics, --exclude or the lack of --include-internal leaves them out: "+human.SomeOf(leftOut))
	}
	if len(pruned) > 0 {
		notes = append(notes, "pruned from the archive on purpose, so retention will delete the last copy: "+human.SomeOf(pruned))
	}
	if len(sizeLimited) > 0 {
		notes = append(notes, "retention.bytes may delete sooner than this time in "+human.SomeOf(slices.Compact(sizeLimited)))
	}
	return append(notes, "the archive's records were not read: tierlog verify --deep does that")
}

func (r *retentionReport) text(retention time.Duration) string {
	var out strings.Builder
	switch r.Answer {
	case verdict.Safe:
		fmt.Fprintf(&out, "Yes, it is safe to cut retention to %s for the cluster's topics above: each partition is archived without a gap,\n"+
			"none lags by more than %s, and no consumer group would fall off the log.\n", formatAge(retention), formatAge(retention/2))
	case verdict.Unchecked:
		fmt.Fprintf(&out, "No, it is not safe to cut retention to %s while this is unchecked:\n", formatAge(retention))
	default:
		fmt.Fprintf(&out, "No, it is not safe to cut retention to %s:\n", formatAge(retention))
	}
	for _, reason := range r.Reasons {
		fmt.Fprintf(&out, "- %s.\n", reason.Message)
	}

	e := r.Evidence
	age := func(seconds float64) string { return formatAge(secondsToDuration(seconds).Round(time.Second)) }
	fmt.Fprintln(&out, "\nEvidence:")
	fmt.Fprintf(&out, "- %d of %s in %s: archived under the present topic id, from the log start, with no gap, in agreement with the leader.\n",
		e.Covered, human.Count(e.Partitions, "partition"), human.Count(e.Topics, "topic"))
	fmt.Fprintf(&out, "- The greatest lag seen is %s.\n", age(e.LagSeconds))
	fmt.Fprintf(&out, "- %s seen on these topics, at most %s behind.\n", human.Count(e.Groups, "group"), age(e.GroupSeconds))
	fmt.Fprintln(&out, "\nNotes:")
	for _, note := range r.Notes {
		fmt.Fprintf(&out, "- %s.\n", note)
	}
	return out.String()
}
