package logdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tierlog/tierlog/engine/internal/vfs"
)

// brokerLock is the state of a log directory's .lock file.
type brokerLock struct {
	held    bool
	modTime time.Time
}

// A broker's lock is exclusive and an engine's is shared, so the kind of probe decides which it detects.
const (
	brokersOnly = unix.F_RDLCK
	anyWriter   = unix.F_WRLCK
)

// probeLock asks whether the lock is held. Taking it, however briefly,
// could stop a broker from starting.
func probeLock(path string, kind int16) (brokerLock, error) {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return brokerLock{}, nil
	}
	if err != nil {
		return brokerLock{}, fmt.Errorf("cannot tell whether a broker is running: %w", err)
	}
	defer f.Close()
	lock := unix.Flock_t{Type: kind}
	if err := unix.FcntlFlock(f.Fd(), vfs.GetLock, &lock); err != nil {
		return brokerLock{}, fmt.Errorf("cannot tell whether a broker is running: test the lock on %s: %w", path, err)
	}
	info, err := f.Stat()
	if err != nil {
		return brokerLock{}, err
	}
	return brokerLock{held: lock.Type != unix.F_UNLCK, modTime: info.ModTime()}, nil
}
