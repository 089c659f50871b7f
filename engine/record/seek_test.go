package record_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/tierlog/tierlog/engine/record"
)

// step is one answer of a cursor.
type step struct {
	batch record.Batch
	err   error
}

// script is a cursor that plays its steps.
type script []step

func (s *script) Next(context.Context) (record.Batch, error) {
	if len(*s) == 0 {
		return nil, io.EOF
	}
	next := (*s)[0]
	*s = (*s)[1:]
	return next.batch, next.err
}

func (*script) Close() error { return nil }

func stamped(t *testing.T, base int64, timestamps ...int64) record.Batch {
	t.Helper()
	records := make([]record.Record, len(timestamps))
	for i, timestamp := range timestamps {
		records[i].Timestamp = timestamp
	}
	batch, err := record.AppendBatch(nil, records, record.BatchOptions{BaseOffset: base})
	if err != nil {
		t.Fatal(err)
	}
	return batch
}

func TestTimeGivesTheFirstOffsetThatReachesTheTime(t *testing.T) {
	failure := fmt.Errorf("connection dropped: %w", io.EOF)
	steps := script{
		{batch: stamped(t, 0, 10, 50, 20)},
		{err: &record.GapError{From: 3, To: 6}},
		{batch: stamped(t, 6, 15, 70)},
		{batch: record.AppendMarker(nil, record.Commit, 1000, record.BatchOptions{BaseOffset: 8, Producer: &record.Producer{ID: 7}})},
		{batch: stamped(t, 700, 0)[:record.HeaderSize]}, // malformed, but too old to be decoded
		{err: failure},
	}
	for _, c := range []struct {
		timestamp, from, to       int64
		wantOffset, wantTimestamp int64
		found                     bool
		err                       error
	}{
		{10, 0, 9, 0, 10, true, nil},
		{20, 0, 9, 1, 50, true, nil},
		{20, 2, 9, 2, 20, true, nil},
		{51, 0, 9, 7, 70, true, nil},
		{71, 0, 9, 8, 1000, true, nil},
		{51, 0, 7, 0, 0, false, nil},
		{1001, 0, 701, 0, 0, false, nil},
		{1001, 0, 702, 0, 0, false, failure},
	} {
		cursor := steps
		got, found, err := record.ScanToTime(t.Context(), &cursor, c.timestamp, c.from, c.to)
		if got != (record.TimeOffset{Offset: c.wantOffset, Timestamp: c.wantTimestamp}) || found != c.found || !errors.Is(err, c.err) {
			t.Errorf("%+v: got %v, %v, %v", c, got, found, err)
		}
	}
}
