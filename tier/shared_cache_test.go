package tier_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/cache"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
	"github.com/tierlog/tierlog/tier/internal/bucketio"
)

// A copy of an archive has the same keys. Its data is damaged here, so a read of it
// succeeds only if it wrongly gets the original's blocks.
func TestArchivesThatShareACacheDoNotConfuseTheirKeys(t *testing.T) {
	ctx, original, damaged := t.Context(), buckettest.NewMemory(), buckettest.NewMemory()
	offload(t, original, newReplica().fill(1))
	for entry, err := range original.List(ctx, "", bucket.ListOptions{}) {
		must(t, err)
		data, _, err := bucketio.ReadAll(ctx, original, entry.Key, bucket.GetOptions{}, entry.Size)
		must(t, err)
		if strings.HasSuffix(entry.Key, ".log") {
			clear(data)
		}
		_, err = bucketio.PutBytes(ctx, damaged, entry.Key, data, bucket.PutOptions{})
		must(t, err)
	}
	shared, err := cache.NewBytes(8 << 20)
	must(t, err)
	defer shared.Close()
	open := func(b bucket.Bucket) *tier.Archive {
		archive, err := tier.Open(ctx, b, tier.Options{Cache: shared, CacheBytes: 1 << 20})
		must(t, err)
		t.Cleanup(func() { archive.Close() })
		return archive
	}
	read := func(archive *tier.Archive) error {
		partition, err := archive.Partition(ctx, tier.PartitionID{Topic: "t"})
		must(t, err)
		for _, err := range record.Records(ctx, partition, 0, record.ReadOptions{}) {
			if err != nil {
				return err
			}
		}
		return nil
	}

	first, second := open(original), open(damaged)
	must(t, read(first))
	if err := read(second); !errors.Is(err, record.ErrCorrupt) {
		t.Errorf("the damaged copy reads with %v", err)
	}
	must(t, second.Close())
	misses := first.Stats().CacheMisses
	must(t, read(first))
	if got := first.Stats().CacheMisses; got != misses {
		t.Errorf("closing the other archive cost %d cache misses", got-misses)
	}
	shared.Close()
	if err := read(first); !errors.Is(err, cache.ErrClosed) {
		t.Errorf("without the shared cache, a read gives %v", err)
	}
}
