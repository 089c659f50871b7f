package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/erase"
	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/recordkeys"
	"github.com/tierlog/tierlog/tier"
)

type eraseCommand struct {
	*app
	archive        archiveFlags
	options        tier.EraseOptions
	keys, keysFrom []string
	encoding       string
	json           bool
}

func newEraseCommand(a *app) *cobra.Command {
	c := &eraseCommand{app: a}
	cmd := &cobra.Command{
		Use:   "erase",
		Short: "Remove every record with the given keys from a topic's archive",
		Long: `Remove the records from every history of the topic, for good, and delete the old
objects. It leaves holes, as compaction does, and also removes pruned records that
a kept extent still has. It reads the whole topic once, however many keys there are.
It is safe beside running sidecars and readers, and to stop and run again.

It does not reach the brokers' own copies, or records that are archived later.
The topic and the keys come from the command line only. It needs archive format 2.

Exit status: 0 done, 3 a partition is not finished or has a gap, or the bucket keeps
old versions, 4 a damaged object could not be searched.`,
		Example: `  tierlog erase --archive s3://backups/kafka --topic orders --key customer-211 --dry-run
  tierlog erase --archive s3://backups/kafka --topic orders --keys-from requests.txt`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 { // it may be a key, so it is not quoted
				return exit.Usagef("erase takes no arguments: give each key its own --key, and quote one that has a space")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	c.archive.registerPacking(flags)
	flags.StringVarP(&c.options.Topic, "topic", "t", "", "the topic's `name`")
	flags.StringArrayVar(&c.keys, "key", nil, "erase the records with this `key`; may be repeated")
	flags.StringArrayVar(&c.keysFrom, "keys-from", nil, "a `file` with a key on each line, or - for standard input; may be repeated")
	registerKeyEncoding(flags, &c.encoding)
	flags.BoolVar(&c.options.DryRun, "dry-run", false, "count the records, and change nothing")
	flags.BoolVar(&c.json, "json", false, "print the report as JSON")
	return cmd
}

func (c *eraseCommand) readKeys() (*recordkeys.Keys, error) {
	for _, name := range []string{"topic", "key", "keys-from"} {
		if origin := c.settings.SharedOrigin(name); origin != "" {
			return nil, exit.Usagef("erase takes --%s from the command line only, and not from %s", name, origin)
		}
	}
	if c.options.Topic == "" || len(c.keys)+len(c.keysFrom) == 0 {
		return nil, exit.Usagef("erase needs --topic, and --key or --keys-from")
	}
	keys, encoding := &recordkeys.Keys{}, recordkeys.Encoding(c.encoding)
	if err := keys.AddFlags(c.keys, encoding); err != nil {
		return nil, exit.Usagef("%w", err)
	}
	for _, path := range c.keysFrom {
		if err := c.addKeysFrom(keys, path, encoding); err != nil {
			return nil, exit.Usagef("%w", err)
		}
	}
	return keys, checkTopicFlags(c.options.Topic, "")
}

func (c *eraseCommand) addKeysFrom(keys *recordkeys.Keys, path string, encoding recordkeys.Encoding) error {
	switch path {
	case "":
		return errors.New("--keys-from is empty: name a file, or leave it out")
	case "-":
		return keys.AddFile("standard input", c.stdin, encoding)
	}
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("--keys-from: %w", err)
	}
	defer file.Close()
	return keys.AddFile(path, file, encoding)
}

func (c *eraseCommand) run(ctx context.Context) error {
	keys, err := c.readKeys()
	if err != nil {
		return err
	}
	archive, err := c.archive.openExisting(ctx, c.app)
	if err != nil {
		return err
	}
	defer archive.Close()
	defer debug.SetGCPercent(debug.SetGCPercent(bufferedGCPercent))
	c.options.Keys = keys.Bytes
	done, err := archive.Erase(ctx, c.options)
	refused := errors.Is(err, tier.ErrNeedsKeyring) || errors.Is(err, tier.ErrNeedsUpgrade)
	if err != nil && !refused && len(done.Partitions) > 0 && !c.options.DryRun {
		c.say("the erase is not finished: run it again")
	}
	if err != nil {
		return fmt.Errorf("%s: %w", c.archive.Archive, err)
	}
	report := erase.NewReport(done, keys, c.options.DryRun)
	printErr := printReport(c.stdout, c.json, report, (*erase.Report).Text)
	warnings, status := report.Warnings()
	c.sayErrors(warnings)
	return withStatus(max(status, c.checkDryRun(c.options.DryRun, "erased")), printErr)
}
