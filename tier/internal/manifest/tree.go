package manifest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
)

// The shape of the tree. A manifest keeps between keptExtents and
// keptExtents+pageEntries extents, so that most commits write no page.
const (
	pageEntries = 64
	keptExtents = 16
	rootPages   = 8
)

// Tree is a node of a copy-on-write B-tree of extents, in offset order: its
// pages, then its extents. The root is part of the manifest; every other node
// is an immutable page.
type Tree struct {
	Pages   []PageRef `json:"pages,omitempty"`
	Extents []Extent  `json:"extents,omitempty"`
}

// PageRef points to a page.
type PageRef struct {
	Object string `json:"object"`
	// CRC is the CRC32C of the whole page.
	CRC uint32 `json:"crc"`
	Summary
}

// PageLoader reads pages. What it returns may be shared, and is not changed.
type PageLoader interface {
	LoadPage(ctx context.Context, ref PageRef) (Tree, error)
}

// PageStore reads pages and writes new ones.
type PageStore interface {
	PageLoader
	// SavePage stores data and returns its object name.
	SavePage(ctx context.Context, base int64, data []byte) (string, error)
}

// DecodePage reads the page that ref points to.
func DecodePage(ref PageRef, data []byte) (Tree, error) {
	page, err := Unseal[Tree](data)
	if err != nil {
		return Tree{}, err
	}
	if Checksum(data) != ref.CRC || page.Summary() != ref.Summary {
		return Tree{}, errors.New("it is not the page that the manifest names")
	}
	return *page, page.check()
}

func (t Tree) summaries() iter.Seq[Summary] {
	return func(yield func(Summary) bool) {
		for _, ref := range t.Pages {
			if !yield(ref.Summary) {
				return
			}
		}
		for _, extent := range t.Extents {
			if !yield(extent.Summary()) {
				return
			}
		}
	}
}

// Summary describes all the tree's extents, without loading a page.
func (t Tree) Summary() Summary {
	sum := Summary{MinTimestamp: -1, MaxTimestamp: -1}
	for s := range t.summaries() {
		sum.add(s)
	}
	return sum
}

// MayReach reports, without loading a page, whether an extent that begins below offset may have a
// record at or after timestamp.
func (t Tree) MayReach(timestamp, offset int64) bool {
	for s := range t.summaries() {
		if s.Base < offset && s.MaxTimestamp >= timestamp {
			return true
		}
	}
	return false
}

func (t Tree) check() error {
	var next int64
	for s := range t.summaries() {
		if s.Base < next || s.End <= s.Base || s.Extents <= 0 {
			return fmt.Errorf("the extent at offset %d is out of order", s.Base)
		}
		next = s.End
	}
	for _, ref := range t.Pages {
		if _, _, ok := ParseObjectName(ref.Object); !ok {
			return fmt.Errorf("%q is not the name of a page", ref.Object)
		}
	}
	for _, extent := range t.Extents {
		if err := extent.check(); err != nil {
			return err
		}
	}
	return nil
}

// Walk yields, in offset order, the extents whose summary want accepts. It loads
// only the pages whose summary want accepts.
func (t Tree) Walk(ctx context.Context, pages PageLoader, want func(Summary) bool) iter.Seq2[Extent, error] {
	return func(yield func(Extent, error) bool) { t.walk(ctx, pages, want, yield) }
}

func (t Tree) walk(ctx context.Context, pages PageLoader, want func(Summary) bool, yield func(Extent, error) bool) bool {
	for _, ref := range t.Pages {
		if !want(ref.Summary) {
			continue
		}
		page, err := pages.LoadPage(ctx, ref)
		if err != nil {
			yield(Extent{}, err)
			return false
		}
		if !page.walk(ctx, pages, want, yield) {
			return false
		}
	}
	for _, extent := range t.Extents {
		if want(extent.Summary()) && !yield(extent, nil) {
			return false
		}
	}
	return true
}

// Find returns the extent that covers offset.
func (t Tree) Find(ctx context.Context, pages PageLoader, offset int64) (Extent, bool, error) {
	for extent, err := range t.Walk(ctx, pages, func(s Summary) bool { return s.Overlaps(offset, offset+1) }) {
		return extent, err == nil, err
	}
	return Extent{}, false, nil
}

// Objects adds the names of all the tree's extents and pages to names.
func (t Tree) Objects(ctx context.Context, pages PageLoader, names map[string]bool) error {
	for _, ref := range t.Pages {
		if names[ref.Object] {
			continue // shared with a history that was visited already
		}
		names[ref.Object] = true
		page, err := pages.LoadPage(ctx, ref)
		if err == nil {
			err = page.Objects(ctx, pages, names)
		}
		if err != nil {
			return err
		}
	}
	for _, extent := range t.Extents {
		names[extent.Object] = true
	}
	return nil
}

