package tier

import (
	"context"

	"github.com/tierlog/tierlog/tier/internal/archive"
)

// ErrNeedsUpgrade matches the refusal to compress, encrypt or erase in an archive of format 1. See Archive.Upgrade.
var ErrNeedsUpgrade = archive.ErrNeedsUpgrade

// UpgradeReport counts the documents that Upgrade raised, or would raise.
type UpgradeReport struct {
	// Root says that tierlog.json was one of them.
	Root      bool  `json:"root"`
	Topics    int64 `json:"topics"`
	Manifests int64 `json:"manifests"`
}

// Upgrade raises the archive to format 2, for good. It rewrites no record. A release that knows only
// format 1 then refuses the archive, so stop those first. After an error, another call finishes the work.
//
// A new archive needs no upgrade: it begins with format 2 if its first writer compresses or encrypts.
func (a *Archive) Upgrade(ctx context.Context, dryRun bool) (UpgradeReport, error) {
	if err := a.Check(ctx); err != nil {
		return UpgradeReport{}, err
	}
	raised, err := a.store.Upgrade(ctx, dryRun)
	return UpgradeReport{Root: raised.Root > 0, Topics: raised.Topics, Manifests: raised.Manifests}, err
}
