package fetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// refreshTimeout keeps a hanging request from blocking all later refreshes.
const refreshTimeout = 2 * time.Minute

// Reader reads one history of a partition. It is safe for concurrent use.
type Reader struct {
	fetcher    *Fetcher
	partition  archive.Partition
	pages      manifest.PageLoader
	superseded int
	pinned     bool

	// latest is replaced under mu. Cursors look at it for every batch.
	latest atomic.Pointer[version]

	mu      sync.Mutex
	checked time.Time // when the last successful refresh began
	refresh *task[struct{}]
}

var _ record.Reader = (*Reader)(nil)

// version is a manifest and the reader's history in it, which is nil if it is gone.
type version struct {
	head    archive.Head
	history *manifest.History
}

// Open returns a Reader of the current history or, if superseded is above 0, of the superseded
// history with that ID. head counts as just loaded.
func (f *Fetcher) Open(p archive.Partition, head archive.Head, superseded int) *Reader {
	r := &Reader{fetcher: f, partition: p, pages: cachedPages{f, p}, superseded: superseded, checked: time.Now()}
	r.latest.Store(r.versionOf(head))
	return r
}

// Pinned returns a Reader of h that never loads a manifest, so its Head is zero. The error for a
// missing object matches bucket.ErrNotFound.
func (f *Fetcher) Pinned(p archive.Partition, h *manifest.History) *Reader {
	r := &Reader{fetcher: f, partition: p, pages: cachedPages{f, p}, pinned: true}
	r.latest.Store(&version{history: h})
	return r
}

func (r *Reader) log(e manifest.Extent) extent.Object {
	o := r.partition.Log(e)
	o.Disk = r.fetcher.disk
	return o
}

func (r *Reader) versionOf(head archive.Head) *version {
	if r.superseded == 0 {
		return &version{head, &head.Doc.History}
	}
	for i := range head.Doc.Superseded {
		if s := &head.Doc.Superseded[i]; s.ID == r.superseded {
			return &version{head, &s.History}
		}
	}
	return &version{head: head}
}

// latestVersion returns the latest version, without a request.
func (r *Reader) latestVersion() (*version, error) {
	v := r.latest.Load()
	if v.history == nil {
		return nil, fmt.Errorf("%w: superseded history %d of %s is no longer in the archive", record.ErrOutOfRange, r.superseded, r.partition.ID)
	}
	return v, nil
}

// adopt makes head the latest version, if it is newer. before was the latest version when head was
// requested. The caller holds mu.
//
// A manifest that was rolled back has fewer records, so it is ignored at first. Its sequence may
// stay lower long after writers have added records, so it is also accepted once it has overtaken
// the latest version.
func (r *Reader) adopt(before *version, head archive.Head) {
	latest := r.latest.Load()
	if head.Doc.Sequence > latest.head.Doc.Sequence || latest == before && overtakes(head.Doc, latest.head.Doc) {
		r.latest.Store(r.versionOf(head))
	}
}

// overtakes reports whether m has a later leader epoch than known, or the same epoch and more
// records.
func overtakes(m, known *manifest.Manifest) bool {
	return cmp.Or(cmp.Compare(m.LatestEpoch(), known.LatestEpoch()), cmp.Compare(m.End, known.End)) > 0
}

// joinRefresh returns the refresh in flight, or starts one. The caller holds mu.
func (r *Reader) joinRefresh() *task[struct{}] {
	if r.refresh == nil || r.refresh.finished() {
		began := time.Now()
		r.refresh = start(r.fetcher, func(ctx context.Context) (struct{}, error) {
			before := r.latest.Load()
			head, err := whileRetrying(ctx, func() (archive.Head, error) {
				ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
				defer cancel()
				return r.partition.Require(ctx, before.head)
			})
			if err == nil {
				r.mu.Lock()
				defer r.mu.Unlock()
				r.adopt(before, head)
				r.checked = began
			}
			return struct{}{}, extent.NotEOF(err)
		})
	}
	return r.refresh
}

