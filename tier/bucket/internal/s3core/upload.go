package s3core

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/internal/contract"
	"github.com/tierlog/tierlog/tier/internal/bucketio"
)

const (
	maxParts       = 10_000
	maxRequestSize = 5 << 30
	smallPart      = 16 << 20
	largePart      = 64 << 20
	// cleanupTimeout bounds each step that continues after the caller has cancelled:
	// the wait for outstanding replies, and the abort.
	cleanupTimeout = 5 * time.Second
	// throttledRounds is how often a write goes to the SDK, for its Attempts, while one of them gets 429.
	// Where one write a second to a key gets through, a write can then wait for eight others.
	throttledRounds = 3
)

// Payload is the body of one request.
type Payload struct {
	Body io.ReadSeeker
	Size int64
	// One of CRC32C and MD5 is set, in base64 as the headers require.
	CRC32C, MD5 string
}

// Part is an uploaded part of an object.
type Part struct {
	Number int
	ETag   string
	// CRC32C is empty if the part was sent with an MD5.
	CRC32C string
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
	c.options = opts
	return c.send(ctx, &section{body: body, size: size, stopped: ctx.Err}, func(ctx context.Context, p Payload) (string, error) {
		return b.api.Put(ctx, b.prefix+key, p, opts)
	})
}

// partSizeFor returns the wanted part size or, by default, one that gives just
// enough parts to upload in parallel, since each part is a billed request.
func partSizeFor(size, wanted int64) int64 {
	wanted = cmp.Or(wanted, min(max(ceilDiv(size, defaultConcurrency), smallPart), largePart))
	return ceilDiv(max(wanted, ceilDiv(size, maxParts)), bucket.ReadUnit) * bucket.ReadUnit
}

func ceilDiv(a, b int64) int64 { return (a-1)/b + 1 }

// putParts uploads in parts, and aborts the upload if that fails.
//
// A request that was sent whole takes effect even if it is then cut off. A part could
// land after the abort, and MinIO then lists an upload that cannot be aborted. So the
// end of ctx only stops the reading of body, and the requests wait for their replies.
func (b *Bucket) putParts(ctx context.Context, key string, body io.ReaderAt, size, partSize int64, bulk bool) (etag string, err error) {
	if err := ctx.Err(); err != nil {
		return "", fmt.Errorf("put %s: %w", b.url(key), err)
	}
	requests, release := bucketio.WithGrace(ctx, cleanupTimeout)
	defer release()
	createCtx, c := b.begin(requests, opPut, key)
	id, err := b.api.CreateUpload(createCtx, b.prefix+key, bulk, b.checksum)
	if err == nil && id == "" {
		err = errors.New("the reply has no upload id")
	}
	if err != nil {
		return "", c.explain(ctx, err)
	}
	defer func() {
		if err != nil {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
			defer cancel()
			// If this fails too, Uploads finds what is left.
			_ = b.Abort(ctx, bucket.Upload{Key: key, ID: id})
		}
	}()

	parts := make([]Part, ceilDiv(size, partSize))
	workers, failed := errgroup.WithContext(ctx)
	for i := range parts {
		if b.slots.Acquire(failed, 1) != nil {
			break
		}
		workers.Go(func() (err error) {
			defer b.slots.Release(1)
			start := int64(i) * partSize
			partCtx, c := b.begin(requests, opPut, key)
			parts[i].Number = i + 1
			parts[i].ETag, err = c.send(partCtx, &section{body: body, start: start, size: min(partSize, size-start), stopped: ctx.Err}, func(ctx context.Context, p Payload) (string, error) {
				parts[i].CRC32C = p.CRC32C
				return b.api.PutPart(ctx, b.prefix+key, id, i+1, p)
			})
			return err
		})
	}
	err = workers.Wait()
	if ctx.Err() != nil {
		err = fmt.Errorf("put %s: %w", c.url, ctx.Err())
	}
	if err != nil {
		return "", err
	}
	completeCtx, c := b.begin(ctx, opPut, key)
	etag, err = b.api.CompleteUpload(completeCtx, b.prefix+key, id, parts)
	return c.requireETag(completeCtx, etag, err)
}

// send computes the checksum before the request, so that the store also refuses
// data that changes while it is being sent.
func (c *call) send(ctx context.Context, s *section, request func(context.Context, Payload) (string, error)) (string, error) {
	sum, err := s.checksum(c.checksum)
	if err != nil {
		return "", fmt.Errorf("put %s: %w", c.url, err)
	}
	// An SDK would mistake a failed read of the body for a network error, and try again.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	s.fail = cancel
	payload := Payload{Size: s.size}
	if c.checksum == MD5 {
		payload.MD5 = base64.StdEncoding.EncodeToString(sum)
	} else {
		payload.CRC32C = base64.StdEncoding.EncodeToString(sum)
	}
	var etag string
	for range throttledRounds {
		payload.Body, c.throttled = io.NewSectionReader(s, 0, s.size), false
		etag, err = request(ctx, payload)
		if err == nil || !c.throttled || !c.temporary(err) || ctx.Err() != nil {
			break
		}
	}
	if s.err != nil {
		return "", fmt.Errorf("put %s: %w", c.url, s.err)
	}
	return c.requireETag(ctx, etag, err)
}

// requireETag fails a reply without an ETag, since a later IfMatch with an empty
// one would be unconditional.
func (c *call) requireETag(ctx context.Context, etag string, err error) (string, error) {
	etag = unquote(etag)
	if err == nil && etag == "" {
		err = errors.New("the reply has no ETag: check the endpoint")
	}
	if err != nil {
		return "", c.explain(ctx, err)
	}
	return etag, nil
}
