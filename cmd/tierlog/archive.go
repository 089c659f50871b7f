package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/tierlog/tierlog/internal/setting"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/aws"
	"github.com/tierlog/tierlog/tier/bucket/filesystem"
	"github.com/tierlog/tierlog/tier/bucket/minio"
)

// archiveFlags say where the archive is and how to reach it.
type archiveFlags struct {
	location string
	client   string
	s3       bucket.S3Config
	options  tier.Options
	// noRetry, if set before the flags are registered, leaves out --s3-retry.
	noRetry bool
	// retryFor is how long an outage of the store is waited out.
	retryFor time.Duration
	// parallel is --parallel, if the command offloads.
	parallel *int
}

// layer wraps a bucket, to count or to limit its requests.
type layer func(bucket.Bucket) bucket.Bucket

// register adds the flags of a command that only reads the archive.
func (f *archiveFlags) register(flags *pflag.FlagSet) {
	f.client, f.s3.StallTimeout = "aws", 30*time.Second
	flags.StringVar(&f.location, "archive", "", "the archive's `location`: a directory, or s3://bucket/prefix")
	flags.StringVar(&f.s3.Endpoint, "s3-endpoint", "", "`URL` of an S3-compatible store (default as for the AWS CLI)")
	flags.Var(setting.Enum(&f.client, "aws", "minio"), "s3-client", "the `SDK` to use: aws or minio")
	flags.StringVar(&f.s3.Region, "s3-region", "", "the bucket's `region` (default as for the AWS CLI)")
	flags.Var(setting.Duration(&f.s3.StallTimeout), "s3-timeout", "give up on a request that makes no progress for this long")
	if !f.noRetry {
		f.retryFor = 30 * time.Second
		flags.Var(setting.Duration(&f.retryFor), "s3-retry", "keep trying for this long while the store is down or busy; 0s to fail at once")
	}
}

// registerWriter adds the flags of a command that changes the archive.
func (f *archiveFlags) registerWriter(flags *pflag.FlagSet) {
	f.register(flags)
	flags.Var(setting.Enum(&f.s3.ServerSideEncryption, "AES256", "aws:kms"), "s3-sse", "server-side `encryption`: AES256 or aws:kms (default the bucket's)")
	flags.StringVar(&f.s3.KMSKeyID, "s3-sse-kms-key-id", "", "the KMS `key` for --s3-sse aws:kms")
	flags.StringVar(&f.s3.StorageClass, "s3-storage-class", "", "storage `class` for record data, such as STANDARD_IA")
	flags.Var(setting.Size(&f.s3.PartSize), "s3-part-size", "upload larger objects in parts of this size; 0 for 16MiB to 64MiB, by the object's size")
	flags.BoolVar(&f.options.SingleWriter, "single-writer", false, "allow a store without conditional writes; a second writer can then lose records")
}

func (f *archiveFlags) registerParallel(flags *pflag.FlagSet, parallel *int) {
	*parallel, f.parallel = 16, parallel
	flags.Var(setting.Int(parallel, 1, 1024), "parallel", "uploads at a time, and as many parts; an upload of more than 16MiB counts as four")
}

// open opens the archive, which need not exist yet. The last layer is outermost,
// but for the retries, so a layer sees every attempt.
func (f *archiveFlags) open(ctx context.Context, a *app, layers ...layer) (*tier.Archive, error) {
	driver, err := f.openBucket(ctx, a)
	if err != nil {
		return nil, err
	}
	b := driver
	for _, wrap := range layers {
		b = wrap(b)
	}
	return tier.Open(ctx, f.withRetries(a, driver, b), f.options)
}

// openExisting is open for a command that has nothing to do without an archive.
func (f *archiveFlags) openExisting(ctx context.Context, a *app, layers ...layer) (*tier.Archive, error) {
	archive, err := f.open(ctx, a, layers...)
	if err != nil {
		return nil, err
	}
	if err = archive.Check(ctx); err == nil {
		return archive, nil
	}
	archive.Close()
	if errors.Is(err, tier.ErrNoArchive) {
		err = fmt.Errorf("%s: %w; check --archive, or run tierlog offload first", f.location, err)
	}
	return nil, err
}

