package restore

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	retentionMs    = "retention.ms"
	retentionBytes = "retention.bytes"
	cleanupPolicy  = "cleanup.policy"
	minInSync      = "min.insync.replicas"
	unlimited      = "-1"
	// usualReplicas is for a topic whose replication factor was not saved.
	usualReplicas = 3
)

// topicDefaults turns a broker's configs into the cleanup and retention settings
// of a topic that overrides none.
func topicDefaults(broker map[string]string) map[string]string {
	defaults := map[string]string{
		cleanupPolicy: broker["log.cleanup.policy"], retentionBytes: broker["log.retention.bytes"],
		minCompactionLag: broker["log.cleaner.min.compaction.lag.ms"], deleteRetention: broker["log.cleaner.delete.retention.ms"],
	}
	for _, unit := range []struct {
		key    string
		millis int64
	}{{"log.retention.ms", 1}, {"log.retention.minutes", 60_000}, {"log.retention.hours", 3_600_000}} {
		if n, err := strconv.ParseInt(broker[unit.key], 10, 64); err == nil {
			defaults[retentionMs] = strconv.FormatInt(max(n*unit.millis, -1), 10)
			break
		}
	}
	return defaults
}

func (p *Plan) savedConfigs() map[string]string {
	if p.Snapshot == nil {
		return nil
	}
	return p.Snapshot.Configs
}

// whyDropped says why a saved override must not reach the new topic even if the
// cluster accepts it, or is empty.
func whyDropped(key string) string {
	switch {
	case strings.HasSuffix(key, ".replication.throttled.replicas"):
		return "it names the old brokers"
	case strings.HasPrefix(key, "remote."), strings.HasPrefix(key, "local.retention."):
		return "remote storage would move or delete segments during the restore"
	}
	return ""
}

// configs returns the overrides that the topic is made with. Retention is off,
// since it goes by record time and would run before anyone had read a record.
func (p *Plan) configs(replicas int, defaults map[string]string) (configs map[string]string, notes []string) {
	configs, saved := map[string]string{}, p.savedConfigs()
	for _, key := range slices.Sorted(maps.Keys(saved)) {
		if why := whyDropped(key); why != "" {
			notes = append(notes, fmt.Sprintf("%s: %s=%s is left out: %s", p.Name, key, saved[key], why))
		} else {
			configs[key] = saved[key]
		}
	}
	if n, err := strconv.Atoi(saved[minInSync]); err == nil && n > replicas {
		configs[minInSync] = strconv.Itoa(replicas)
		notes = append(notes, fmt.Sprintf("%s: %s is %d, not %d, until restore groups finds enough replicas", p.Name, minInSync, replicas, n))
	}
	if policy, known := p.savedPolicy(); known {
		// The old brokers' default may have been all that made it compacted, or not.
		if policy != defaults[cleanupPolicy] {
			configs[cleanupPolicy] = policy
		}
	} else if p.Compacted {
		notes = append(notes, fmt.Sprintf("%s seems to have been compacted: set its %s yourself", p.Name, cleanupPolicy))
	}
	configs[retentionMs], configs[retentionBytes] = unlimited, unlimited
	return configs, notes
}

// retentionOverride returns what a retention setting is put back to, unless that is the brokers' default.
func (p *Plan) retentionOverride(key string) (string, bool) {
	value, ok := p.OwnRetention[key]
	if !ok {
		value, ok = p.savedConfigs()[key]
	}
	return value, ok
}

// keepOwnRetention notes in the plan the retention overrides of a topic that is reused.
// One that keeps less than a topic made from the snapshot would is replaced.
func (p *Plan) keepOwnRetention(overrides, defaults map[string]string) (notes []string) {
	limit := func(value string) int64 {
		n, err := strconv.ParseInt(value, 10, 64)
		if err != nil || n < 0 {
			return math.MaxInt64
		}
		return n
	}
	p.OwnRetention = map[string]string{}
	for _, key := range []string{retentionMs, retentionBytes} {
		own, ok := overrides[key]
		if !ok {
			continue
		}
		saved := cmp.Or(p.savedConfigs()[key], defaults[key])
		if p.Snapshot != nil && limit(own) < limit(saved) {
			notes = append(notes, fmt.Sprintf("%s exists with %s=%s, and restore groups will make that %s, which keeps more: set it again afterwards if you mean it", p.Name, key, own, saved))
			continue
		}
		p.OwnRetention[key] = own
		if own != saved {
			notes = append(notes, fmt.Sprintf("%s exists with %s=%s, which restore groups will put back in place of %s", p.Name, key, own, saved))
		}
	}
	return notes
}

// finalRetention is the cleanup policy and retention of a topic with the given
// overrides, once those that are unlimited are put back.
func (p *Plan) finalRetention(overrides, defaults map[string]string) map[string]string {
	final := maps.Clone(defaults)
	maps.Copy(final, overrides)
	for _, key := range []string{retentionMs, retentionBytes} {
		if overrides[key] != unlimited {
			continue
		}
		final[key] = defaults[key]
		if value, ok := p.retentionOverride(key); ok {
			final[key] = value
		}
	}
	return final
}

// retentionLoss says how retention would delete restored records, or is empty.
// It errs towards a warning, as a plan knows only whole extents.
func (p *Plan) retentionLoss(retention map[string]string, now time.Time) string {
	if !strings.Contains(retention[cleanupPolicy], "delete") {
		return ""
	}
	limit := func(key string) (int64, bool) {
		n, err := strconv.ParseInt(retention[key], 10, 64)
		return n, err == nil && n >= 0
	}
	for _, part := range p.Partitions {
		if part.From >= part.Until {
			continue
		}
		oldest := part.MinTimestamp
		// Retention deletes from the front, and the first record reaches FromTime.
		if p.Choice.FromTime != nil && !p.Compacted {
			oldest = max(oldest, *p.Choice.FromTime)
		}
		if ms, ok := limit(retentionMs); ok && oldest >= 0 && now.UnixMilli()-oldest > ms {
			return fmt.Sprintf("%s: %s=%d would delete restored records, as partition %d goes back to %s",
				p.Name, retentionMs, ms, part.Partition, formatMillis(oldest))
		}
		if bytes, ok := limit(retentionBytes); ok && part.Bytes > bytes {
			return fmt.Sprintf("%s: %s=%d would delete restored records, as partition %d holds up to %d bytes", p.Name, retentionBytes, bytes, part.Partition, part.Bytes)
		}
	}
	return ""
}
