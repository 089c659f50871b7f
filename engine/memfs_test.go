package engine

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/tierlog/tierlog/engine/internal/vfs"
)

// errCrashed is what every operation of a memFS returns once it has crashed.
var errCrashed = errors.New("the machine has crashed")

// fsOp is a kind of operation that changes a memFS. Reads are not counted, since a
// crash at one is a crash at the next change.
type fsOp string

// The operations that can be made to fail.
const (
	opCreate   fsOp = "create"
	opWrite    fsOp = "write"
	opTruncate fsOp = "truncate"
	opSync     fsOp = "sync"
	opSyncDir  fsOp = "syncdir"
	opMkdir    fsOp = "mkdir"
	opRename   fsOp = "rename"
	opRemove   fsOp = "remove"
)

// memFS is a file system in memory that knows what has been synced. A write that
// fails leaves half of its bytes. A sync that fails forgets, as Linux does, that
// the bytes were dirty: they can be read, but no later sync saves them.
type memFS struct {
	mu       sync.Mutex
	unlocked sync.Cond
	root     *memNode
	ops      int
	crashed  bool
	fault    func(op fsOp, name string) error
}

type memNode struct {
	data, durable []byte
	dirtyFrom     int                 // data and durable agree below it, unless a sync has failed
	names, synced map[string]*memNode // nil for a file
	modTime       time.Time
	locked        bool
}

func newDir() *memNode { return &memNode{names: map[string]*memNode{}, synced: map[string]*memNode{}} }

// newMemFS returns a file system that holds only its root.
func newMemFS() *memFS {
	m := &memFS{root: newDir()}
	m.unlocked.L = &m.mu
	return m
}

// Ops counts the operations that have changed m, or tried to.
func (m *memFS) Ops() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.ops
}

// Inject has fault decide on each operation from now on: an error fails it, and
// errCrashed all that follow too. It must not call m. Nil ends the faults.
func (m *memFS) Inject(fault func(op fsOp, name string) error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.fault = fault
}

// FailAt fails the n-th operation from now, counted from 1.
func (m *memFS) FailAt(n int, err error) {
	m.Inject(func(fsOp, string) error {
		n--
		if n == 0 {
			return err
		}
		return nil
	})
}

// CrashAt crashes at the n-th operation from now, counted from 1.
func (m *memFS) CrashAt(n int) { m.FailAt(n, errCrashed) }

// Crashed reports whether m has crashed.
func (m *memFS) Crashed() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.crashed
}

// Crash crashes m, if it has not yet, and returns the disk as it is after a
// restart: with only what was synced.
func (m *memFS) Crash() *memFS { return m.CrashTorn(nil) }

// CrashTorn is Crash, but by luck each unsynced name may survive, and so may the
// start of each file's unsynced bytes.
func (m *memFS) CrashTorn(luck *rand.Rand) *memFS {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.crashed = true
	after := newMemFS()
	after.root = m.root.survivor(luck)
	return after
}

func (n *memNode) survivor(luck *rand.Rand) *memNode {
	if n.names == nil {
		data := slices.Clone(n.durable)
		if luck != nil && luck.IntN(4) > 0 {
			data = append(resize(data, n.dirtyFrom), n.data[n.dirtyFrom:n.dirtyFrom+luck.IntN(len(n.data)-n.dirtyFrom+1)]...)
			if end := min(len(n.data), len(n.durable)); len(data) < end {
				data = append(data, n.durable[len(data):end]...)
			}
		}
		return &memNode{data: data, durable: slices.Clone(data), dirtyFrom: len(data), modTime: n.modTime}
	}
	// The names of one file share their luck, since a rename is atomic.
	lucky := map[*memNode]bool{}
	all := maps.Clone(n.synced)
	maps.Copy(all, n.names)
	kept := maps.Clone(n.synced)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if _, drawn := lucky[all[name]]; !drawn {
			lucky[all[name]] = luck != nil && luck.IntN(2) == 0
			// So do two that were exchanged.
			for other, now := range n.names {
				if now == n.synced[name] && n.synced[other] == all[name] {
					lucky[now] = lucky[all[name]]
				}
			}
		}
		if lucky[all[name]] {
			kept[name] = n.names[name]
		}
	}
	dir := newDir()
	for _, name := range slices.Sorted(maps.Keys(kept)) {
		if child := kept[name]; child != nil {
			dir.names[name] = child.survivor(luck)
		}
	}
	dir.synced = maps.Clone(dir.names)
	return dir
}

func resize(b []byte, size int) []byte {
	if size <= len(b) {
		return b[:size]
	}
	return append(b, make([]byte, size-len(b))...)
}

func (m *memFS) step(op fsOp, name string) error {
	err := errCrashed
	if !m.crashed {
		m.ops++
		err = nil
		if m.fault != nil {
			err = m.fault(op, name)
		}
	}
	if err == nil {
		return nil
	}
	m.crashed = errors.Is(err, errCrashed)
	return &fs.PathError{Op: string(op), Path: name, Err: err}
}

