package filesystem

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// lockTimeout is far longer than a running writer holds the lock, which covers
// only creating, renaming and removing files, and never writing data.
const lockTimeout = time.Minute

// locked runs fn while no other writer, in any process, creates, renames or
// removes a file. The kernel frees the lock when its holder dies. The lock is
// on a file because NFS does not share a directory's lock among its clients.
func (b *Bucket) locked(ctx context.Context, fn func() error) error {
	select {
	case b.writer <- struct{}{}:
		defer func() { <-b.writer }()
	case <-ctx.Done():
		return ctx.Err()
	}
	f, err := os.OpenFile(filepath.Join(b.root, lockName), os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()

	// A blocking flock could not be cancelled.
	deadline := time.Now().Add(lockTimeout)
	for pause := 50 * time.Microsecond; ; pause = min(2*pause, 10*time.Millisecond) {
		switch err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); {
		case err == nil:
			return fn()
		case !errors.Is(err, syscall.EWOULDBLOCK):
			return fmt.Errorf("lock %s: %w", f.Name(), err)
		case time.Now().After(deadline):
			return fmt.Errorf("%s has been locked for %s: look for a suspended writer", f.Name(), lockTimeout)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
