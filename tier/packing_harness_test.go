package tier_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"testing"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
)

// newKeyring returns a keyring with one key, and its path.
func newKeyring(t testing.TB) (*tier.Keyring, string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "keyring")
	_, err := tier.AddKey(path)
	must(t, err)
	keys, err := tier.OpenKeyring(path, func(err error) { t.Error(err) })
	must(t, err)
	return keys, path
}

// eachPacking runs a test with each mix of compression and encryption.
func eachPacking(t *testing.T, test func(*testing.T, tier.Options)) {
	keys, _ := newKeyring(t)
	for name, opts := range map[string]tier.Options{
		"raw": {}, "zstd": {Compression: tier.Zstd}, "encrypted": {Keyring: keys}, "both": {Compression: tier.Zstd, Keyring: keys},
	} {
		t.Run(name, func(t *testing.T) { test(t, opts) })
	}
}

func openWith(t testing.TB, b bucket.Bucket, opts tier.Options) *tier.Archive {
	t.Helper()
	opts.CacheBytes = 4 << 20
	a, err := tier.Open(t.Context(), b, opts)
	must(t, err)
	t.Cleanup(func() { _ = a.Close() })
	return a
}

func tryOffloadWith(t testing.TB, b bucket.Bucket, opts tier.Options, source logdir.Source) error {
	t.Helper()
	report, err := openWith(t, b, opts).Offload(t.Context(), []logdir.Source{source}, tier.OffloadOptions{})
	for _, p := range report.Partitions {
		err = errors.Join(err, p.Err)
	}
	return err
}

// offloadWith makes a pass that must succeed, and leaves the archive at format 2.
func offloadWith(t testing.TB, b bucket.Bucket, opts tier.Options, source logdir.Source) {
	t.Helper()
	must(t, tryOffloadWith(t, b, opts, source))
	_, err := openWith(t, b, opts).Upgrade(t.Context(), false)
	must(t, err)
}

func repackT(t testing.TB, b bucket.Bucket, opts tier.Options, repack tier.RepackOptions) tier.RepackedPartition {
	t.Helper()
	reports, err := openWith(t, b, opts).Repack(t.Context(), repack)
	must(t, err)
	must(t, reports[0].Err)
	return reports[0]
}

func extentsOf(t testing.TB, b bucket.Bucket) (all []tier.Extent) {
	t.Helper()
	for e, err := range openPartition(t, b, "t").Extents(t.Context(), 0) {
		must(t, err)
		all = append(all, e)
	}
	return all
}

// wantSound requires that a deep check finds no fault, and no object that the manifest does not name.
func wantSound(t testing.TB, b bucket.Bucket, opts tier.Options) {
	t.Helper()
	report, err := openWith(t, b, opts).Verify(t.Context(), tier.VerifyOptions{Deep: true})
	must(t, err)
	if p := report.Partitions[0]; len(report.Problems)+len(p.Problems) > 0 || p.Err != nil || p.Orphans > 0 {
		t.Errorf("verify finds %+v and %#v", report.Problems, p)
	}
}

// batchesIn returns the batches of a stored .log.
func batchesIn(t testing.TB, b bucket.Bucket, key string, keys *tier.Keyring) (batches []record.Batch) {
	t.Helper()
	data := readObject(t, b, key)
	object, err := tier.OpenObject(key, bytes.NewReader(data), int64(len(data)), keys)
	must(t, err)
	for scanner := record.NewScanner(key, object, 0, object.Size); ; {
		batch, err := scanner.Next()
		if errors.Is(err, io.EOF) {
			return batches
		}
		must(t, err)
		batches = append(batches, bytes.Clone(batch))
	}
}

// answersOf returns what a new process reads of t-0: a line for each record and gap of each history,
// in both isolation levels.
func answersOf(t testing.TB, b bucket.Bucket, opts tier.Options) map[string][]string {
	t.Helper()
	ctx := t.Context()
	a, err := tier.Open(ctx, b, tier.Options{CacheBytes: 1 << 20, Keyring: opts.Keyring})
	must(t, err)
	defer a.Close()
	p, err := a.Partition(ctx, tier.PartitionID{Topic: "t", TopicID: testTopicID})
	must(t, err)
	info, err := p.Info(ctx)
	must(t, err)
	histories := map[string]*tier.Partition{"current": p}
	for _, s := range info.Superseded {
		histories[fmt.Sprint("superseded ", s.ID)], err = p.Superseded(ctx, s.ID)
		must(t, err)
	}
	answers := map[string][]string{}
	for name, h := range histories {
		for level, isolation := range map[string]record.Isolation{"committed": record.ReadCommitted, "uncommitted": record.ReadUncommitted} {
			answers[name+", "+level] = linesOf(t, h, isolation)
		}
	}
	return answers
}

func linesOf(t testing.TB, r record.Reader, isolation record.Isolation) []string {
	t.Helper()
	offsets, err := r.Offsets(t.Context())
	must(t, err)
	lines := []string{fmt.Sprintf("%+v", offsets)}
	for r, err := range record.Records(t.Context(), r, offsets.Start, record.ReadOptions{Isolation: isolation}) {
		if gap, ok := errors.AsType[*record.GapError](err); ok {
			lines = append(lines, fmt.Sprint("gap ", gap.From, gap.To))
			continue
		}
		must(t, err)
		lines = append(lines, fmt.Sprintf("%d %d %s %s", r.Offset, r.Timestamp, r.Key, r.Value))
	}
	return lines
}
