package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/recordjson"
	"github.com/tierlog/tierlog/tier"
)

const dumpKinds = ".log, .index, .timeindex, .txnindex or .idx"

type dumpCommand struct {
	*app
	records, json bool

	out  *bufio.Writer
	path string // of the file being dumped
}

func newDumpCommand(a *app) *cobra.Command {
	c := &dumpCommand{app: a}
	cmd := &cobra.Command{
		Use:   "dump FILE...",
		Short: "Show what a segment or an index file holds",
		Long: `Print a line for each batch or entry of a broker's .log, .index, .timeindex or
.txnindex file, or of an archive's .log or .idx object.

At damage it names the position and goes on to the next file. The status is
then 4.`,
		Example: `  tierlog dump /var/lib/kafka/orders-0/00000000000000000000.log --records
  tierlog dump --json /var/lib/kafka/orders-0/*.timeindex`,
		RunE: func(cmd *cobra.Command, paths []string) error { return c.run(cmd.Context(), paths) },
	}
	cmd.Flags().BoolVar(&c.records, "records", false, "also print each batch's records")
	cmd.Flags().BoolVar(&c.json, "json", false, "print each line as a JSON object")
	return cmd
}

func (c *dumpCommand) run(ctx context.Context, paths []string) error {
	if len(paths) == 0 {
		return usagef("dump needs a file: %s", dumpKinds)
	}
	c.out = bufio.NewWriter(c.stdout)
	status := exitDone
	for _, c.path = range paths {
		if len(paths) > 1 && !c.json {
			fmt.Fprintf(c.out, "%s:\n", c.path)
		}
		err := c.file(ctx)
		if err := c.out.Flush(); err != nil {
			return withStatus(status, err)
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			c.say("%s", err)
			status = max(status, statusOf(err))
		}
	}
	return withStatus(status, nil)
}

func (c *dumpCommand) file(ctx context.Context) error {
	info, err := os.Stat(c.path)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return usagef("%s is not a file: give a %s file", c.path, dumpKinds)
	}
	f, err := os.Open(c.path)
	if err != nil {
		return err
	}
	defer f.Close()

	// A broker adds these to the names of files on their way in or out.
	name := strings.ToLower(filepath.Base(c.path))
	for _, suffix := range []string{".deleted", ".cleaned", ".swap"} {
		name = strings.TrimSuffix(name, suffix)
	}
	kind := filepath.Ext(name)
	base, err := strconv.ParseUint(strings.TrimSuffix(name, kind), 10, 63)
	if err != nil && (kind == ".index" || kind == ".timeindex") {
		return usagef("%s: its offsets count from the number in its name, so keep the broker's name for it", c.path)
	}
	switch kind {
	case ".log":
		return c.log(ctx, record.NewScanner(c.path, f, 0, info.Size()))
	case ".idx":
		return c.archiveIndex(f)
	case ".index":
		return dumpEntries(c, logdir.ReadOffsetIndex(f, int64(base)), func(e logdir.OffsetEntry) error {
			return c.line("entry", field{"offset", e.Offset}, field{"position", e.Position})
		})
	case ".timeindex":
		return dumpEntries(c, logdir.ReadTimeIndex(f, int64(base)), func(e logdir.TimeEntry) error {
			return c.line("entry", field{"timestamp", e.Timestamp}, field{"offset", e.Offset})
		})
	case ".txnindex":
		return dumpEntries(c, logdir.ReadTxnIndex(f), func(e logdir.TxnEntry) error {
			return c.line("aborted", field{"producerId", e.ProducerID}, field{"firstOffset", e.FirstOffset},
				field{"lastOffset", e.LastOffset}, field{"lastStableOffset", e.LastStableOffset})
		})
	}
	return usagef("%s is not a %s file", c.path, dumpKinds)
}

func dumpEntries[E any](c *dumpCommand, entries iter.Seq2[E, error], print func(E) error) error {
	for entry, err := range entries {
		if err != nil {
			return fmt.Errorf("%s: %w", c.path, err)
		}
		if err := print(entry); err != nil {
			return err
		}
	}
	return nil
}

func (c *dumpCommand) log(ctx context.Context, batches *record.Scanner) error {
	var decoder record.Decoder
	for next := int64(0); ctx.Err() == nil; {
		position := batches.Position()
		b, err := batches.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		// The CRC does not cover the base offset.
		if b.BaseOffset() < next {
			return &record.CorruptError{File: c.path, Position: position, Err: fmt.Errorf("base offset %d follows offset %d", b.BaseOffset(), next-1)}
		}
		next = b.NextOffset()
		if err := c.batch(&decoder, b, position); err != nil {
			return fmt.Errorf("%s: position %d: %w", c.path, position, err)
		}
	}
	return ctx.Err()
}

