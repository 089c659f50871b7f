package logdir

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"iter"
	"os"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/tierlog/tierlog/engine/record"
)

// indexOf encodes 32-bit fields: for a .index, pairs of relative offset and position.
func indexOf(fields ...int32) (index []byte) {
	for _, f := range fields {
		index = binary.BigEndian.AppendUint32(index, uint32(f))
	}
	return index
}

func TestLocateBelievesOnlyWhatTheLogBearsOut(t *testing.T) {
	b := newBroker(t)
	var log []byte // offsets 20 to 29, in 70 bytes each, with 26 compacted away
	for _, offset := range []int64{20, 21, 22, 23, 24, 25, 27, 28, 29} {
		log = append(log, batchAt(t, offset, []byte("hi"))...)
	}
	log[70+65] ^= 1
	log = append(log, batchAt(t, 3, nil)...) // of no segment that begins at 20
	log = append(log, batchAt(t, 24, nil)...)
	b.write(logName(20), string(log))
	s, err := b.partition().OpenSegment(t.Context(), 20)
	must(t, err)
	defer s.Close()
	if got := s.Locate(27); got != 0 {
		t.Errorf("no index: position %d", got)
	}
	for name, c := range map[string]struct {
		index []byte
		want  int64
	}{
		"sound":              {indexOf(2, 140, 4, 280, 8, 490), 280},
		"exact":              {indexOf(2, 140, 7, 420), 420},
		"preallocated":       {append(indexOf(2, 140, 4, 280), make([]byte, 4096)...), 280},
		"torn":               {indexOf(2, 140, 4), 140},
		"several batches":    {indexOf(5, 140), 140},
		"all later":          {indexOf(8, 490), 0},
		"zeros":              {make([]byte, 4096), 0},
		"garbage":            {bytes.Repeat([]byte("garbage"), 100), 0},
		"a later batch":      {indexOf(4, 490), 0},
		"no such offset":     {indexOf(6, 350), 0},
		"inside a batch":     {indexOf(4, 281), 0},
		"a batch's CRC":      {indexOf(1, 70), 0},
		"another segment's":  {indexOf(4, 630), 0},
		"past the end":       {indexOf(4, 1<<30), 0},
		"negative positions": {indexOf(4, -70), 0},
	} {
		b.write("t-0/00000000000000000020.index", string(c.index))
		if got := s.Locate(27); got != c.want {
			t.Errorf("%s: position %d, want %d", name, got, c.want)
		}
	}
}

func TestRecheckSeesATruncationButNotADelete(t *testing.T) {
	b := newBroker(t)
	s, err := b.partition().OpenSegment(t.Context(), 10)
	must(t, err)
	defer s.Close()
	must(t, os.Rename(b.path(logName(10)), b.path("moved")))
	b.write(logName(10), "")
	must(t, s.Recheck(t.Context(), 70))

	must(t, os.Truncate(b.path("moved"), 69))
	b.remove("moved")
	must(t, s.Recheck(t.Context(), 69))
	err = s.Recheck(t.Context(), 70)
	if wantError(t, err, b.path(logName(10))); !errors.Is(err, ErrChanged) || s.Size() != 70 {
		t.Fatal(err, s.Size())
	}
}

func collect[E OffsetEntry | TimeEntry | TxnEntry](entries iter.Seq2[E, error]) (all []E, err error) {
	for e, err := range entries {
		if err != nil {
			return all, err
		}
		all = append(all, e)
	}
	return all, nil
}

func TestAnIndexEndsAtZerosOrWithAnError(t *testing.T) {
	failure := errors.New("input/output error")
	for name, c := range map[string]struct {
		tail io.Reader
		want error
	}{
		"trimmed":      {bytes.NewReader(nil), nil},
		"preallocated": {bytes.NewReader(make([]byte, 100)), nil},
		"torn":         {bytes.NewReader(indexOf(9)), record.ErrCorrupt},
		"negative":     {bytes.NewReader(indexOf(-1, 5)), record.ErrCorrupt},
		"unreadable":   {iotest.ErrReader(failure), failure},
	} {
		got, err := collect(ReadOffsetIndex(io.MultiReader(bytes.NewReader(indexOf(731, 4623)), c.tail), 1000))
		if !slices.Equal(got, []OffsetEntry{{1731, 4623}}) || !errors.Is(err, c.want) {
			t.Errorf("%s: %v, %v", name, got, err)
		}
	}
	if _, err := collect(ReadTxnIndex(bytes.NewReader(bytes.Repeat([]byte{1}, 34)))); !errors.Is(err, record.ErrCorrupt) {
		t.Errorf("unknown version: %v", err)
	}
}
