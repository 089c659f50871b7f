package contract

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/tierlog/tierlog/tier/bucket"
)

// ReadUnit fills buf from the body of a Put. A body that ends early is an error
// that does not match io.EOF, which callers further up would take for success.
func ReadUnit(body io.ReaderAt, buf []byte, offset int64) error {
	n, err := body.ReadAt(buf, offset)
	if err == nil || err == io.EOF { //nolint:errorlint // Only the bare value marks a clean end.
		if n == len(buf) {
			return nil
		}
		err = io.ErrUnexpectedEOF
	}
	return fmt.Errorf("read the data to store, at byte %d: %w", offset+int64(n), err)
}

// Copy writes the first size bytes of body to w, reading as Put promises to.
func Copy(ctx context.Context, w io.Writer, body io.ReaderAt, size int64) error {
	buf := make([]byte, min(size, bucket.ReadUnit))
	for offset := int64(0); offset < size && ctx.Err() == nil; offset += bucket.ReadUnit {
		unit := buf[:min(size-offset, bucket.ReadUnit)]
		if err := ReadUnit(body, unit, offset); err != nil {
			return err
		}
		if _, err := w.Write(unit); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// Exactly returns a body that yields length bytes of r, or an error.
func Exactly(r io.ReadCloser, length int64) io.ReadCloser { return &exact{r, length} }

type exact struct {
	io.ReadCloser
	left int64
}

func (e *exact) Read(p []byte) (int, error) {
	if e.left == 0 {
		return 0, io.EOF
	}
	n, err := e.ReadCloser.Read(p[:min(int64(len(p)), e.left)])
	e.left -= int64(n)
	if e.left > 0 && errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}
