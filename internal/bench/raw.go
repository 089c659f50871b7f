package bench

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go/logging"
	"github.com/aws/smithy-go/middleware"
	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/tier/bucket"
)

// partGrace is how long an interrupted upload waits for its parts, and then for its abort.
const partGrace = 20 * time.Second

// Raw moves bytes with no index, manifest or checksum.
type Raw interface {
	// Put sends up to parallel parts at a time.
	Put(ctx context.Context, key string, body *io.SectionReader, partSize int64, parallel int) error
	Get(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error)
}

// direct is the baseline for a directory, which has no SDK: the plain driver.
type direct struct{ Bucket bucket.Bucket }

// Put implements Raw.
func (d direct) Put(ctx context.Context, key string, body *io.SectionReader, _ int64, _ int) error {
	_, err := d.Bucket.Put(ctx, key, body, body.Size(), bucket.PutOptions{Bulk: true})
	return err
}

// Get implements Raw.
func (d direct) Get(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	object, err := d.Bucket.Get(ctx, key, bucket.GetOptions{Offset: offset, Length: length})
	if err != nil {
		return nil, err
	}
	return object.Body, nil
}

// SDK is aws-sdk-go-v2 with none of tierlog's driver, and with everything turned
// off that reads the data a second time.
type SDK struct {
	client *s3.Client
	cfg    bucket.S3Config
}

// NewSDK returns a client without contacting the store.
func NewSDK(ctx context.Context, cfg bucket.S3Config) (*SDK, error) {
	client := awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) { t.MaxIdleConns, t.MaxIdleConnsPerHost = 256, 256 })
	shared, err := config.LoadDefaultConfig(ctx, config.WithHTTPClient(client), config.WithLogger(logging.Nop{}),
		config.WithRegion(cfg.Region), config.WithDefaultRegion(bucket.DefaultRegion), func(o *config.LoadOptions) error {
			if cfg.AccessKeyID != "" {
				o.Credentials = credentials.NewStaticCredentialsProvider(cfg.AccessKeyID, cfg.SecretAccessKey, cfg.SessionToken)
			}
			return nil
		})
	if err != nil {
		return nil, err
	}
	return &SDK{cfg: cfg, client: s3.NewFromConfig(shared, func(o *s3.Options) {
		// In the shared options, the endpoint would also receive requests for credentials.
		if cfg.Endpoint != "" {
			o.BaseEndpoint = &cfg.Endpoint
		}
		o.UsePathStyle, o.ContinueHeaderThresholdBytes = o.BaseEndpoint != nil, -1
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
		// GCS changes Accept-Encoding, and so refuses a signature that covers it.
		o.APIOptions = append(o.APIOptions, func(stack *middleware.Stack) error {
			_, _ = stack.Finalize.Remove("DisableAcceptEncodingGzip") // not every operation has it
			return nil
		})
	})}, nil
}

func (s *SDK) key(key string) *string { return aws.String(strings.Trim(s.cfg.Prefix, "/") + "/" + key) }

// Put implements Raw.
func (s *SDK) Put(ctx context.Context, name string, body *io.SectionReader, partSize int64, parallel int) (err error) {
	key, unsigned := s.key(name), s3.WithAPIOptions(v4.SwapComputePayloadSHA256ForUnsignedPayloadMiddleware)
	encryption, class := types.ServerSideEncryption(s.cfg.ServerSideEncryption), types.StorageClass(strings.ToUpper(s.cfg.StorageClass))
	var kmsKey *string
	if s.cfg.KMSKeyID != "" {
		kmsKey = &s.cfg.KMSKeyID
	}
	if body.Size() <= partSize {
		_, err := s.client.PutObject(ctx, &s3.PutObjectInput{
			Bucket: &s.cfg.Bucket, Key: key, Body: body, ServerSideEncryption: encryption, SSEKMSKeyId: kmsKey, StorageClass: class,
		}, unsigned)
		return err
	}
	// Parts in flight are left to finish: one that lands after the abort cannot be removed.
	requests, release := context.WithCancel(context.WithoutCancel(ctx))
	defer release()
	stopWatching := context.AfterFunc(ctx, func() { time.AfterFunc(partGrace, release) })
	defer stopWatching()
	upload, err := s.client.CreateMultipartUpload(requests, &s3.CreateMultipartUploadInput{
		Bucket: &s.cfg.Bucket, Key: key, ServerSideEncryption: encryption, SSEKMSKeyId: kmsKey, StorageClass: class,
	})
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			abort, cancel := context.WithTimeout(context.WithoutCancel(ctx), partGrace)
			defer cancel()
			_, _ = s.client.AbortMultipartUpload(abort, &s3.AbortMultipartUploadInput{Bucket: &s.cfg.Bucket, Key: key, UploadId: upload.UploadId})
		}
	}()
	parts := make([]types.CompletedPart, (body.Size()-1)/partSize+1)
	err = inParallel(ctx, len(parts), parallel, func(i int) error {
		start := int64(i) * partSize
		parts[i].PartNumber = aws.Int32(int32(i + 1))
		part, err := s.client.UploadPart(requests, &s3.UploadPartInput{
			Bucket: &s.cfg.Bucket, Key: key, UploadId: upload.UploadId, PartNumber: parts[i].PartNumber,
			Body: io.NewSectionReader(body, start, min(partSize, body.Size()-start)),
		}, unsigned)
		if err == nil {
			parts[i].ETag = part.ETag
		}
		return err
	})
	if err == nil {
		_, err = s.client.CompleteMultipartUpload(requests, &s3.CompleteMultipartUploadInput{
			Bucket: &s.cfg.Bucket, Key: key, UploadId: upload.UploadId, MultipartUpload: &types.CompletedMultipartUpload{Parts: parts},
		})
	}
	return err
}

// Get implements Raw.
func (s *SDK) Get(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	object, err := s.client.GetObject(ctx, &s3.GetObjectInput{
		Bucket: &s.cfg.Bucket, Key: s.key(key), Range: aws.String(fmt.Sprintf("bytes=%d-%d", offset, offset+length-1)),
	})
	if err != nil {
		return nil, err
	}
	return object.Body, nil
}

// inParallel calls do for 0 to n-1, at most parallel at a time. It starts no more
// calls after an error, or once ctx has ended.
func inParallel(ctx context.Context, n, parallel int, do func(i int) error) error {
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	for i := range n {
		group.Go(func() error {
			if err := running.Err(); err != nil {
				return err
			}
			return do(i)
		})
	}
	return group.Wait()
}