// Refresh loads the manifest now. It sees every commit that ended before the call.
func (r *Reader) Refresh(ctx context.Context) error {
	if r.pinned {
		return nil
	}
	r.mu.Lock()
	earlier := r.refresh
	r.mu.Unlock()
	if earlier != nil {
		// That refresh may have missed such a commit, so wait for it and then use the next.
		_, _ = earlier.wait(ctx)
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	r.mu.Lock()
	refresh := r.refresh
	if refresh == earlier {
		refresh = r.joinRefresh()
	}
	r.mu.Unlock()
	_, err := refresh.wait(ctx)
	return err
}

// freshVersion is latestVersion, after a refresh if the manifest is stale.
func (r *Reader) freshVersion(ctx context.Context) (*version, error) {
	var refresh *task[struct{}]
	r.mu.Lock()
	if !r.pinned && time.Since(r.checked) >= r.fetcher.refreshInterval {
		refresh = r.joinRefresh()
	}
	r.mu.Unlock()
	if refresh != nil {
		if _, err := refresh.wait(ctx); err != nil {
			return nil, err
		}
	}
	return r.latestVersion()
}

// refreshEarly begins a refresh shortly before one is due, so that a stream of short reads never
// waits for it.
func (r *Reader) refreshEarly() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if left := r.fetcher.refreshInterval - time.Since(r.checked); !r.pinned && left > 0 && left <= r.fetcher.refreshInterval/4 {
		r.joinRefresh()
	}
}

// Current returns the manifest and the reader's history in it, refreshed if they
// are older than the refresh interval. Both are shared, and must not be changed.
func (r *Reader) Current(ctx context.Context) (archive.Head, *manifest.History, error) {
	v, err := r.freshVersion(ctx)
	if err != nil {
		return archive.Head{}, nil, err
	}
	return v.head, v.history, nil
}

// Known returns the manifest as last loaded, without a request.
func (r *Reader) Known() archive.Head { return r.latest.Load().head }

// reloadIfCollected returns nil if err is about a missing object of v, and a newer manifest
// exists. That is then the latest version, and the caller can retry.
func (r *Reader) reloadIfCollected(ctx context.Context, v *version, err error) error {
	if r.pinned || !errors.Is(err, bucket.ErrNotFound) {
		return err
	}
	if r.latest.Load() != v {
		return nil
	}
	head, loadErr := r.partition.ReloadIfCollected(ctx, v.head, err)
	if loadErr != nil {
		return loadErr
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.adopt(v, head)
	if r.latest.Load() == v {
		return archive.Damaged(r.partition.ManifestKey(), fmt.Errorf("it went back from sequence %d to %d, and an object is missing: %s",
			v.head.Doc.Sequence, head.Doc.Sequence, err.Error()))
	}
	return nil
}

// View calls read with the current history. If its error matches bucket.ErrNotFound, View calls it
// again with a newer manifest, or reports damage if there is none.
func (r *Reader) View(ctx context.Context, read func(h *manifest.History, pages manifest.PageLoader) error) error {
	v, err := r.freshVersion(ctx)
	for err == nil {
		err = read(v.history, r.pages)
		if err == nil {
			return nil
		}
		err = r.reloadIfCollected(ctx, v, err)
		if err == nil {
			v, err = r.latestVersion()
		}
	}
	return extent.NotEOF(err)
}

// Offsets returns the history's bounds. All that is archived is committed.
func (r *Reader) Offsets(ctx context.Context) (record.Offsets, error) {
	_, h, err := r.Current(ctx)
	if err != nil {
		return record.Offsets{}, err
	}
	return record.Offsets{Start: h.Start, LastStable: h.LastStable(), HighWatermark: h.End, End: h.End}, nil
}

// Wait polls the manifest until the history ends past offset.
func (r *Reader) Wait(ctx context.Context, offset int64) error {
	for {
		if _, h, err := r.Current(ctx); err != nil || h.End > offset {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-r.fetcher.life.Done():
			return errClosed
		case <-time.After(max(r.fetcher.refreshInterval, time.Millisecond)):
		}
	}
}

// Read returns a cursor at offset. It fetches no data until the first Next.
func (r *Reader) Read(ctx context.Context, offset int64) (record.Cursor, error) {
	return r.ReadRange(ctx, offset, math.MaxInt64)
}

// ReadRange is Read with no read-ahead past offset to.
func (r *Reader) ReadRange(ctx context.Context, offset, to int64) (record.Cursor, error) {
	v, err := r.latestVersion()
	if err == nil && offset == v.history.End {
		v, err = r.freshVersion(ctx)
	}
	if err == nil && !v.contains(offset) {
		if err := r.Refresh(ctx); err != nil {
			return nil, err
		}
		v, err = r.latestVersion()
	}
	if err != nil {
		return nil, err
	}
	if !v.contains(offset) {
		return nil, r.outOfRange(v, offset)
	}
	r.refreshEarly()
	return &cursor{reader: r, version: v, offset: offset, ahead: window{reader: r, to: to}}, nil
}

func (v *version) contains(offset int64) bool {
	return v.history.Start <= offset && offset <= v.history.End
}

func (r *Reader) outOfRange(v *version, offset int64) error {
	return fmt.Errorf("%w: the archive of %s starts at offset %d and ends at %d, so it cannot be read from %d",
		record.ErrOutOfRange, r.partition.ID, v.history.Start, v.history.End, offset)
}
