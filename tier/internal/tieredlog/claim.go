package tieredlog

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/fetch"
	"github.com/tierlog/tierlog/tier/internal/manifest"
	"github.com/tierlog/tierlog/tier/internal/offload"
)

// claim makes sure that the manifest exists and names this log as its owner. Unless takeOver is
// set, it fails if another log owns it. The caller holds the lock, or is Open.
func (l *Log) claim(ctx context.Context, takeOver bool) (*fetch.Reader, error) {
	store := l.archive.Store
	offsets, err := l.local.Offsets(ctx)
	if err != nil {
		return nil, err
	}
	head, err := l.loadOrCreateManifest(ctx, offsets.Start)
	if err != nil {
		return nil, err
	}
	head, err = l.partition.Commit(ctx, head, func(m *manifest.Manifest, _ manifest.PageStore) error {
		switch {
		case m.Owner == l.token:
			return archive.ErrUnchanged
		case m.Owner != "" && !takeOver:
			return offload.CheckOwner(m.Owner, l.token)
		case m.Owner != "":
			// A repair must not add what the earlier owner was uploading.
			m.Fence++
		case !l.opts.Adopt && l.remote.Load() == nil:
			if root, err := store.Root(ctx); err != nil {
				return err
			} else if root != nil && root.ClusterID != "" {
				return ErrBrokersPartition
			}
		}
		m.Owner = l.token
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", l.local.Path(), err)
	}
	remote := l.archive.Fetcher.Open(l.partition, head, 0)
	if err := l.checkSameRecords(ctx, remote); err != nil {
		return nil, err
	}
	if l.remote.Swap(remote) == nil {
		close(l.claimed)
	}
	return remote, nil
}

// checkSameRecords compares the last batch that both tiers should share, going by their leader
// epochs. Two copies of a directory have the same token, and a copy that is opened while the store
// is down may begin an epoch that the other has already archived. Its records would then be taken
// for archived, and be deleted.
func (l *Log) checkSameRecords(ctx context.Context, remote *fetch.Reader) error {
	state, err := l.local.State(ctx)
	if err != nil {
		return err
	}
	offsets, err := l.local.Offsets(ctx)
	if err != nil {
		return err
	}
	m := remote.Known().Doc
	c := manifest.Compare(m.Epochs, offload.EpochsOf(state))
	last := min(m.End, c.Fork, offsets.HighWatermark) - 1
	if last < max(m.Start, offsets.Start, state.CleanedTo) {
		return nil
	}
	ours, err := wholeBatchAt(ctx, l.local, last)
	if err != nil || ours == nil {
		return err
	}
	theirs, err := wholeBatchAt(ctx, remote, last)
	if err != nil || theirs == nil || bytes.Equal(ours, theirs) {
		return err
	}
	return fmt.Errorf("%w: another copy of %s has archived other records at offset %d: save this one's, then remove the directory", offload.ErrFenced, l.local.Path(), last)
}

// wholeBatchAt returns nil if the batch is missing, or compaction has removed records from it.
func wholeBatchAt(ctx context.Context, r record.Reader, offset int64) (record.Batch, error) {
	cursor, err := r.Read(ctx, offset)
	if err != nil {
		return nil, err
	}
	defer cursor.Close()
	b, err := cursor.Next(ctx)
	if _, gap := errors.AsType[*record.GapError](err); gap || err == io.EOF { //nolint:errorlint // a wrapped EOF is a broken connection
		return nil, nil
	}
	if err != nil || b.BaseOffset() > offset || extent.Compacted(b) {
		return nil, err
	}
	return bytes.Clone(b), nil
}

// loadOrCreateManifest creates a manifest that begins at start, if the partition is new.
func (l *Log) loadOrCreateManifest(ctx context.Context, start int64) (archive.Head, error) {
	store, id := l.archive.Store, l.partition.ID
	inventory, err := store.InventoryFor(ctx, []archive.ID{id})
	if err != nil {
		return archive.Head{}, err
	}
	if inventory.Doc.Lists(id) {
		if err := store.CheckClaim(ctx, "", false); errors.Is(err, archive.ErrNeedsKeyring) || errors.Is(err, archive.ErrNeedsUpgrade) {
			return archive.Head{}, err // any other error is the first pass's to report
		}
		return l.partition.Require(ctx, archive.Head{})
	}
	if err := inventory.Check(id); err != nil {
		return archive.Head{}, err
	}
	if err := store.Claim(ctx, "", false); err != nil {
		return archive.Head{}, err
	}
	load := l.partition.Load
	if inventory.Known(id) {
		load = l.partition.Require
	}
	head, err := load(ctx, archive.Head{})
	if err == nil && head.Doc == nil {
		first := l.partition.Initial(start)
		first.Owner = l.token
		head, err = l.partition.Create(ctx, first)
	}
	if err == nil {
		err = store.Register(ctx, []archive.ID{id}, time.Now().UnixMilli())
	}
	return head, err
}

// connect returns the archive's reader, and claims the partition if Open could not. The caller
// holds the lock.
func (l *Log) connect(ctx context.Context) (*fetch.Reader, error) {
	if remote := l.remote.Load(); remote != nil {
		return remote, nil
	}
	return l.claim(ctx, false)
}

// connectForRead is connect for a caller without the lock. If a pass claims the
// partition meanwhile, the caller does not wait for the rest of that pass.
func (l *Log) connectForRead(ctx context.Context) (*fetch.Reader, error) {
	if remote := l.remote.Load(); remote != nil {
		return remote, nil
	}
	select {
	case <-l.claimed:
		return l.remote.Load(), nil
	case l.lock <- struct{}{}:
		defer func() { <-l.lock }()
		return l.connect(ctx)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// manifest is the one last loaded, or nil.
func (l *Log) manifest() *manifest.Manifest {
	if remote := l.remote.Load(); remote != nil {
		return remote.Known().Doc
	}
	return nil
}
