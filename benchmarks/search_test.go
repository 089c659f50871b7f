package benchmarks

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/internal/bench"
	"github.com/tierlog/tierlog/internal/consume"
	"github.com/tierlog/tierlog/tier"
)

// search compares a search for one key in 16 partitions with a cold scan of as many bytes in one.
func (r *rig) search(b *testing.B) {
	const partitions = 16
	one, many, scanned, searched := b.TempDir(), b.TempDir(), r.minio.NewBucket(b), r.minio.NewBucket(b)
	must(b, r.workload.WriteLog(b.Context(), one, 0, r.size, gib))
	for partition := range int32(partitions) {
		must(b, r.workload.WriteLog(b.Context(), many, partition, r.size/partitions, gib))
	}
	must(b, r.suite(b, r.direct, scanned).Fill(b.Context(), one))
	succeed(b, r.tierlog(r.direct, searched+"/bench", "offload", "--log-dir", many))
	defer func() {
		must(b, errors.Join(r.suite(b, r.direct, scanned).Clear(b.Context()), r.suite(b, r.direct, searched).Clear(b.Context())))
	}()
	key := r.workload.Records[1000].Key
	for _, via := range []route{r.direct, r.distant} {
		b.Run(via.name, func(b *testing.B) {
			s := r.suite(b, via, searched)
			search := bench.Contender{Run: func(ctx context.Context) (bench.Side, error) {
				return s.Time(func() (int64, error) { return r.size, searchKey(ctx, s, key) })
			}}
			row, err := s.Compare(b.Context(), "key search", search, []bench.Contender{r.suite(b, via, scanned).Scanner()})
			must(b, err)
			r.report.add(via.mark(row), "cold scan", atLeast(0.6))
			_, peak := r.cost(b, r.tierlog(via, searched+"/bench", "consume", "--topic", "events", "--key", string(key)))
			r.report.add(via.mark(bench.NewRow("key search, resident", "MiB", []bench.Side{{Value: peak}}, []bench.Side{{Value: 256}})), "the limit", atMost(1))
		})
	}
}

func searchKey(ctx context.Context, s bench.Suite, key []byte) error {
	archive, err := tier.Open(ctx, s.Bucket, tier.Options{CacheBytes: 16 * mib})
	if err != nil {
		return err
	}
	defer archive.Close()
	var summary string
	consumer, err := consume.Open(ctx, consume.Options{
		Archive: archive, Topic: "events", Filter: consume.Filter{Keys: [][]byte{key}}, Out: io.Discard,
		Warn: func(format string, args ...any) { summary = fmt.Sprintf(format, args...) },
	})
	if err != nil {
		return err
	}
	if _, err := consumer.Print(ctx); err != nil {
		return err
	}
	if !strings.Contains(summary, "records matched") || !strings.Contains(summary, "(2.0 GiB)") {
		return fmt.Errorf("the search ended with %q", summary)
	}
	return nil
}
