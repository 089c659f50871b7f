// Package minio is the bucket driver on minio-go, for MinIO, Amazon S3 and other
// stores that speak its protocol. It does not link the AWS SDK.
//
// It reads the AWS CLI's environment and profiles, but refuses a profile that
// assumes a role (role_arn), which needs package aws.
package minio

import (
	"cmp"
	"context"
	"fmt"
	"net/url"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/encrypt"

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
	profile, err := loadProfile()
	if err != nil {
		return nil, s3core.BadCredentials(err)
	}
	cfg.Region, cfg.Endpoint = cmp.Or(cfg.Region, profile.region()), cmp.Or(cfg.Endpoint, profile.endpoint())
	if err := cfg.Validate(); err != nil {
		return nil, fmt.Errorf("the AWS environment or profile: %w", err)
	}
	checksum, err := profile.checksum()
	if err != nil {
		return nil, fmt.Errorf("profile %q: request_checksum_calculation: %w", profile.name, err)
	}
	creds, err := findCredentials(ctx, cfg, profile)
	if err != nil {
		return nil, err
	}
	endpoint, err := url.Parse(cmp.Or(cfg.Endpoint, "https://s3.amazonaws.com"))
	if err != nil {
		return nil, err
	}
	transport = &rewriter{next: transport, path: s3core.EndpointPath(cfg.Endpoint), creds: creds, region: cfg.Region}
	opts := &minio.Options{Creds: creds, Secure: endpoint.Scheme == "https", Region: cfg.Region, Transport: transport, MaxRetries: s3core.Attempts}
	if cfg.Endpoint != "" {
		opts.BucketLookup = minio.BucketLookupPath
	}
	client, err := minio.NewCore(endpoint.Host, opts)
	if err != nil {
		return nil, fmt.Errorf("endpoint %q: %w", endpoint, err)
	}
	// The AWS CLI's host names are the ones that firewalls and VPC endpoints expect.
	client.SetS3EnableDualstack(false)

	a := &api{client: client, bucket: cfg.Bucket, bulkClass: cfg.StorageClass}
	switch cfg.ServerSideEncryption {
	case "AES256":
		a.encryption = encrypt.NewSSE()
	case "aws:kms":
		a.encryption, err = encrypt.NewSSEKMS(cfg.KMSKeyID, nil)
		if err != nil {
			return nil, err
		}
	}
	return &Bucket{s3core.New(a, cfg, checksum)}, nil
}
