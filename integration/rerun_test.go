package integration

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tierlog/tierlog/integration/testenv"
)

func TestSecondOffloadWritesNothing(t *testing.T) {
	t.Parallel()
	logDir := filepath.Join(testenv.Fixture(t, "4.1.1"), "broker")
	offloadTwice := func(t *testing.T, a archive, between func()) {
		if got := a.offload(t, "--log-dir", logDir); got.Extents == 0 || got.Bytes == 0 {
			t.Fatalf("the first pass reports %+v", got)
		}
		between()
		if got := a.offload(t, "--log-dir", logDir); got != (uploaded{}) {
			t.Errorf("the second pass reports %+v", got)
		}
	}

	t.Run("directory", func(t *testing.T) {
		a := newDirArchive(t)
		var before map[string]string
		offloadTwice(t, a, func() { before = describeFiles(a.location) })
		if after := describeFiles(a.location); !maps.Equal(before, after) {
			t.Errorf("the second pass changed the files from\n%v\nto\n%v", before, after)
		}
	})
	onEveryClient(t, func(t *testing.T, store *testenv.MinIO, client string) {
		proxy := testenv.StartProxy(t, store.Endpoint)
		offloadTwice(t, newS3Archive(t, store, client).through(proxy), func() {
			if len(writes(proxy.Take())) == 0 {
				t.Fatal("the first pass went round the proxy")
			}
		})
		if got := writes(proxy.Take()); len(got) > 0 {
			t.Errorf("the second pass wrote: %+v", got)
		}
	})
}

func TestOffloadKilledAtAnyWriteToS3ThenRerunGivesTheSameRecords(t *testing.T) {
	t.Parallel()
	store := testenv.StartMinIO(t)
	f := loadFixture(t, "4.1.1", "transactions")
	args := []string{"--log-dir", f.logDir, "--topics", "transactions"}

	// The store's state just before a write is its state just after the last,
	// so killing after each one visits them all. The SDKs take them by turns,
	// until a pass has fewer writes than that.
	for i, client := range s3Clients() {
		t.Run(client, func(t *testing.T) {
			t.Parallel()
			kills := 0
			for n := int64(i + 1); ; n += int64(len(s3Clients())) {
				a := newS3Archive(t, store, client)
				var seen atomic.Int64
				if !killOffload(t, a, args, func(r testenv.Request) bool { return r.IsWrite() && seen.Add(1) == n }) {
					break
				}
				kills++
				t.Run(fmt.Sprint("after write ", n), func(t *testing.T) {
					a.offload(t, args...)
					f.requireIn(t, a)
				})
			}
			if kills < 5 {
				t.Errorf("offload was killed only %d times", kills)
			}
		})
	}
}

func TestOffloadKilledInAMultipartUploadThenRerunGivesTheSameRecords(t *testing.T) {
	t.Parallel()
	isPart := func(r testenv.Request) bool { return strings.Contains(r.Query, "partNumber=") }
	isCompletion := func(r testenv.Request) bool { return r.Method == "POST" && strings.Contains(r.Query, "uploadId=") }
	onEveryClient(t, func(t *testing.T, store *testenv.MinIO, client string) {
		log := writeSyntheticLog(t, 20<<20)
		args := []string{"--log-dir", log.dir}
		a := newS3Archive(t, store, client)
		for _, fatal := range []func(testenv.Request) bool{isPart, isCompletion} {
			if !killOffload(t, a, args, fatal) {
				t.Fatal("offload did not upload in parts")
			}
		}
		a.offload(t, args...)
		log.requireValues(t, a.consumeCommand(log.partition))
	})
}

// killOffload starts an offload and kills it as soon as the store has carried
// out a request that fatal picks. The program never sees that reply. It
// reports false if the program finished without making such a request.
func killOffload(t *testing.T, a archive, args []string, fatal func(testenv.Request) bool) bool {
	t.Helper()
	var offload *testenv.Process
	started := make(chan struct{})
	proxy := testenv.StartProxy(t, a.endpoint)
	proxy.SetHooks(testenv.Hooks{After: func(r testenv.Request) testenv.Verdict {
		if fatal(r) {
			<-started
			offload.Kill()
		}
		return testenv.Pass
	}})
	offload = testenv.StartProcess(t, a.through(proxy).command(append([]string{"offload"}, args...)...))
	close(started)
	status := offload.Wait()
	if status > 0 {
		t.Fatalf("offload failed with status %d", status)
	}
	return status == -1
}

func TestOffloadKilledWhileWritingADirectoryThenRerunGivesTheSameRecords(t *testing.T) {
	t.Parallel()
	f := loadFixture(t, "3.9.1", "transactions", "compacted-transactions", "trimmed")
	args := []string{"--log-dir", f.logDir, "--topics", ".*transactions|trimmed"}
	whole := newDirArchive(t)
	whole.offload(t, args...)
	total := len(describeFiles(whole.location))

	// Each kill is tried again until it lands. All but the last few must also
	// leave some file unwritten.
	const lastFew = 5
	for n := 1; n <= total; n += testenv.Size(5, 1) {
		t.Run(fmt.Sprintf("file %d of %d", n, total), func(t *testing.T) {
			var a archive
			files := func() int { return len(describeFiles(a.location)) }
			testenv.Eventually(t, func() error {
				a = newDirArchive(t)
				landed := killWhen(t, a.command(append([]string{"offload"}, args...)...), func() bool { return files() >= n })
				if !landed || (files() >= total && n < total-lastFew) {
					return errors.New("every offload wrote all its files before it was killed")
				}
				return nil
			})
			a.offload(t, args...)
			f.requireIn(t, a)
		})
	}
}

func writes(requests []testenv.Request) []testenv.Request {
	var found []testenv.Request
	for _, r := range requests {
		if r.IsWrite() {
			found = append(found, r)
		}
	}
	return found
}

// describeFiles maps each file under root to its size and modification time.
// It leaves out whatever vanishes meanwhile.
func describeFiles(root string) map[string]string {
	files := map[string]string{}
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			if info, err := entry.Info(); err == nil {
				files[path] = fmt.Sprint(info.Size(), info.ModTime().UnixNano())
			}
		}
		return nil
	})
	return files
}
