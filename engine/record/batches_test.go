package record

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestBatchesAreTheSameHoweverTheyAreSplit(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		var whole []byte
		var want [][]byte
		for i, n := range rapid.SliceOfN(rapid.IntRange(0, 100), 1, 5).Draw(rt, "sizes") {
			batch := encode(t, BatchOptions{BaseOffset: int64(i)}, Record{Value: make([]byte, n)})
			whole, want = append(whole, batch...), append(want, batch[:HeaderSize])
		}
		var pieces Batches
		for rest := whole; len(rest) > 0; {
			n := rapid.IntRange(0, min(len(rest), 90)).Draw(rt, "piece")
			pieces, rest = append(pieces, rest[:n]), rest[n:]
		}
		var got [][]byte
		for header, err := range pieces.Headers() {
			if err != nil {
				rt.Fatal(err)
			}
			got = append(got, bytes.Clone(header))
		}
		if !slices.EqualFunc(got, want, bytes.Equal) {
			rt.Fatalf("got the headers %x, want %x", got, want)
		}
		n := rapid.IntRange(0, len(whole)).Draw(rt, "cut")
		head, rest := pieces.Cut(n)
		if !bytes.Equal(bytes.Join(head, nil), whole[:n]) || !bytes.Equal(bytes.Join(rest, nil), whole[n:]) {
			rt.Fatalf("cut into %x and %x", head, rest)
		}
		torn, _ := pieces.Cut(len(whole) - rapid.IntRange(1, HeaderSize).Draw(rt, "lost"))
		var last error
		for _, err := range torn.Headers() {
			last = err
		}
		if !errors.Is(last, io.ErrUnexpectedEOF) {
			rt.Fatalf("a torn batch gives %v", last)
		}
	})
}
