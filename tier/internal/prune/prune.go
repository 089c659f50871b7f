// Package prune removes the oldest part of a partition's history, and collects
// the objects that are no longer needed.
package prune

import (
	"context"
	"time"

	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// Rule says what to remove: everything that any of its fields selects. The zero Rule removes
// nothing.
type Rule struct {
	// Before selects extents whose records are all older.
	Before time.Time
	// ReadRecords applies when a partly pruned extent has a newest timestamp that looks wrong. The
	// extent is then read, to see whether that record is already pruned. This costs too much for a
	// rule that is applied every few seconds.
	ReadRecords bool
	// Distrust1970 makes Before use the time at which an extent was archived, if its newest
	// timestamp is in 1970.
	Distrust1970 bool
	// MaxBytes, if above 0, selects the oldest extents until the rest fit.
	MaxBytes int64
	// Offset selects the offsets below it, as far as they are archived.
	Offset int64
	// All removes the whole history permanently.
	All bool
	// Check, if set, may refuse the manifest that is about to be pruned.
	Check func(*manifest.Manifest) error
}

// Result says what a prune removed from the current history.
type Result struct {
	From, To       int64
	Extents, Bytes int64
	// Ends has the end offsets of objects that began below To, by name, so that Collect need not
	// read them.
	Ends map[string]int64
	// StampedAhead is the extent that stopped pruning by age, if its newest
	// timestamp looks wrong.
	StampedAhead *manifest.Extent
	// StampedIn1970 says that Distrust1970 applied to an extent.
	StampedIn1970 bool
	// SupersededOffsets counts the offsets that superseded histories lose with them.
	SupersededOffsets int64
}

// Apply raises the floor as the rule says. It deletes no object, and leaves the
// fence alone, so that uploads in flight can still be committed.
func Apply(ctx context.Context, p archive.Partition, head archive.Head, rule Rule, dryRun bool) (archive.Head, Result, error) {
	var result Result
	var tried bool
	head, err := p.Commit(ctx, head, func(m *manifest.Manifest, pages manifest.PageStore) error {
		r, err := rule.selects(ctx, p, m)
		if err != nil {
			return err
		}
		for _, s := range m.Superseded {
			if r.To > r.From {
				r.SupersededOffsets += max(0, min(r.To, s.End)-max(s.Fork, s.Start))
			}
		}
		unchanged := r.To == r.From && (!rule.All || m.Removed)
		// An earlier try that seemed to fail may have landed, and then its result stands.
		if !unchanged || !tried || m.Floor < result.To {
			result, tried = r, true
		}
		if unchanged || dryRun {
			return archive.ErrUnchanged
		}
		if rule.Check != nil {
			if err := rule.Check(m); err != nil {
				return err
			}
		}
		if rule.All {
			m.Fence++
			m.Remove()
			return nil
		}
		result.Ends, err = objectEnds(ctx, p, m, r.To)
		if err != nil {
			return err
		}
		return m.Prune(ctx, pages, r.To)
	})
	return head, result, err
}

// selects finds the prefix to remove. Timestamps need not rise, so as in Kafka
// the first extent that is young enough protects all that follow it.
func (rule Rule) selects(ctx context.Context, p archive.Partition, m *manifest.Manifest) (Result, error) {
	sum := m.Summary()
	if rule.All {
		return Result{From: m.Start, To: m.End, Extents: sum.Extents, Bytes: sum.Size}, nil
	}
	r := Result{From: m.Start, To: min(max(rule.Offset, m.Start), m.End)}
	if r.To == r.From && rule.Before.IsZero() && (rule.MaxBytes <= 0 || sum.Size <= rule.MaxBytes) {
		return r, nil
	}
	var extents int64
	for e, err := range m.Walk(ctx, p, func(manifest.Summary) bool { return true }) {
		if err != nil {
			return r, err
		}
		extents++
		tooBig := rule.MaxBytes > 0 && sum.Size-r.Bytes > rule.MaxBytes
		selected := e.End <= r.To || tooBig
		if !selected && e.Size > 0 && !rule.Before.IsZero() {
			r.StampedIn1970 = r.StampedIn1970 || rule.distrustsTimestamp(e)
			selected, r.StampedAhead, err = rule.expired(ctx, p, &m.History, e)
			if err != nil {
				return r, err
			}
		}
		switch {
		case selected:
			r.To, r.Extents, r.Bytes = max(r.To, e.End), extents, r.Bytes+e.Size
		case e.Size > 0:
			return r, nil
		}
	}
	return r, nil
}

// objectEnds returns the end offsets of objects that begin below offset. An election cuts an
// extent short in the current history, so all histories count.
//
// An extent may end inside its last batch, which the next extent then has too. An extent that no
// other follows is left out, since its object may reach further.
func objectEnds(ctx context.Context, pages manifest.PageLoader, m *manifest.Manifest, offset int64) (map[string]int64, error) {
	ends := map[string]int64{}
	var last []string
	for _, h := range m.Histories() {
		for e, err := range h.Walk(ctx, pages, func(s manifest.Summary) bool { return s.Base < offset }) {
			if err != nil {
				return nil, err
			}
			ends[e.Object] = max(ends[e.Object], e.End)
			if !h.Covers(e.End) {
				last = append(last, e.Object)
			}
		}
	}
	for _, object := range last {
		delete(ends, object)
	}
	return ends, nil
}

// HiddenOffsets counts the offsets below floor that stay in the store, because their object also
// has later offsets.
func HiddenOffsets(ctx context.Context, p archive.Partition, head archive.Head, floor int64) (hidden int64, err error) {
	if floor == 0 {
		return 0, nil
	}
	_, err = p.View(ctx, head, func(m *manifest.Manifest) error {
		hidden = 0
		for _, h := range m.Histories() {
			e, _, err := h.Find(ctx, p, floor)
			if err != nil {
				return err
			}
			if base, _, ok := manifest.ParseObjectName(e.Object); ok {
				hidden = max(hidden, floor-base)
			}
		}
		return nil
	})
	return hidden, err
}