func (m *memFS) find(name string) (*memNode, error) {
	if m.crashed {
		return nil, &fs.PathError{Op: "open", Path: name, Err: errCrashed}
	}
	n := m.root
	for part := range strings.SplitSeq(filepath.Clean(name), "/") {
		if part == "" || part == "." {
			continue
		}
		n = n.names[part]
		if n == nil {
			return nil, &fs.PathError{Op: "open", Path: name, Err: syscall.ENOENT}
		}
	}
	return n, nil
}

func (m *memFS) findDir(name string) (*memNode, error) {
	n, err := m.find(name)
	if err == nil && n.names == nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: syscall.ENOTDIR}
	}
	return n, err
}

// link gives n the name, or with a nil n removes it.
func (m *memFS) link(op fsOp, name string, n *memNode) error {
	dir, err := m.findDir(filepath.Dir(name))
	if err != nil {
		return err
	}
	base := filepath.Base(name)
	if old := dir.names[base]; old != nil && len(old.names) > 0 {
		return &fs.PathError{Op: string(op), Path: name, Err: syscall.ENOTEMPTY}
	}
	if err := m.step(op, name); err != nil {
		return err
	}
	dir.names[base] = n
	if n == nil {
		delete(dir.names, base)
	}
	return nil
}

// OpenFile implements vfs.FS.
func (m *memFS) OpenFile(name string, flag int) (vfs.File, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	n, err := m.find(name)
	switch {
	case errors.Is(err, fs.ErrNotExist) && flag&os.O_CREATE != 0:
		n = &memNode{modTime: time.Now()}
		err = m.link(opCreate, name, n)
	case err != nil:
	case flag&os.O_EXCL != 0:
		err = &fs.PathError{Op: "open", Path: name, Err: syscall.EEXIST}
	case flag&os.O_TRUNC != 0:
		err = m.step(opTruncate, name)
		if err == nil {
			n.truncate(0)
		}
	}
	if err != nil {
		return nil, err
	}
	return &memFile{mem: m, node: n, name: name}, nil
}

// Stat implements vfs.FS.
func (m *memFS) Stat(name string) (fs.FileInfo, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	n, err := m.find(name)
	if err != nil {
		return nil, err
	}
	return n.info(name), nil
}

// List implements vfs.FS.
func (m *memFS) List(dir string) ([]string, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	n, err := m.findDir(dir)
	if err != nil {
		return nil, err
	}
	return slices.Sorted(maps.Keys(n.names)), nil
}

// Mkdir implements vfs.FS.
func (m *memFS) Mkdir(name string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, err := m.find(name); err == nil {
		return &fs.PathError{Op: "mkdir", Path: name, Err: syscall.EEXIST}
	}
	return m.link(opMkdir, name, newDir())
}

// Rename implements vfs.FS.
func (m *memFS) Rename(from, to string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	n, err := m.find(from)
	if err != nil {
		return err
	}
	dir, err := m.findDir(filepath.Dir(from))
	if err != nil {
		return err
	}
	if err := m.link(opRename, to, n); err != nil {
		return err
	}
	delete(dir.names, filepath.Base(from))
	return nil
}

// Exchange implements vfs.FS.
func (m *memFS) Exchange(a, b string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	first, errA := m.find(a)
	second, errB := m.find(b)
	dir, err := m.findDir(filepath.Dir(a))
	if err := errors.Join(errA, errB, err); err != nil {
		return err
	}
	if err := m.step(opRename, b); err != nil {
		return err
	}
	dir.names[filepath.Base(a)], dir.names[filepath.Base(b)] = second, first
	return nil
}

// Remove implements vfs.FS.
func (m *memFS) Remove(name string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, err := m.find(name); err != nil {
		return err
	}
	return m.link(opRemove, name, nil)
}

// SyncDir implements vfs.FS.
func (m *memFS) SyncDir(dir string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	n, err := m.findDir(dir)
	if err != nil {
		return err
	}
	if err := m.step(opSyncDir, dir); err != nil {
		return err
	}
	n.synced = maps.Clone(n.names)
	return nil
}

// SetModTime implements vfs.FS.
func (m *memFS) SetModTime(name string, t time.Time) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	n, err := m.find(name)
	if err == nil {
		n.modTime = t
	}
	return err
}

// LockDir implements vfs.FS.
func (m *memFS) LockDir(dir string, wait bool) (io.Closer, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	n, err := m.findDir(dir)
	if err != nil {
		return nil, err
	}
	for n.locked {
		if !wait {
			return nil, &fs.PathError{Op: "lock", Path: dir, Err: vfs.ErrLocked}
		}
		m.unlocked.Wait()
	}
	n.locked = true
	return &memFile{mem: m, node: n, name: dir, holdsLock: true}, nil
}

// LockShared implements vfs.FS. No broker runs on a memFS, so it is never refused.
func (m *memFS) LockShared(name string) (io.Closer, error) { return m.OpenFile(name, os.O_CREATE) }
