// Package dump prints the contents of a broker's segment and index files, and of
// an archive's objects, as text or JSON lines.
package dump

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/tier"
)

// Kinds lists the kinds of file that File reads, for messages.
const Kinds = ".log, .index, .timeindex, .txnindex or .idx"

// Options choose what is printed.
type Options struct {
	// Records adds a line for each record of a batch.
	Records bool
	// JSON prints each line as a JSON object.
	JSON bool
	// Batches writes a .log's batches as Kafka stores them, and prints nothing else.
	Batches bool
	// Keyring opens an archive's encrypted .log. It may be nil.
	Keyring *tier.Keyring
}

type dumper struct {
	Options
	out  *bufio.Writer
	path string
}

// File prints a line for each batch or entry of the file at path. The file's name
// tells its kind. At damage it stops with an error that names the position.
func File(ctx context.Context, out *bufio.Writer, path string, opts Options) error {
	d := &dumper{Options: opts, out: out, path: path}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return exit.Usagef("%s is not a file: give a %s file", path, Kinds)
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()

	// A broker adds these to the names of files that it is deleting or compacting.
	name := strings.ToLower(filepath.Base(path))
	for _, suffix := range []string{".deleted", ".cleaned", ".swap"} {
		name = strings.TrimSuffix(name, suffix)
	}
	kind := filepath.Ext(name)
	base, err := strconv.ParseUint(strings.TrimSuffix(name, kind), 10, 63)
	if err != nil && (kind == ".index" || kind == ".timeindex") {
		return exit.Usagef("%s: its offsets count from the number in its name, so keep the broker's name for it", path)
	}
	if strings.Contains(name, ".log.") && err != nil && strings.Trim(kind, ".0123456789") == "" {
		kind = ".log" // a repair has kept it, and added the time
	}
	if opts.Batches && kind != ".log" {
		return exit.Usagef("%s is not a .log file, so it has no batches", path)
	}
	switch kind {
	case ".log":
		return d.log(ctx, f, info.Size())
	case ".idx":
		return d.archiveIndex(f)
	case ".index":
		return printEntries(d, logdir.ReadOffsetIndex(f, int64(base)), func(e logdir.OffsetEntry) error {
			return d.line("entry", field{"offset", e.Offset}, field{"position", e.Position})
		})
	case ".timeindex":
		return printEntries(d, logdir.ReadTimeIndex(f, int64(base)), func(e logdir.TimeEntry) error {
			return d.line("entry", field{"timestamp", e.Timestamp}, field{"offset", e.Offset})
		})
	case ".txnindex":
		return printEntries(d, logdir.ReadTxnIndex(f), func(e logdir.TxnEntry) error {
			return d.line("aborted", field{"producerId", e.ProducerID}, field{"firstOffset", e.FirstOffset},
				field{"lastOffset", e.LastOffset}, field{"lastStableOffset", e.LastStableOffset})
		})
	}
	return exit.Usagef("%s is not a %s file", path, Kinds)
}

func printEntries[E any](d *dumper, entries iter.Seq2[E, error], print func(E) error) error {
	for entry, err := range entries {
		if err != nil {
			return fmt.Errorf("%s: %w", d.path, err)
		}
		if err := print(entry); err != nil {
			return err
		}
	}
	return nil
}

func (d *dumper) log(ctx context.Context, file io.ReaderAt, size int64) error {
	object, err := tier.OpenObject(d.path, file, size, d.Keyring)
	if err != nil {
		return err
	}
	if object.Packed {
		file = object
	}
	if object.Packed && !d.Batches {
		if err := d.line("object", append([]field{{"size", object.Size}}, packing(size, object.Compression, object.KeyID)...)...); err != nil {
			return err
		}
	}
	// The scanner would word a missing key as a failed read at position 0.
	if object.KeyID != "" {
		if _, err := object.ReadAt(make([]byte, 1), 0); errors.Is(err, tier.ErrMissingKey) {
			return err
		}
	}
	return d.batches(ctx, record.NewScanner(d.path, file, 0, object.Size))
}

// packing describes an archive's .log that is compressed or encrypted.
func packing(stored int64, compression tier.Compression, keyID string) []field {
	fields := []field{{"storedSize", stored}, {"compression", cmp.Or(compression, tier.NoCompression)}}
	if keyID != "" {
		fields = append(fields, field{"keyId", keyID})
	}
	return fields
}

func (d *dumper) batches(ctx context.Context, batches *record.Scanner) error {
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
			return &record.CorruptError{File: d.path, Position: position, Err: fmt.Errorf("base offset %d follows offset %d", b.BaseOffset(), next-1)}
		}
		next = b.NextOffset()
		if err := d.batch(&decoder, b, position); err != nil {
			return fmt.Errorf("%s: position %d: %w", d.path, position, err)
		}
	}
	return ctx.Err()
}

func (d *dumper) batch(decoder *record.Decoder, b record.Batch, position int64) error {
	if d.Batches {
		_, err := d.out.Write(b)
		return err
	}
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
	if err := d.line("batch", fields...); err != nil || !d.Records {
		return err
	}
	for r, err := range decoder.Records(b) {
		if err != nil {
			return err
		}
		if err := d.line("record", field{"offset", r.Offset}, field{"timestamp", r.Timestamp},
			field{"key", r.Key}, field{"value", r.Value}, field{"headers", r.Headers}); err != nil {
			return err
		}
	}
	return nil
}

func (d *dumper) archiveIndex(r io.Reader) error {
	index, err := tier.ReadIndex(d.path, r)
	if err != nil {
		return err
	}
	fields := []field{{"size", index.Size}, {"blockSize", index.BlockSize}}
	if index.Compression != "" || index.KeyID != "" {
		fields = append(fields, packing(index.StoredSize, index.Compression, index.KeyID)...)
	}
	err = d.line("extent", fields...)
	for i := 0; i < len(index.Entries) && err == nil; i++ {
		e := index.Entries[i]
		err = d.line("entry", field{"offset", e.Offset}, field{"position", e.Position}, field{"maxTimestamp", e.MaxTimestamp})
	}
	for i := 0; i < len(index.BlockCRCs) && err == nil; i++ {
		err = d.line("block", field{"position", int64(i) * index.BlockSize}, field{"crc", index.BlockCRCs[i]})
	}
	for i := 0; i < len(index.Aborted) && err == nil; i++ {
		txn := index.Aborted[i]
		err = d.line("aborted", field{"producerId", txn.ProducerID}, field{"firstOffset", txn.FirstOffset}, field{"lastOffset", txn.LastOffset})
	}
	return err
}
