package logdir

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"testing"

	"github.com/tierlog/tierlog/engine/record"
)

// tear writes a segment of one whole batch and the start of another.
func (b *broker) tear(base int64) {
	b.write(logName(base), string(batchAt(b.t, base, []byte("hi")))+string(batchAt(b.t, base+1, []byte("hi"))[:30]))
}

func TestWalkYieldsTheBatchesOfARange(t *testing.T) {
	for name, c := range map[string]struct {
		change   func(*broker)
		from, to int64
		want     string
	}{
		"part":                {func(*broker) {}, 1, 4, "1@0+70 2@2+0 3@2+70 "},
		"empty range":         {func(*broker) {}, 3, 3, ""},
		"uncommitted":         {func(b *broker) { b.fill(4, 4, 5, 6) }, 5, 99, "5@4+70 6@4+140 "},
		"hole":                {func(b *broker) { b.fill(2, 3) }, 2, 5, "3@2+0 4@4+0 "},
		"removed segment":     {func(b *broker) { b.remove(logName(2)) }, 1, 5, "1@0+70 removed 4@4+0 "},
		"torn active segment": {func(b *broker) { b.tear(4) }, 4, 99, "4@4+0 "},
		"torn rolled segment": {func(b *broker) { b.tear(2) }, 2, 99, "2@2+0 corrupt "},
		"disorder":            {func(b *broker) { b.fill(2, 2, 2) }, 2, 99, "2@2+0 corrupt "},
	} {
		b := denseBroker(t)
		p, got := b.partition(), ""
		state := stateOf(t, p)
		c.change(b)
		for at, err := range state.Walk(t.Context(), p.OpenSegment, c.from, c.to) {
			switch {
			case errors.Is(err, fs.ErrNotExist):
				got += "removed "
			case errors.Is(err, record.ErrCorrupt):
				got += "corrupt "
			default:
				must(t, err)
				got += fmt.Sprintf("%d@%d+%d ", at.Batch.BaseOffset(), at.Info.BaseOffset, at.Position)
			}
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestSegmentEndCountsWholeBatches(t *testing.T) {
	b := denseBroker(t)
	b.fill(2)
	b.tear(4)
	for _, c := range []struct {
		base, end int64
		err       error
	}{{0, 2, nil}, {2, 2, nil}, {4, 5, io.ErrUnexpectedEOF}, {9, 9, fs.ErrNotExist}} {
		if end, err := SegmentEnd(t.Context(), b.partition().OpenSegment, c.base); end != c.end || !errors.Is(err, c.err) {
			t.Errorf("segment %d: got %d, %v", c.base, end, err)
		}
	}
}
