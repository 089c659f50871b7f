package benchmarks

import (
	"errors"
	"path/filepath"
	"testing"

	"github.com/tierlog/tierlog/internal/bench"
	"github.com/tierlog/tierlog/tier"
)

// packing compares tierlog with encryption or compression to tierlog without.
func (r *rig) packing(b *testing.B) {
	dir, keyringPath := b.TempDir(), filepath.Join(b.TempDir(), "keyring")
	must(b, r.workload.WriteLog(b.Context(), dir, 0, r.size, gib))
	_, err := tier.AddKey(keyringPath)
	must(b, err)
	keys, err := tier.OpenKeyring(keyringPath, nil)
	must(b, err)
	clearBucket, packedBucket := r.minio.NewBucket(b), r.minio.NewBucket(b)
	suites := func(via route, opts tier.Options) (packed, raw bench.Suite) {
		packed, raw = r.suite(b, via, packedBucket), r.suite(b, via, clearBucket)
		packed.Archive = opts
		return packed, raw
	}
	defer func() {
		packed, raw := suites(r.direct, tier.Options{})
		must(b, errors.Join(packed.Clear(b.Context()), raw.Clear(b.Context())))
	}()
	for _, via := range []route{r.direct, r.distant} {
		packed, raw := suites(via, tier.Options{Keyring: keys})
		compare := func(b *testing.B, work string, ours, theirs bench.Contender) {
			row, err := packed.Compare(b.Context(), work, ours, []bench.Contender{theirs})
			must(b, err)
			r.report.add(via.mark(row), "in the clear", atLeast(0.85))
		}
		b.Run("offload-"+via.name, func(b *testing.B) { compare(b, "encrypted offload", packed.Offloader(dir), raw.Offloader(dir)) })
		b.Run("scan-"+via.name, func(b *testing.B) {
			must(b, errors.Join(packed.Fill(b.Context(), dir), raw.Fill(b.Context(), dir)))
			compare(b, "encrypted scan", packed.Scanner(), raw.Scanner())
		})
	}
	b.Run("size", func(b *testing.B) {
		packed, _ := suites(r.direct, tier.Options{Compression: tier.Zstd})
		must(b, packed.Fill(b.Context(), dir))
		batches, stored, err := packed.Stored(b.Context())
		must(b, err)
		row := bench.NewRow("size with zstd", "MiB", []bench.Side{{Value: float64(stored) / mib}}, []bench.Side{{Value: float64(batches) / mib}})
		r.report.add(row, "the batches", atMost(0.25))
	})
}
