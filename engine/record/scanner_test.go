package record

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

type readerAtFunc func(b []byte, pos int64) (int, error)

func (f readerAtFunc) ReadAt(b []byte, pos int64) (int, error) { return f(b, pos) }

func scanBytes(data []byte) *Scanner {
	return NewScanner("a.log", bytes.NewReader(data), 0, int64(len(data)))
}

// drain counts the batches before the first error.
func drain(s *Scanner) (int, error) {
	for n := 0; ; n++ {
		if _, err := s.Next(); err != nil {
			return n, err
		}
	}
}

func TestScannerReturnsExactlyTheBatchesOfItsRange(t *testing.T) {
	size := rapid.OneOf(rapid.IntRange(0, 200), rapid.IntRange(scanBufferSize-200, scanBufferSize+200))
	rapid.Check(t, func(rt *rapid.T) {
		var file []byte
		starts := []int64{0}
		for i, n := range rapid.SliceOfN(size, 0, 6).Draw(rt, "sizes") {
			file = append(file, encode(t, BatchOptions{BaseOffset: int64(i)}, Record{Value: make([]byte, n)})...)
			starts = append(starts, int64(len(file)))
		}
		first := rapid.IntRange(0, len(starts)-1).Draw(rt, "first")
		end := rapid.IntRange(first, len(starts)-1).Draw(rt, "end")
		s := NewScanner("a.log", readerAtFunc(func(b []byte, pos int64) (int, error) {
			if pos < starts[first] || pos+int64(len(b)) > starts[end] {
				rt.Fatalf("read %d bytes at %d, outside the range", len(b), pos)
			}
			return copy(b, file[pos:]), nil
		}), starts[first], starts[end])
		for i := first; i < end; i++ {
			if b, err := s.Next(); err != nil || !bytes.Equal(b, file[starts[i]:starts[i+1]]) || s.Position() != starts[i+1] {
				rt.Fatalf("batch %d: %v, position %d", i, err, s.Position())
			}
		}
		if _, err := s.Next(); !isEnd(err) {
			rt.Fatal(err)
		}
	})
}

func TestScannerTellsTheKindsOfTailApart(t *testing.T) {
	good := encode(t, BatchOptions{}, stamped(1, 2)...)
	flipped := slices.Clone(good)
	flipped[70] ^= 1
	type tail struct {
		bytes []byte
		want  []error
	}
	torn := []error{ErrCorrupt, io.ErrUnexpectedEOF}
	for name, c := range map[string]tail{
		"a few zeros":       {make([]byte, 5), []error{io.EOF}},
		"preallocated":      {make([]byte, 3*scanBufferSize), []error{io.EOF}},
		"data behind zeros": {append(make([]byte, 2*scanBufferSize), good...), []error{ErrCorrupt}},
		"flipped bit":       {flipped, []error{ErrCorrupt}},
		"torn prefix":       {good[:16], torn},
		"torn header":       {good[:30], torn},
		"torn records":      {good[:len(good)-1], torn},
		"claims 112 MiB":    {patched(good, posLength, 0x07), torn},
		"magic 0":           {oldMessage(0), []error{ErrOldFormat}},
		"magic 1":           {oldMessage(1), []error{ErrOldFormat}},
	} {
		s := scanBytes(slices.Concat(good, c.bytes))
		var (
			n   int
			err error
		)
		if bytes := allocated(func() { n, err = drain(s) }); n != 1 || s.Position() != int64(len(good)) || bytes > 2*scanBufferSize {
			t.Errorf("%s: %d batches, position %d, %d bytes allocated", name, n, s.Position(), bytes)
		}
		for _, kind := range []error{io.EOF, io.ErrUnexpectedEOF, ErrCorrupt, ErrOldFormat} {
			if errors.Is(err, kind) != slices.Contains(c.want, kind) {
				t.Errorf("%s: %v, but want %v", name, err, c.want)
			}
		}
		if text := err.Error(); !isEnd(err) && (!strings.Contains(text, "a.log") || !strings.Contains(text, fmt.Sprint("position ", len(good)))) {
			t.Errorf("%s: %q does not say where", name, text)
		}
	}
}

func TestAFailedReadIsNeitherDamageNorTheEnd(t *testing.T) {
	good := encode(t, BatchOptions{}, stamped(1)...)
	file := slices.Concat(good, good)
	failure := errors.New("input/output error")
	for cause, want := range map[error]error{failure: failure, io.EOF: io.ErrUnexpectedEOF} {
		readable := len(good)
		s := NewScanner("a.log", readerAtFunc(func(b []byte, pos int64) (int, error) {
			if n := copy(b, file[pos:readable]); n < len(b) {
				return n, cause
			}
			return len(b), nil
		}), 0, int64(len(file)))
		if n, err := drain(s); n != 1 || !errors.Is(err, want) || errors.Is(err, ErrCorrupt) || errors.Is(err, io.EOF) {
			t.Errorf("%v: %d batches, %v", cause, n, err)
		}
		readable = len(file)
		if n, err := drain(s); n != 1 || !isEnd(err) {
			t.Errorf("%v, repeated: %d batches, %v", cause, n, err)
		}
	}
}

func TestABatchWrittenIntoPreallocatedSpaceMeanwhileIsNotDamage(t *testing.T) {
	good := encode(t, BatchOptions{}, stamped(1)...)
	file := make([]byte, 1000)
	s := NewScanner("a.log", readerAtFunc(func(b []byte, pos int64) (int, error) {
		defer copy(file, good)
		return copy(b, file[pos:]), nil
	}), 0, int64(len(file)))
	if n, err := drain(s); n != 1 || !isEnd(err) {
		t.Fatal(n, err)
	}
}
