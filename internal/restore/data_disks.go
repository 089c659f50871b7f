package restore

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/tierlog/tierlog/internal/human"
)

// Besides its records, a partition takes up to 1% more for indexes, and some small files.
const (
	indexShare     = 100
	smallFileBytes = 64 << 10
)

// checkDisks refuses a directory that cannot be written, and a file system that
// is too small for all that will be written to it.
func (d *Data) checkDisks() error {
	type disk struct {
		dir        string
		need, free int64
	}
	disks := map[string]*disk{}
	for _, r := range d.Replicas {
		if r.Complete {
			continue
		}
		device, free, err := writableSpace(r.LogDir)
		if err != nil {
			return err
		}
		if disks[device] == nil {
			disks[device] = &disk{dir: r.LogDir, free: free}
		}
		disks[device].need += r.Part.Bytes + r.Part.Bytes/indexShare + smallFileBytes
		disks[device].free += r.leftover
	}
	for _, device := range slices.Sorted(maps.Keys(disks)) {
		if disk := disks[device]; disk.need > disk.free {
			return fmt.Errorf("the disk of %s is too small: the restore takes about %s, and %s is free; make room, or plan a smaller one with --from-time or --topics",
				disk.dir, human.Size(disk.need), human.Size(disk.free))
		}
	}
	return nil
}

// writableSpace describes the file system that dir is on, or will be created on. It fails if
// this user cannot write there.
func writableSpace(dir string) (device string, free int64, err error) {
	var file unix.Stat_t
	var system unix.Statfs_t
	err = unix.Stat(dir, &file)
	if errors.Is(err, fs.ErrNotExist) && dir != filepath.Dir(dir) {
		return writableSpace(filepath.Dir(dir))
	}
	if err == nil {
		err = unix.Statfs(dir, &system)
	}
	if err != nil {
		return "", 0, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	if err := unix.Access(dir, unix.W_OK|unix.X_OK); err != nil {
		return "", 0, fmt.Errorf("%s cannot be written: %w", dir, err)
	}
	return fmt.Sprint(file.Dev), int64(system.Bavail * uint64(system.Bsize)), nil
}
