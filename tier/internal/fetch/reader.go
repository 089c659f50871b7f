package fetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// refreshTimeout only keeps a request that hangs from blocking all later ones.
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

// Open reads the current history, or with superseded above 0 the one of that ID.
// head counts as just loaded.
func (f *Fetcher) Open(p archive.Partition, head archive.Head, superseded int) *Reader {
	r := &Reader{fetcher: f, partition: p, pages: cachedPages{f, p}, superseded: superseded, checked: time.Now()}
	r.latest.Store(r.versionOf(head))
	return r
}

// Pinned reads h and never loads a manifest, so its Head is zero. The error for
// a missing object matches bucket.ErrNotFound.
func (f *Fetcher) Pinned(p archive.Partition, h *manifest.History) *Reader {
	r := &Reader{fetcher: f, partition: p, pages: cachedPages{f, p}, pinned: true}
	r.latest.Store(&version{history: h})
	return r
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

// known returns the latest version, without a request.
func (r *Reader) known() (*version, error) {
	v := r.latest.Load()
	if v.history == nil {
		return nil, fmt.Errorf("%w: superseded history %d of %s is no longer in the archive", record.ErrOutOfRange, r.superseded, r.partition.ID)
	}
	return v, nil
}

// adopt takes head, which was loaded while before was the latest version, unless a
// later one is known. The caller holds mu.
//
// An older manifest that was put back names fewer records, so it is ignored at
// first. Its sequence may stay lower long after writers have taken it further.
func (r *Reader) adopt(before *version, head archive.Head) {
	latest := r.latest.Load()
	if head.Doc.Sequence > latest.head.Doc.Sequence || latest == before && overtakes(head.Doc, latest.head.Doc) {
		r.latest.Store(r.versionOf(head))
	}
}

// overtakes reports whether m has a later leader than known, or more of its records.
func overtakes(m, known *manifest.Manifest) bool {
	return cmp.Or(cmp.Compare(latestEpoch(m), latestEpoch(known)), cmp.Compare(m.End, known.End)) > 0
}

func latestEpoch(m *manifest.Manifest) int32 {
	if len(m.Epochs) == 0 {
		return -1
	}
	return m.Epochs[len(m.Epochs)-1].Epoch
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
		// It may have been answered before such a commit, so only the next will do.
		if _, _ = earlier.wait(ctx); ctx.Err() != nil {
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

// fresh is known, after a refresh if the manifest is stale.
func (r *Reader) fresh(ctx context.Context) (*version, error) {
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
	return r.known()
}

// renew begins a refresh shortly before one is due, so that a stream of short
// reads never waits for it.
func (r *Reader) renew() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if left := r.fetcher.refreshInterval - time.Since(r.checked); !r.pinned && left > 0 && left <= r.fetcher.refreshInterval/4 {
		r.joinRefresh()
	}
}

// Current returns the manifest and the reader's history in it, refreshed if they
// are older than the refresh interval. Both are shared, and must not be changed.
func (r *Reader) Current(ctx context.Context) (archive.Head, *manifest.History, error) {
	v, err := r.fresh(ctx)
	if err != nil {
		return archive.Head{}, nil, err
	}
	return v.head, v.history, nil
}

// Known returns the manifest as last loaded, without a request.
func (r *Reader) Known() archive.Head { return r.latest.Load().head }

// overcome returns nil if err is an object of v that is missing because v is
// outdated. A later version is known then, and the work can be tried again.
func (r *Reader) overcome(ctx context.Context, v *version, err error) error {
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

// View runs read on the current history. If its error matches bucket.ErrNotFound
// the manifest is reloaded and read runs again, or the archive is damaged.
func (r *Reader) View(ctx context.Context, read func(h *manifest.History, pages manifest.PageLoader) error) error {
	v, err := r.fresh(ctx)
	for err == nil {
		if err = read(v.history, r.pages); err == nil {
			return nil
		}
		if err = r.overcome(ctx, v, err); err == nil {
			v, err = r.known()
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
	v, err := r.known()
	if err == nil && offset == v.history.End {
		v, err = r.fresh(ctx)
	}
	if err == nil && !v.holds(offset) {
		if err = r.Refresh(ctx); err == nil {
			v, err = r.known()
		}
	}
	if err != nil {
		return nil, err
	}
	if !v.holds(offset) {
		return nil, r.outOfRange(v, offset)
	}
	r.renew()
	return &cursor{reader: r, version: v, offset: offset, ahead: window{reader: r}}, nil
}

func (v *version) holds(offset int64) bool {
	return v.history.Start <= offset && offset <= v.history.End
}

func (r *Reader) outOfRange(v *version, offset int64) error {
	return fmt.Errorf("%w: the archive of %s starts at offset %d and ends at %d, so it cannot be read from %d",
		record.ErrOutOfRange, r.partition.ID, v.history.Start, v.history.End, offset)
}
