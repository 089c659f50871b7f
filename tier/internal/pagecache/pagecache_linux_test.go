package pagecache

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func TestOnlyWhatAReadBroughtInIsEvicted(t *testing.T) {
	const half = 8 << 20
	path := filepath.Join(t.TempDir(), "0.log")
	file, err := os.Create(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	_, err = file.Write(make([]byte, 2*half))
	if err := errors.Join(err, file.Sync(), unix.Fadvise(int(file.Fd()), 0, half, unix.FADV_DONTNEED)); err != nil {
		t.Fatal(err)
	}
	if states := pageStates(path, 0); len(states) != 2*half/os.Getpagesize() {
		t.Fatalf("got the states of %d pages", len(states))
	} else if states[0]&1 != 0 {
		t.Skip("the temporary directory's file system does not evict pages")
	}
	want := []byteRange{{0, half}}
	absent := Find(path, 0)
	if !slices.Equal(absent.ranges, want) {
		t.Fatalf("at first %v is absent, want %v", absent.ranges, want)
	}
	if _, err := os.ReadFile(path); err != nil || len(Find(path, 0).ranges) > 0 {
		t.Fatalf("after a read %v is absent: %v", Find(path, 0).ranges, err)
	}
	absent.Evict()
	// The kernel may keep a page that it is busy with.
	var evicted int64
	for _, r := range Find(path, 0).ranges {
		if evicted += r.to - r.from; r.to > half {
			t.Errorf("%v was cached before the read, and is gone", r)
		}
	}
	if evicted < half/2 {
		t.Errorf("%d bytes were evicted, want %d", evicted, half)
	}

	if absent.Fill(t.Context(), file) {
		t.Error("a file of which half was absent counts as mostly cached")
	}
	const from = half * 3 / 4
	if !Find(path, from).Fill(t.Context(), file) || len(Find(path, from).ranges) > 0 {
		t.Errorf("after Fill, %v is absent", Find(path, from).ranges)
	}
}

func TestAnEmptyOrMissingFileHasNothingToEvict(t *testing.T) {
	empty := filepath.Join(t.TempDir(), "0.log")
	if err := os.WriteFile(empty, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{empty, empty + ".deleted"} {
		if absent := Find(path, 0); len(absent.ranges) > 0 {
			t.Errorf("%s: %v is absent", path, absent.ranges)
		}
	}
}
