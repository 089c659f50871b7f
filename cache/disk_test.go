package cache

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"
)

const valueBytes = 100_000

func valueOf(key int) []byte {
	value := make([]byte, valueBytes)
	_, _ = rand.NewChaCha8([32]byte{byte(key), byte(key >> 8)}).Read(value) // documented never to fail
	return value
}

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openDisk(t *testing.T, dir string, opts DiskOptions) *Disk {
	t.Helper()
	opts.MaxBytes = max(opts.MaxBytes, MinDiskBytes)
	d, err := OpenDisk(t.Context(), dir, opts)
	noError(t, err)
	t.Cleanup(d.Close)
	return d
}

// putAll must run in a synctest bubble, where no Put times out.
func putAll(t *testing.T, d *Disk, from, to int) {
	for key := from; key < to; key++ {
		d.Put(t.Context(), fmt.Sprint(key), valueOf(key))
	}
	synctest.Wait()
}

// found counts the keys that have a value, which must be the right one.
func found(t *testing.T, d *Disk, from, to int) (n int) {
	t.Helper()
	into := make([]byte, valueBytes)
	for key := from; key < to; key++ {
		if d.Get(t.Context(), fmt.Sprint(key), into) {
			n++
			if !bytes.Equal(into, valueOf(key)) {
				t.Errorf("key %d has another value", key)
			}
		}
	}
	return n
}

func filesIn(t *testing.T, dir, suffix string) (paths []string, size int64) {
	paths, err := filepath.Glob(filepath.Join(dir, "*"+suffix))
	noError(t, err)
	for _, path := range paths {
		info, err := os.Stat(path)
		noError(t, err)
		size += info.Size()
	}
	return paths, size
}

func TestADiskKeepsTheNewestValuesWithinItsSizeAcrossRestarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		foreign := filepath.Join(dir, "tierlog-cache-notes.keys")
		noError(t, os.WriteFile(foreign, nil, 0o600))
		d := openDisk(t, dir, DiskOptions{MaxBytes: 2 * MinDiskBytes})
		putAll(t, d, 0, 500)
		if _, err := OpenDisk(t.Context(), dir, DiskOptions{MaxBytes: MinDiskBytes}); !errors.Is(err, ErrDirInUse) {
			t.Errorf("a second OpenDisk gives %v", err)
		}
		for _, limit := range []int64{2 * MinDiskBytes, MinDiskBytes} {
			d.Close()
			d = openDisk(t, dir, DiskOptions{MaxBytes: limit})
			newest := int(limit * 7 / 8 / valueBytes)
			_, size := filesIn(t, dir, "")
			if n := found(t, d, 500-newest, 500); n != newest || size > limit || size != d.Stats().Bytes {
				t.Errorf("at a limit of %d: %d of the newest %d values, in %d bytes that count as %d", limit, n, newest, size, d.Stats().Bytes)
			}
		}
		if _, err := os.Stat(foreign); err != nil {
			t.Errorf("a file that is not the cache's: %v", err)
		}
	})
}

func TestADamagedDiskGivesMissesAndHeals(t *testing.T) {
	for seed := range uint64(40) {
		synctest.Test(t, func(t *testing.T) {
			dir, random := t.TempDir(), rand.New(rand.NewPCG(seed, 1))
			d := openDisk(t, dir, DiskOptions{})
			putAll(t, d, 0, 15)
			restart := random.IntN(2) == 0
			if restart {
				d.Close()
			}
			paths, _ := filesIn(t, dir, map[bool]string{false: valuesSuffix}[restart])
			path := paths[random.IntN(len(paths))]
			data, err := os.ReadFile(path)
			noError(t, err)
			switch at := random.IntN(len(data)); random.IntN(3) {
			case 0:
				data[at] ^= 1 << random.IntN(8)
				noError(t, os.WriteFile(path, data, 0o600))
			case 1:
				noError(t, os.Truncate(path, int64(at)))
			default:
				noError(t, os.Remove(path))
			}
			if restart {
				d = openDisk(t, dir, DiskOptions{})
			}
			if n := found(t, d, 0, 15); n == 15 || n < 5 || !restart && d.Stats().Failures != 1 {
				t.Errorf("seed %d: %d of 15 values after damage to %s, and %+v", seed, n, path, d.Stats())
			}
			putAll(t, d, 0, 15)
			if n := found(t, d, 0, 15); n != 15 {
				t.Errorf("seed %d: %d of 15 values after they were put again", seed, n)
			}
		})
	}
}

