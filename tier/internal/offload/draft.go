package offload

import (
	"context"
	"errors"

	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// draft keeps the pages of a dry run in memory, over those that are stored.
type draft struct {
	stored manifest.PageLoader
	pages  map[string][]byte
}

// apply returns what a commit of change would store.
func (d *draft) apply(stored manifest.PageLoader, old *manifest.Manifest, change archive.Change) (*manifest.Manifest, error) {
	if d.pages == nil {
		d.stored, d.pages = stored, map[string][]byte{}
	}
	m := old.Clone()
	m.Sequence++
	err := change(m, d)
	if errors.Is(err, archive.ErrUnchanged) {
		return old, nil
	}
	return m, err
}

func (d *draft) LoadPage(ctx context.Context, ref manifest.PageRef) (manifest.Tree, error) {
	if data, ok := d.pages[ref.Object]; ok {
		return manifest.DecodePage(ref, data)
	}
	return d.stored.LoadPage(ctx, ref)
}

func (d *draft) SavePage(_ context.Context, base int64, data []byte) (string, error) {
	object := manifest.ObjectName(base, 0, archive.Unique())
	d.pages[object] = data
	return object, nil
}
