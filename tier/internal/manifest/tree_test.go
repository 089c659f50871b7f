package manifest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
)

// memoryPages counts the pages that are read and written.
type memoryPages struct {
	pages        map[string][]byte
	loads, saves int
}

func newPages() *memoryPages { return &memoryPages{pages: map[string][]byte{}} }

func (m *memoryPages) LoadPage(_ context.Context, ref PageRef) (Tree, error) {
	m.loads++
	return DecodePage(ref, m.pages[ref.Object])
}

func (m *memoryPages) SavePage(_ context.Context, base int64, data []byte) (string, error) {
	m.saves++
	name := ObjectName(base, 0, fmt.Sprintf("%x", len(m.pages)))
	m.pages[name] = data
	return name, nil
}

func extentOf(base, end int64) Extent {
	return Extent{Base: base, End: end, Object: ObjectName(base, 0, "ab"), Size: 100, Records: end - base, MinTimestamp: base, MaxTimestamp: end}
}

func everything(t *testing.T, h *History, pages PageLoader) []Extent {
	t.Helper()
	var all []Extent
	for e, err := range h.Walk(t.Context(), pages, func(Summary) bool { return true }) {
		must(t, err)
		all = append(all, e)
	}
	return all
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func pruned(model []Extent, floor int64) []Extent {
	model = slices.DeleteFunc(model, func(e Extent) bool { return e.End <= floor })
	if len(model) > 0 {
		model[0].Base = max(model[0].Base, floor)
	}
	return model
}

func TestTreeAgreesWithASlice(t *testing.T) {
	for seed := range uint64(4) {
		rng := rand.New(rand.NewPCG(seed, 1))
		pages, m := newPages(), &Manifest{}
		var model []Extent
		var replaced [][]Extent
		for range 150 {
			m = m.Clone()
			switch n := rng.IntN(40); {
			case n < 6:
				m.Skip(m.End + 1 + rng.Int64N(200))
			case n < 14 && len(m.Gaps) > 0:
				gap := m.Gaps[rng.IntN(len(m.Gaps))]
				from := gap.From + rng.Int64N(gap.To-gap.From)
				e := extentOf(from, from+1+rng.Int64N(gap.To-from))
				must(t, m.Add(t.Context(), pages, []Extent{e}, nil))
				model = merged(model, []Extent{e})
			case n == 14 && m.End > m.Start:
				fork := m.End - 1 - rng.Int64N(min(m.End-m.Start, 900))
				must(t, m.Supersede(t.Context(), pages, fork, nil, 0))
				replaced = append(replaced, slices.Clone(model))
				model = slices.DeleteFunc(model, func(e Extent) bool { return e.Base >= fork })
				if last := len(model) - 1; last >= 0 {
					model[last].End = min(model[last].End, fork)
				}
			case n == 15:
				floor := min(m.Start+rng.Int64N(3000), m.End)
				must(t, m.Prune(t.Context(), pages, floor))
				model = pruned(model, floor)
				for i := range replaced {
					replaced[i] = pruned(replaced[i], floor)
				}
			default:
				var add []Extent
				for end := m.End; len(add) <= rng.IntN(60); end += 10 {
					add = append(add, extentOf(end, end+10))
				}
				must(t, m.Add(t.Context(), pages, add, nil))
				model = append(model, add...)
			}
			data, err := m.Encode()
			must(t, err)
			m, err = Decode(data)
			must(t, err)
		}
		if got := everything(t, &m.History, pages); !reflect.DeepEqual(got, model) {
			t.Fatalf("seed %d: the tree has %d extents, the model %d", seed, len(got), len(model))
		}
		for i, want := range replaced {
			if got := everything(t, &m.Superseded[i].History, pages); len(want) > 0 && !reflect.DeepEqual(got, want) {
				t.Fatalf("seed %d: superseded history %d changed", seed, i+1)
			}
		}
	}
}

func TestLookupAndGapFillTouchOnePath(t *testing.T) {
	pages, m := newPages(), &Manifest{}
	m.Skip(10)
	for m.End < 400_000 {
		var add []Extent
		for end := m.End; len(add) < 2000; end += 10 {
			add = append(add, extentOf(end, end+10))
		}
		must(t, m.Add(t.Context(), pages, add, nil))
	}
	pages.loads, pages.saves = 0, 0
	e, found, err := m.Find(t.Context(), pages, 123_456)
	if err != nil || !found || e.Base != 123_450 || pages.loads > 3 {
		t.Errorf("Find = %+v, %v, %v after %d loads", e, found, err, pages.loads)
	}
	pages.loads = 0
	must(t, m.Add(t.Context(), pages, []Extent{extentOf(0, 10)}, nil))
	if pages.loads > 3 || pages.saves > 6 || len(m.Gaps) != 0 {
		t.Errorf("the fill took %d loads and %d saves, and left gaps %v", pages.loads, pages.saves, m.Gaps)
	}
}

func TestEveryFlippedBitIsRefused(t *testing.T) {
	m := &Manifest{Topic: "t"}
	must(t, m.Add(t.Context(), newPages(), []Extent{extentOf(0, 10)}, []OpenTxn{{ProducerID: 1, First: 5}}))
	data, err := m.Encode()
	must(t, err)
	for bit := range (len(data) - 1) * 8 { // the final newline carries nothing
		damaged := bytes.Clone(data)
		damaged[bit/8] ^= 1 << (bit % 8)
		if _, err := Decode(damaged); err == nil {
			t.Fatalf("accepted %s", damaged)
		}
	}
	if _, err := Decode(bytes.Replace(data, []byte(`"version":1`), []byte(`"version":3`), 1)); err == nil || errors.Is(err, ErrNewerFormat) {
		t.Errorf("a damaged version: %v", err)
	}
	if _, err := Decode(bytes.Replace(data, []byte(`"version":1`), []byte(`"version":3,"new":1`), 1)); !errors.Is(err, ErrNewerFormat) {
		t.Errorf("version 2: %v", err)
	}
}

func TestAManifestThatLosesOffsetsIsNotWritten(t *testing.T) {
	for name, h := range map[string]History{
		"hole":    {End: 30, Tree: Tree{Extents: []Extent{extentOf(0, 10), extentOf(20, 30)}}},
		"overlap": {End: 20, Tree: Tree{Extents: []Extent{extentOf(0, 11), extentOf(10, 19)}}},
		"short":   {End: 11, Tree: Tree{Extents: []Extent{extentOf(0, 10)}}},
		"escape":  {End: 10, Tree: Tree{Extents: []Extent{{End: 10, Size: 1, Object: "../x"}}}},
	} {
		if _, err := (&Manifest{History: h}).Encode(); err == nil {
			t.Errorf("%s: encoded", name)
		}
	}
}

func TestCompareFindsTheFork(t *testing.T) {
	for name, c := range map[string]struct {
		archive, replica []Epoch
		want             Comparison
	}{
		"first sight":        {nil, []Epoch{{Epoch: 3, Start: 0}}, Comparison{Fork: NoFork}},
		"trimmed replica":    {[]Epoch{{Epoch: 0, Start: 0}}, []Epoch{{Epoch: 0, Start: 50}}, Comparison{Fork: NoFork, ReplicaLater: true}},
		"new leader":         {[]Epoch{{Epoch: 0, Start: 0}}, []Epoch{{Epoch: 0, Start: 0}, {Epoch: 1, Start: 70}}, Comparison{Fork: 70}},
		"lagging follower":   {[]Epoch{{Epoch: 0, Start: 0}, {Epoch: 1, Start: 70}}, []Epoch{{Epoch: 0, Start: 0}}, Comparison{Fork: 70, Behind: true}},
		"replica's is later": {[]Epoch{{Epoch: 0, Start: 0}, {Epoch: 1, Start: 70}}, []Epoch{{Epoch: 0, Start: 0}, {Epoch: 2, Start: 90}}, Comparison{Fork: 70}},
		"archive's is later": {[]Epoch{{Epoch: 0, Start: 0}, {Epoch: 2, Start: 90}}, []Epoch{{Epoch: 0, Start: 0}, {Epoch: 1, Start: 70}}, Comparison{Fork: 70, Behind: true}},
		"nothing in common":  {[]Epoch{{Epoch: 0, Start: 0}}, []Epoch{{Epoch: 4, Start: 30}}, Comparison{Fork: 30}},
		"same epoch twice": {
			[]Epoch{{Epoch: 0, Start: 0}, {Epoch: 1, Start: 70}},
			[]Epoch{{Epoch: 0, Start: 0}, {Epoch: 1, Start: 80}},
			Comparison{Fork: NoFork, DisputedFrom: 70, DisputedTo: 80, ReplicaLater: true},
		},
	} {
		if got := Compare(c.archive, c.replica); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