func TestAValueLeavesTheDiskWithinItsAge(t *testing.T) {
	for _, stopped := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			dir, opts := t.TempDir(), DiskOptions{MaxAge: time.Hour}
			d := openDisk(t, dir, opts)
			time.Sleep(time.Second)
			putAll(t, d, 0, 3)
			time.Sleep(50 * time.Minute)
			putAll(t, d, 0, 5)
			if n := found(t, d, 0, 5); n != 5 {
				t.Errorf("%d of 5 values before their time", n)
			}
			if stopped {
				d.Close()
			}
			time.Sleep(10 * time.Minute)
			if stopped {
				d = openDisk(t, dir, opts)
			}
			if _, size := filesIn(t, dir, valuesSuffix); found(t, d, 0, 3) != 0 || found(t, d, 3, 5) != 2 || size != 2*valueBytes {
				t.Errorf("after an hour the files have %d bytes, and the later two values %d", size, 2*valueBytes)
			}
		})
	}
}

func TestAFullDiskIsReportedAndUsedAgainLater(t *testing.T) {
	if _, err := os.Stat("/dev/full"); err != nil {
		t.Skip("this system has no /dev/full")
	}
	synctest.Test(t, func(t *testing.T) {
		dir, failures := t.TempDir(), make(chan error, 100)
		d := openDisk(t, dir, DiskOptions{OnError: func(err error) { failures <- err }})
		putAll(t, d, 0, 30) // three whole segments
		time.Sleep(time.Second)
		noError(t, os.Symlink("/dev/full", newSegment(dir, time.Now()).valuesPath()))
		putAll(t, d, 30, 60)
		if len(failures) != 1 || !errors.Is(<-failures, unix.ENOSPC) || found(t, d, 0, 60) != 20 {
			t.Errorf("%+v, and %d values; want one failure, and all but the oldest segment", d.Stats(), found(t, d, 0, 60))
		}
		time.Sleep(failureRest)
		putAll(t, d, 30, 60)
		if n := found(t, d, 30, 60); n != 30 {
			t.Errorf("%d of 30 values once there is room", n)
		}
	})
}

func TestADirectoryThatWasDeletedIsMadeAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := filepath.Join(t.TempDir(), "cache")
		d := openDisk(t, dir, DiskOptions{})
		putAll(t, d, 0, 3)
		noError(t, os.RemoveAll(dir))
		putAll(t, d, 3, 6)
		if old, later := found(t, d, 0, 3), found(t, d, 3, 6); old != 0 || later != 3 {
			t.Errorf("%d earlier values and %d later ones", old, later)
		}
		putAll(t, d, 0, 3)
		if _, size := filesIn(t, dir, ""); d.Stats().Bytes != size || d.Stats().Failures != 1 {
			t.Errorf("%+v, with %d bytes in files; want one failure for the lost file", d.Stats(), size)
		}
		if _, err := OpenDisk(t.Context(), dir, DiskOptions{MaxBytes: MinDiskBytes}); !errors.Is(err, ErrDirInUse) {
			t.Errorf("a second OpenDisk gives %v", err)
		}
	})
}

// Opening a named pipe waits for its other end, as a read waits for a disk that hangs.
func TestADiskThatHangsIsLeftAlone(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	d := openDisk(t, dir, DiskOptions{})
	d.Put(t.Context(), "0", valueOf(0))
	d.Close()
	failures := make(chan error, 10)
	d = openDisk(t, dir, DiskOptions{OnError: func(err error) { failures <- err }})
	paths, _ := filesIn(t, dir, valuesSuffix)
	noError(t, errors.Join(os.Remove(paths[0]), unix.Mkfifo(paths[0], 0o600)))
	if found(t, d, 0, 1)+found(t, d, 0, 1) != 0 || d.Has("0") || len(failures) != 1 || !strings.Contains((<-failures).Error(), "took more than") {
		t.Errorf("two reads give %+v, want one failure", d.Stats())
	}
	pipe, err := os.OpenFile(paths[0], os.O_WRONLY, 0)
	noError(t, err)
	noError(t, pipe.Close())
}

func TestADiskServesManyCallersWhileItDropsValues(t *testing.T) {
	d := openDisk(t, t.TempDir(), DiskOptions{OnError: func(err error) { t.Error(err) }})
	var callers sync.WaitGroup
	for caller := range 4 {
		callers.Go(func() {
			for i := range 250 {
				if key := (i + 60*caller) % 250; found(t, d, key, key+1) == 0 {
					d.Put(t.Context(), fmt.Sprint(key), valueOf(key))
				}
			}
		})
	}
	callers.Wait()
	if stats := d.Stats(); stats.Hits+stats.Misses != 1000 || stats.Bytes > MinDiskBytes {
		t.Errorf("after 1,000 reads: %+v", stats)
	}
}
