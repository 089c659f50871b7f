// Package prune removes the oldest part of a partition's history, and collects
// the objects that no manifest names.
package prune

import (
	"context"
	"errors"
	"time"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// Rule says what to remove. Whatever any of its fields selects goes; the zero
// Rule removes nothing.
type Rule struct {
	// Before selects extents whose records are all older.
	Before time.Time
	// MaxBytes, if above 0, selects the oldest extents until the rest fit.
	MaxBytes int64
	// Offset selects the offsets below it, as far as they are archived.
	Offset int64
	// All gives up the whole history, for good.
	All bool
	// Check, if set, may refuse the manifest that is about to be pruned.
	Check func(*manifest.Manifest) error
}

// Result says what a prune removed from the current history.
type Result struct {
	From, To       int64
	Extents, Bytes int64
}

// Apply raises the floor as the rule says. It deletes no object, but raises the
// fence, so that Collect can.
func Apply(ctx context.Context, p archive.Partition, head archive.Head, rule Rule, dryRun bool) (archive.Head, Result, error) {
	var result Result
	var tried bool
	head, err := p.Commit(ctx, head, func(m *manifest.Manifest, pages manifest.PageStore) error {
		r, err := rule.selects(ctx, m, pages)
		if err != nil {
			return err
		}
		idle := r.To == r.From && (!rule.All || m.Removed)
		if !idle || !tried {
			result, tried = r, true
		}
		if idle || dryRun {
			return archive.ErrUnchanged
		}
		if rule.Check != nil {
			if err := rule.Check(m); err != nil {
				return err
			}
		}
		m.Fence++
		if rule.All {
			m.Remove()
			return nil
		}
		return m.Prune(ctx, pages, r.To)
	})
	return head, result, err
}

// selects finds the prefix to remove. Timestamps need not rise, so as in Kafka
// the first extent that is young enough protects all that follow it.
func (rule Rule) selects(ctx context.Context, m *manifest.Manifest, pages manifest.PageLoader) (Result, error) {
	sum := m.Summary()
	if rule.All {
		return Result{From: m.Start, To: m.End, Extents: sum.Extents, Bytes: sum.Size}, nil
	}
	r := Result{From: m.Start, To: min(max(rule.Offset, m.Start), m.End)}
	if r.To == r.From && rule.Before.IsZero() && (rule.MaxBytes <= 0 || sum.Size <= rule.MaxBytes) {
		return r, nil
	}
	var extents int64
	for e, err := range m.Walk(ctx, pages, func(manifest.Summary) bool { return true }) {
		if err != nil {
			return r, err
		}
		extents++
		tooBig := rule.MaxBytes > 0 && sum.Size-r.Bytes > rule.MaxBytes
		switch {
		case e.End <= r.To || tooBig || e.Size > 0 && newest(e).Before(rule.Before):
			r.To, r.Extents, r.Bytes = max(r.To, e.End), extents, r.Bytes+e.Size
		case e.Size > 0:
			return r, nil
		}
	}
	return r, nil
}

func newest(e manifest.Extent) time.Time {
	if e.MaxTimestamp < 0 {
		return time.UnixMilli(e.ArchivedAt)
	}
	return time.UnixMilli(e.MaxTimestamp)
}

// referenced returns the names that the newest manifest leads to.
func referenced(ctx context.Context, p archive.Partition, head archive.Head) (archive.Head, map[string]bool, error) {
	for {
		names := map[string]bool{}
		var err error
		for _, h := range head.Doc.Histories() {
			if err == nil {
				err = h.Objects(ctx, p, names)
			}
		}
		if !errors.Is(err, bucket.ErrNotFound) {
			return head, names, err
		}
		if head, err = p.Outdated(ctx, head, err); err != nil {
			return head, nil, err
		}
	}
}
