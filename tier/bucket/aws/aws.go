// Package aws is the bucket driver on aws-sdk-go-v2, for Amazon S3 and stores
// that speak its protocol.
package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go/logging"
	"github.com/aws/smithy-go/middleware"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/internal/s3core"
)

// Bucket is a bucket.Bucket in S3.
type Bucket struct{ *core }

type core = s3core.Bucket

var _ bucket.Bucket = (*Bucket)(nil)

// New finds the credentials, but sends nothing to the store: a wrong bucket,
// endpoint or key is reported by the first call.
func New(ctx context.Context, cfg bucket.S3Config) (*Bucket, error) {
	cfg, transport, err := s3core.Prepare(cfg)
	if err != nil {
		return nil, err
	}
	load := []func(*config.LoadOptions) error{config.WithRegion(cfg.Region), config.WithDefaultRegion(bucket.DefaultRegion), config.WithLogger(logging.Nop{})}
	if cfg.AccessKeyID != "" {
		load = append(load, config.WithCredentialsProvider(credentials.NewStaticCredentialsProvider(cfg.AccessKeyID, cfg.SecretAccessKey, cfg.SessionToken)))
	}
	shared, err := config.LoadDefaultConfig(ctx, load...)
	if err != nil {
		return nil, s3core.BadCredentials(err)
	}
	client := s3.NewFromConfig(shared, func(o *s3.Options) {
		cfg.Region = o.Region
		cfg.Endpoint = cmp.Or(cfg.Endpoint, aws.ToString(o.BaseEndpoint))
		if cfg.Endpoint != "" {
			o.BaseEndpoint, o.UsePathStyle = aws.String(cfg.Endpoint), true
		}
		o.HTTPClient = &http.Client{
			Transport:     transport,
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		}
		o.RetryMaxAttempts = 0
		o.Retryer = retry.NewStandard(func(o *retry.StandardOptions) {
			o.MaxAttempts = s3core.Attempts
			o.Backoff = retry.BackoffDelayerFunc(backoff)
			// An outage would empty the default budget, and leave no retries after it.
			o.RateLimiter = ratelimit.None
			o.Retryables = append(o.Retryables, retry.RetryableHTTPStatusCode{Codes: map[int]struct{}{http.StatusTooManyRequests: {}}})
		})
		// Uploads bring their own checksum. Both this and unsignedPayload are needed
		// to stop the SDK from reading the data an extra time.
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
		o.APIOptions = append(o.APIOptions, omitAcceptEncoding)
	})
	if err := cfg.Validate(); err != nil {
		return nil, fmt.Errorf("the AWS environment or profile: %w", err)
	}
	if err := checkCredentials(ctx, shared.Credentials, cfg.StallTimeout); err != nil {
		return nil, err
	}
	checksum := s3core.CRC32C
	if shared.RequestChecksumCalculation == aws.RequestChecksumCalculationWhenRequired {
		checksum = s3core.MD5
	}
	return &Bucket{s3core.New(&api{
		client:     client,
		bucket:     aws.String(cfg.Bucket),
		encryption: types.ServerSideEncryption(cfg.ServerSideEncryption),
		kmsKeyID:   optional(cfg.KMSKeyID),
		bulkClass:  types.StorageClass(cfg.StorageClass),
	}, cfg, checksum)}, nil
}

func checkCredentials(ctx context.Context, provider aws.CredentialsProvider, limit time.Duration) error {
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	switch _, err := provider.Retrieve(limited); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return s3core.Explain(errors.Join(ctx.Err(), err), "load S3 credentials: %v", ctx.Err())
	case aws.IsCredentialsProvider(provider, (*ec2rolecreds.Provider)(nil)):
		// The instance's role is what the SDK tries when nothing is configured.
		return s3core.NoCredentials(err)
	default:
		return s3core.BadCredentials(err)
	}
}

// backoff waits about as long as minio-go. The SDK's own takes up to 6 s in all,
// too long to report a wrong endpoint.
func backoff(attempt int, _ error) (time.Duration, error) {
	return rand.N(200 * time.Millisecond << attempt), nil
}

// omitAcceptEncoding keeps that header out of the signature. The transport adds it.
func omitAcceptEncoding(stack *middleware.Stack) error {
	_, _ = stack.Finalize.Remove("DisableAcceptEncodingGzip") // not every operation has it
	return nil
}

func unsignedPayload(o *s3.Options) {
	o.APIOptions = append(o.APIOptions, v4.SwapComputePayloadSHA256ForUnsignedPayloadMiddleware)
}
