package benchmarks

import (
	"testing"

	"github.com/tierlog/tierlog/internal/bench"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/aws"
)

// suite is what "tierlog bench" runs, with tierlog's default settings.
func (r *rig) suite(b *testing.B, via route, name string) bench.Suite {
	cfg := bucket.S3Config{Bucket: name, Prefix: "bench", Endpoint: via.endpoint}
	driver, err := aws.New(b.Context(), cfg)
	must(b, err)
	raw, err := bench.NewSDK(b.Context(), cfg)
	must(b, err)
	return bench.Suite{Meter: r.meter(b, via.processes), Store: bench.Store{Bucket: driver, Raw: raw}}
}

func (r *rig) transfers(b *testing.B) {
	for _, segments := range []struct {
		name    string
		bytes   int64
		offload target
	}{{"1GiB", gib, atLeast(0.9)}, {"1MiB", mib, atLeast(0.5)}} {
		if r.quick && segments.bytes < gib {
			continue
		}
		b.Run(segments.name, func(b *testing.B) {
			dir, name := b.TempDir(), r.minio.NewBucket(b)
			must(b, r.workload.WriteLog(b.Context(), dir, 0, r.size, segments.bytes))
			each := func(work string, measure func(*testing.B, bench.Suite, route)) {
				for _, via := range []route{r.direct, r.distant} {
					b.Run(work+"-"+via.name, func(b *testing.B) { measure(b, r.suite(b, via, name), via) })
				}
			}
			each("offload", func(b *testing.B, s bench.Suite, via route) {
				s.Rounds = 3
				row, err := s.Offload(b.Context(), dir)
				must(b, err)
				r.report.add(via.mark(row), "upload", segments.offload)
			})
			direct := r.suite(b, r.direct, name)
			defer func() { must(b, direct.Clear(b.Context())) }()
			if segments.bytes < gib {
				return
			}
			must(b, direct.Fill(b.Context(), dir))
			each("scan", func(b *testing.B, s bench.Suite, via route) {
				row, err := s.Scan(b.Context())
				must(b, err)
				r.report.add(via.mark(row), "ranged GETs", atLeast(0.9))
			})
			each("verify", func(b *testing.B, s bench.Suite, via route) {
				row, err := s.Verify(b.Context())
				must(b, err)
				r.report.add(via.mark(row), "ranged GETs", atLeast(0.8))
			})
			if r.quick {
				return
			}
			each("point", func(b *testing.B, s bench.Suite, via route) {
				if via.name == r.distant.name {
					s.Rounds = 3 // each takes over a minute
				}
				rows, err := s.PointReads(b.Context())
				must(b, err)
				for _, row := range rows {
					r.report.add(via.mark(row), "a 256 KiB GET", atMost(1.3))
				}
			})
		})
	}
}

func (via route) mark(row bench.Row) bench.Row {
	row.Work += ", " + via.name
	return row
}
