package integration

import (
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/minio/minio-go/v7"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/testenv"
)

// keepOnlyRecords deletes every object of the archive but the .log files. store is nil for a directory.
func (a archive) keepOnlyRecords(t *testing.T, store *testenv.MinIO) {
	t.Helper()
	if store == nil {
		must(t, filepath.WalkDir(a.location, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() || filepath.Ext(path) == ".log" {
				return err
			}
			return os.Remove(path)
		}))
		return
	}
	for object := range store.Client.ListObjectsIter(t.Context(), a.bucket, minio.ListObjectsOptions{Recursive: true}) {
		must(t, object.Err)
		if filepath.Ext(object.Key) != ".log" {
			must(t, store.Client.RemoveObject(t.Context(), a.bucket, object.Key, minio.RemoveObjectOptions{}))
		}
	}
}

func TestRepairedArchiveReadsAsKafkaDid(t *testing.T) {
	t.Parallel()
	store := testenv.StartMinIO(t)
	for i, version := range testenv.FixtureVersions() {
		for name, store := range map[string]*testenv.MinIO{"directory": nil, "s3": store} {
			t.Run(version+"/"+name, func(t *testing.T) {
				f, a := loadFixture(t, version), newDirArchive(t)
				if store != nil {
					a = newS3Archive(t, store, s3Clients()[i%2])
				}
				a.offload(t, "--log-dir", f.logDir)
				a.keepOnlyRecords(t, store)
				if r := run(t, a.command("repair")); r.status != 0 || !strings.Contains(r.stderr, "partitions with no .log") {
					t.Fatal(r)
				}
				empty := func(p fixturePartition) bool { return len(p.records[testenv.ReadUncommitted]) == 0 }
				fixture{partitions: slices.DeleteFunc(slices.Clone(f.partitions), empty)}.requireIn(t, a)
				succeed(t, a.command("verify", "--deep", "--log-dir", f.logDir))
				if again := a.offload(t, "--log-dir", f.logDir); again.Bytes > 0 {
					t.Errorf("the next offload uploads %+v", again)
				}
				fixture{partitions: slices.DeleteFunc(f.partitions, func(p fixturePartition) bool { return !empty(p) })}.requireIn(t, a)
			})
		}
	}
}

func TestRepairThatIsKilledAgainAndAgainFinishes(t *testing.T) {
	t.Parallel()
	store := testenv.StartMinIO(t)
	f, a, proxy := loadFixture(t, "4.1.1", "transactions"), newS3Archive(t, store, "aws"), testenv.StartProxy(t, store.Endpoint)
	a.offload(t, "--log-dir", f.logDir, "--topics", "transactions")
	a.keepOnlyRecords(t, store)
	kills := 0
	for ; ; kills++ {
		// Each run is killed once the store has taken one write, and before it hears of that.
		var wrote atomic.Bool
		killed := make(chan struct{})
		proxy.SetHooks(testenv.Hooks{After: func(r testenv.Request) testenv.Verdict {
			if r.Method == http.MethodPut && !strings.Contains(r.Path, "/probe/") {
				wrote.Store(true)
				<-killed
			}
			return testenv.Pass
		}})
		landed := killWhen(t, a.through(proxy).command("repair"), wrote.Load)
		close(killed)
		if !landed {
			break
		}
	}
	if kills < 4 {
		t.Errorf("%d kills, want one each for the indexes, a manifest, topic.json and tierlog.json", kills)
	}
	f.requireIn(t, a)
	succeed(t, a.command("verify", "--deep"))
}

func TestRepairOfManyExtentsIsSmall(t *testing.T) {
	t.Parallel()
	a, extents := newDirArchive(t), int64(testenv.Size(1_000, 100_000))
	dir := filepath.Join(a.location, "topics/many/dGVzdC10b3BpYy1pZC0wMQ/0")
	must(t, os.MkdirAll(dir, 0o755))
	// Each transaction has its records in one extent and its marker in the next. Every other one is aborted.
	var want strings.Builder
	for n := range extents {
		opts := record.BatchOptions{BaseOffset: 2 * n, Producer: &record.Producer{ID: 1}, Transactional: true}
		data := record.AppendMarker(nil, []record.Marker{record.Abort, record.Commit}[n%2], 1_700_000_000_000, opts)
		opts.BaseOffset++
		data, err := record.AppendBatch(data, []record.Record{{Timestamp: 1_700_000_000_000, Value: fmt.Append(nil, n)}}, opts)
		must(t, err)
		must(t, os.WriteFile(fmt.Sprintf("%s/%020d.0.%016x.log", dir, 2*n, n), data, 0o644))
		if n%2 == 0 {
			fmt.Fprintln(&want, n)
		}
	}
	for _, what := range []string{"repair from the records alone", "repair of the sound archive"} {
		underLimit(t, 256*mib, what, a.command("repair"), func(cmd *exec.Cmd) { succeed(t, cmd) })
	}
	if got := succeed(t, a.command("consume", "--topic", "many")); got != want.String() {
		t.Errorf("read_committed gives %d bytes, want %d", len(got), want.Len())
	}
}
