package produce

import (
	"context"
	"io"
	"os"
)

// checkFile parses every line of a regular file, and returns the bytes that it checked.
// Any other input is returned as it is.
func checkFile(ctx context.Context, in io.Reader, format lineFormat) (io.Reader, error) {
	f, ok := in.(*os.File)
	if !ok {
		return in, nil
	}
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return in, err
	}
	start, err := f.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil, err
	}
	if err := format.scan(f, func(lineRecord) error { return ctx.Err() }); err != nil {
		return nil, err
	}
	end, err := f.Seek(0, io.SeekCurrent)
	return io.NewSectionReader(f, start, end-start), err
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// readOrCancel abandons the read, and p with it, once ctx is done: nothing can
// interrupt a read of standard input, and the process is about to end.
func readOrCancel(ctx context.Context, in io.Reader, p []byte) (int, error) {
	var (
		n    int
		err  error
		done = make(chan struct{})
	)
	go func() {
		defer close(done)
		n, err = in.Read(p)
	}()
	select {
	case <-done:
		return n, err
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}
