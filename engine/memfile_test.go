package engine

import (
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"time"
)

type memFile struct {
	mem               *memFS
	node              *memNode
	name              string
	closed, holdsLock bool
}

func (f *memFile) Name() string { return f.name }

// do runs fn under the file system's lock, if the file can still be used.
func (f *memFile) do(fn func(n *memNode) error) error {
	f.mem.mu.Lock()
	defer f.mem.mu.Unlock()
	switch {
	case f.closed:
		return &fs.PathError{Op: "use", Path: f.name, Err: fs.ErrClosed}
	case f.mem.crashed:
		return &fs.PathError{Op: "use", Path: f.name, Err: errCrashed}
	}
	return fn(f.node)
}

func (f *memFile) ReadAt(b []byte, pos int64) (count int, err error) {
	err = f.do(func(n *memNode) error {
		count = copy(b, n.data[min(int(pos), len(n.data)):])
		if count < len(b) {
			return io.EOF
		}
		return nil
	})
	return count, err
}

func (f *memFile) WriteAt(b []byte, pos int64) (count int, err error) {
	err = f.do(func(n *memNode) error {
		err := f.mem.step(opWrite, f.name)
		if err != nil {
			b = b[:len(b)/2]
		}
		n.dirtyFrom, n.modTime = min(n.dirtyFrom, int(pos)), time.Now()
		n.data = resize(n.data, max(len(n.data), int(pos)+len(b)))
		count = copy(n.data[pos:], b)
		return err
	})
	return count, err
}

func (f *memFile) Truncate(size int64) error {
	return f.do(func(n *memNode) error {
		err := f.mem.step(opTruncate, f.name)
		if err == nil {
			n.truncate(int(size))
		}
		return err
	})
}

func (n *memNode) truncate(size int) {
	n.data, n.dirtyFrom, n.modTime = resize(n.data, size), min(n.dirtyFrom, size), time.Now()
}

func (f *memFile) Sync() error {
	return f.do(func(n *memNode) error {
		err := f.mem.step(opSync, f.name)
		if err == nil {
			n.durable = append(resize(n.durable, n.dirtyFrom), n.data[n.dirtyFrom:]...)
		}
		if !errors.Is(err, errCrashed) {
			n.dirtyFrom = len(n.data)
		}
		return err
	})
}

func (f *memFile) Stat() (info fs.FileInfo, err error) {
	err = f.do(func(n *memNode) error {
		info = n.info(f.name)
		return nil
	})
	return info, err
}

func (f *memFile) Close() error {
	f.mem.mu.Lock()
	defer f.mem.mu.Unlock()
	if f.closed {
		return &fs.PathError{Op: "close", Path: f.name, Err: fs.ErrClosed}
	}
	f.closed = true
	if f.holdsLock {
		f.node.locked = false
		f.mem.unlocked.Broadcast()
	}
	return nil
}

type memInfo struct {
	name    string
	size    int64
	mode    fs.FileMode
	modTime time.Time
}

func (n *memNode) info(name string) memInfo {
	info := memInfo{name: filepath.Base(name), size: int64(len(n.data)), modTime: n.modTime}
	if n.names != nil {
		info.mode = fs.ModeDir
	}
	return info
}

func (i memInfo) Name() string       { return i.name }
func (i memInfo) Size() int64        { return i.size }
func (i memInfo) Mode() fs.FileMode  { return i.mode }
func (i memInfo) ModTime() time.Time { return i.modTime }
func (i memInfo) IsDir() bool        { return i.mode.IsDir() }
func (i memInfo) Sys() any           { return nil }
