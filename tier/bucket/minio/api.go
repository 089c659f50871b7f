package minio

import (
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/encrypt"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/internal/s3core"
)

const (
	checksumHeader = "X-Amz-Checksum-Crc32c"
	uploadsPerPage = 1000
)

// api implements s3core.API.
type api struct {
	client     *minio.Core
	bucket     string
	encryption encrypt.ServerSide
	bulkClass  string
}

func (a *api) Get(ctx context.Context, key, byteRange, ifNoneMatch string) (io.ReadCloser, error) {
	var opts minio.GetObjectOptions
	if byteRange != "" {
		opts.Set("Range", byteRange)
	}
	if ifNoneMatch != "" {
		opts.Set("If-None-Match", `"`+ifNoneMatch+`"`)
	}
	body, _, _, err := a.client.GetObject(ctx, a.bucket, key, opts)
	return body, err
}

func (a *api) Put(ctx context.Context, key string, body s3core.Payload, opts bucket.PutOptions) (string, error) {
	put := a.putOptions(opts.Bulk)
	if body.CRC32C != "" {
		put.UserMetadata[checksumHeader] = body.CRC32C
	}
	if opts.IfAbsent {
		put.SetMatchETagExcept("*")
	}
	if opts.IfMatch != "" {
		put.SetMatchETag(opts.IfMatch)
		if opts.UnquotedETag {
			ctx = context.WithValue(ctx, ifMatchKey{}, opts.IfMatch)
		}
	}
	info, err := a.client.PutObject(ctx, a.bucket, key, body.Body, body.Size, body.MD5, "", put)
	return info.ETag, err
}

// putOptions has UserMetadata ready for a checksum header, which the SDK sends unchanged.
func (a *api) putOptions(bulk bool) minio.PutObjectOptions {
	opts := minio.PutObjectOptions{ServerSideEncryption: a.encryption, DisableContentSha256: true, UserMetadata: map[string]string{}}
	if bulk {
		opts.StorageClass = a.bulkClass
	}
	return opts
}

func (a *api) List(ctx context.Context, prefix string, shallow bool, yield func(bucket.Entry) bool) error {
	for obj := range a.client.ListObjectsIter(ctx, a.bucket, minio.ListObjectsOptions{Prefix: prefix, Recursive: !shallow, FetchOwner: new(false)}) {
		if obj.Err != nil {
			return obj.Err
		}
		if !yield(bucket.Entry{Key: obj.Key, Size: obj.Size, ModTime: obj.LastModified}) {
			return nil
		}
	}
	// The SDK ends a cancelled listing as if it were complete.
	return ctx.Err()
}

func (a *api) Delete(ctx context.Context, key string) error {
	return a.client.RemoveObject(ctx, a.bucket, key, minio.RemoveObjectOptions{})
}

func (a *api) CreateUpload(ctx context.Context, key string, bulk bool, checksum s3core.Checksum) (string, error) {
	opts := a.putOptions(bulk)
	if checksum == s3core.CRC32C {
		opts.UserMetadata["X-Amz-Checksum-Algorithm"] = "CRC32C"
	}
	return a.client.NewMultipartUpload(ctx, a.bucket, key, opts)
}

func (a *api) PutPart(ctx context.Context, key, id string, number int, body s3core.Payload) (string, error) {
	opts := minio.PutObjectPartOptions{DisableContentSha256: true, Md5Base64: body.MD5}
	if body.CRC32C != "" {
		opts.CustomHeader = http.Header{checksumHeader: {body.CRC32C}}
	}
	part, err := a.client.PutObjectPart(ctx, a.bucket, key, id, number, body.Body, body.Size, opts)
	return part.ETag, err
}

func (a *api) CompleteUpload(ctx context.Context, key, id string, parts []s3core.Part) (string, error) {
	complete := make([]minio.CompletePart, len(parts))
	for i, part := range parts {
		complete[i] = minio.CompletePart{PartNumber: part.Number, ETag: part.ETag, ChecksumCRC32C: part.CRC32C}
	}
	info, err := a.client.CompleteMultipartUpload(ctx, a.bucket, key, id, complete, minio.PutObjectOptions{})
	return info.ETag, err
}

func (a *api) AbortUpload(ctx context.Context, key, id string) error {
	return a.client.AbortMultipartUpload(ctx, a.bucket, key, id)
}

func (a *api) Uploads(ctx context.Context, prefix string, yield func(bucket.Upload) bool) error {
	for page := (minio.ListMultipartUploadsResult{IsTruncated: true}); page.IsTruncated; {
		var err error
		page, err = a.client.ListMultipartUploads(ctx, a.bucket, prefix, page.NextKeyMarker, page.NextUploadIDMarker, "", uploadsPerPage)
		if err != nil {
			return err
		}
		for _, upload := range page.Uploads {
			if !yield(bucket.Upload{Key: upload.Key, ID: upload.UploadID, Started: upload.Initiated}) {
				return nil
			}
		}
	}
	return nil
}

func (*api) ErrorCode(err error) string {
	reply, _ := errors.AsType[minio.ErrorResponse](err)
	return reply.Code
}
