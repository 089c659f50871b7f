package topics

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tierlog/tierlog/tier"
)

// Config is one setting of a topic, as its newest snapshot has it.
type Config struct {
	Name, Value string
	// Default says that the value came from the broker, and that a copy of the topic does not need it.
	Default bool
}

// Configs returns a topic's saved configs, in order of name. A topic without a snapshot has none,
// which is logged. The error matches tier.ErrNotArchived if there is no such topic.
func (s *Service) Configs(ctx context.Context, name string) ([]Config, error) {
	t, err := s.lookup(ctx, name, 0)
	if err != nil {
		return nil, err
	}
	return s.configs.get(ctx, name+"/"+t.ID, max(minSnapshotAge, 3*s.turnAge(name)), func(ctx context.Context) ([]Config, error) {
		snapshot, err := s.archive.LatestSnapshot(ctx, t.stored.Name, t.ID, time.Time{})
		if errors.Is(err, tier.ErrNotArchived) {
			s.opts.Log.Topic("a client asked for configs that were never saved: give offload or sidecar --bootstrap-server", name, err)
			return nil, nil
		} else if err != nil {
			s.opts.Log.Topic("a topic's configs cannot be read", name, err)
			return nil, err
		}
		return configsOf(snapshot), nil
	})
}

func configsOf(snapshot tier.Snapshot) (configs []Config) {
	for name, value := range snapshot.Configs {
		configs = append(configs, Config{Name: name, Value: value})
	}
	for name, value := range snapshot.Effective {
		if _, overridden := snapshot.Configs[name]; !overridden {
			// A topic that its broker compacted by default must be compacted in a copy too.
			configs = append(configs, Config{Name: name, Value: value, Default: name != "cleanup.policy" || value == "delete"})
		}
	}
	slices.SortFunc(configs, func(a, b Config) int { return cmp.Compare(a.Name, b.Name) })
	return configs
}
