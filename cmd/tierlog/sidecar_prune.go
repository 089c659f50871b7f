package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/metrics"
	"github.com/tierlog/tierlog/internal/prune"
	"github.com/tierlog/tierlog/internal/sidecar"
	"github.com/tierlog/tierlog/internal/topicpattern"
	"github.com/tierlog/tierlog/tier"
)

// pruneRules returns the rules of the config file. If there are any, the sidecar
// deletes, so its choice of topics is checked as prune's is.
func (c *sidecarCommand) pruneRules() (prune.Rules, error) {
	rules, err := c.app.pruneRules()
	if err != nil || rules.Empty() {
		return nil, err
	}
	_, err = c.overriddenChoices()
	return rules, cmp.Or(c.refuseEmptyChoice(), err)
}

// pruneChore goes by the topic filter and not by the broker's replicas, since no
// broker holds a deleted topic. Sidecars with the same rules and filter leave the
// work to one of them.
func (c *sidecarCommand) pruneChore(archive *tier.Archive, rules prune.Rules, m *metrics.Offload, log *slog.Logger) sidecar.Chore {
	overridden, _ := c.overriddenChoices() // pruneRules has checked them
	p := &sidecarPruner{archive: archive, rules: rules, overridden: overridden, filter: c.filter, dryRunOrigin: c.settings.OnElsewhere("dry-run"), metrics: m, log: log}
	work := fmt.Sprintf("%s%q %q %t %t", rules, c.filter.Include, c.filter.Exclude, c.filter.Internal, p.dryRunOrigin != "")
	for _, choice := range overridden {
		work += fmt.Sprintf(" %q %q", choice.Include, choice.Exclude)
	}
	turn := archive.NewPruneTurn(work, c.prunerName(), c.pruneInterval)
	var lastHolder string
	return sidecar.Chore{Name: "prune", Every: c.pruneInterval, Do: func(ctx context.Context) error {
		holder, err := turn.Run(ctx, p.prune)
		if holder != "" && holder != lastHolder {
			log.Info("one sidecar prunes for all that have the same rules and topics", "pruner", holder)
			lastHolder = holder
		}
		if err != nil {
			m.PruneErrors.Inc()
		}
		return err
	}}
}

// prunerName names this sidecar, the same way after a restart. Two with one name
// would both prune, which is safe.
func (c *sidecarCommand) prunerName() string {
	host, _ := os.Hostname()
	paths, _ := c.paths()
	return host + ":" + strings.Join(paths, ",")
}

type sidecarPruner struct {
	archive    *tier.Archive
	rules      prune.Rules
	filter     topicpattern.Filter
	overridden []prune.Overridden
	// dryRunOrigin says where dry-run was set for the prune command, if it was.
	// Whoever tries rules that way does not expect a sidecar to act on them.
	dryRunOrigin string
	metrics      *metrics.Offload
	log          *slog.Logger
	// lastWarnings are those of the last run, which are not logged again.
	lastWarnings map[string]bool
}

func (p *sidecarPruner) prune(ctx context.Context) error {
	all, listErr := p.archive.Topics(ctx)
	if listErr != nil && !errors.Is(listErr, record.ErrCorrupt) {
		return listErr
	}
	warnings := map[string]bool{}
	defer func() { p.lastWarnings = warnings }()
	job := prune.Job{Rules: p.rules, Overridden: p.overridden, Probes: true, DryRun: p.dryRunOrigin != "", Warn: func(warning string) {
		warnings[warning] = true
		if !p.lastWarnings[warning] {
			p.log.Warn("prune warning", "warning", warning)
		}
	}}
	narrow(p.filter, &job, all)
	report, err := prune.Apply(ctx, p.archive, job)
	if job.DryRun {
		job.Warn(fmt.Sprintf("%s is set, so nothing is deleted; the rules would prune %s", p.dryRunOrigin, human.Size(report.Bytes)))
	} else if report.Bytes > 0 {
		p.metrics.PrunedBytes.Add(float64(report.Bytes))
		p.log.Info("pruned", "bytes", report.Bytes)
	}
	for _, note := range pruneNotes(report) {
		job.Warn(note)
	}
	failures := append([]error{listErr, err}, pruneShortfalls(report)...)
	for _, partition := range report.Partitions {
		if partition.Err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", partition.PartitionID, partition.Err))
		}
	}
	return errors.Join(failures...)
}
