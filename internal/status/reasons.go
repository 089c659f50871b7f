package status

import (
	"fmt"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/internal/human"
)

// Reason is one reason why retention cannot be cut.
type Reason struct {
	// Kind is never-archived, gap, diverged, lag, group or unchecked.
	Kind string `json:"kind"`
	// Partition is a name such as orders-0.
	Partition string `json:"partition,omitempty"`
	Group     string `json:"group,omitempty"`
	Message   string `json:"message"`
	// answer is Unsafe if the reason is a known risk, and not just something unknown.
	answer string
}

func (p livePartition) reason(answer, kind, format string, args ...any) Reason {
	return Reason{Kind: kind, Partition: p.String(), Message: p.String() + " " + fmt.Sprintf(format, args...), answer: answer}
}

// checkCoverage checks that the archive has the cluster's records, up to the archive's end.
func (p livePartition) checkCoverage() (reasons []Reason) {
	if gaps := p.Gaps(); len(gaps) > 0 {
		reasons = append(reasons, p.reason(Unsafe, "gap", "has a gap: offsets %s were deleted before they were archived, or lost from the archive", human.Ranges(gaps)))
	}
	if p.DivergedAt != nil {
		reasons = append(reasons, p.reason(Unsafe, "diverged", "differs from its archive from offset %d on, as after an unclean election: offload from its leader", *p.DivergedAt))
	}
	if before := p.BeforeArchive; before != nil {
		reasons = append(reasons, p.reason(Unchecked, Unchecked, "has offsets %s in the cluster that are not in the archive and were not pruned from it: "+
			"they may be in Kafka's own tiered storage, or on a different replica from the one that was archived first", human.Offsets(before.From, before.To)))
	}
	switch {
	case p.err != nil:
		reasons = append(reasons, p.reason(Unchecked, Unchecked, "could not be checked: %s", p.err))
	case p.Archived == nil:
		reasons = append(reasons, p.reason(Unsafe, "never-archived", "was never archived: run the sidecar or offload on a broker that has a replica"))
	case p.Archived.Extents == 0 && p.Lag.Offsets > 0:
		reasons = append(reasons, p.reason(Unsafe, "never-archived", "has records, but none is archived: wait for the sidecar's --max-lag, or run offload --max-lag 0s"))
	case p.TopicID == logdir.NoTopicID:
		reasons = append(reasons, p.reason(Unchecked, Unchecked, "has no topic id, so its archive may be of an earlier topic with that name"))
	}
	return reasons
}

// checkLag allows half of each limit, and leaves the other half as the margin for an outage.
func (p livePartition) checkLag(retention time.Duration) []Reason {
	if p.err != nil || p.Archived == nil || p.Lag.Offsets == 0 {
		return nil
	}
	if p.limits.Time >= 0 {
		retention = min(retention, p.limits.Time)
	}
	switch {
	case p.lagAge != nil && *p.lagAge > retention/2:
		return []Reason{p.reason(Unsafe, "lag", "lags too much: its oldest unarchived record is %s old, more than half of %s; check its sidecar and --max-lag", human.Age(*p.lagAge), human.Age(retention))}
	case p.limits.Bytes >= 0 && p.lagBytes > p.limits.Bytes/2:
		return []Reason{p.reason(Unsafe, "lag", "lags too much: about %s is not archived, more than half of its retention.bytes of %s; check its sidecar", human.Size(p.lagBytes), human.Size(p.limits.Bytes))}
	case p.lagAge == nil:
		return []Reason{p.reason(Unchecked, "lag", "lags by %s of unknown age, since the first record has no timestamp", human.Count(p.Lag.Offsets, "offset"))}
	}
	return nil
}

func (p livePartition) checkGroups(retention time.Duration, now time.Time) (reasons []Reason) {
	for _, g := range p.groups {
		var r Reason
		switch age := g.age(now); {
		case g.caughtUp, g.timestamp >= 0 && age <= retention:
			continue
		case g.timestamp < 0:
			r = p.reason(Unchecked, "group", "may drop records that group %q has not read: its next record, at offset %d, has no timestamp", g.name, g.offset)
		case g.hasOffset:
			r = p.reason(Unsafe, "group", "would drop records that group %q has not read: its next record, at offset %d, is %s old; let the group catch up, or delete it", g.name, g.offset, human.Age(age))
		default:
			r = p.reason(Unchecked, Unchecked, "may drop records that group %q has not read: the group reads the topic but has no offset here, and the first record is %s old; give it an offset, or delete it", g.name, human.Age(age))
		}
		r.Group = g.name
		reasons = append(reasons, r)
	}
	return reasons
}
