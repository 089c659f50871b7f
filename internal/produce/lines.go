package produce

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
	// jsonExpansion is the most bytes that JSON needs for one byte, as in \u0000.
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

// scan calls use with each line's record, and stops at the first error. use may keep the record.
func (f lineFormat) scan(in io.Reader, use func(lineRecord) error) error {
	longest := f.maxBatchBytes
	if f.json {
		longest *= jsonExpansion
	}
	lines := bufio.NewScanner(in)
	lines.Buffer(make([]byte, min(longest, 256<<10)), longest)
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		// After a failed read, the bytes without a line end are an incomplete line.
		return bufio.ScanLines(data, atEOF && lines.Err() == nil)
	})
	tooLarge := fmt.Errorf("the record does not fit in a batch of %s: raise --max-batch-bytes", human.Size(int64(f.maxBatchBytes)))
	number := int64(1)
	for ; lines.Scan(); number++ {
		line := lines.Bytes()
		r := lineRecord{line: number, Record: record.Record{Timestamp: time.Now().UnixMilli()}}
		if number == 1 || f.json { // each of several joined JSON files may have a byte order mark
			line = bytes.TrimPrefix(line, []byte("\ufeff"))
		}
		var err error
		switch trimmed := bytes.TrimSpace(line); {
		case !f.json:
			r.Value = append([]byte{}, line...)
		case len(trimmed) == 0:
			continue
		default:
			err = recordjson.Parse(trimmed, &r.Record)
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
