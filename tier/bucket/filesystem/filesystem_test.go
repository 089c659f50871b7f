package filesystem

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
	"github.com/tierlog/tierlog/tier/internal/bucketio"
)

func open(t *testing.T, dir string) *Bucket {
	t.Helper()
	b, err := New(dir)
	is(t, err, nil)
	return b
}

func is(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func put(t *testing.T, b *Bucket, key string, data []byte) string {
	t.Helper()
	etag, err := bucketio.PutBytes(t.Context(), b, key, data, bucket.PutOptions{})
	is(t, err, nil)
	return etag
}

func TestConforms(t *testing.T) {
	buckettest.Run(t, func(t *testing.T) bucket.Bucket { return open(t, filepath.Join(t.TempDir(), "new", "archive")) })
}

func TestOnlyAPutLeavesATrace(t *testing.T) {
	dir := t.TempDir()
	for _, b := range []*Bucket{open(t, dir), open(t, filepath.Join(dir, "archive"))} {
		_, err := b.Get(t.Context(), "a/b", bucket.GetOptions{})
		is(t, err, bucket.ErrNotFound)
		for entry, err := range b.List(t.Context(), "", bucket.ListOptions{}) {
			t.Errorf("listed %v, %v", entry, err)
		}
		is(t, b.Delete(t.Context(), "a/b"), nil)
		is(t, b.Abort(t.Context(), bucket.Upload{Key: "a/b", ID: "x"}), nil)
	}
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("left %v, %v", left, err)
	}
}

func TestARootThatIsAFileIsNotAnEmptyBucket(t *testing.T) {
	root := filepath.Join(t.TempDir(), "archive")
	b := open(t, root)
	is(t, os.WriteFile(root, nil, 0o600), nil)
	_, newErr := New(root)
	_, belowErr := New(filepath.Join(root, "below"))
	_, getErr := b.Get(t.Context(), "a", bucket.GetOptions{})
	_, putErr := bucketio.PutBytes(t.Context(), b, "a", nil, bucket.PutOptions{})
	var listErr error
	for _, err := range b.List(t.Context(), "", bucket.ListOptions{}) {
		listErr = err
	}
	for _, err := range []error{newErr, belowErr, getErr, putErr, listErr} {
		if err == nil || !strings.Contains(err.Error(), "is not a directory: check") {
			t.Errorf("got %v", err)
		}
	}
}

func TestALargeObjectsETagNeverRepeats(t *testing.T) {
	b, data := open(t, t.TempDir()), make([]byte, hashLimit+1)
	put(t, b, "a", data)
	// As after the clock was set back: only the times of earlier files count.
	future := time.Now().Add(time.Hour)
	is(t, os.Chtimes(filepath.Join(b.root, "a"), future, future), nil)
	seen := map[string]bool{}
	for range 20 {
		data[0]++
		etag := put(t, b, "a", data)
		info, err := os.Stat(filepath.Join(b.root, "a"))
		is(t, err, nil)
		if seen[etag] || !info.ModTime().After(future) {
			t.Fatalf("ETag %s at %s repeats, or could", etag, info.ModTime())
		}
		seen[etag], future = true, info.ModTime()
	}
}

func TestModesFollowTheUmask(t *testing.T) {
	b := open(t, filepath.Join(t.TempDir(), "archive"))
	defer syscall.Umask(syscall.Umask(0o002))
	put(t, b, "a/b", nil)
	for name, want := range map[string]fs.FileMode{".": 0o775, "a": 0o775, "a/b": 0o664, lockName: 0o664} {
		info, err := os.Stat(filepath.Join(b.root, name))
		is(t, err, nil)
		if info.Mode().Perm() != want {
			t.Errorf("%s has mode %s", name, info.Mode())
		}
	}
}

func TestTidyingNeverFailsAnotherPut(t *testing.T) {
	dir := t.TempDir()
	var group errgroup.Group
	for i := range 4 {
		b, key := open(t, dir), fmt.Sprint("a/b/c/", i)
		group.Go(func() (err error) {
			for n := 0; n < 30 && err == nil; n++ {
				_, err = bucketio.PutBytes(t.Context(), b, key, nil, bucket.PutOptions{IfAbsent: true})
				err = errors.Join(err, b.Delete(t.Context(), key))
			}
			return err
		})
	}
	is(t, group.Wait(), nil)
	_, err := os.Stat(filepath.Join(dir, "a"))
	is(t, err, fs.ErrNotExist)
}

const childDir = "FILESYSTEM_TEST_CHILD_DIR"

// child runs the calling test again, in a process that finds dir in childDir.
func child(t *testing.T, dir string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), childDir+"="+dir)
	return cmd
}

func TestSwapsAmongProcessesLoseNoUpdate(t *testing.T) {
	const processes, each = 4, 40
	count := func(b *Bucket) (int, string) {
		data, etag, err := bucketio.ReadAll(t.Context(), b, "counter", bucket.GetOptions{}, 10)
		is(t, err, nil)
		n, err := strconv.Atoi(string(data))
		is(t, err, nil)
		return n, etag
	}
	if dir := os.Getenv(childDir); dir != "" {
		for b, done := open(t, dir), 0; done < each; {
			n, etag := count(b)
			if _, err := bucketio.PutBytes(t.Context(), b, "counter", []byte(strconv.Itoa(n+1)), bucket.PutOptions{IfMatch: etag}); err != nil {
				is(t, err, bucket.ErrConflict)
			} else {
				done++
			}
		}
		return
	}
	b := open(t, t.TempDir())
	put(t, b, "counter", []byte("0"))
	var group errgroup.Group
	for range processes {
		group.Go(child(t, b.root).Run)
	}
	is(t, group.Wait(), nil)
	if n, _ := count(b); n != processes*each {
		t.Errorf("counted %d of %d", n, processes*each)
	}
}

func TestAKilledWriterLeavesAnUploadAndNoLock(t *testing.T) {
	if dir := os.Getenv(childDir); dir != "" {
		b := open(t, dir)
		_, err := b.begin(t.Context(), filepath.Join(dir, "a", "b.log"))
		is(t, err, nil)
		is(t, b.locked(t.Context(), func() error {
			fmt.Println("locked")
			_, err := io.ReadAll(os.Stdin)
			return err
		}), nil)
		return
	}
	b := open(t, t.TempDir())
	cmd := child(t, b.root)
	_, err := cmd.StdinPipe()
	is(t, err, nil)
	out, err := cmd.StdoutPipe()
	is(t, err, nil)
	is(t, cmd.Start(), nil)
	_, err = bufio.NewReader(out).ReadString('\n')
	is(t, err, nil)

	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err = bucketio.PutBytes(ctx, b, "c", nil, bucket.PutOptions{})
	is(t, err, context.DeadlineExceeded)

	is(t, cmd.Process.Kill(), nil)
	_ = cmd.Wait()
	put(t, b, "c", nil)
	for upload, err := range b.Uploads(t.Context(), "a/b.log") {
		is(t, err, nil)
		is(t, b.Abort(t.Context(), upload), nil)
	}
	_, err = os.Stat(filepath.Join(b.root, "a"))
	is(t, err, fs.ErrNotExist)
}