func (c *dumpCommand) batch(decoder *record.Decoder, b record.Batch, position int64) error {
	fields := []field{
		{"baseOffset", b.BaseOffset()}, {"lastOffset", b.LastOffset()}, {"count", b.Count()},
		{"position", position}, {"size", b.Size()}, {"codec", b.Codec().String()},
		{"maxTimestamp", b.MaxTimestamp()}, {"leaderEpoch", b.LeaderEpoch()},
	}
	if b.LogAppendTime() {
		fields = append(fields, field{"logAppendTime", true})
	}
	if b.ProducerID() >= 0 {
		fields = append(fields, field{"producerId", b.ProducerID()}, field{"producerEpoch", b.ProducerEpoch()}, field{"baseSequence", b.BaseSequence()})
	}
	if b.Transactional() {
		fields = append(fields, field{"transactional", true})
	}
	if b.Control() {
		fields = append(fields, field{"control", true})
	}
	if marker, err := b.Marker(); err != nil {
		return err
	} else if marker != record.NoMarker {
		fields = append(fields, field{"marker", marker.String()})
	}
	if horizon, ok := b.DeleteHorizon(); ok {
		fields = append(fields, field{"deleteHorizon", horizon})
	}
	if err := c.line("batch", fields...); err != nil || !c.records {
		return err
	}
	for r, err := range decoder.Records(b) {
		if err != nil {
			return err
		}
		if err := c.line("record", field{"offset", r.Offset}, field{"timestamp", r.Timestamp},
			field{"key", r.Key}, field{"value", r.Value}, field{"headers", r.Headers}); err != nil {
			return err
		}
	}
	return nil
}

func (c *dumpCommand) archiveIndex(r io.Reader) error {
	index, err := tier.ReadIndex(c.path, r)
	if err != nil {
		return err
	}
	err = c.line("extent", field{"size", index.Size}, field{"blockSize", index.BlockSize})
	for i := 0; i < len(index.Entries) && err == nil; i++ {
		e := index.Entries[i]
		err = c.line("entry", field{"offset", e.Offset}, field{"position", e.Position}, field{"maxTimestamp", e.MaxTimestamp})
	}
	for i := 0; i < len(index.BlockCRCs) && err == nil; i++ {
		err = c.line("block", field{"position", int64(i) * index.BlockSize}, field{"crc", index.BlockCRCs[i]})
	}
	for i := 0; i < len(index.Aborted) && err == nil; i++ {
		txn := index.Aborted[i]
		err = c.line("aborted", field{"producerId", txn.ProducerID}, field{"firstOffset", txn.FirstOffset}, field{"lastOffset", txn.LastOffset})
	}
	return err
}

// field is one name and value on a line, so that the text and the JSON agree.
type field struct {
	name  string
	value any
}

func (c *dumpCommand) line(kind string, fields ...field) error {
	line := c.out.AvailableBuffer()
	if c.json {
		line = recordjson.AppendString(append(line, `{"file":`...), c.path)
		line = recordjson.AppendString(append(line, `,"type":`...), kind)
		for _, f := range fields {
			line = fmt.Appendf(line, `,"%s":`, f.name)
			if headers, ok := f.value.([]record.Header); ok {
				line = recordjson.AppendHeaders(line, headers)
			} else if value, err := json.Marshal(f.value); err == nil {
				line = append(line, value...)
			} else {
				return err
			}
		}
		line = append(line, '}')
	} else {
		if kind == "record" {
			line = append(line, "  "...)
		}
		line = append(line, kind...)
		for _, f := range fields {
			line = appendDumpText(fmt.Appendf(line, " %s=", f.name), f.value)
		}
	}
	_, err := c.out.Write(append(line, '\n'))
	return err
}

// appendDumpText quotes a record's bytes, which a terminal must not get raw.
func appendDumpText(dst []byte, value any) []byte {
	switch value := value.(type) {
	case []byte:
		if value == nil {
			return append(dst, "null"...)
		}
		return strconv.AppendQuote(dst, string(value))
	case []record.Header:
		dst = append(dst, '[')
		for i, h := range value {
			if i > 0 {
				dst = append(dst, ',')
			}
			dst = appendDumpText(append(strconv.AppendQuote(dst, h.Key), ':'), h.Value)
		}
		return append(dst, ']')
	}
	return fmt.Append(dst, value)
}
