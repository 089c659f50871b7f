package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/tierlog/tierlog/engine/record"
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
	tooLarge := fmt.Errorf("the record does not fit in a batch of %s: raise --max-batch-bytes", formatSize(int64(f.maxBatchBytes)))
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
			err = parseRecordJSON(line, &r.Record)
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

// parseRecordJSON reads what appendRecordJSON writes. Without a timestamp, r keeps its own.
func parseRecordJSON(line []byte, r *record.Record) error {
	const form = `a line looks like {"key":null,"value":"aGk="}, with keys and values in base64`
	var in struct {
		Topic, Partition, Offset json.RawMessage // ignored
		Timestamp                *int64
		Key, Value               []byte
		Headers                  []struct {
			Key   *string
			Value []byte
		}
	}
	if !utf8.Valid(line) {
		return errors.New("it is not UTF-8: save the input as UTF-8")
	}
	if line[0] != '{' {
		return fmt.Errorf("it is no JSON object: %s", form)
	}
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&in); err != nil {
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			err = fmt.Errorf("the field %s cannot be this %s", strings.ToLower(wrong.Field), wrong.Value)
		}
		return fmt.Errorf("%w: %s", err, form)
	}
	if decoder.InputOffset() < int64(len(line)) {
		return errors.New("text follows the JSON object: give one object on each line")
	}
	if in.Timestamp != nil {
		if r.Timestamp = *in.Timestamp; r.Timestamp < record.NoTimestamp {
			return fmt.Errorf("the timestamp is %d: use milliseconds since 1970, or -1 for none", r.Timestamp)
		}
	}
	r.Key, r.Value = in.Key, in.Value
	for _, h := range in.Headers {
		if h.Key == nil {
			return errors.New("a header has no key")
		}
		r.Headers = append(r.Headers, record.Header{Key: *h.Key, Value: h.Value})
	}
	return nil
}
