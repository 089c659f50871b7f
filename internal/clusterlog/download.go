package clusterlog

import (
	"context"
	"io"
	"io/fs"
	"sync/atomic"
)

// download is a logdir.Segment made of the brokers' replies, which are not copied.
type download struct {
	name string
	size int64
	// chunks is nil once it is closed.
	chunks  atomic.Pointer[[][]byte]
	release func()
}

func newDownload(name string, chunks [][]byte, release func()) *download {
	d := &download{name: name, release: release}
	d.chunks.Store(&chunks)
	for _, chunk := range chunks {
		d.size += int64(len(chunk))
	}
	return d
}

func (d *download) Path() string                       { return d.name }
func (d *download) Size() int64                        { return d.size }
func (*download) Locate(int64) int64                   { return 0 }
func (*download) Recheck(context.Context, int64) error { return nil }

func (d *download) ReadAt(p []byte, position int64) (n int, _ error) {
	chunks := d.chunks.Load()
	if chunks == nil {
		return 0, fs.ErrClosed
	}
	for _, chunk := range *chunks {
		skipped := min(position, int64(len(chunk)))
		n, position = n+copy(p[n:], chunk[skipped:]), position-skipped
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// Close may be called more than once.
func (d *download) Close() error {
	if d.chunks.Swap(nil) != nil {
		d.release()
	}
	return nil
}
