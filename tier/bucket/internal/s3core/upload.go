package s3core

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/internal/contract"
)

const (
	maxParts       = 10_000
	maxRequestSize = 5 << 30
	// abortTimeout bounds the clean-up, which goes on after the caller has cancelled.
	abortTimeout = 5 * time.Second
)

// Payload is the body of one request.
type Payload struct {
	Body io.ReadSeeker
	Size int64
	// CRC32C is in base64, as its header wants it.
	CRC32C string
}

// Part is an uploaded part of an object.
type Part struct {
	Number       int
	ETag, CRC32C string
}

// Put implements bucket.Bucket.
func (b *Bucket) Put(ctx context.Context, key string, body io.ReaderAt, size int64, opts bucket.PutOptions) (string, error) {
	if err := contract.CheckPut(key, size, opts); err != nil {
		return "", err
	}
	partSize, limit := partSizeFor(size, b.partSize), int64(maxParts*maxRequestSize)
	if opts.IfAbsent || opts.IfMatch != "" {
		// Stores differ on when they check the condition of an upload in parts.
		partSize, limit = size, maxRequestSize
	}
	if size > limit {
		return "", fmt.Errorf("put %s: %w: %d bytes, and the limit is %d", key, bucket.ErrTooLarge, size, limit)
	}
	if size > partSize {
		return b.putParts(ctx, key, body, size, partSize, opts.Bulk)
	}
	ctx, c := b.begin(ctx, opPut, key)
	c.swap = opts.IfMatch != ""
	return c.send(ctx, newSection(body, size).of(0, size), func(ctx context.Context, p Payload) (string, error) {
		return b.api.Put(ctx, b.prefix+key, p, opts)
	})
}

func partSizeFor(size, wanted int64) int64 {
	return ceilDiv(max(wanted, ceilDiv(size, maxParts)), bucket.ReadUnit) * bucket.ReadUnit
}

func ceilDiv(a, b int64) int64 { return (a-1)/b + 1 }

func (b *Bucket) putParts(ctx context.Context, key string, body io.ReaderAt, size, partSize int64, bulk bool) (etag string, err error) {
	createCtx, c := b.begin(ctx, opPut, key)
	id, err := b.api.CreateUpload(createCtx, b.prefix+key, bulk)
	if err == nil && id == "" {
		err = errors.New("the reply has no upload id")
	}
	if err != nil {
		return "", c.explain(createCtx, err)
	}
	defer func() {
		if err != nil {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
			defer cancel()
			// If this fails too, Uploads finds what is left.
			_ = b.Abort(ctx, bucket.Upload{Key: key, ID: id})
		}
	}()

	parts := make([]Part, ceilDiv(size, partSize))
	todo := make(chan int, len(parts))
	for i := range parts {
		todo <- i
	}
	close(todo)
	// A failure lets the parts in flight finish. One that was cut off could land
	// after the abort, and MinIO then lists an upload that cannot be aborted.
	workers, failed := errgroup.WithContext(context.WithoutCancel(ctx))
	for range min(b.concurrency, len(parts)) {
		workers.Go(func() error {
			s := newSection(body, size)
			for i := range todo {
				if err := context.Cause(failed); err != nil {
					return err
				}
				start := int64(i) * partSize
				ctx, c := b.begin(ctx, opPut, key)
				parts[i].Number = i + 1
				etag, err := c.send(ctx, s.of(start, min(partSize, size-start)), func(ctx context.Context, p Payload) (string, error) {
					parts[i].CRC32C = p.CRC32C
					return b.api.PutPart(ctx, b.prefix+key, id, i+1, p)
				})
				if err != nil {
					return err
				}
				parts[i].ETag = etag
			}
			return nil
		})
	}
	if err := workers.Wait(); err != nil {
		return "", err
	}
	completeCtx, c := b.begin(ctx, opPut, key)
	etag, err = b.api.CompleteUpload(completeCtx, b.prefix+key, id, parts)
	return c.stored(completeCtx, etag, err)
}

// send reads s twice, for its checksum and for the request, so that the store
// also refuses data that changed in between.
func (c *call) send(ctx context.Context, s *section, request func(context.Context, Payload) (string, error)) (string, error) {
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	for offset := int64(0); offset < s.size && ctx.Err() == nil; offset += bucket.ReadUnit {
		unit, err := s.load(offset)
		if err != nil {
			return "", fmt.Errorf("put %s: %w", c.url, err)
		}
		_, _ = sum.Write(unit)
	}
	// An SDK would take a failing body for a failing network, and try again.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	s.fail = cancel
	etag, err := request(ctx, Payload{io.NewSectionReader(s, 0, s.size), s.size, base64.StdEncoding.EncodeToString(sum.Sum(nil))})
	if s.err != nil {
		return "", fmt.Errorf("put %s: %w", c.url, s.err)
	}
	return c.stored(ctx, etag, err)
}

// stored insists on an ETag, since a later swap with an empty one would be
// unconditional.
func (c *call) stored(ctx context.Context, etag string, err error) (string, error) {
	if etag = unquote(etag); err == nil && etag == "" {
		err = errors.New("the reply has no ETag: check the endpoint")
	}
	if err != nil {
		return "", c.explain(ctx, err)
	}
	return etag, nil
}

// section turns reads of any size from part of a body into aligned ones. It is
// for one request at a time.
type section struct {
	body        io.ReaderAt
	start, size int64
	buf         []byte
	loaded      int64 // the offset of the unit in buf, or -1
	err         error
	fail        context.CancelCauseFunc
}

func newSection(body io.ReaderAt, size int64) section {
	return section{body: body, buf: make([]byte, min(size, bucket.ReadUnit))}
}

// of returns a part of the body that shares the buffer of s.
func (s section) of(start, size int64) *section {
	return &section{body: s.body, buf: s.buf, start: start, size: size, loaded: -1}
}

func (s *section) load(offset int64) ([]byte, error) {
	unit := s.buf[:min(s.size-offset, bucket.ReadUnit)]
	if s.err == nil && s.loaded != offset {
		s.loaded, s.err = offset, contract.ReadUnit(s.body, unit, s.start+offset)
	}
	return unit, s.err
}

// ReadAt leaves it to io.SectionReader to stay within the section.
func (s *section) ReadAt(p []byte, offset int64) (n int, err error) {
	for n < len(p) {
		at := offset + int64(n)
		unit, err := s.load(at - at%bucket.ReadUnit)
		if err != nil {
			s.fail(err)
			return n, err
		}
		n += copy(p[n:], unit[at%bucket.ReadUnit:])
	}
	return n, nil
}
