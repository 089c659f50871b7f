package produce

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/human"
)

// checkFile parses every line of a regular file, and returns the bytes that it checked.
// Any other input is returned as it is.
func (opts Options) checkFile(ctx context.Context, in io.Reader) (io.Reader, error) {
	f, ok := in.(*os.File)
	if !ok {
		return in, nil
	}
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return in, err
	}
	start, err := f.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil, err
	}
	if err := opts.scan(f, func(lineRecord) error { return ctx.Err() }); err != nil {
		return nil, err
	}
	end, err := f.Seek(0, io.SeekCurrent)
	return io.NewSectionReader(f, start, end-start), err
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// readOrCancel abandons the read, and p with it, once ctx is done: nothing can
// interrupt a read of standard input, and the process is about to end.
func readOrCancel(ctx context.Context, in io.Reader, p []byte) (int, error) {
	var (
		n    int
		err  error
		done = make(chan struct{})
	)
	go func() {
		defer close(done)
		n, err = in.Read(p)
	}()
	select {
	case <-done:
		return n, err
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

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

// scan calls use with each line's record, and stops at the first error. use may keep the record.
func (opts Options) scan(in io.Reader, use func(lineRecord) error) error {
	longest := int(opts.MaxBatchBytes)
	if opts.ParseJSON != nil {
		longest *= jsonExpansion
	}
	lines := bufio.NewScanner(in)
	lines.Buffer(make([]byte, min(longest, 256<<10)), longest)
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		// After a failed read, the bytes without a line end are an incomplete line.
		return bufio.ScanLines(data, atEOF && lines.Err() == nil)
	})
	tooLarge := fmt.Errorf("the record does not fit in a batch of %s: raise --max-batch-bytes", human.Size(opts.MaxBatchBytes))
	number := int64(1)
	for ; lines.Scan(); number++ {
		line := lines.Bytes()
		r := lineRecord{line: number, Record: record.Record{Timestamp: time.Now().UnixMilli()}}
		if number == 1 || opts.ParseJSON != nil { // each of several joined JSON files may have a byte order mark
			line = bytes.TrimPrefix(line, []byte("\ufeff"))
		}
		var err error
		switch trimmed := bytes.TrimSpace(line); {
		case opts.ParseJSON == nil:
			r.Value = append([]byte{}, line...)
		case len(trimmed) == 0:
			continue
		default:
			err = opts.ParseJSON(trimmed, &r.Record)
		}
		if err == nil && record.HeaderSize+r.size() > int(opts.MaxBatchBytes) {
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
