package repair

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// An erase that was interrupted, or an old version that was put back, leaves objects with records
// that a note lists as erased. A repair finishes that erase, and never gives them to a history.

// withoutUnerased replaces the unnamed objects that have such records by copies without them, and
// then returns errReplan. A dry run only leaves them out.
func (j *job) withoutUnerased(ctx context.Context, all []*object, named map[*object]*piece) ([]*object, error) {
	var rest, unerased []*object
	for _, o := range all {
		if o.unerased {
			key := j.p.LogKey(o.name)
			j.unerased[key] = Finding{Key: key, Detail: "it has records that were erased"}
		}
		if o.unerased && o.damage == nil && named[o] == nil {
			unerased = append(unerased, o)
		} else {
			rest = append(rest, o)
		}
	}
	if len(unerased) == 0 || j.opts.DryRun {
		return rest, nil
	}
	for _, o := range unerased {
		if err := j.rewriter.CopyWithoutNoted(ctx, j.p.ID, j.inventory.erased, o.name, j.log(o)); err != nil {
			return nil, o.suspectOn(err)
		}
	}
	if err := j.fenceOff(ctx); err != nil {
		return nil, err
	}
	j.inventory = nil
	for _, o := range unerased {
		if err := j.p.DeleteExtent(ctx, o.name); err != nil {
			return nil, err
		}
	}
	return nil, errReplan
}

// fenceOff keeps writers from committing any listed object, unless the manifest has changed since it was read.
func (j *job) fenceOff(ctx context.Context) error {
	if j.manifest.Doc == nil {
		if changed, err := j.manifestChanged(ctx); changed || err != nil {
			return cmp.Or(err, errReplan)
		}
		return nil
	}
	_, err := j.p.Commit(ctx, j.manifest.Version, func(m *manifest.Manifest, _ manifest.PageStore) error {
		if m.Commit != j.manifest.Doc.Commit {
			return errReplan
		}
		m.Fence = max(m.Fence, j.inventory.highestFence) + 1
		return nil
	})
	return err
}

// finishErase rewrites the extents that have erased records, unless the manifest is known to obey every note.
func (j *job) finishErase(ctx context.Context, result *Result) error {
	at, _ := j.inventory.erased.Latest()
	if at == 0 || result.Removed {
		return nil
	}
	if m := j.manifest.Doc; m != nil && m.ErasedAt < at && !result.Changed() {
		result.Findings = append(result.Findings, Finding{Key: j.p.ManifestKey(), Detail: "it is from before an erase, or that erase has not finished"})
	}
	for _, key := range slices.Sorted(maps.Keys(j.unerased)) {
		result.Findings = append(result.Findings, j.unerased[key])
	}
	if !result.Changed() || j.opts.DryRun {
		return nil
	}
	_, err := j.rewriter.Finish(ctx, j.p.ID)
	return err
}
