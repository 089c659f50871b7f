package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/tier"
)

func newKeysCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "keys",
		Short: "Make and list the keys that encrypt an archive",
		Example: `  tierlog keys new --keyring keyring.txt
  tierlog keys list --keyring keyring.txt --archive s3://backups/kafka`,
		Args: noArgs,
		RunE: func(*cobra.Command, []string) error { return exit.Usagef("keys needs a subcommand: new or list") },
	}
	cmd.AddCommand(newKeysNewCommand(a), newKeysListCommand(a))
	return cmd
}

func newKeysNewCommand(a *app) *cobra.Command {
	var archive archiveFlags
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "new",
		Short: "Add a key to a keyring file, which it creates if necessary",
		Long: `Add a random key to the file. Writers that have the file use the new key from their
next upload on, so give the file to readers first. Every process needs a copy of the
same file. Records that were encrypted with a key are lost with it.`,
		Example: `  tierlog keys new --keyring keyring.txt`,
		Args:    noArgs,
		RunE: func(*cobra.Command, []string) error {
			if archive.Keyring == "" {
				return exit.Usagef("keys new needs --keyring, the file to make or add to")
			}
			if err := archive.checkKeyringFlag(a); err != nil {
				return err
			}
			key, err := tier.AddKey(archive.Keyring)
			if err != nil {
				return exit.Usagef("%w", err)
			}
			if _, err := archive.openKeyring(a); err != nil {
				return err
			}
			return printReport(a.stdout, asJSON, key, func(key tier.Key) string {
				return fmt.Sprintf("Added key %s to %s. Keep a copy of that file elsewhere: without it the records cannot be read.\n", key.ID, archive.Keyring)
			})
		},
	}
	archive.registerKeyring(cmd.Flags())
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the report as JSON")
	return cmd
}

type keysListCommand struct {
	*app
	archive archiveFlags
	json    bool
}

// listedKey is a row of keys list. The one without an id is for the objects in the clear.
type listedKey struct {
	tier.KeyUse
	Created   time.Time `json:"created,omitzero"`
	InKeyring bool      `json:"inKeyring"`
	Newest    bool      `json:"newest"`
}

// keysReport is the output of keys list --json.
type keysReport struct {
	Keys []listedKey `json:"keys"`
	// Counted says that every object of an archive was counted.
	Counted bool `json:"counted"`
}

func newKeysListCommand(a *app) *cobra.Command {
	c := &keysListCommand{app: a}
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List a keyring's keys, and say which of them an archive still needs",
		Long: `List the keys of --keyring, and count the objects of --archive that need each.
Either flag may be left out. It prints no secret.

The exit status is 3 if the archive needs a key that the keyring lacks.`,
		Example: `  tierlog keys list --keyring keyring.txt --archive s3://backups/kafka`,
		Args:    noArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	c.archive.register(cmd.Flags())
	cmd.Flags().BoolVar(&c.json, "json", false, "print the list as JSON")
	return cmd
}

func (c *keysListCommand) run(ctx context.Context) error {
	if c.archive.Keyring == "" && c.archive.Archive == "" {
		return exit.Usagef("keys list needs --keyring, --archive or both")
	}
	keyring, err := c.archive.openKeyring(c.app)
	if err != nil {
		return err
	}
	c.archive.Options.Keyring = keyring
	report := keysReport{Keys: []listedKey{}}
	keys := keyring.Keys()
	for i, key := range keys {
		report.Keys = append(report.Keys, listedKey{KeyUse: tier.KeyUse{ID: key.ID}, Created: key.Created, InKeyring: true, Newest: i == len(keys)-1})
	}
	var failures []error
	if c.archive.Archive != "" {
		archive, err := c.archive.openExisting(ctx, c.app)
		if err != nil {
			return err
		}
		defer archive.Close()
		uses, err := archive.KeyUses(ctx)
		report.Counted = err == nil
		if err != nil {
			failures = append(failures, fmt.Errorf("not every object was counted, so keep every key: %w", err))
		}
		for _, use := range uses {
			if i := slices.IndexFunc(report.Keys, func(k listedKey) bool { return k.ID == use.ID }); i >= 0 {
				report.Keys[i].KeyUse = use
				continue
			}
			report.Keys = append(report.Keys, listedKey{KeyUse: use})
			if use.ID != "" && keyring != nil {
				failures = append(failures, fmt.Errorf("%s cannot be read without key %s, which keyring %s does not have", human.Count(use.Objects, "object"), use.ID, c.archive.Keyring))
			}
		}
	}
	printErr := printReport(c.stdout, c.json, report, c.text)
	return withStatus(c.sayFailures(failures), printErr)
}

func (c *keysListCommand) text(report keysReport) string {
	var rows [][]string
	for _, k := range report.Keys {
		row := []string{cmp.Or(k.ID, "none"), "", "", "", c.state(k, report.Counted)}
		if k.InKeyring {
			row[1] = k.Created.Format(time.RFC3339)
		}
		if c.archive.Archive != "" {
			row[2], row[3] = humanize.Comma(k.Objects), human.Size(k.StoredBytes)
		}
		if k.Unnamed > 0 && !k.Newest {
			row[4] += fmt.Sprintf("; %s in no manifest, which repack leaves", humanize.Comma(k.Unnamed))
		}
		rows = append(rows, row)
	}
	return human.Table([]string{"KEY", "CREATED", "OBJECTS", "STORED", "STATE"}, rows)
}

func (c *keysListCommand) state(k listedKey, counted bool) string {
	switch {
	case k.ID == "":
		return "in the clear"
	case k.Newest:
		return "newest"
	case !k.InKeyring && c.archive.Keyring != "":
		return "needed, and not in the keyring"
	case k.Objects > 0:
		return "needed"
	case counted:
		return "not needed by this archive"
	}
	return "older"
}
