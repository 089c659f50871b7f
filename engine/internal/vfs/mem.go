package vfs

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
)

// ErrCrashed is what every operation of a Mem returns once it has crashed.
var ErrCrashed = errors.New("the machine has crashed")

// Op is a kind of operation that changes a Mem. Reads are not counted, since a
// crash at one is a crash at the next change.
type Op string

// The operations that can be made to fail.
const (
	OpCreate   Op = "create"
	OpWrite    Op = "write"
	OpTruncate Op = "truncate"
	OpSync     Op = "sync"
	OpSyncDir  Op = "syncdir"
	OpMkdir    Op = "mkdir"
	OpRename   Op = "rename"
	OpRemove   Op = "remove"
)

// Mem is a file system in memory that knows what has been synced. A write that
// fails leaves half of its bytes. A sync that fails forgets, as Linux does, that
// the bytes were dirty: they can be read, but no later sync saves them.
type Mem struct {
	mu       sync.Mutex
	unlocked sync.Cond
	root     *node
	ops      int
	crashed  bool
	fault    func(op Op, name string) error
}

type node struct {
	data, durable []byte
	dirtyFrom     int              // data and durable agree below it, unless a sync has failed
	names, synced map[string]*node // nil for a file
	modTime       time.Time
	locked        bool
}

func newDir() *node { return &node{names: map[string]*node{}, synced: map[string]*node{}} }

// NewMem returns a file system that holds only its root.
func NewMem() *Mem {
	m := &Mem{root: newDir()}
	m.unlocked.L = &m.mu
	return m
}

// Ops counts the operations that have changed m, or tried to.
func (m *Mem) Ops() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.ops
}

// Inject has fault decide on each operation from now on: an error fails it, and
// ErrCrashed all that follow too. It must not call m. Nil ends the faults.
func (m *Mem) Inject(fault func(op Op, name string) error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.fault = fault
}

// FailAt fails the n-th operation from now, counted from 1.
func (m *Mem) FailAt(n int, err error) {
	m.Inject(func(Op, string) error {
		if n--; n == 0 {
			return err
		}
		return nil
	})
}

// CrashAt crashes at the n-th operation from now, counted from 1.
func (m *Mem) CrashAt(n int) { m.FailAt(n, ErrCrashed) }

// Crashed reports whether m has crashed.
func (m *Mem) Crashed() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.crashed
}

// Crash crashes m, if it has not yet, and returns the disk as it is after a
// restart: with only what was synced.
func (m *Mem) Crash() *Mem { return m.CrashTorn(nil) }

// CrashTorn is Crash, but by luck each unsynced name may survive, and so may the
// start of each file's unsynced bytes.
func (m *Mem) CrashTorn(luck *rand.Rand) *Mem {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.crashed = true
	after := NewMem()
	after.root = m.root.survivor(luck)
	return after
}

func (n *node) survivor(luck *rand.Rand) *node {
	if n.names == nil {
		data := slices.Clone(n.durable)
		if luck != nil && luck.IntN(4) > 0 {
			data = append(resize(data, n.dirtyFrom), n.data[n.dirtyFrom:n.dirtyFrom+luck.IntN(len(n.data)-n.dirtyFrom+1)]...)
			if end := min(len(n.data), len(n.durable)); len(data) < end {
				data = append(data, n.durable[len(data):end]...)
			}
		}
		return &node{data: data, durable: slices.Clone(data), dirtyFrom: len(data), modTime: n.modTime}
	}
	// The names of one file share their luck, since a rename is atomic.
	lucky := map[*node]bool{}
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

func (m *Mem) step(op Op, name string) error {
	err := ErrCrashed
	if !m.crashed {
		m.ops++
		if err = nil; m.fault != nil {
			err = m.fault(op, name)
		}
	}
	if err == nil {
		return nil
	}
	m.crashed = errors.Is(err, ErrCrashed)
	return &fs.PathError{Op: string(op), Path: name, Err: err}
}

func (m *Mem) find(name string) (*node, error) {
	if m.crashed {
		return nil, &fs.PathError{Op: "open", Path: name, Err: ErrCrashed}
	}
	n := m.root
	for part := range strings.SplitSeq(filepath.Clean(name), "/") {
		if part == "" || part == "." {
			continue
		}
		if n = n.names[part]; n == nil {
			return nil, &fs.PathError{Op: "open", Path: name, Err: syscall.ENOENT}
		}
	}
	return n, nil
}

func (m *Mem) findDir(name string) (*node, error) {
	n, err := m.find(name)
	if err == nil && n.names == nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: syscall.ENOTDIR}
	}
	return n, err
}

