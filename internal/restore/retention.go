package restore

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/human"
)

func unlimitedRetention() map[string]string {
	return map[string]string{retentionMs: unlimited, retentionBytes: unlimited}
}

// retentionLimit parses retention.ms or retention.bytes. No limit is the greatest value.
func retentionLimit(value string) int64 {
	n, err := strconv.ParseInt(value, 10, 64)
	if err != nil || n < 0 {
		return math.MaxInt64
	}
	return n
}

// retentionOverride returns what a retention setting is put back to, unless that is the brokers' default.
func (p *Plan) retentionOverride(key string) (string, bool) {
	value, ok := p.OwnRetention[key]
	if !ok {
		value, ok = p.saved().Configs[key]
	}
	return value, ok
}

// keepOwnRetention records in the plan the retention overrides of a reused topic,
// except one that keeps less than the saved setting.
func (p *Plan) keepOwnRetention(overrides, defaults map[string]string, w *warnings) {
	p.OwnRetention = map[string]string{}
	for _, key := range []string{retentionMs, retentionBytes} {
		own, ok := overrides[key]
		if !ok {
			continue
		}
		saved := cmp.Or(p.saved().Configs[key], defaults[key])
		if p.Snapshot != nil && retentionLimit(own) < retentionLimit(saved) {
			w.add("%s exists with %s=%s, and restore groups will make that %s, which keeps more: set it again afterwards if you mean it", p.Name, key, own, saved)
			continue
		}
		p.OwnRetention[key] = own
		if own != saved {
			w.add("%s exists with %s=%s, which restore groups will put back in place of %s", p.Name, key, own, saved)
		}
	}
}

// finalRetention is the cleanup policy and retention of a topic with the given
// overrides, once those that are unlimited are put back.
func (p *Plan) finalRetention(overrides, defaults map[string]string) map[string]string {
	final := maps.Clone(defaults)
	maps.Copy(final, overrides)
	for _, key := range []string{retentionMs, retentionBytes} {
		if overrides[key] == unlimited {
			value, _ := p.retentionOverride(key)
			final[key] = cmp.Or(value, defaults[key])
		}
	}
	return final
}

// retentionLoss says how retention would delete restored records, or is empty.
// It may warn needlessly, as a plan knows the sizes and times only of whole extents.
func (p *Plan) retentionLoss(retention map[string]string, now time.Time) string {
	if policy := retention[cleanupPolicy]; !strings.Contains(policy, "delete") && policy != unknownDefault {
		return ""
	}
	for _, key := range []string{retentionMs, retentionBytes} {
		if retention[key] == unknownDefault {
			return fmt.Sprintf("%s: the brokers' default for %s may delete restored records, and cannot be read without DESCRIBE_CONFIGS on the cluster", p.Name, key)
		}
	}
	ms, bytes := retentionLimit(retention[retentionMs]), retentionLimit(retention[retentionBytes])
	for _, part := range p.Partitions {
		oldest := part.MinTimestamp
		// Retention deletes from the start of the log, and the first record is at or after FromTime.
		if p.Choice.FromTime != nil && !p.Compacted {
			oldest = max(oldest, *p.Choice.FromTime)
		}
		switch {
		case part.empty():
		case oldest >= 0 && now.UnixMilli()-oldest > ms:
			return fmt.Sprintf("%s: %s=%d would delete restored records, as partition %d goes back to %s", p.Name, retentionMs, ms, part.Partition, human.Timestamp(oldest))
		case part.Bytes > bytes:
			return fmt.Sprintf("%s: %s=%d would delete restored records, as partition %d holds up to %d bytes", p.Name, retentionBytes, bytes, part.Partition, part.Bytes)
		}
	}
	return ""
}

// putBack returns the changes that undo what MakeTopics overrode. A retention that
// is no longer unlimited was set by the user since then, and is not changed.
func (r *FinishReport) putBack(plan *Plan, live *cluster.Topic, defaults map[string]string, opts GroupOptions, now time.Time) (changes []kadm.AlterConfig) {
	wanted, _ := strconv.Atoi(plan.saved().Configs[minInSync])
	if has, err := strconv.Atoi(live.Configs[minInSync]); err == nil && has < wanted && wanted <= int(live.ReplicationFactor) {
		changes = append(changes, kadm.AlterConfig{Name: minInSync, Value: new(strconv.Itoa(wanted))})
	}

	r.Retention = map[string]string{retentionMs: live.Effective[retentionMs], retentionBytes: live.Effective[retentionBytes]}
	if opts.KeepRetention {
		return changes
	}
	final := plan.finalRetention(live.Configs, defaults)
	if loss := plan.retentionLoss(final, now); loss != "" {
		changed := final[retentionMs] != r.Retention[retentionMs] || final[retentionBytes] != r.Retention[retentionBytes]
		r.RetentionHeld = changed && !opts.ApplyRetention
		if r.RetentionHeld {
			r.Warnings.add("%s, so retention stays unlimited until you give --apply-retention", loss)
			return changes
		}
		r.Warnings.add("%s", loss)
	}
	for _, key := range []string{retentionMs, retentionBytes} {
		if live.Configs[key] != unlimited {
			continue
		}
		r.Retention[key] = final[key]
		if value, ok := plan.retentionOverride(key); ok {
			changes = append(changes, kadm.AlterConfig{Name: key, Value: &value})
			continue
		}
		changes = append(changes, kadm.AlterConfig{Op: kadm.DeleteConfig, Name: key})
		if was := plan.saved().Effective[key]; was != "" && was != final[key] {
			r.Warnings.add("%s follows the brokers' default for %s, which was %s and is %s here", plan.Name, key, was, final[key])
		}
	}
	return changes
}
