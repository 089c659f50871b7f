package restore

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// These say for how long the cleaner keeps an overwritten record, and a tombstone.
const (
	minCompactionLag = "min.compaction.lag.ms"
	deleteRetention  = "delete.retention.ms"
)

func compacts(policy string) bool { return strings.Contains(policy, "compact") }

// savedPolicy returns the cleanup policy that the original topic had, if that is known.
func (p *Plan) savedPolicy() (policy string, known bool) {
	policy, known = p.saved().Effective[cleanupPolicy]
	if !known {
		policy, known = p.saved().Configs[cleanupPolicy]
	}
	return policy, known
}

// checkCompaction refuses a topic that somebody has made compacted, when nothing
// shows that the original was. Either policy could then be the one that loses records.
func (p *Plan) checkCompaction(overrides map[string]string) error {
	if _, known := p.savedPolicy(); known || p.Compacted || !compacts(overrides[cleanupPolicy]) {
		return nil
	}
	return topicErrorf("topic %q exists with %s=%s, which would delete restored records, and no saved settings show that it was compacted: delete it or set %[2]s=delete, and compact it after the restore if you mean to",
		p.Name, cleanupPolicy, overrides[cleanupPolicy])
}

// cleanupChanges returns the settings that a topic with the given overrides needs,
// so that it deletes no record that the original topic would have kept. Retention is
// not among them, as it is switched off in any case.
func (p *Plan) cleanupChanges(overrides, defaults map[string]string, w *warnings) map[string]string {
	changes := map[string]string{}
	value := func(overrides map[string]string, key string) string {
		if value, ok := overrides[key]; ok {
			return value
		}
		return defaults[key]
	}
	change := func(key, to, why string) {
		changes[key] = to
		w.add("%s: %s is set to %q in place of %q, %s", p.Name, key, to, value(overrides, key), why)
	}
	policy, known := p.savedPolicy()
	switch current := value(overrides, cleanupPolicy); {
	case known && policy != current:
		change(cleanupPolicy, policy, "which is the saved policy: any other could delete restored records")
	case !known && !p.Compacted && (compacts(current) || current == unknownDefault):
		change(cleanupPolicy, "delete", "since no saved settings show that the topic was compacted; if it was, set that before restore groups")
	}
	if !compacts(policy) {
		return changes
	}
	for _, key := range []string{minCompactionLag, deleteRetention} {
		saved := value(p.saved().Configs, key)
		savedMillis, err := strconv.ParseInt(saved, 10, 64)
		currentMillis, _ := strconv.ParseInt(value(overrides, key), 10, 64)
		if err == nil && currentMillis < savedMillis {
			change(key, saved, "so that the cleaner keeps restored records for as long as it did")
		}
	}
	return changes
}

// policyWarnings are for a topic whose plan is stored, and whose policy is no longer the saved one.
func (p *Plan) policyWarnings(effective map[string]string) []string {
	saved, known := p.savedPolicy()
	current, described := effective[cleanupPolicy]
	if !known || !described || current == saved {
		return nil
	}
	return []string{fmt.Sprintf("%s has %s=%s, which may delete restored records: set the saved %[2]s=%[4]s, unless you mean that", p.Name, cleanupPolicy, current, saved)}
}

// compactionWarnings are for a topic that gets records and has the given policy. The
// archive keeps a record as it was first seen, so it may have more than the original did.
func (p *Plan) compactionWarnings(policy string) []string {
	if !compacts(policy) || !slices.ContainsFunc(p.Partitions, func(part PartitionPlan) bool { return !part.empty() }) {
		return nil
	}
	if p.produced() {
		return []string{fmt.Sprintf("%s has %s=%s, and the archive may hold older values of a key: they are restored, and the cleaner removes them again", p.Name, cleanupPolicy, policy)}
	}
	return []string{fmt.Sprintf("%s: %s=%s would delete restored records, as the archive may hold older values of a key, which the cleaner removes once the brokers start; to keep them in the topic, raise its %s above their age before restore data",
		p.Name, cleanupPolicy, policy, minCompactionLag)}
}
