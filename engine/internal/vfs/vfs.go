// Package vfs is the engine's only access to the disk, so that a test can fail any operation, or
// simulate a crash that loses what was not synced.
package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// ErrLocked says that someone else holds a lock.
var ErrLocked = errors.New("locked")

// Temp ends the name of a file that Replace has not finished.
const Temp = ".tmp"

// FS is a file system. A file's bytes are durable once the file is synced, and
// a name, or its removal, once its directory is.
type FS interface {
	// OpenFile takes the flags of os.OpenFile.
	OpenFile(name string, flag int) (File, error)
	Stat(name string) (fs.FileInfo, error)
	// List returns the names in a directory, sorted.
	List(dir string) ([]string, error)
	Mkdir(name string) error
	Rename(from, to string) error
	// Exchange atomically swaps two entries of one directory.
	Exchange(a, b string) error
	// Remove removes a file or an empty directory.
	Remove(name string) error
	SyncDir(dir string) error
	SetModTime(name string, t time.Time) error

	// LockDir takes a directory's exclusive lock, which stays valid after a
	// rename. Unless wait is set, it fails with ErrLocked if the lock is held.
	LockDir(dir string, wait bool) (io.Closer, error)
	// LockShared creates a file if need be, and takes a shared lock of the kind
	// that a JVM sees. It fails with ErrLocked if an exclusive one is held.
	LockShared(name string) (io.Closer, error)
}

// File is an open file. It stays usable after a rename or a removal.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Name() string
	Stat() (fs.FileInfo, error)
	Truncate(size int64) error
	Sync() error
}

// Open opens a file for reading.
func Open(fsys FS, name string) (File, error) { return fsys.OpenFile(name, os.O_RDONLY) }

// OpenStat opens a file with the flags of os.OpenFile, and describes it.
func OpenStat(fsys FS, name string, flag int) (File, fs.FileInfo, error) {
	f, err := fsys.OpenFile(name, flag)
	if err != nil {
		return nil, nil, err
	}
	info, err := f.Stat()
	if err != nil {
		return nil, nil, errors.Join(err, f.Close())
	}
	return f, info, nil
}

// Create creates or empties a file.
func Create(fsys FS, name string) (File, error) {
	return fsys.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_TRUNC)
}

// ReadFile returns a file's bytes.
func ReadFile(fsys FS, name string) ([]byte, error) {
	f, info, err := OpenStat(fsys, name, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data := make([]byte, info.Size())
	_, err = io.ReadFull(io.NewSectionReader(f, 0, info.Size()), data)
	return data, err
}

// WriteFile writes and syncs a file, but not its directory.
func WriteFile(fsys FS, name string, data []byte) error {
	f, err := Create(fsys, name)
	if err != nil {
		return err
	}
	if len(data) > 0 {
		_, err = f.WriteAt(data, 0)
		if err == nil {
			err = f.Sync()
		}
	}
	return errors.Join(err, f.Close())
}

// Replace atomically replaces a file's contents. Until the directory is
// synced, a crash may bring back the old ones.
func Replace(fsys FS, name string, data []byte) error {
	err := WriteFile(fsys, name+Temp, data)
	if err == nil {
		err = fsys.Rename(name+Temp, name)
	}
	if err != nil {
		_ = fsys.Remove(name + Temp) // only to free its space
	}
	return err
}

// ReplaceDurably is Replace, and a sync of the directory.
func ReplaceDurably(fsys FS, name string, data []byte) error {
	if err := Replace(fsys, name, data); err != nil {
		return err
	}
	return fsys.SyncDir(filepath.Dir(name))
}

// RemoveIfExists removes a file that may not be there.
func RemoveIfExists(fsys FS, name string) error {
	if err := fsys.Remove(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// MkdirAll creates a directory and its parents, durably.
func MkdirAll(fsys FS, dir string) error {
	if _, err := fsys.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(dir)
	if err := MkdirAll(fsys, parent); err != nil {
		return err
	}
	if err := fsys.Mkdir(dir); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return fsys.SyncDir(parent)
}

// RemoveAll removes a directory of plain files, if it exists. It syncs nothing.
func RemoveAll(fsys FS, dir string) error {
	names, err := fsys.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := RemoveIfExists(fsys, filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return fsys.Remove(dir)
}

// Copy writes n bytes of f, from pos on, to w. From a real file to a socket
// that is sendfile, so f must not be shared with another Copy.
func Copy(w io.Writer, f File, pos, n int64) (int64, error) {
	var r io.Reader = io.NewSectionReader(f, pos, n)
	if file, ok := f.(*os.File); ok {
		if _, err := file.Seek(pos, io.SeekStart); err != nil {
			return 0, err
		}
		r = file
	}
	written, err := io.CopyN(w, r, n)
	if errors.Is(err, io.EOF) {
		err = &fs.PathError{Op: "copy", Path: f.Name(), Err: io.ErrUnexpectedEOF}
	}
	return written, err
}
