package sidecar

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/metrics"
	"github.com/tierlog/tierlog/internal/prune"
	"github.com/tierlog/tierlog/tier"
)

// PruneChore applies the prune rules to every archived topic that matches the filter,
// not only to this broker's, since no broker has a deleted topic. Of the sidecars with
// the same rules and filter, only one prunes.
func PruneChore(job *prune.Job, archive *tier.Archive, paths []string, every time.Duration, m *metrics.Offload, log *slog.Logger) Chore {
	// The name stays the same after a restart. Two sidecars with one name both prune, which is safe.
	host, _ := os.Hostname()
	turn := archive.NewPruneTurn(job.Key(), host+":"+strings.Join(paths, ","), every)
	p := &pruner{job: job, archive: archive, metrics: m, log: log}
	var lastHolder string
	return Chore{Name: "prune", Every: every, Do: func(ctx context.Context) error {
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

type pruner struct {
	job     *prune.Job
	archive *tier.Archive
	metrics *metrics.Offload
	log     *slog.Logger
	// warnings are those of the last run, which are not logged again.
	warnings []string
}

func (p *pruner) prune(ctx context.Context) error {
	var warnings []string
	warn := func(warning string) {
		warnings = append(warnings, warning)
		if !slices.Contains(p.warnings, warning) {
			p.log.Warn("prune warning", "warning", warning)
		}
	}
	report, err := p.job.Run(ctx, p.archive, warn)
	if report == nil {
		return err
	}
	if report.DryRun {
		warn(fmt.Sprintf("%s is set, so nothing is deleted; the rules would prune %s", p.job.DryRunOrigin(), human.Size(report.Bytes)))
	} else if report.Bytes > 0 {
		p.metrics.PrunedBytes.Add(float64(report.Bytes))
		p.log.Info("pruned", "bytes", report.Bytes)
	}
	for _, note := range report.Notes() {
		warn(note)
	}
	p.warnings = warnings
	problems, _ := report.Problems()
	return errors.Join(err, errors.Join(problems...))
}
