package verify

import (
	"context"

	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// walk collects the objects that one version of a manifest names. It continues after a bad page.
type walk struct {
	*job
	named map[string]*object
	// fresh are the objects that no earlier version named.
	fresh []*object
}

func (w *walk) tree(ctx context.Context, t manifest.Tree, current bool) error {
	for _, ref := range t.Pages {
		if _, seen := w.named[ref.Object]; seen {
			continue
		}
		w.named[ref.Object] = w.known[ref.Object]
		if w.known[ref.Object] != nil {
			continue
		}
		page, err := w.p.LoadPage(ctx, ref)
		if fault := faultOf(err); fault != nil {
			w.add(&object{Extent: manifest.Extent{Object: ref.Object, Base: ref.Base, End: ref.End}, page: fault})
			continue
		}
		if err == nil {
			err = w.tree(ctx, page, current)
		}
		if err != nil {
			return err
		}
	}
	for _, e := range t.Extents {
		switch o := w.known[e.Object]; {
		case e.Object == "":
		case o == nil && current:
			w.add(&object{Extent: e, current: &e})
		case o == nil:
			w.add(&object{Extent: e})
		default:
			w.named[e.Object] = o
			// An election cuts the extent at the fork, and only the older history has it whole.
			if e.End > o.End {
				o.Extent = e
			}
		}
	}
	return nil
}

func (w *walk) add(o *object) {
	w.named[o.Object], w.known[o.Object], w.fresh = o, o, append(w.fresh, o)
}
