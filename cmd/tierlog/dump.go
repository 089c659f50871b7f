package main

import (
	"bufio"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/dump"
	"github.com/tierlog/tierlog/internal/exit"
)

func newDumpCommand(a *app) *cobra.Command {
	var opts dump.Options
	var archive archiveFlags
	cmd := &cobra.Command{
		Use:   "dump FILE...",
		Short: "Show what a segment or an index file holds",
		Long: `Print a line for each batch or entry of a broker's .log, .index, .timeindex or
.txnindex file, or of an archive's .log or .idx object. --batches turns an archive's
.log that is compressed or encrypted into a segment that Kafka's tools read.

At damage it names the position and goes on to the next file. The exit
status is then 4.`,
		Example: `  tierlog dump /var/lib/kafka/orders-0/00000000000000000000.log --records
  tierlog dump --json /var/lib/kafka/orders-0/*.timeindex
  tierlog dump --keyring keyring.txt --batches object.log > 00000000000000000000.log`,
		RunE: func(cmd *cobra.Command, paths []string) (err error) {
			opts.Keyring, err = archive.openKeyring(a)
			if err != nil {
				return err
			}
			return a.dump(cmd.Context(), paths, opts)
		},
	}
	cmd.Flags().BoolVar(&opts.Records, "records", false, "also print each batch's records")
	cmd.Flags().BoolVar(&opts.JSON, "json", false, "print each line as a JSON object")
	cmd.Flags().BoolVar(&opts.Batches, "batches", false, "write a .log's batches as Kafka stores them, in place of text")
	archive.registerKeyring(cmd.Flags())
	return cmd
}

func (a *app) dump(ctx context.Context, paths []string, opts dump.Options) error {
	if len(paths) == 0 {
		return exit.Usagef("dump needs a file: %s", dump.Kinds)
	}
	if opts.Batches && (opts.JSON || opts.Records) {
		return exit.Usagef("--batches writes no text, so it does not go with --json or --records")
	}
	out := bufio.NewWriter(a.stdout)
	status := exit.Done
	for _, path := range paths {
		if len(paths) > 1 && !opts.JSON && !opts.Batches {
			fmt.Fprintf(out, "%s:\n", path)
		}
		err := dump.File(ctx, out, path, opts)
		if err := out.Flush(); err != nil {
			return withStatus(status, err)
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			a.say("%s", exit.Explain(err))
			status = max(status, exit.StatusOf(err))
		}
	}
	return withStatus(status, nil)
}
