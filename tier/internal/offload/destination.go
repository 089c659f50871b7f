package offload

import (
	"context"
	"errors"
	"io"

	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// destination is where a pass writes: the store, or the memory of a dry run.
type destination interface {
	Claim(ctx context.Context, clusterID string, adopt bool) error
	Register(ctx context.Context, ids []archive.ID, now int64) error
	partition(id archive.ID) partitionDestination
}

// partitionDestination has the methods of archive.Partition that a dry run replaces.
type partitionDestination interface {
	Require(ctx context.Context, known archive.Head) (archive.Head, error)
	Create(ctx context.Context, m *manifest.Manifest) (archive.Head, error)
	Commit(ctx context.Context, head archive.Head, change archive.Change) (archive.Head, error)
	Upload(ctx context.Context, e *manifest.Extent, batches io.ReaderAt, x *extent.Index, how extent.Packing) error
	// readable says whether the objects that the manifest names have been stored.
	readable() bool
}

type storeDestination struct{ *archive.Store }

func (s storeDestination) partition(id archive.ID) partitionDestination {
	return storedPartition{s.Partition(id)}
}

type storedPartition struct{ archive.Partition }

func (storedPartition) readable() bool { return true }

// dryRun reads the store and writes nothing to it.
type dryRun struct {
	store   *archive.Store
	adopted bool
}

func (d *dryRun) Claim(ctx context.Context, clusterID string, adopt bool) error {
	d.adopted = d.adopted || adopt
	return d.store.CheckClaim(ctx, clusterID, d.adopted)
}

func (*dryRun) Register(context.Context, []archive.ID, int64) error { return nil }

func (d *dryRun) partition(id archive.ID) partitionDestination {
	return &draft{stored: d.store.Partition(id), pages: map[string][]byte{}}
}

// draft keeps a dry run's changes to a manifest and its pages in memory.
type draft struct {
	stored archive.Partition
	// head has no Doc until the dry run has changed something.
	head  archive.Head
	pages map[string][]byte
}

func (d *draft) readable() bool { return d.head.Doc == nil }

func (d *draft) Require(ctx context.Context, known archive.Head) (archive.Head, error) {
	if d.head.Doc != nil {
		return d.head, nil
	}
	return d.stored.Require(ctx, known)
}

func (d *draft) Create(_ context.Context, m *manifest.Manifest) (archive.Head, error) {
	d.head = archive.Head{Doc: m}
	return d.head, nil
}

func (d *draft) Commit(_ context.Context, head archive.Head, change archive.Change) (archive.Head, error) {
	m := head.Doc.Clone()
	m.Sequence++
	switch err := change(m, d); {
	case errors.Is(err, archive.ErrUnchanged):
		return head, nil
	case err != nil:
		return head, err
	}
	d.head = archive.Head{Doc: m}
	return d.head, nil
}

func (*draft) Upload(context.Context, *manifest.Extent, io.ReaderAt, *extent.Index, extent.Packing) error {
	return nil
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
