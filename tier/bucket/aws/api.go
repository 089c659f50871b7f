package aws

import (
	"context"
	"errors"
	"io"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/internal/s3core"
)

// api implements s3core.API.
type api struct {
	client     *s3.Client
	bucket     *string
	encryption types.ServerSideEncryption
	kmsKeyID   *string
	bulkClass  types.StorageClass
}

func (a *api) Get(ctx context.Context, key, byteRange, ifNoneMatch string) (io.ReadCloser, error) {
	out, err := a.client.GetObject(ctx, &s3.GetObjectInput{Bucket: a.bucket, Key: &key, Range: optional(byteRange), IfNoneMatch: quoted(ifNoneMatch)})
	if err != nil {
		return nil, err
	}
	return out.Body, nil
}

func (a *api) Put(ctx context.Context, key string, body s3core.Payload, opts bucket.PutOptions) (string, error) {
	in := &s3.PutObjectInput{
		Bucket: a.bucket, Key: &key,
		Body: body.Body, ContentLength: &body.Size, ChecksumCRC32C: optional(body.CRC32C), ContentMD5: optional(body.MD5),
		ServerSideEncryption: a.encryption, SSEKMSKeyId: a.kmsKeyID, StorageClass: a.class(opts.Bulk),
		IfMatch: quoted(opts.IfMatch),
	}
	if opts.UnquotedETag {
		in.IfMatch = optional(opts.IfMatch)
	}
	if opts.IfAbsent {
		in.IfNoneMatch = aws.String("*")
	}
	out, err := a.client.PutObject(ctx, in, unsignedPayload)
	if err != nil {
		return "", err
	}
	return aws.ToString(out.ETag), nil
}

func (a *api) List(ctx context.Context, prefix string, shallow bool, yield func(bucket.Entry) bool) error {
	in := &s3.ListObjectsV2Input{Bucket: a.bucket, Prefix: &prefix}
	if shallow {
		in.Delimiter = aws.String("/")
	}
	for pages := s3.NewListObjectsV2Paginator(a.client, in); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return err
		}
		for _, obj := range page.Contents {
			if !yield(bucket.Entry{Key: aws.ToString(obj.Key), Size: aws.ToInt64(obj.Size), ModTime: aws.ToTime(obj.LastModified)}) {
				return nil
			}
		}
		for _, dir := range page.CommonPrefixes {
			if !yield(bucket.Entry{Key: aws.ToString(dir.Prefix)}) {
				return nil
			}
		}
	}
	return nil
}

func (a *api) Delete(ctx context.Context, key string) error {
	_, err := a.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: a.bucket, Key: &key})
	return err
}

func (a *api) CreateUpload(ctx context.Context, key string, bulk bool, checksum s3core.Checksum) (string, error) {
	in := &s3.CreateMultipartUploadInput{
		Bucket: a.bucket, Key: &key,
		ServerSideEncryption: a.encryption, SSEKMSKeyId: a.kmsKeyID, StorageClass: a.class(bulk),
	}
	if checksum == s3core.CRC32C {
		in.ChecksumAlgorithm = types.ChecksumAlgorithmCrc32c
	}
	out, err := a.client.CreateMultipartUpload(ctx, in)
	if err != nil {
		return "", err
	}
	return aws.ToString(out.UploadId), nil
}

func (a *api) PutPart(ctx context.Context, key, id string, number int, body s3core.Payload) (string, error) {
	out, err := a.client.UploadPart(ctx, &s3.UploadPartInput{
		Bucket: a.bucket, Key: &key, UploadId: &id, PartNumber: aws.Int32(int32(number)),
		Body: body.Body, ContentLength: &body.Size, ChecksumCRC32C: optional(body.CRC32C), ContentMD5: optional(body.MD5),
	}, unsignedPayload)
	if err != nil {
		return "", err
	}
	return aws.ToString(out.ETag), nil
}

func (a *api) CompleteUpload(ctx context.Context, key, id string, parts []s3core.Part) (string, error) {
	upload := &types.CompletedMultipartUpload{}
	for _, part := range parts {
		upload.Parts = append(upload.Parts, types.CompletedPart{PartNumber: aws.Int32(int32(part.Number)), ETag: quoted(part.ETag), ChecksumCRC32C: optional(part.CRC32C)})
	}
	out, err := a.client.CompleteMultipartUpload(ctx, &s3.CompleteMultipartUploadInput{Bucket: a.bucket, Key: &key, UploadId: &id, MultipartUpload: upload})
	if err != nil {
		return "", err
	}
	return aws.ToString(out.ETag), nil
}

func (a *api) AbortUpload(ctx context.Context, key, id string) error {
	_, err := a.client.AbortMultipartUpload(ctx, &s3.AbortMultipartUploadInput{Bucket: a.bucket, Key: &key, UploadId: &id})
	return err
}

func (a *api) Uploads(ctx context.Context, prefix string, yield func(bucket.Upload) bool) error {
	in := &s3.ListMultipartUploadsInput{Bucket: a.bucket, Prefix: &prefix}
	for pages := s3.NewListMultipartUploadsPaginator(a.client, in); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return err
		}
		for _, upload := range page.Uploads {
			if !yield(bucket.Upload{Key: aws.ToString(upload.Key), ID: aws.ToString(upload.UploadId), Started: aws.ToTime(upload.Initiated)}) {
				return nil
			}
		}
	}
	return nil
}

func (*api) ErrorCode(err error) string {
	if reply, ok := errors.AsType[smithy.APIError](err); ok {
		return reply.ErrorCode()
	}
	return ""
}

func (a *api) class(bulk bool) types.StorageClass {
	if bulk {
		return a.bulkClass
	}
	return ""
}

func optional(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

func quoted(etag string) *string {
	if etag == "" {
		return nil
	}
	return aws.String(`"` + etag + `"`)
}
