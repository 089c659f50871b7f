package main

import (
	"context"
	"math"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/produce"
	"github.com/tierlog/tierlog/internal/recordjson"
	"github.com/tierlog/tierlog/internal/setting"
)

type produceCommand struct {
	*app
	produce.Options
	archive                   archiveFlags
	format, compression, sync string
}

func newProduceCommand(a *app) *cobra.Command {
	c := &produceCommand{app: a, format: "value", compression: "none", sync: "always"}
	c.SegmentBytes, c.MaxBatchBytes = engine.DefaultSegmentBytes, 1<<20
	cmd := &cobra.Command{
		Use:   "produce",
		Short: "Append standard input's lines to a log",
		Long: `Append a record for each line of standard input to a partition in a log
directory, which is made if need be. No broker may be running on it.

A line is the record's value, or with --format json or jsonl what consume prints;
its topic, partition and offset are ignored. A bad line ends the command, and
only the lines before it are stored. A regular file is checked whole first, so
nothing is stored from a file with a bad line.

With --archive, the whole log is archived before the command ends.`,
		Example: `  tierlog produce --log-dir ./data -t events < events.txt
  tierlog consume --archive ./archive -t orders -p 0 --format json |
      tierlog produce --log-dir ./data -t copy --format json`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	c.archive.registerPacking(flags)
	flags.StringVar(&c.LogDir, "log-dir", "", "the log `directory` to write in")
	flags.StringVarP(&c.Topic, "topic", "t", "", "the topic's `name`")
	flags.VarP(setting.Int(&c.Partition, 0, math.MaxInt32), "partition", "p", "the partition (default 0)")
	flags.Var(setting.Enum(&c.format, "value", "json", "jsonl"), "format", "the `form` of each line: value, or the whole record as jsonl, in text, or as json, in base64")
	flags.Var(setting.Size(&c.SegmentBytes), "segment-bytes", "begin a new segment at this size")
	flags.Var(setting.Size(&c.MaxBatchBytes), "max-batch-bytes", "refuse a record that does not fit, uncompressed, in a batch of this size")
	flags.Var(setting.Enum(&c.compression, "none", "gzip", "snappy", "lz4", "zstd"), "compression", "the `codec`: none, gzip, snappy, lz4 or zstd")
	flags.Var(setting.Enum(&c.sync, "always", "interval", "never"), "sync", "`when` to sync before the end: always (each batch), interval or never")
	flags.BoolVar(&c.Adopt, "adopt", false, "take over a partition that a broker or another writer has archived")
	return cmd
}

func (c *produceCommand) check() error {
	switch {
	case c.LogDir == "":
		return exit.Usagef("--log-dir is required: give the directory to write in")
	case strings.HasPrefix(c.LogDir, "~"):
		return exit.Usagef("--log-dir %s: only a shell expands ~, so write the whole path", c.LogDir)
	case c.Topic == "":
		return exit.Usagef("--topic is required")
	case c.SegmentBytes < 1<<10 || c.SegmentBytes > math.MaxInt32:
		return exit.Usagef("--segment-bytes must be at least 1 KiB, and less than 2 GiB")
	case c.MaxBatchBytes < 1<<10 || c.MaxBatchBytes > record.MaxBatchSize/2:
		return exit.Usagef("--max-batch-bytes must be between 1 KiB and %s", human.Size(record.MaxBatchSize/2))
	case c.Adopt && c.archive.Archive == "":
		return exit.Usagef("--adopt needs --archive")
	case c.settings.Origin("keyring") == "--keyring" && c.archive.Archive == "":
		return exit.Usagef("--keyring needs --archive: the log directory is never encrypted")
	case c.settings.Origin("archive-compression") == "--archive-compression" && c.archive.Archive == "":
		return exit.Usagef("--archive-compression needs --archive: --compression compresses the log's batches")
	}
	if err := checkTopicFlags(c.Topic, ""); err != nil || c.archive.Archive == "" {
		return err
	}
	return c.archive.CheckOutside([]string{c.LogDir})
}

func (c *produceCommand) run(ctx context.Context) (err error) {
	if err := c.check(); err != nil {
		return err
	}
	c.ParseJSON = map[string]func([]byte, *record.Record) error{"json": recordjson.Parse, "jsonl": recordjson.ParseText}[c.format]
	c.Sync = map[string]engine.SyncPolicy{"always": engine.SyncAlways, "interval": engine.SyncInterval, "never": engine.SyncNever}[c.sync]
	c.Codec, _ = record.ParseCodec(c.compression) // the flag takes only codecs
	if c.archive.Archive != "" {
		c.Archive, err = c.archive.open(ctx, c.app)
		if err != nil {
			return err
		}
		defer c.Archive.Close()
	}
	summary, err := produce.Run(ctx, c.stdin, c.Options)
	if err == nil {
		c.say("%s", summary)
	}
	return err
}
