package compat

import (
	"archive/zip"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"reflect"
	"testing"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket/filesystem"
)

type writer interface {
	AppendBatches(ctx context.Context, data []byte) (int64, error)
	Roll(ctx context.Context) error
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// get(call())(t) is the call's result, unless it failed.
func get[T any](result T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		must(t, err)
		return result
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

// unzip makes the test parallel, and returns the directory of a copy of kept data with that SHA-256.
func unzip(t *testing.T, file, wantSum string) string {
	t.Helper()
	t.Parallel()
	packed := get(os.ReadFile(file))(t)
	if sum := fmt.Sprintf("%x", sha256.Sum256(packed)); sum != wantSum {
		t.Fatalf("%s has changed, to SHA-256 %s: take it back from git", file, sum)
	}
	dir := t.TempDir()
	must(t, os.CopyFS(dir, get(zip.NewReader(bytes.NewReader(packed), int64(len(packed))))(t)))
	return dir
}

func openArchive(t *testing.T, dir string) *tier.Archive {
	t.Helper()
	return openArchiveWith(t, dir, tier.Options{})
}

func openArchiveWith(t *testing.T, dir string, opts tier.Options) *tier.Archive {
	t.Helper()
	archive := get(tier.Open(t.Context(), get(filesystem.New(dir))(t), opts))(t)
	t.Cleanup(func() { must(t, archive.Close()) })
	return archive
}

func openStore(t *testing.T, dir string) *engine.Store {
	t.Helper()
	return get(engine.OpenStore(t.Context(), []string{dir + "/disk1", dir + "/disk2"}, engine.Options{}))(t)
}

func offload(t *testing.T, archive *tier.Archive, log *engine.Log) tier.PartitionReport {
	t.Helper()
	report := get(archive.Offload(t.Context(), []logdir.Source{ofCluster{log}}, tier.OffloadOptions{}))(t).Partitions[0]
	must(t, report.Err)
	return report
}

// holds compares a partition with the model: its bounds, each record at both
// isolation levels, and a seek by time.
func holds(t *testing.T, what string, r record.Reader, want view) {
	t.Helper()
	offsets := get(r.Offsets(t.Context()))(t)
	equal(t, what+": start and end", [2]int64{offsets.Start, offsets.HighWatermark}, [2]int64{want.from, want.to})
	for _, isolation := range []record.Isolation{record.ReadCommitted, record.ReadUncommitted} {
		var got []string
		for r, err := range record.Records(t.Context(), r, want.from, record.ReadOptions{Isolation: isolation}) {
			if gap, ok := errors.AsType[*record.GapError](err); ok {
				got = append(got, fmt.Sprintf("gap %d-%d", gap.From, gap.To))
				continue
			}
			must(t, err)
			if len(r.Headers) == 0 {
				r.Headers = nil
			}
			got = append(got, describe(r))
		}
		lines := want.consume(isolation)
		if len(got) != len(lines) || len(got) == 0 {
			t.Fatalf("%s, %s: %d records and gaps, want %d", what, isolation, len(got), len(lines))
		}
		for i := range got {
			if got[i] != lines[i] {
				t.Fatalf("%s, %s:\n got %.200s\nwant %.200s", what, isolation, got[i], lines[i])
			}
		}
	}
	var last int64
	for _, b := range want.batches {
		if b.records != nil && b.end <= want.to {
			last = b.end - 1
		}
	}
	found, _, err := r.SeekTime(t.Context(), timestampAt(last))
	must(t, err)
	equal(t, what+": seek to the last record's time", found.Offset, last)
}

func verifiesDeep(t *testing.T, archive *tier.Archive, partitions int) {
	t.Helper()
	report := get(archive.Verify(t.Context(), tier.VerifyOptions{Deep: true}))(t)
	equal(t, "partitions verified", len(report.Partitions), partitions)
	problems := report.Problems
	for _, p := range report.Partitions {
		must(t, p.Err)
		problems = append(problems, p.Problems...)
	}
	if len(problems) > 0 {
		t.Errorf("verify finds %+v", problems)
	}
}
