package tier_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/bucketio"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openArchive(t testing.TB, b bucket.Bucket) *tier.Archive {
	t.Helper()
	a, err := tier.Open(t.Context(), b, tier.Options{CacheBytes: 4 << 20})
	must(t, err)
	t.Cleanup(func() { _ = a.Close() })
	return a
}

// attempt makes one pass, as a new process would.
func attempt(t testing.TB, b bucket.Bucket, opts tier.OffloadOptions, sources ...logdir.Source) (tier.OffloadReport, error) {
	t.Helper()
	a, err := tier.Open(t.Context(), b, tier.Options{CacheBytes: 1 << 20})
	must(t, err)
	defer a.Close()
	report, err := a.Offload(t.Context(), sources, opts)
	for _, p := range report.Partitions {
		err = errors.Join(err, p.Err)
	}
	return report, err
}

// offload makes a pass that must succeed, and returns the first partition's report.
func offload(t testing.TB, b bucket.Bucket, sources ...logdir.Source) tier.PartitionReport {
	t.Helper()
	report, err := attempt(t, b, tier.OffloadOptions{}, sources...)
	must(t, err)
	return report.Partitions[0]
}

func sourcesOf(t testing.TB, dir string, topics ...string) []logdir.Source {
	t.Helper()
	dirs, err := logdir.Open(dir)
	must(t, err)
	partitions, err := dirs.Partitions(t.Context())
	must(t, err)
	var sources []logdir.Source
	for _, p := range partitions {
		if topic, _ := p.Name(); len(topics) == 0 || slices.Contains(topics, topic) {
			sources = append(sources, p)
		}
	}
	return sources
}

func openPartition(t testing.TB, b bucket.Bucket, topic string) *tier.Partition {
	t.Helper()
	p, err := openArchive(t, b).Partition(t.Context(), tier.PartitionID{Topic: topic})
	must(t, err)
	return p
}

func infoOf(t testing.TB, b bucket.Bucket) tier.PartitionInfo {
	t.Helper()
	info, err := openPartition(t, b, "t").Info(t.Context())
	must(t, err)
	return info
}

// inspect reads partition t-0 as a new process would, and keeps nothing open.
func inspect(t testing.TB, b bucket.Bucket) (committed string, info tier.PartitionInfo) {
	t.Helper()
	a, err := tier.Open(t.Context(), b, tier.Options{CacheBytes: 1 << 20})
	must(t, err)
	defer a.Close()
	p, err := a.Partition(t.Context(), tier.PartitionID{Topic: "t"})
	must(t, err)
	info, err = p.Info(t.Context())
	must(t, err)
	return runs(t, p, record.ReadCommitted), info
}

// runs describes what a replica's records read as: "0-9@0 gap 20-24@1" is
// offsets 0 to 9 of epoch 0, a gap, and offsets 20 to 24 of epoch 1.
func runs(t testing.TB, r record.Reader, isolation record.Isolation) string {
	t.Helper()
	offsets, err := r.Offsets(t.Context())
	must(t, err)
	var out []string
	first, next, epoch := int64(0), int64(-1), ""
	for rec, err := range record.Records(t.Context(), r, offsets.Start, record.ReadOptions{Isolation: isolation}) {
		if _, ok := errors.AsType[*record.GapError](err); ok {
			out, next = append(out, "gap"), -1
			continue
		}
		must(t, err)
		e, ok := strings.CutPrefix(string(rec.Value), fmt.Sprint(rec.Offset, "@"))
		if !ok {
			t.Fatalf("offset %d holds %q", rec.Offset, rec.Value)
		}
		if rec.Offset != next || e != epoch {
			out, first, epoch = append(out, ""), rec.Offset, e
		}
		out[len(out)-1], next = fmt.Sprintf("%d-%d@%s", first, rec.Offset, epoch), rec.Offset+1
	}
	return strings.Join(out, " ")
}

func wantRuns(t testing.TB, b bucket.Bucket, want string) {
	t.Helper()
	if got, _ := inspect(t, b); got != want {
		t.Errorf("the archive reads as %q, want %q", got, want)
	}
}

// onFirst runs f just before the first Put of a key with the given suffix.
func onFirst(b bucket.Bucket, suffix string, f func()) bucket.Bucket {
	var done atomic.Bool
	return intercept.Bucket(b, func(_ context.Context, call intercept.Call, do func() error) error {
		if call.Op == intercept.Put && strings.HasSuffix(call.Key, suffix) && !done.Swap(true) {
			f()
		}
		return do()
	})
}

// counting counts the calls that keep accepts.
func counting(b bucket.Bucket, n *atomic.Int64, keep func(intercept.Call) bool) bucket.Bucket {
	return intercept.Bucket(b, func(_ context.Context, call intercept.Call, do func() error) error {
		if keep(call) {
			n.Add(1)
		}
		return do()
	})
}

func isWrite(call intercept.Call) bool {
	return call.Op == intercept.Put || call.Op == intercept.Delete
}

func keysOf(t testing.TB, b bucket.Bucket) []string {
	t.Helper()
	var keys []string
	for entry, err := range b.List(t.Context(), "", bucket.ListOptions{}) {
		must(t, err)
		keys = append(keys, entry.Key)
	}
	slices.Sort(keys)
	return keys
}

func readObject(t testing.TB, b bucket.Bucket, key string) []byte {
	t.Helper()
	data, _, err := bucketio.ReadAll(t.Context(), b, key, bucket.GetOptions{}, 1<<30)
	must(t, err)
	return data
}

func writeObject(t testing.TB, b bucket.Bucket, key string, data []byte) {
	t.Helper()
	_, err := bucketio.PutBytes(t.Context(), b, key, data, bucket.PutOptions{})
	must(t, err)
}