// link gives n the name, or with a nil n removes it.
func (m *Mem) link(op Op, name string, n *node) error {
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
	if dir.names[base] = n; n == nil {
		delete(dir.names, base)
	}
	return nil
}

// OpenFile implements FS.
func (m *Mem) OpenFile(name string, flag int) (File, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	n, err := m.find(name)
	switch {
	case errors.Is(err, fs.ErrNotExist) && flag&os.O_CREATE != 0:
		n = &node{modTime: time.Now()}
		err = m.link(OpCreate, name, n)
	case err != nil:
	case flag&os.O_EXCL != 0:
		err = &fs.PathError{Op: "open", Path: name, Err: syscall.EEXIST}
	case flag&os.O_TRUNC != 0:
		if err = m.step(OpTruncate, name); err == nil {
			n.truncate(0)
		}
	}
	if err != nil {
		return nil, err
	}
	return &memFile{mem: m, node: n, name: name}, nil
}

// Stat implements FS.
func (m *Mem) Stat(name string) (fs.FileInfo, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	n, err := m.find(name)
	if err != nil {
		return nil, err
	}
	return n.info(name), nil
}

// List implements FS.
func (m *Mem) List(dir string) ([]string, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	n, err := m.findDir(dir)
	if err != nil {
		return nil, err
	}
	return slices.Sorted(maps.Keys(n.names)), nil
}

// Mkdir implements FS.
func (m *Mem) Mkdir(name string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, err := m.find(name); err == nil {
		return &fs.PathError{Op: "mkdir", Path: name, Err: syscall.EEXIST}
	}
	return m.link(OpMkdir, name, newDir())
}

// Rename implements FS.
func (m *Mem) Rename(from, to string) error {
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
	if err := m.link(OpRename, to, n); err != nil {
		return err
	}
	delete(dir.names, filepath.Base(from))
	return nil
}

// Exchange implements FS.
func (m *Mem) Exchange(a, b string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	first, errA := m.find(a)
	second, errB := m.find(b)
	dir, err := m.findDir(filepath.Dir(a))
	if err = errors.Join(errA, errB, err); err != nil {
		return err
	}
	if err := m.step(OpRename, b); err != nil {
		return err
	}
	dir.names[filepath.Base(a)], dir.names[filepath.Base(b)] = second, first
	return nil
}

// Remove implements FS.
func (m *Mem) Remove(name string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, err := m.find(name); err != nil {
		return err
	}
	return m.link(OpRemove, name, nil)
}

// SyncDir implements FS.
func (m *Mem) SyncDir(dir string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	n, err := m.findDir(dir)
	if err != nil {
		return err
	}
	if err := m.step(OpSyncDir, dir); err != nil {
		return err
	}
	n.synced = maps.Clone(n.names)
	return nil
}

// SetModTime implements FS.
func (m *Mem) SetModTime(name string, t time.Time) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	n, err := m.find(name)
	if err == nil {
		n.modTime = t
	}
	return err
}

// LockDir implements FS.
func (m *Mem) LockDir(dir string, wait bool) (io.Closer, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	n, err := m.findDir(dir)
	if err != nil {
		return nil, err
	}
	for n.locked {
		if !wait {
			return nil, &fs.PathError{Op: "lock", Path: dir, Err: ErrLocked}
		}
		m.unlocked.Wait()
	}
	n.locked = true
	return &memFile{mem: m, node: n, name: dir, holdsLock: true}, nil
}

// LockShared implements FS. No broker runs on a Mem, so it is never refused.
func (m *Mem) LockShared(name string) (io.Closer, error) { return m.OpenFile(name, os.O_CREATE) }
