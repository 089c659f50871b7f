package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/recordjson"
)

const (
	// Upper bounds on what the batch format adds to a record's and a header's bytes.
	recordOverhead = 32
	headerOverhead = 10
	// jsonExpansion is the most that JSON makes of a byte, as in \u0000.
	jsonExpansion = 6
)

// lineRecord is a record, and the line of the input that gave it.
type lineRecord struct {
	record.Record
	line int64
}

// size is at least what the record takes in an uncompressed batch.
func (r lineRecord) size() int {
	size := recordOverhead + len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += headerOverhead + len(h.Key) + len(h.Value)
	}
	return size
}

// lineFormat says how produce reads its input.
type lineFormat struct {
	json          bool
	maxBatchBytes int
}

// scan calls use with each line's record, which it may keep, up to the first error.
func (f lineFormat) scan(in io.Reader, use func(lineRecord) error) error {
	longest := f.maxBatchBytes
	if f.json {
		longest *= jsonExpansion
	}
	source := &failureReader{Reader: in}
	lines := bufio.NewScanner(source)
	lines.Buffer(make([]byte, min(longest, 256<<10)), longest)
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		// What a failed read leaves over is not a last line.
		return bufio.ScanLines(data, atEOF && !source.failed)
	})
	tooLarge := fmt.Errorf("the record does not fit in a batch of %s: raise --max-batch-bytes", human.Size(int64(f.maxBatchBytes)))
	number := int64(1)
	for ; lines.Scan(); number++ {
		line := lines.Bytes()
		r := lineRecord{line: number, Record: record.Record{Timestamp: time.Now().UnixMilli()}}
		if number == 1 || f.json { // JSON files may have been joined
			line = bytes.TrimPrefix(line, []byte("\ufeff"))
		}
		var err error
		if !f.json {
			r.Value = append([]byte{}, line...)
		} else if line = bytes.TrimSpace(line); len(line) == 0 {
			continue
		} else {
			err = recordjson.Parse(line, &r.Record)
		}
		if err == nil && record.HeaderSize+r.size() > f.maxBatchBytes {
			err = tooLarge
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
		if err := use(r); err != nil {
			return err
		}
	}
	err := lines.Err()
	if errors.Is(err, bufio.ErrTooLong) {
		err = tooLarge
	}
	if err != nil {
		return fmt.Errorf("line %d: %w", number, err)
	}
	return nil
}

// failureReader remembers whether its reader has failed, rather than ended.
type failureReader struct {
	io.Reader
	failed bool
}

func (r *failureReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.failed = err != nil && !errors.Is(err, io.EOF)
	return n, err
}
