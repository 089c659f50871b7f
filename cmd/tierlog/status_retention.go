package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tierlog/tierlog/cmd/internal/cluster"
)

// groupPosition is the next record that a consumer group will read.
type groupPosition struct {
	group             string
	offset, timestamp int64
}

// retentionVerdict answers --check-retention.
type retentionVerdict struct {
	Seconds float64           `json:"seconds"`
	Safe    bool              `json:"safe"`
	Reasons []retentionReason `json:"reasons"`
}

// retentionReason is one thing that stands in the way.
type retentionReason struct {
	// Kind is never-archived, gap, lag, group or unchecked.
	Kind string `json:"kind"`
	// Partition is a name such as orders-0.
	Partition string `json:"partition,omitempty"`
	Group     string `json:"group,omitempty"`
	Message   string `json:"message"`
}

func (p *partitionStatus) findGroups(ctx context.Context, client *cluster.Client) error {
	if p.live.Err != nil {
		return p.live.Err
	}
	if p.live.Effective["cleanup.policy"] == "compact" { // retention deletes nothing there
		return nil
	}
	for _, group := range slices.Sorted(maps.Keys(p.live.Groups)) {
		committed, ok := p.live.Groups[group][p.Partition]
		if !ok {
			continue
		}
		// A group that has read every record may still stand before a transaction's marker.
		offset := max(committed.Offset, p.live.StartOffsets[p.Partition])
		timestamp, found, err := client.FirstRecord(ctx, p.live, p.Partition, offset, false)
		if err != nil {
			return fmt.Errorf("group %q: %w", group, err)
		}
		if found {
			p.groups = append(p.groups, groupPosition{group, offset, timestamp})
		}
	}
	return nil
}

// judgeRetention weighs the partitions that the cluster has now. What could not
// be checked counts against.
func judgeRetention(partitions []*partitionStatus, unreadable []error, retention time.Duration, now time.Time) *retentionVerdict {
	reasons := []retentionReason{}
	for _, err := range unreadable {
		reasons = append(reasons, retentionReason{Kind: "unchecked", Message: "not all could be checked: " + err.Error()})
	}
	for _, p := range partitions {
		if p.live == nil {
			continue
		}
		add := func(kind, group, format string, args ...any) {
			reasons = append(reasons, retentionReason{kind, p.String(), group, p.String() + " " + fmt.Sprintf(format, args...)})
		}
		if p.hasGap() {
			add("gap", "", "has a gap: offsets %s were deleted before they were archived", formatGaps(p.gaps()))
		}
		switch {
		case p.err != nil:
			add("unchecked", "", "could not be checked: %s", p.err)
		case p.Archived == nil:
			add("never-archived", "", "was never archived: run the sidecar or offload beside one of its replicas")
		case p.Lag.Seconds == nil:
			add("lag", "", "lags by %s of unknown age, since the first has no timestamp", formatCount(p.Lag.Offsets, "offset"))
		case p.Lag.age() > retention/2:
			add("lag", "", "lags too much: its oldest unarchived record is %s old, more than half of %s; check its sidecar and --max-lag", formatAge(p.Lag.age()), formatAge(retention))
		}
		for _, g := range p.groups {
			if g.timestamp < 0 {
				add("group", g.group, "may drop records that group %q has not read: its next, at offset %d, has no timestamp to judge by", g.group, g.offset)
			} else if age := now.Sub(time.UnixMilli(g.timestamp)); age > retention {
				add("group", g.group, "would drop records that group %q has not read: its next, at offset %d, is %s old; let it catch up, or delete it", g.group, g.offset, formatAge(age))
			}
		}
	}
	return &retentionVerdict{Seconds: retention.Seconds(), Safe: len(reasons) == 0, Reasons: reasons}
}

func (v *retentionVerdict) words(retention time.Duration) string {
	if v.Safe {
		return fmt.Sprintf("Yes, it is safe to cut retention to %s for the cluster's topics above: each partition is archived without a gap,\n"+
			"none lags by more than %s, and no consumer group would fall off the log.\n", formatAge(retention), formatAge(retention/2))
	}
	var out strings.Builder
	fmt.Fprintf(&out, "No, it is not safe to cut retention to %s:\n", formatAge(retention))
	for _, reason := range v.Reasons {
		fmt.Fprintf(&out, "- %s.\n", reason.Message)
	}
	return out.String()
}