// Build returns a tree of extents that are in order. With inRoot the newest stay in the root, as
// in a history that still grows. Pages are filled from the start, so two lists that begin alike
// give the same pages.
func Build(ctx context.Context, pages PageStore, extents []Extent, inRoot bool) (Tree, error) {
	paged := len(extents)
	if inRoot {
		paged = max(paged-keptExtents, 0) / pageEntries * pageEntries
	}
	root := Tree{Extents: slices.Clone(extents[paged:])}
	var nodes []Tree
	for chunk := range slices.Chunk(extents[:paged], pageEntries) {
		nodes = append(nodes, Tree{Extents: chunk})
	}
	for {
		for _, node := range nodes {
			refs, err := save(ctx, pages, node)
			if err != nil {
				return Tree{}, err
			}
			root.Pages = append(root.Pages, refs...)
		}
		if len(root.Pages) <= rootPages {
			return root, nil
		}
		nodes = nil
		for chunk := range slices.Chunk(root.Pages, pageEntries) {
			nodes = append(nodes, Tree{Pages: chunk})
		}
		root.Pages = nil
	}
}

// insert adds extents that are consecutive, and overlap none in the tree.
func (t *Tree) insert(ctx context.Context, pages PageStore, extents []Extent) (err error) {
	if len(t.Pages) > 0 && extents[0].Base < t.Pages[len(t.Pages)-1].End {
		t.Pages, err = insertBelow(ctx, pages, t.Pages, extents)
	} else {
		t.Extents = merged(t.Extents, extents)
	}
	if err != nil {
		return err
	}
	return t.trimRoot(ctx, pages)
}

// trimRoot moves what the root has too much of into pages.
func (t *Tree) trimRoot(ctx context.Context, pages PageStore) (err error) {
	if len(t.Extents) >= keptExtents+pageEntries {
		err = t.spill(ctx, pages, len(t.Extents)-keptExtents)
	}
	for err == nil && len(t.Pages) > rootPages {
		t.Pages, err = save(ctx, pages, Tree{Pages: t.Pages})
	}
	return err
}

// spill moves the oldest n extents from the root into pages.
func (t *Tree) spill(ctx context.Context, pages PageStore, n int) (err error) {
	if n == 0 {
		return nil
	}
	old := t.Extents[:n]
	t.Extents = t.Extents[n:]
	if len(t.Pages) == 0 {
		t.Pages, err = save(ctx, pages, Tree{Extents: old})
	} else {
		t.Pages, err = insertBelow(ctx, pages, t.Pages, old)
	}
	return err
}

// insertBelow rewrites the one path that leads to where extents belong.
func insertBelow(ctx context.Context, pages PageStore, refs []PageRef, extents []Extent) ([]PageRef, error) {
	i := len(refs) - 1
	for i > 0 && refs[i].Base > extents[0].Base {
		i--
	}
	page, err := pages.LoadPage(ctx, refs[i])
	if err != nil {
		return nil, err
	}
	if len(page.Pages) == 0 {
		page.Extents = merged(page.Extents, extents)
	} else {
		page.Pages, err = insertBelow(ctx, pages, page.Pages, extents)
	}
	if err != nil {
		return nil, err
	}
	saved, err := save(ctx, pages, page)
	return slices.Concat(refs[:i], saved, refs[i+1:]), err
}

func merged(a, b []Extent) []Extent {
	all := slices.Concat(a, b)
	slices.SortFunc(all, func(x, y Extent) int { return cmp.Compare(x.Base, y.Base) })
	return all
}

// save writes a node, which has pages or extents but not both, as the fewest possible pages of
// equal size.
func save(ctx context.Context, pages PageStore, node Tree) ([]PageRef, error) {
	n := len(node.Pages) + len(node.Extents)
	refs := make([]PageRef, (n+pageEntries-1)/pageEntries)
	for i := range refs {
		from, to := i*n/len(refs), (i+1)*n/len(refs)
		var page Tree
		if len(node.Pages) > 0 {
			page.Pages = node.Pages[from:to]
		} else {
			page.Extents = node.Extents[from:to]
		}
		if err := page.check(); err != nil {
			return nil, err
		}
		data, err := Seal(&page)
		if err != nil {
			return nil, err
		}
		summary := page.Summary()
		object, err := pages.SavePage(ctx, summary.Base, data)
		if err != nil {
			return nil, err
		}
		refs[i] = PageRef{Object: object, CRC: Checksum(data), Summary: summary}
	}
	return refs, nil
}

// An edit removes the extents that drop accepts, and replaces those that touch accepts by what change returns.
// Both are also asked about whole pages: a dropped page is never loaded, and one that neither
// accepts is shared with the old tree.
type edit struct {
	drop, touch func(Summary) bool
	change      func(Extent) []Extent
}

func (t Tree) edited(ctx context.Context, pages PageStore, e edit) (Tree, error) {
	var out Tree
	for _, ref := range t.Pages {
		if e.drop(ref.Summary) {
			continue
		}
		if !e.touch(ref.Summary) {
			out.Pages = append(out.Pages, ref)
			continue
		}
		page, err := pages.LoadPage(ctx, ref)
		if err != nil {
			return Tree{}, err
		}
		page, err = page.edited(ctx, pages, e)
		if err != nil {
			return Tree{}, err
		}
		saved, err := save(ctx, pages, page)
		if err != nil {
			return Tree{}, err
		}
		out.Pages = append(out.Pages, saved...)
	}
	for _, extent := range t.Extents {
		switch s := extent.Summary(); {
		case e.drop(s):
		case e.touch(s):
			out.Extents = append(out.Extents, e.change(extent)...)
		default:
			out.Extents = append(out.Extents, extent)
		}
	}
	return out, nil
}
