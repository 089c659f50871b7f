package main

import (
	"context"
	"log/slog"

	"github.com/tierlog/tierlog/cmd/internal/metrics"
	"github.com/tierlog/tierlog/cmd/internal/retention"
	"github.com/tierlog/tierlog/cmd/internal/sidecar"
	"github.com/tierlog/tierlog/tier"
)

// pruneChore goes by the topic filter and not by the broker's replicas, since no
// broker holds a deleted topic.
func (c *sidecarCommand) pruneChore(archive *tier.Archive, rules retention.Rules, m *metrics.Offload, log *slog.Logger) sidecar.Chore {
	keep := func(topic string, _ int32) bool { return c.filter.matches(topic) }
	return sidecar.Chore{Name: "prune", Every: c.pruneInterval, Do: func(ctx context.Context) error {
		report, err := retention.Apply(ctx, archive, rules, keep, false)
		if report.Bytes > 0 {
			m.PrunedBytes.Add(float64(report.Bytes))
			log.Info("pruned", "bytes", report.Bytes)
		}
		if err != nil {
			m.PruneErrors.Inc()
		}
		return err
	}}
}
