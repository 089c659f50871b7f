// Package s3core is the part of an S3 driver that does not depend on its SDK:
// keys, ranges, multipart uploads, stalled transfers and what errors mean.
//
// An SDK signs, encodes and retries. Replies are classified here, from what the
// transport saw, because each SDK invents error codes for replies that have none.
package s3core

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/internal/contract"
	"github.com/tierlog/tierlog/tier/bucket/internal/keys"
)

const (
	// Attempts is how often an SDK should try a request.
	Attempts = 3

	defaultConcurrency = 16
)

// API is an SDK's low-level calls, which must go through Prepare's transport. Keys include
// the prefix, ETags are passed without quotes, and errors are the SDK's own.
type API interface {
	// Get sends byteRange and ifNoneMatch unless they are empty.
	Get(ctx context.Context, key, byteRange, ifNoneMatch string) (io.ReadCloser, error)
	Put(ctx context.Context, key string, body Payload, opts bucket.PutOptions) (etag string, err error)
	// List gives a directory no ModTime.
	List(ctx context.Context, prefix string, shallow bool, yield func(bucket.Entry) bool) error
	Delete(ctx context.Context, key string) error

	CreateUpload(ctx context.Context, key string, bulk bool, checksum Checksum) (id string, err error)
	PutPart(ctx context.Context, key, id string, number int, body Payload) (etag string, err error)
	CompleteUpload(ctx context.Context, key, id string, parts []Part) (etag string, err error)
	AbortUpload(ctx context.Context, key, id string) error
	Uploads(ctx context.Context, prefix string, yield func(bucket.Upload) bool) error

	// ErrorCode returns the S3 error code in err, if any. Only the SDK sees an
	// error in the body of a 200 reply.
	ErrorCode(err error) string
}

// Bucket is a bucket.Bucket on an API.
type Bucket struct {
	api      API
	name     string
	prefix   string // empty, or ending in "/"
	partSize int64
	checksum Checksum
	// endpointPath is empty unless the endpoint has a path.
	endpointPath string
	// directoriesOnly is set once the store has refused to list by a prefix that is no directory.
	directoriesOnly atomic.Bool
	// slots bound the parts that all uploads together have in flight.
	slots *semaphore.Weighted
}

// Prepare validates cfg and fills in the defaults that need no environment. It also
// returns the transport that the SDK must use.
func Prepare(cfg bucket.S3Config) (bucket.S3Config, http.RoundTripper, error) {
	if err := cfg.Validate(); err != nil {
		return cfg, nil, err
	}
	// The AWS SDK would report a wrong value as a failure to load credentials.
	if _, err := ParseChecksum(os.Getenv(ChecksumVariable)); err != nil {
		return cfg, nil, fmt.Errorf("%s: %w", ChecksumVariable, err)
	}
	cfg.StorageClass = strings.ToUpper(cfg.StorageClass)
	cfg.Concurrency = cmp.Or(cfg.Concurrency, defaultConcurrency)
	cfg.StallTimeout = cmp.Or(cfg.StallTimeout, bucket.DefaultStallTimeout)
	transport, err := newTransport(cfg.StallTimeout)
	return cfg, transport, err
}

// New returns the bucket of cfg, which has been through Prepare.
func New(api API, cfg bucket.S3Config, checksum Checksum) *Bucket {
	return &Bucket{
		api: api, name: cfg.Bucket, prefix: strings.TrimPrefix(strings.Trim(cfg.Prefix, "/")+"/", "/"),
		partSize: cfg.PartSize, checksum: checksum, endpointPath: EndpointPath(cfg.Endpoint),
		slots: semaphore.NewWeighted(int64(cfg.Concurrency)),
	}
}

// EndpointPath returns the path of a valid endpoint, without a slash at its end.
func EndpointPath(endpoint string) string {
	u, err := url.Parse(endpoint)
	if err != nil {
		return ""
	}
	return strings.TrimSuffix(u.Path, "/")
}

// Get implements bucket.Bucket.
func (b *Bucket) Get(ctx context.Context, key string, opts bucket.GetOptions) (*bucket.Object, error) {
	if err := contract.CheckGet(key, opts); err != nil {
		return nil, err
	}
	var byteRange string
	if opts.Length > 0 {
		byteRange = fmt.Sprintf("bytes=%d-%d", opts.Offset, opts.Offset+opts.Length-1)
	} else if opts.Offset > 0 {
		byteRange = fmt.Sprintf("bytes=%d-", opts.Offset)
	}
	ctx, c := b.begin(ctx, opGet, key)
	body, err := b.api.Get(ctx, b.prefix+key, byteRange, opts.IfNoneMatch)
	if err != nil {
		return nil, c.explain(ctx, err)
	}
	length, err := c.checkRange(opts)
	if err != nil {
		_ = body.Close()
		return nil, err
	}
	version := c.header.Get("X-Amz-Version-Id")
	return &bucket.Object{
		Body: contract.Exactly(body, length), Length: length, ETag: unquote(c.header.Get("ETag")),
		Versioned: version != "" && version != "null",
	}, nil
}

// checkRange checks that the reply is the requested range, and returns its length.
// Stores may shorten a range, or send the whole object, without an error.
func (c *call) checkRange(opts bucket.GetOptions) (int64, error) {
	if c.length == 0 && c.header.Get("ETag") == `""` { // SeaweedFS's answer for a directory
		return 0, fmt.Errorf("%s: %w", c.url, bucket.ErrNotFound)
	}
	first, last, size := int64(0), c.length-1, c.length
	contentRange := c.header.Get("Content-Range")
	if c.status == http.StatusPartialContent {
		if _, err := fmt.Sscanf(contentRange, "bytes %d-%d/%d", &first, &last, &size); err != nil {
			size = -1
		}
	}
	if size < 0 || unquote(c.header.Get("ETag")) == "" {
		return 0, fmt.Errorf("get %s: the reply lacks the object's size or ETag: check the endpoint, and any proxy in front of it", c.url)
	}
	length, err := contract.Length(c.url, opts, size)
	if err != nil {
		return 0, err
	}
	if first != opts.Offset || last-first+1 != length {
		return 0, fmt.Errorf("get %s: asked for %d bytes at %d and got %d at %d: check any proxy in front of the store", c.url, length, opts.Offset, last-first+1, first)
	}
	return length, nil
}

// Delete implements bucket.Bucket.
func (b *Bucket) Delete(ctx context.Context, key string) error {
	if err := keys.Check(key); err != nil {
		return err
	}
	ctx, c := b.begin(ctx, opDelete, key)
	if err := b.api.Delete(ctx, b.prefix+key); c.Code != "NoSuchKey" {
		return c.explain(ctx, err)
	}
	return nil
}

// Abort implements bucket.Bucket.
func (b *Bucket) Abort(ctx context.Context, upload bucket.Upload) error {
	if err := keys.Check(upload.Key); err != nil {
		return err
	}
	if upload.ID == "" {
		// Without an id, the request would be one to delete the object.
		return fmt.Errorf("the upload to %q has no id", upload.Key)
	}
	ctx, c := b.begin(ctx, opAbort, upload.Key)
	if err := b.api.AbortUpload(ctx, b.prefix+upload.Key, upload.ID); c.Code != "NoSuchUpload" {
		return c.explain(ctx, err)
	}
	return nil
}

func unquote(etag string) string { return strings.Trim(etag, `"`) }
