// Package tier keeps Kafka partitions in an object store and reads them back,
// at their original offsets, from the bucket alone.
//
// A range of offsets includes its start and excludes its end.
package tier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tierlog/tierlog/cache"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/fetch"
	"github.com/tierlog/tierlog/tier/internal/manifest"
	"github.com/tierlog/tierlog/tier/internal/outage"
)

var (
	// ErrNoArchive matches the error for reading where nothing was ever archived.
	ErrNoArchive = errors.New("no archive found")
	// ErrNotArchived matches the error for a topic, history or partition that is not in the
	// archive.
	ErrNotArchived = errors.New("not in the archive")
	// ErrNewerFormat matches the error for an object that a later release wrote.
	ErrNewerFormat = manifest.ErrNewerFormat
	// ErrOtherCluster matches the refusal to mix two clusters in one archive.
	// See OffloadOptions.Adopt.
	ErrOtherCluster = archive.ErrOtherCluster
)

// Compression says how an archive's blocks are compressed. Readers always get the original batches.
type Compression string

// The compressions. With the zero value, new extents are not compressed and rewritten ones stay as they were.
const (
	// NoCompression also makes Repack undo compression.
	NoCompression Compression = "none"
	Zstd          Compression = "zstd"
)

// Options tune an Archive. The zero value is ready to use.
type Options struct {
	// CacheBytes bounds the cache of indexes, pages and blocks. Default 128 MiB.
	CacheBytes int64
	// Cache, if set, stores the blocks of record data, so that several archives can
	// share one limit. Close it after them. Each archive still keeps its indexes and
	// pages in a quarter of CacheBytes, and does not use the rest.
	Cache *cache.Cache[[]byte]
	// DiskCache, if set, keeps the blocks that readers download, as they are stored: those of an
	// encrypted archive stay encrypted. Several archives may share it. Close it after them.
	DiskCache *cache.Disk
	// ReadAheadBytes bounds the read-ahead of all cursors together. One cursor uses at most three
	// quarters of it, and at most 64 MiB if the store answers within 5 ms. The default is 96 MiB, and
	// 192 MiB more for cursors that read a distant store at over 300 MB/s in all.
	ReadAheadBytes int64
	// RefreshInterval is how stale a reader's manifest may be, and how often
	// Wait polls. Each refresh is one conditional GET. Default 1s.
	RefreshInterval time.Duration
	// SingleWriter writes without conditions, for a store that does not honour
	// them. A second writer at the same time can then lose records.
	SingleWriter bool
	// RetryFor is how long to retry a request that fails with bucket.ErrUnavailable,
	// or whose reply is cut off. By default it is not retried. See RetryForever.
	RetryFor time.Duration
	// OnRetry, if set, is told of a failure that is being retried, at most once
	// in 30 seconds.
	OnRetry func(error)
	// Compression applies to the extents that are written. Zstd needs format 2; see Archive.Upgrade.
	Compression Compression
	// Keyring has the keys to read with, and its newest encrypts the extents that are written. That
	// needs format 2, and from then on the archive refuses a writer without a Keyring.
	Keyring *Keyring
}

// Archive is one cluster's partitions under one prefix of a bucket. It is safe
// for concurrent use.
type Archive struct {
	store       *archive.Store
	fetcher     *fetch.Fetcher
	keys        *Keyring
	compression Compression
}

// Open returns an Archive on b without contacting the store, so it succeeds while the store is
// down. See Check.
func Open(_ context.Context, b bucket.Bucket, opts Options) (*Archive, error) {
	if opts.CacheBytes < 0 || opts.ReadAheadBytes < 0 || opts.RefreshInterval < 0 {
		return nil, errors.New("CacheBytes, ReadAheadBytes and RefreshInterval cannot be negative")
	}
	writing := archive.Options{SingleWriter: opts.SingleWriter, Keys: opts.Keyring.inner()}
	if opts.Compression == Zstd {
		writing.Compression = manifest.Zstd
	} else if opts.Compression != "" && opts.Compression != NoCompression {
		return nil, fmt.Errorf("compression %q is not known: use %q or %q", opts.Compression, Zstd, NoCompression)
	}
	var burst int64
	if opts.ReadAheadBytes == 0 {
		burst = 192 << 20
	}
	fetcher, err := fetch.New(fetch.Options{
		Cache:           opts.Cache,
		Disk:            opts.DiskCache,
		BurstBytes:      burst,
		CacheBytes:      cmp.Or(opts.CacheBytes, 128<<20),
		ReadAheadBytes:  cmp.Or(opts.ReadAheadBytes, 96<<20),
		RefreshInterval: cmp.Or(opts.RefreshInterval, time.Second),
	})
	if err != nil {
		return nil, err
	}
	if opts.RetryFor > 0 {
		b = outage.Retry(b, opts.RetryFor, opts.OnRetry)
	}
	return &Archive{store: archive.NewStore(outage.MarkErrors(b), writing), fetcher: fetcher, keys: opts.Keyring, compression: opts.Compression}, nil
}

// Close stops all fetches and frees the cache.
func (a *Archive) Close() error {
	a.fetcher.Close()
	return nil
}

// Check reads tierlog.json, to confirm that the store answers and has an archive that this release
// can read. The error matches ErrNoArchive if nothing was ever archived there, and
// record.ErrCorrupt if tierlog.json is lost or damaged.
func (a *Archive) Check(ctx context.Context) error {
	_, err := a.root(ctx)
	return err
}

func (a *Archive) root(ctx context.Context) (*archive.Root, error) {
	root, err := a.store.Root(ctx)
	if err == nil && root == nil {
		return nil, fmt.Errorf("%w: there is no tierlog.json", ErrNoArchive)
	}
	return root, err
}

// Stats counts what readers have done since Open.
type Stats struct {
	CacheHits   int64 `json:"cacheHits"`
	CacheMisses int64 `json:"cacheMisses"`
}

// Stats returns the current counts.
func (a *Archive) Stats() Stats { return Stats(a.fetcher.Stats()) }
