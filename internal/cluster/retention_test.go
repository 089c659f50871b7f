package cluster

import (
	"maps"
	"testing"
	"time"

	"github.com/tierlog/tierlog/tier"
)

func TestLocalRetentionIsWhatLimitsTheBrokersDisk(t *testing.T) {
	type configs = map[string]string
	base := configs{"cleanup.policy": "delete", "retention.ms": "60000", "retention.bytes": "500", "local.retention.ms": "1000", "local.retention.bytes": "-2"}
	for name, c := range map[string]struct {
		overrides configs
		want      tier.Retention
	}{
		"delete":             {nil, tier.Retention{Time: time.Minute, Bytes: 500}},
		"compact and delete": {configs{"cleanup.policy": "compact,delete"}, tier.Retention{Time: time.Minute, Bytes: 500}},
		"compact":            {configs{"cleanup.policy": "compact"}, tier.Retention{Time: -1, Bytes: -1}},
		"tiered":             {configs{"remote.storage.enable": "true"}, tier.Retention{Time: time.Second, Bytes: 500}},
		"the greatest long":  {configs{"retention.ms": "9223372036854775807"}, tier.Retention{Time: -time.Millisecond, Bytes: 500}},
	} {
		all := maps.Clone(base)
		maps.Copy(all, c.overrides)
		if got, ok := localRetention(all); !ok || got != c.want {
			t.Errorf("%s: got %+v, %t, want %+v", name, got, ok, c.want)
		}
	}
	tiered := Topic{Snapshot: tier.Snapshot{
		Effective: configs{"cleanup.policy": "delete", "retention.ms": "60000", "retention.bytes": "500"},
		Configs:   configs{"remote.storage.enable": "true", "local.retention.ms": "1000"},
	}}
	if got, ok := tiered.LocalRetention(); !ok || got != (tier.Retention{Time: time.Second, Bytes: 500}) {
		t.Errorf("a topic with a local limit of its own: got %+v, %t", got, ok)
	}
	if _, ok := localRetention(nil); ok {
		t.Error("a topic that was not described has a retention")
	}
}
