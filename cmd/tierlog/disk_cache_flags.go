package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/tierlog/tierlog/cache"
	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/setting"
	"github.com/tierlog/tierlog/internal/throttle"
)

// diskCacheFlags set up a server's cache on disk.
type diskCacheFlags struct {
	dir     string
	options cache.DiskOptions
}

func (f *diskCacheFlags) register(flags *pflag.FlagSet) {
	f.options.MaxAge = cache.DefaultMaxAge
	flags.StringVar(&f.dir, "disk-cache-dir", "", "keep downloaded blocks in this `directory`, across restarts (default none)")
	flags.Var(setting.Size(&f.options.MaxBytes), "disk-cache-bytes", "the most to keep in --disk-cache-dir; at least 16MiB")
	flags.Var(setting.Duration(&f.options.MaxAge), "disk-cache-max-age", "delete a block from --disk-cache-dir this long after its download, so that erased records leave it")
}

func (f *diskCacheFlags) check() error {
	switch {
	case f.dir == "" && f.options.MaxBytes != 0:
		return exit.Usagef("--disk-cache-bytes needs --disk-cache-dir")
	case f.dir == "":
		return nil
	case f.options.MaxBytes < cache.MinDiskBytes:
		return exit.Usagef("--disk-cache-dir needs a --disk-cache-bytes of at least 16MiB, such as 10GiB")
	case f.options.MaxAge < time.Second:
		return exit.Usagef("--disk-cache-max-age must be at least 1s")
	}
	if owner := enclosingDirWith(f.dir, "meta.properties"); owner != "" {
		return exit.Usagef("--disk-cache-dir %s is in the log directory %s, which only the broker may use: choose a place outside it", f.dir, owner)
	}
	if owner := enclosingDirWith(f.dir, "tierlog.json"); owner != "" {
		return exit.Usagef("--disk-cache-dir %s is in the archive %s: choose a place outside it", f.dir, owner)
	}
	return nil
}

// enclosingDirWith returns dir or the nearest directory above it that has the file, or "". dir need not exist.
func enclosingDirWith(dir, file string) string {
	for dir, _ = filepath.Abs(dir); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if resolved, err := filepath.EvalSymlinks(dir); err == nil {
			dir = resolved
		}
		if _, err := os.Stat(filepath.Join(dir, file)); err == nil {
			return dir
		}
	}
	return ""
}

// memoryBytes is what the cache's keys and buffers may take.
func (f *diskCacheFlags) memoryBytes() int64 {
	if f.dir == "" {
		return 0
	}
	return 8<<20 + f.options.MaxBytes/512
}

// open returns nil if there is to be no cache.
func (f *diskCacheFlags) open(ctx context.Context, log *slog.Logger) (*cache.Disk, error) {
	if f.dir == "" {
		return nil, nil
	}
	warnings := throttle.New(log, time.Minute)
	f.options.OnError = func(err error) {
		warnings.Warn("the disk cache has failed, so more is read from the store: check --disk-cache-dir", "", slog.String("error", err.Error()))
	}
	disk, err := cache.OpenDisk(ctx, f.dir, f.options)
	if errors.Is(err, cache.ErrDirInUse) {
		return nil, exit.Usagef("--disk-cache-dir: %w; give each server its own", err)
	} else if err != nil {
		return nil, exit.Usagef("--disk-cache-dir: %w; choose a directory that this user can write to", err)
	}
	held := disk.Stats().Bytes
	log.Info("the disk cache is open", "dir", f.dir, "bytes", held)
	var stat unix.Statfs_t
	if unix.Statfs(f.dir, &stat) == nil {
		if room := held + int64(stat.Bavail)*int64(stat.Bsize); room < f.options.MaxBytes { //nolint:unconvert // The types differ among systems.
			log.Warn("the disk cache may fill its disk: lower --disk-cache-bytes", "room", human.Size(room))
		}
	}
	return disk, nil
}
