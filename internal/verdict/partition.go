package verdict

import (
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
)

// checkCoverage asks whether the archive has the cluster's records, up to its end.
func (p *Partition) checkCoverage() (reasons []Reason) {
	if len(p.Gaps) > 0 {
		reasons = append(reasons, Reason{Cause: Gap})
	}
	if p.DivergedAt != nil {
		reasons = append(reasons, Reason{Cause: Diverged})
	}
	if p.BeforeArchive != nil {
		reasons = append(reasons, Reason{Cause: BeforeArchive})
	}
	switch {
	case p.Err != nil:
		reasons = append(reasons, Reason{Cause: Unreadable, Err: p.Err})
	case !p.Archived:
		reasons = append(reasons, Reason{Cause: NeverArchived})
	case p.ID.TopicID == logdir.NoTopicID:
		reasons = append(reasons, Reason{Cause: NoTopicID})
	}
	return reasons
}

// checkLag leaves half of each limit as the margin for an outage.
func (p *Partition) checkLag(retention time.Duration) []Reason {
	if p.Err != nil || !p.Archived || p.LagOffsets == 0 {
		return nil
	}
	if p.Retention >= 0 {
		retention = min(retention, p.Retention)
	}
	switch {
	case p.LagAge != nil && *p.LagAge > retention/2:
		return []Reason{{Cause: LagTooOld, Age: *p.LagAge, Retention: retention}}
	case p.RetentionBytes >= 0 && p.LagBytes > p.RetentionBytes/2:
		return []Reason{{Cause: LagTooLarge}}
	case p.LagAge == nil:
		return []Reason{{Cause: LagAgeUnknown}}
	}
	return nil
}

func (p *Partition) checkGroups(retention time.Duration, now time.Time) (reasons []Reason) {
	for _, group := range p.Groups {
		reason := Reason{Group: group, Age: group.age(now), Retention: retention}
		switch {
		case group.CaughtUp:
			continue
		case group.Timestamp < 0:
			reason.Cause = GroupAgeUnknown
		case reason.Age <= retention:
			continue
		case group.HasOffset:
			reason.Cause = GroupBehind
		default:
			reason.Cause = GroupWithoutOffset
		}
		reasons = append(reasons, reason)
	}
	return reasons
}

// age is that of the group's next record, or 0 if it has none or no timestamp.
func (g Group) age(now time.Time) time.Duration {
	if g.CaughtUp || g.Timestamp < 0 {
		return 0
	}
	return now.Sub(time.UnixMilli(g.Timestamp))
}

func gatherEvidence(partitions []Partition, now time.Time) Evidence {
	evidence := Evidence{Partitions: len(partitions)}
	topics, groups := map[string]bool{}, map[string]bool{}
	for _, p := range partitions {
		topics[p.ID.Topic] = true
		if len(p.checkCoverage()) == 0 {
			evidence.Covered++
		}
		if p.LagAge != nil {
			evidence.LagSeconds = max(evidence.LagSeconds, p.LagAge.Seconds())
		}
		for _, group := range p.Groups {
			groups[group.Name] = true
			evidence.GroupSeconds = max(evidence.GroupSeconds, group.age(now).Seconds())
		}
	}
	evidence.Topics, evidence.Groups = len(topics), len(groups)
	return evidence
}
