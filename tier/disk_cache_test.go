package tier_test

import (
	"bytes"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/tierlog/tierlog/cache"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

func TestADiskCacheAnswersANewProcessAndHoldsOnlyStoredBytes(t *testing.T) {
	eachPacking(t, func(t *testing.T, opts tier.Options) {
		synctest.Test(t, func(t *testing.T) {
			b, dir, source := buckettest.NewMemory(), t.TempDir(), newReplica()
			for range 60 {
				source.write(0, 1000)
			}
			offloadWith(t, b, opts, source.roll())
			want := linesOf(t, partitionWith(t, openWith(t, b, opts)), record.ReadCommitted)
			// downloads reads everything as a new process would.
			downloads := func() int64 {
				disk, err := cache.OpenDisk(t.Context(), dir, cache.DiskOptions{MaxBytes: cache.MinDiskBytes})
				must(t, err)
				defer disk.Close()
				var gets atomic.Int64
				opts.DiskCache = disk
				a := openWith(t, counting(b, &gets, func(c intercept.Call) bool { return strings.HasSuffix(c.Key, ".log") }), opts)
				defer a.Close()
				if !reflect.DeepEqual(linesOf(t, partitionWith(t, a), record.ReadCommitted), want) {
					t.Error("other records were read than without the cache")
				}
				return gets.Load()
			}
			if first, second := downloads(), downloads(); first == 0 || second != 0 {
				t.Errorf("%d downloads at first, and %d after a restart", first, second)
			}

			stored := readObject(t, b, extentsOf(t, b)[0].Key)
			paths, err := filepath.Glob(filepath.Join(dir, "*.values"))
			must(t, err)
			for _, path := range paths {
				kept, err := os.ReadFile(path)
				must(t, err)
				for at := 0; at+16 <= len(kept); at += 9973 {
					// One of two neighbouring samples lies within a block.
					if !bytes.Contains(stored, kept[at:at+8]) && !bytes.Contains(stored, kept[at+8:at+16]) {
						t.Fatalf("%s has bytes at %d that the archive does not", path, at)
					}
				}
				kept[len(kept)/2] ^= 1
				must(t, os.WriteFile(path, kept, 0o600))
			}
			if damaged, healed := downloads(), downloads(); damaged == 0 || healed != 0 {
				t.Errorf("%d downloads after damage, and then %d", damaged, healed)
			}
		})
	})
}

func partitionWith(t *testing.T, a *tier.Archive) *tier.Partition {
	t.Helper()
	p, err := a.Partition(t.Context(), tier.PartitionID{Topic: "t"})
	must(t, err)
	return p
}
