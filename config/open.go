package config

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/aws"
	"github.com/tierlog/tierlog/tier/bucket/filesystem"
	"github.com/tierlog/tierlog/tier/bucket/minio"
)

// Layer wraps a bucket, for example to count or to limit its requests.
type Layer = func(bucket.Bucket) bucket.Bucket

// Open opens the archive, which need not exist yet, without contacting the store.
// Each layer wraps the one before it, and sees every retry.
func (s Settings) Open(ctx context.Context, layers ...Layer) (*tier.Archive, error) {
	b, err := s.OpenBucket(ctx)
	if err != nil {
		return nil, err
	}
	s.Options.Keyring, err = s.OpenKeyring()
	if err != nil {
		return nil, err
	}
	if _, local := b.(*filesystem.Bucket); local {
		s.Options.RetryFor = 0 // waiting does not fix a disk
	}
	for _, wrap := range layers {
		b = wrap(b)
	}
	return tier.Open(ctx, b, s.Options)
}

// OpenExisting is Open followed by tier.Archive.Check. The error matches
// tier.ErrNoArchive if nothing was ever archived there.
func (s Settings) OpenExisting(ctx context.Context, layers ...Layer) (*tier.Archive, error) {
	archive, err := s.Open(ctx, layers...)
	if err != nil {
		return nil, err
	}
	if err := archive.Check(ctx); err != nil {
		archive.Close()
		if errors.Is(err, tier.ErrNoArchive) {
			err = fmt.Errorf("%s: %w; check --archive, or run tierlog offload first", s.Archive, err)
		}
		return nil, err
	}
	return archive, nil
}

// OpenKeyring returns Options.Keyring, or else reads the file that Keyring names. It returns nil if there is neither.
func (s Settings) OpenKeyring() (*tier.Keyring, error) {
	if s.Options.Keyring != nil || s.Keyring == "" {
		return s.Options.Keyring, nil
	}
	keys, err := tier.OpenKeyring(s.Keyring, s.OnWarning)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w; check --keyring, or for a first key run tierlog keys new", err)
	}
	if err != nil {
		return nil, invalidError{err}
	}
	return keys, nil
}

// OpenBucket returns the driver for the archive's location, without retries.
func (s Settings) OpenBucket(ctx context.Context) (bucket.Bucket, error) {
	place, err := ParseLocation(s.Archive)
	if err != nil {
		return nil, err
	}
	if place.Dir != "" {
		return filesystem.New(place.Dir)
	}
	s.S3.Bucket, s.S3.Prefix = place.Bucket, place.Prefix
	if err := s.S3.Validate(); err != nil {
		return nil, invalidf("--archive and --s3-* settings: %w", err)
	}
	switch s.S3Client {
	case "aws", "":
		return aws.New(ctx, s.S3)
	case "minio":
		return minio.New(ctx, s.S3)
	}
	return nil, invalidf("--s3-client %s is not known: use aws or minio", s.S3Client)
}
