package fetch

import (
	"bytes"
	"errors"
	"flag"
	"io"
	"os"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

func TestMain(m *testing.M) {
	// Defaults, which the command line overrides.
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "25"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// model is a history as plain slices.
type model struct {
	items   []item
	records []record.TimeOffset
}

// item is a batch, or else a gap.
type item struct {
	batch    record.Batch
	from, to int64
}

func drawHistory(t *rapid.T, w *world) (m model) {
	sizes := rapid.SampledFrom([]int{0, 0, 0, 0, 0, 40, 40, 900, 900, 900, 20_000, 20_000, 70_000, 140_000, 262_070, 600_000})
	room := 2 << 20
	draw := func(offset int64) record.Batch {
		size := min(sizes.Draw(t, "size"), room)
		room -= size
		return newBatch(t, offset, size, rapid.SliceOfN(rapid.Int64Range(offset, offset+40), 1, 3).Draw(t, "timestamps")...)
	}
	outside := func() int { return min(sizes.Draw(t, "size"), room) }
	chance := func(label string) bool { return rapid.IntRange(0, 5).Draw(t, label) == 3 }

	var pending []manifest.Extent
	var divided record.Batch // the last extent ended inside it
	base := w.head.Doc.End
	for range rapid.SampledFrom([]int{1, 2, 5, 20, 150}).Draw(t, "extents") {
		if divided == nil && chance("gap") && len(pending) > 0 {
			w.add(pending...)
			m.items, base, pending = append(m.items, item{from: base, to: base + 3}), base+3, nil
			w.commit(func(m *manifest.Manifest, _ manifest.PageStore) error { m.Skip(base); return nil })
		}
		if divided == nil && chance("no extent.Object") {
			pending, base = append(pending, w.upload(base, base+2, nil)), base+2
			continue
		}
		var stored []record.Batch
		next := base
		if divided != nil {
			stored, next = append(stored, divided), divided.NextOffset()
		} else if chance("batch below") {
			stored = append(stored, newBatch(t, base-1, outside(), 1<<40))
		}
		for range rapid.IntRange(1, 8).Draw(t, "batches") {
			if chance("hole") {
				next += 2
			}
			b := draw(next)
			stored, next = append(stored, b), b.NextOffset()
			m.items = append(m.items, item{batch: b, from: b.BaseOffset(), to: next})
			for r, err := range b.Records() {
				must(t, err)
				m.records = append(m.records, record.TimeOffset{Offset: r.Offset, Timestamp: r.Timestamp})
			}
		}
		divided = nil
		switch last := stored[len(stored)-1]; {
		case last.Count() > 1 && chance("divided"):
			divided, next = last, next-1
		case chance("batch past the end"):
			next++
			stored = append(stored, newBatch(t, next, outside(), 1<<40))
		}
		pending, base = append(pending, w.upload(base, next, stored)), next
	}
	if divided != nil {
		pending = append(pending, w.upload(base, divided.NextOffset(), []record.Batch{divided}))
	}
	w.add(pending...)
	return m
}

func TestReadsEqualAPlainSlice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, 10)
		m := drawHistory(t, w)
		r := w.open(Options{
			CacheBytes:      rapid.SampledFrom([]int64{16 << 20, 1 << 20, 0}).Draw(t, "cache"),
			ReadAheadBytes:  rapid.SampledFrom([]int64{48 << 20, 1 << 20, 50_000, 0}).Draw(t, "read-ahead"),
			RefreshInterval: time.Hour,
		})
		h := w.head.Doc
		for range 3 {
			from := rapid.Int64Range(h.Start, h.End).Draw(t, "from")
			c := w.read(r, from)
			for _, want := range m.items {
				if want.to <= from {
					continue
				}
				if want.batch != nil {
					w.yields(c, want.batch)
					continue
				}
				_, err := c.Next(t.Context())
				if gap, ok := errors.AsType[*record.GapError](err); !ok || *gap != (record.GapError{From: max(from, want.from), To: want.to}) {
					t.Fatalf("got %v, want the gap [%d, %d)", err, want.from, want.to)
				}
			}
			_ = w.fails(c, io.EOF)
			checkSpans(t, w, r, m, from)
		}
		for range 5 {
			timestamp := rapid.Int64Range(0, h.End+50).Draw(t, "time")
			var want record.TimeOffset
			for _, r := range m.records {
				if r.Timestamp >= timestamp {
					want = r
					break
				}
			}
			if got, ok, err := r.SeekTime(t.Context(), timestamp); err != nil || got != want || ok != (want.Offset > 0) {
				t.Fatalf("time %d: got %+v, %v, %v, want %+v", timestamp, got, ok, err, want)
			}
		}
		if n, _ := count(w.requests(), "manifest.json"); n > 0 {
			t.Fatalf("%d requests for a fresh manifest", n)
		}
	})
}

// checkSpans reads from an offset to the end in spans.
func checkSpans(t *rapid.T, w *world, r *Reader, m model, from int64) {
	var got, want []byte
	for _, item := range m.items {
		if item.to > from {
			want = append(want, item.batch...)
		}
	}
	maxBytes := rapid.SampledFrom([]int64{1, 100_000, 1 << 20}).Draw(t, "max bytes")
	for from < w.head.Doc.End {
		span, err := r.Locate(t.Context(), from, maxBytes)
		must(t, err)
		if gap, lost := w.head.Doc.GapAt(from); lost {
			if span.Next != from || span.Size != 0 {
				t.Fatalf("the span at offset %d, in a gap, has %d bytes up to %d", from, span.Size, span.Next)
			}
			from = gap.To
			continue
		}
		batches, next, err := span.Read(t.Context())
		must(t, err)
		data := bytes.Join(batches, nil)
		if size := int64(len(data)); next <= from || size > span.Size || size > max(maxBytes, 192<<10) && record.Batch(data).Size() != len(data) {
			t.Fatalf("the span at offset %d, of %d bytes, has %d up to offset %d", from, span.Size, size, next)
		}
		got, from = append(got, data...), next
	}
	if !bytes.Equal(got, want) {
		t.Fatalf("the spans have %d bytes, which are not the %d that were archived", len(got), len(want))
	}
}
