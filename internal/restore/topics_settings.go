package restore

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tierlog/tierlog/internal/cluster"
)

const (
	retentionMs    = "retention.ms"
	retentionBytes = "retention.bytes"
	cleanupPolicy  = "cleanup.policy"
	minInSync      = "min.insync.replicas"
	unlimited      = "-1"
	// unknownDefault stands for a default of the brokers that this user cannot read.
	unknownDefault = "unknown"
)

// configure works out the replicas and settings of a report's topic. live is nil if it does not exist.
func (t *target) configure(r *TopicReport, live *cluster.Topic, opts TopicOptions) {
	plan := r.Plan
	r.Warnings = append(r.Warnings, plan.warnings()...)
	t.chooseReplicas(r, live, opts)
	overrides := map[string]string{}
	if live != nil {
		maps.Copy(overrides, live.Configs)
	}
	switch r.Action {
	case TopicKept:
		r.Warnings = append(r.Warnings, plan.policyWarnings(live.Effective)...)
	case TopicReused:
		own := maps.Clone(live.Configs)
		if r.createdEarlier {
			delete(own, retentionMs)
			delete(own, retentionBytes)
		}
		r.settings = plan.reuseChanges(own, r.Replicas, t.defaults, &r.Warnings)
	case TopicCreated:
		r.settings = plan.configs(r.Replicas, t.defaults, &r.Warnings)
		maps.Copy(r.settings, plan.cleanupChanges(r.settings, t.defaults, &r.Warnings))
	}
	maps.Copy(overrides, r.settings)
	final := plan.finalRetention(overrides, t.defaults)
	r.Warnings = append(r.Warnings, plan.compactionWarnings(final[cleanupPolicy])...)
	if loss := plan.retentionLoss(final, time.Now()); loss != "" {
		r.Warnings.add("%s; restore groups will leave retention unlimited unless given --apply-retention", loss)
	}
}

// configs returns the overrides that a new topic gets. Retention is unlimited,
// since it uses the records' timestamps and would delete them before anyone had read them.
func (p *Plan) configs(replicas int, defaults map[string]string, w *warnings) map[string]string {
	configs, saved := map[string]string{}, p.saved().Configs
	for _, key := range slices.Sorted(maps.Keys(saved)) {
		switch {
		case strings.HasSuffix(key, ".replication.throttled.replicas"):
			w.add("%s: %s=%s is left out: it names the old brokers", p.Name, key, saved[key])
		case strings.HasPrefix(key, "remote."), strings.HasPrefix(key, "local.retention."):
			w.add("%s: %s=%s is left out: remote storage would move or delete segments during the restore", p.Name, key, saved[key])
		default:
			configs[key] = saved[key]
		}
	}
	if n, err := strconv.Atoi(saved[minInSync]); err == nil && n > replicas {
		configs[minInSync] = strconv.Itoa(replicas)
		w.add("%s: %s is %d, not %d, until restore groups finds enough replicas", p.Name, minInSync, replicas, n)
	}
	switch policy, known := p.savedPolicy(); {
	case known && policy != defaults[cleanupPolicy]:
		configs[cleanupPolicy] = policy // it may have been the old brokers' default
	case !known && p.Compacted:
		w.add("%s seems to have been compacted: set its %s yourself", p.Name, cleanupPolicy)
	}
	maps.Copy(configs, unlimitedRetention())
	return configs
}

// reuseChanges returns what must change in an empty topic with the given overrides, so
// that it keeps the restored records. It only warns of the other saved configs that differ.
func (p *Plan) reuseChanges(overrides map[string]string, replicas int, defaults map[string]string, w *warnings) map[string]string {
	changes := p.cleanupChanges(overrides, defaults, w)
	p.keepOwnRetention(overrides, defaults, w)
	maps.Copy(changes, unlimitedRetention())
	saved := p.configs(replicas, defaults, new(warnings))
	for _, key := range slices.Sorted(maps.Keys(saved)) {
		if _, changed := changes[key]; !changed && overrides[key] != saved[key] {
			w.add("%s exists without the saved %s=%s: set it yourself, or delete the topic and begin again", p.Name, key, saved[key])
		}
	}
	return changes
}