// openBucket is the one place where a driver is chosen.
func (f *archiveFlags) openBucket(ctx context.Context, a *app) (bucket.Bucket, error) {
	place, err := parseLocation(f.location)
	if err != nil {
		return nil, err
	}
	if place.dir != "" {
		// A forgotten s3:// must not leave the only copy on the broker's own disk.
		if f.s3.Endpoint != "" && a.settings.SharedOrigin("s3-endpoint") == "" {
			return nil, usagef("--s3-endpoint is given, but --archive %s is a directory: write it as s3://bucket/prefix", f.location)
		}
		return filesystem.New(place.dir)
	}
	s3 := f.s3Config(place)
	if err := s3.Validate(); err != nil {
		return nil, usagef("--archive and --s3-* settings: %w", err)
	}
	if f.client == "minio" {
		return minio.New(ctx, s3)
	}
	return aws.New(ctx, s3)
}

func (f *archiveFlags) s3Config(place location) bucket.S3Config {
	s3 := f.s3
	s3.Bucket, s3.Prefix, s3.StorageClass = place.bucket, place.prefix, strings.ToUpper(s3.StorageClass)
	if f.parallel != nil {
		s3.Concurrency = *f.parallel
	}
	return s3
}

// location is a directory, or else a bucket and a prefix.
type location struct {
	dir            string
	bucket, prefix string
}

func parseLocation(text string) (location, error) {
	const forms = "use a directory or s3://bucket/prefix"
	scheme, rest, _ := strings.Cut(text, ":")
	authority, prefix, _ := strings.Cut(strings.TrimPrefix(rest, "//"), "/")
	switch {
	case text == "":
		return location{}, usagef("--archive is required: %s", forms)
	case text != strings.TrimSpace(text):
		return location{}, usagef("--archive begins or ends with white space: remove it")
	case strings.HasPrefix(text, "~"):
		return location{}, usagef("--archive %s: only a shell expands ~, so write the whole path", text)
	case !regexp.MustCompile(`^(?i)([a-z][a-z0-9+.-]*:/|s3:|file:|s3//)`).MatchString(text):
		return location{dir: text}, nil
	case strings.Contains(authority, "@"), strings.Contains(authority, ":") && strings.Contains(prefix, "@"):
		return location{}, usagef("--archive must not hold credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	case strings.EqualFold(scheme, "s3") && strings.HasPrefix(rest, "//"):
		// As for the AWS CLI, the prefix is literal: %, ? and # mean nothing.
		return location{bucket: authority, prefix: prefix}, nil
	case strings.EqualFold(scheme, "file"):
		u, err := url.Parse(text)
		if err != nil || u.Path == "" || (u.Host != "" && u.Host != "localhost") || strings.ContainsAny(text, "?#") {
			return location{}, usagef("--archive %s is not a local file URL: write file:///whole/path, or just the path", text)
		}
		return location{dir: u.Path}, nil
	case strings.EqualFold(scheme, "http"), strings.EqualFold(scheme, "https"):
		return location{}, usagef("--archive is a web address: give the server as --s3-endpoint, and the archive as s3://bucket/prefix")
	}
	return location{}, usagef("--archive %s is not understood: %s", text, forms)
}

// checkOutside refuses an archive directory within a log directory. A broker
// will not start on a directory it does not know, and the two would be lost together.
func (f *archiveFlags) checkOutside(logDirs []string) error {
	place, err := parseLocation(f.location)
	if err != nil || place.dir == "" {
		return err
	}
	inside := func(logDir string) error {
		return usagef("--archive %s is inside the log directory %s, which is the broker's alone: choose a place outside it", f.location, logDir)
	}
	dir, err := filepath.Abs(place.dir)
	if err != nil {
		return err
	}
	for _, logDir := range logDirs { // which produce may be about to make
		if abs, err := filepath.Abs(logDir); err == nil && strings.HasPrefix(dir+"/", abs+"/") {
			return inside(logDir)
		}
	}
	// The archive may not exist yet, so begin at the nearest directory that does.
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if resolved, err := filepath.EvalSymlinks(dir); err == nil {
			dir = resolved
			break
		}
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		for _, logDir := range logDirs {
			if sameFile(dir, logDir) {
				return inside(logDir)
			}
		}
	}
	return nil
}

func sameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}
