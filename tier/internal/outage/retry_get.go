package outage

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/tierlog/tierlog/tier/bucket"
)

// smallObject is the size up to which a whole object is read before Get returns.
// Documents are small and may be replaced at any time, so a cut reply cannot be
// resumed, and must be fetched again from its start.
const smallObject = 1 << 20

// cutError reports a failure in the middle of a reply's body, which is always temporary.
func cutError(key string, cause error) error {
	return fmt.Errorf("get %s: the reply was cut off (%w): %w", key, cause, bucket.ErrUnavailable)
}

func (l *layer) Get(ctx context.Context, key string, opts bucket.GetOptions) (*bucket.Object, error) {
	var object *bucket.Object
	err := l.do(ctx, func() (bool, error) {
		reply, err := l.inner.Get(ctx, key, opts)
		if err != nil {
			return false, err
		}
		object = &bucket.Object{Length: reply.Length, ETag: reply.ETag, Versioned: reply.Versioned}
		if opts.Offset > 0 || opts.Length > 0 || reply.Length > smallObject {
			object.Body = &resumingBody{ctx: ctx, layer: l, key: key, etag: reply.ETag, body: reply.Body, offset: opts.Offset, left: reply.Length}
			return false, nil
		}
		defer reply.Body.Close()
		data := make([]byte, reply.Length)
		if _, err := io.ReadFull(reply.Body, data); err != nil {
			return false, cutError(key, err)
		}
		object.Body = io.NopCloser(bytes.NewReader(data))
		return false, nil
	})
	if err != nil {
		return nil, err
	}
	return object, nil
}

// resumingBody asks for the rest of a reply that is cut off. It never joins the
// bytes of two versions of an object.
type resumingBody struct {
	ctx       context.Context
	layer     *layer
	key, etag string
	body      io.ReadCloser
	// offset and left are the part of the object that has not been read yet.
	offset, left int64
	// cut is why body gives no more bytes, or nil.
	cut error
}

func (b *resumingBody) Read(p []byte) (int, error) {
	if b.left == 0 {
		return 0, io.EOF
	}
	n, err := b.readBody(p)
	if err == nil {
		return n, nil
	}
	reopen := false // the first attempt is the one that has just failed
	err = b.layer.do(b.ctx, func() (_ bool, err error) {
		if reopen {
			if err := b.reopen(); err != nil {
				return false, err
			}
		}
		reopen = true
		n, err = b.readBody(p)
		return false, err
	})
	return n, err
}

// readBody returns bytes or an error, and never both.
func (b *resumingBody) readBody(p []byte) (int, error) {
	if b.cut != nil {
		return 0, b.cut
	}
	n, err := b.body.Read(p)
	b.offset, b.left = b.offset+int64(n), b.left-int64(n)
	if err != nil && b.left > 0 {
		b.cut = cutError(b.key, err)
	}
	if n > 0 {
		return n, nil
	}
	return 0, b.cut
}

func (b *resumingBody) reopen() error {
	rest, err := b.layer.inner.Get(b.ctx, b.key, bucket.GetOptions{Offset: b.offset, Length: b.left})
	switch {
	case err == nil && rest.ETag == b.etag:
		_ = b.body.Close()
		b.body, b.cut = rest.Body, nil
		return nil
	case err == nil:
		_ = rest.Body.Close()
	case !errors.Is(err, bucket.ErrRange):
		return err
	}
	return fmt.Errorf("get %s: the reply was cut off, and the object has been replaced since: try again", b.key)
}

func (b *resumingBody) Close() error { return b.body.Close() }
