package benchmarks

import (
	"errors"
	"testing"

	"github.com/tierlog/tierlog/internal/bench"
	"github.com/tierlog/tierlog/tier"
)

// narrowLink compares tierlog with zstd to raw transfers of the same batches, where the link is the limit.
// Any setting fills that link, so the baselines try only one.
func (r *rig) narrowLink(b *testing.B) {
	ctx, dir, via := b.Context(), b.TempDir(), r.slowRoute(b, "100 MB/s", 100e6)
	must(b, r.workload.WriteLog(ctx, dir, 0, r.size, gib))
	suites := func(via route, packedBucket, rawBucket string) (packed, raw bench.Suite) {
		packed, raw = r.suite(b, via, packedBucket), r.suite(b, via, rawBucket)
		packed.Archive.Compression, packed.Rounds = tier.Zstd, 3
		return packed, raw
	}
	packedBucket, rawBucket := r.minio.NewBucket(b), r.minio.NewBucket(b)
	packed, raw := suites(via, packedBucket, rawBucket)
	packedDirect, rawDirect := suites(r.direct, packedBucket, rawBucket)
	defer func() { must(b, errors.Join(packedDirect.Clear(ctx), rawDirect.Clear(ctx))) }()
	compare := func(b *testing.B, work, baseline string, goal target, ours, theirs bench.Contender) {
		results, err := packed.Race(ctx, ours, theirs)
		must(b, err)
		r.report.add(via.mark(bench.NewRow(work, "MB/s", results[0], results[1])), baseline, goal)
	}
	b.Run("offload", func(b *testing.B) {
		uploaders, err := raw.Uploaders(ctx, dir)
		must(b, err)
		compare(b, "offload with zstd", "upload", atLeast(2.5), packed.Offloader(dir), uploaders[1])
	})
	b.Run("scan", func(b *testing.B) {
		must(b, errors.Join(packedDirect.Fill(ctx, dir), rawDirect.Fill(ctx, dir)))
		downloaders, err := raw.Downloaders(ctx)
		must(b, err)
		compare(b, "cold scan with zstd", "ranged GETs", atLeast(3.5), packed.Scanner(), downloaders[1])
	})
}
