package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/tier"
)

type upgradeCommand struct {
	*app
	archive      archiveFlags
	dryRun, json bool
}

func newUpgradeCommand(a *app) *cobra.Command {
	c := &upgradeCommand{app: a, archive: archiveFlags{noRecords: true}}
	cmd := &cobra.Command{
		Use:   "upgrade",
		Short: "Raise an archive to format 2, for compression, encryption and erase",
		Long: `Mark tierlog.json, every topic list and every manifest as format 2. No record is
rewritten, and there is no way back: a release that knows only format 1 then refuses
the archive. So first replace every such tierlog that reads or writes it.

It is safe beside this release's sidecars and readers, and to stop and run again.`,
		Example: `  tierlog upgrade --archive s3://backups/kafka`,
		Args:    noArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	c.archive.registerWriter(flags)
	flags.BoolVar(&c.dryRun, "dry-run", false, "say what would be raised, and change nothing")
	flags.BoolVar(&c.json, "json", false, "print the report as JSON")
	return cmd
}

func (c *upgradeCommand) run(ctx context.Context) error {
	archive, err := c.archive.openExisting(ctx, c.app)
	if err != nil {
		return err
	}
	defer archive.Close()
	report, err := archive.Upgrade(ctx, c.dryRun)
	if errors.Is(err, record.ErrCorrupt) {
		return fmt.Errorf("%s: the upgrade is not finished, so run tierlog repair and then this again: %w", c.archive.Archive, err)
	} else if err != nil {
		return fmt.Errorf("%s: the upgrade is not finished, so run it again: %w", c.archive.Archive, err)
	}
	printErr := printReport(c.stdout, c.json, report, c.text)
	return withStatus(c.checkDryRun(c.dryRun, "upgraded"), printErr)
}

func (c *upgradeCommand) text(r tier.UpgradeReport) string {
	what := human.Count(r.Topics, "topic list") + " and " + human.Count(r.Manifests, "manifest")
	if r.Root {
		what = "tierlog.json, " + what
	}
	switch {
	case r == tier.UpgradeReport{}:
		return "The archive has format 2 already.\n"
	case c.dryRun:
		return "Would raise " + what + " to format 2.\n"
	}
	return "Raised " + what + " to format 2.\n"
}
