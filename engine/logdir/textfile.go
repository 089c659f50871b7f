package logdir

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"time"

	"github.com/tierlog/tierlog/engine/record"
)

// maxTextFileSize leaves room for the checkpoint of 200,000 partitions with the
// longest names.
const maxTextFileSize = 64 << 20

// readFile returns a file's content and its FileInfo. A broker replaces its
// text files by renaming, so both come from one descriptor.
func readFile(path string) ([]byte, fs.FileInfo, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, nil, err
	}
	if info.Size() <= maxTextFileSize {
		// A pipe reports no size, so limit the read too.
		data, err := io.ReadAll(io.LimitReader(f, maxTextFileSize+1))
		if err != nil || len(data) <= maxTextFileSize {
			return data, info, err
		}
	}
	return nil, nil, fmt.Errorf("%s is larger than %d MiB, the limit for such a file", path, maxTextFileSize>>20)
}

// parsed is one version of a text file. The zero value is a missing file.
type parsed[T any] struct {
	value T
	info  fs.FileInfo
}

func (p parsed[T]) exists() bool { return p.info != nil }

func (p parsed[T]) modTime() time.Time {
	if !p.exists() {
		return time.Time{}
	}
	return p.info.ModTime()
}

func parseFile[T any](path string, parse func([]byte) (T, error)) (parsed[T], error) {
	data, info, err := readFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return parsed[T]{}, nil
	}
	if err != nil {
		return parsed[T]{}, err
	}
	value, err := parse(data)
	if err != nil {
		return parsed[T]{info: info}, &record.CorruptError{File: path, Position: -1, Err: err}
	}
	return parsed[T]{value, info}, nil
}

// sharedFile is a file that every partition of a log directory consults. It is
// parsed once for each version, or a pass would take time quadratic in partitions.
type sharedFile[T any] struct {
	path  string
	parse func([]byte) (T, error)

	mu     sync.Mutex
	last   parsed[T]
	damage error
}

// load returns the current version, whose value must not be changed.
func (f *sharedFile[T]) load() (parsed[T], error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.last.exists() {
		if info, err := os.Stat(f.path); err == nil && sameVersion(info, f.last.info) {
			return f.last, f.damage
		}
	}
	f.last, f.damage = parseFile(f.path, f.parse)
	return f.last, f.damage
}

func sameVersion(a, b fs.FileInfo) bool {
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}
