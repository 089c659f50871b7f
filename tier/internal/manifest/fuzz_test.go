package manifest

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
)

// resealed gives a document a sound checksum, to reach the checks behind it.
func resealed(body []byte) []byte {
	return fmt.Appendf(slices.Clone(body), trailerFormat+"\n", Checksum(body))
}

func addUnsealed[T any](f *testing.F, doc *T) {
	data, err := Seal(doc)
	if err != nil {
		f.Fatal(err)
	}
	f.Add(data[:bytes.LastIndex(data, []byte(`,"crc32c"`))])
}

// fuzzSeeds are an empty manifest, one with a gap, and one with pages.
func fuzzSeeds(f *testing.F) []*Manifest {
	small, large := &Manifest{}, &Manifest{}
	add := func(m *Manifest) {
		if err := m.Add(f.Context(), newPages(), []Extent{extentOf(m.End, m.End+10)}, nil); err != nil {
			f.Fatal(err)
		}
	}
	add(small)
	small.Skip(25)
	add(small)
	for len(large.Pages) == 0 {
		add(large)
	}
	return []*Manifest{{}, small, large}
}

func checkInOrder(t *testing.T, tree Tree, from, to int64) {
	for s := range tree.summaries() {
		if s.Base < from || s.End <= s.Base || s.End > to {
			t.Fatalf("[%d, %d) was accepted within [%d, %d)", s.Base, s.End, from, to)
		}
		from = s.End
	}
}

func FuzzDecode(f *testing.F) {
	for _, m := range fuzzSeeds(f) {
		addUnsealed(f, m)
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		m, err := Decode(resealed(body))
		if err != nil {
			return
		}
		for _, h := range m.Histories() {
			checkInOrder(t, h.Tree, h.Start, h.End)
			if stable := h.LastStable(); stable < h.Start || stable > h.End {
				t.Fatalf("last stable offset %d, outside [%d, %d]", stable, h.Start, h.End)
			}
		}
		data, err := m.Clone().Encode()
		must(t, err)
		_, err = Decode(data)
		must(t, err)
	})
}

func FuzzDecodePage(f *testing.F) {
	for _, m := range fuzzSeeds(f) {
		addUnsealed(f, &m.Tree)
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		data := resealed(body)
		ref := PageRef{CRC: Checksum(data)}
		if tree, err := Unseal[Tree](data); err == nil {
			ref.Summary = tree.Summary()
		}
		if page, err := DecodePage(ref, data); err == nil {
			checkInOrder(t, page, max(ref.Base, 0), ref.End)
		}
	})
}
