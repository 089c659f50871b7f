package integration

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/tierlog/tierlog/integration/testenv"
)

// s3Prefix is where the tests put an archive in its bucket.
const s3Prefix = "kafka/prod"

func s3Clients() []string { return []string{"aws", "minio"} }

func isolations() []string { return []string{testenv.ReadCommitted, testenv.ReadUncommitted} }

// archive is a place to offload to, and how the program reaches it.
type archive struct {
	location string // --archive
	env      []string
	program  string // empty for the tierlog under test

	// These are empty for a directory.
	bucket, endpoint, client string
}

func newDirArchive(t testing.TB) archive {
	return archive{location: filepath.Join(t.TempDir(), "archive")}
}

func newS3Archive(t testing.TB, store *testenv.MinIO, client string) archive {
	t.Helper()
	bucket := store.NewBucket(t)
	return archive{
		location: "s3://" + bucket + "/" + s3Prefix, env: store.Env(),
		bucket: bucket, endpoint: store.Endpoint, client: client,
	}
}

// onEveryStore runs test on a directory and through each SDK on MinIO.
func onEveryStore(t *testing.T, test func(t *testing.T, newArchive func(testing.TB) archive)) {
	t.Run("directory", func(t *testing.T) { test(t, newDirArchive) })
	onEveryClient(t, func(t *testing.T, store *testenv.MinIO, client string) {
		test(t, func(t testing.TB) archive { return newS3Archive(t, store, client) })
	})
}

// onEveryClient runs test once for each SDK, with one MinIO between them.
func onEveryClient(t *testing.T, test func(t *testing.T, store *testenv.MinIO, client string)) {
	t.Run("s3", func(t *testing.T) {
		store := testenv.StartMinIO(t)
		for _, client := range s3Clients() {
			t.Run(client, func(t *testing.T) { test(t, store, client) })
		}
	})
}

// through returns the same archive, reached by way of a proxy.
func (a archive) through(proxy *testenv.Proxy) archive {
	a.endpoint = proxy.URL
	return a
}

// command returns "tierlog args..." aimed at the archive.
func (a archive) command(args ...string) *exec.Cmd {
	args = slices.Concat(args, []string{"--archive", a.location})
	if a.client != "" {
		args = append(args, "--s3-endpoint", a.endpoint, "--s3-client", a.client)
	}
	cmd := tierlog(a.env, args...)
	if a.program != "" {
		cmd.Path, cmd.Args[0] = a.program, a.program
	}
	return cmd
}

// uploaded is the totals of offload --json.
type uploaded struct {
	Extents int   `json:"extents"`
	Bytes   int64 `json:"bytes"`
}

// offload runs a pass that must succeed.
func (a archive) offload(t testing.TB, args ...string) uploaded {
	t.Helper()
	report := succeed(t, a.command(append([]string{"offload", "--json"}, args...)...))
	var totals uploaded
	must(t, json.Unmarshal([]byte(report), &totals))
	return totals
}

func (a archive) consumeCommand(p testenv.Partition, args ...string) *exec.Cmd {
	return a.command(append([]string{"consume", "--topic", p.Topic, "--partition", fmt.Sprint(p.Number)}, args...)...)
}

// consume runs a read that must succeed.
func (a archive) consume(t testing.TB, p testenv.Partition, isolation string, args ...string) []testenv.Record {
	t.Helper()
	args = append([]string{"--format", "json", "--isolation", isolation}, args...)
	return testenv.ParseRecords(t, succeed(t, a.consumeCommand(p, args...)))
}

// below returns the records whose offset is less than end.
func below(records []testenv.Record, end int64) []testenv.Record {
	return records[:len(records)-len(from(records, end))]
}

// from returns the records whose offset is at least start.
func from(records []testenv.Record, start int64) []testenv.Record {
	i, _ := slices.BinarySearchFunc(records, start, func(r testenv.Record, offset int64) int {
		return int(r.Offset - offset)
	})
	return records[i:]
}

// first returns up to n records.
func first(records []testenv.Record, n int) []testenv.Record { return records[:min(n, len(records))] }
