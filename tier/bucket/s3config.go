package bucket

import (
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/tierlog/tierlog/tier/bucket/internal/keys"
)

// DefaultStallTimeout is the default of S3Config.StallTimeout.
const DefaultStallTimeout = 30 * time.Second

// DefaultRegion applies when nothing names a region.
const DefaultRegion = "us-east-1"

// S3Config describes a bucket to the aws and minio drivers. Only Bucket is
// required: credentials, region and endpoint otherwise come from the environment
// and the profile files, as for the AWS CLI. Printing or logging it shows no secret.
//
// Uploads carry a CRC32C, or an MD5 if AWS_REQUEST_CHECKSUM_CALCULATION or the
// profile says when_required.
type S3Config struct {
	Bucket string
	// Prefix is the directory within the bucket that holds every key. Slashes
	// around it do not matter.
	Prefix string
	// Endpoint is a URL such as http://localhost:9000. It may have a path, which comes
	// before the bucket's name and is signed. An endpoint, from here or from the
	// environment, implies path-style addressing.
	Endpoint string
	// Region is DefaultRegion if nothing else names one.
	Region string

	AccessKeyID     string
	SecretAccessKey string `json:"-"`
	SessionToken    string `json:"-"`

	// ServerSideEncryption is "AES256", "aws:kms", or empty for the bucket's default.
	ServerSideEncryption string
	// KMSKeyID names the key for "aws:kms"; empty means the account's default key.
	KMSKeyID string
	// StorageClass applies to objects put with PutOptions.Bulk. Classes that
	// cannot be read without a restore are refused.
	StorageClass string

	// PartSize is the size above which an upload goes in parts: 5 MiB to 5 GiB.
	// By default it is a sixteenth of the object, from 16 to 64 MiB. It is rounded up
	// to a multiple of ReadUnit, and grows to keep an object within 10,000 parts. It
	// does not affect memory.
	PartSize int64
	// Concurrency is the number of parts in flight, over all uploads, by default
	// 16. Each costs a connection and a buffer of ReadUnit bytes.
	Concurrency int
	// StallTimeout fails a request that makes no progress for this long. A request is
	// tried three times.
	StallTimeout time.Duration
}

// Validate returns an error that names the first wrong setting.
func (c S3Config) Validate() error {
	class := strings.ToUpper(c.StorageClass)
	switch {
	case c.Bucket == "":
		return errors.New("bucket name is empty: use s3://BUCKET/PREFIX")
	case !regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{1,61}[A-Za-z0-9]$`).MatchString(c.Bucket):
		return fmt.Errorf("bucket name %q is not valid: use 3 to 63 letters, digits, dots and hyphens", c.Bucket)
	case !regexp.MustCompile(`^[A-Za-z0-9._-]*$`).MatchString(c.Region):
		return fmt.Errorf("region %q is not valid: use a name such as us-east-1", c.Region)
	case (c.AccessKeyID == "") != (c.SecretAccessKey == ""):
		return errors.New("access key id and secret access key go together: give both or neither")
	case c.SessionToken != "" && c.AccessKeyID == "":
		return errors.New("session token needs an access key id and a secret access key")
	case !slices.Contains([]string{"", "AES256", "aws:kms"}, c.ServerSideEncryption):
		return fmt.Errorf("server-side encryption %q is not known: use AES256 or aws:kms", c.ServerSideEncryption)
	case c.KMSKeyID != "" && c.ServerSideEncryption != "aws:kms":
		return errors.New("KMS key id needs server-side encryption aws:kms")
	case class == "GLACIER" || class == "DEEP_ARCHIVE":
		return fmt.Errorf("storage class %s cannot be read without a restore: use GLACIER_IR or STANDARD_IA", class)
	case c.PartSize != 0 && (c.PartSize < 5<<20 || c.PartSize > 5<<30):
		return fmt.Errorf("part size of %d bytes is out of range: use 5 MiB to 5 GiB", c.PartSize)
	case c.Concurrency < 0:
		return fmt.Errorf("upload concurrency %d is negative", c.Concurrency)
	case c.StallTimeout < 0:
		return fmt.Errorf("stall timeout %s is negative", c.StallTimeout)
	}
	if prefix := strings.Trim(c.Prefix, "/"); prefix != "" {
		if err := keys.Check(prefix); err != nil {
			return fmt.Errorf("prefix: %w", err)
		}
	}
	return checkEndpoint(c.Endpoint, c.Bucket)
}

func checkEndpoint(endpoint, bucket string) error {
	if endpoint == "" {
		return nil
	}
	if strings.Contains(endpoint, "@") {
		return errors.New("endpoint must not hold credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	u, err := url.Parse(endpoint)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" {
		return fmt.Errorf("endpoint %q is not an http:// or https:// URL: write it like http://localhost:9000", endpoint)
	}
	switch dir := strings.TrimSuffix(u.Path, "/"); {
	case strings.ContainsAny(endpoint, "?#"):
		return fmt.Errorf("endpoint %q must not have a query or a fragment: remove all from the ? or #", endpoint)
	case dir != "" && keys.Check(dir[1:]) != nil:
		return fmt.Errorf(`endpoint %q has an empty, "." or ".." element in its path: remove it`, endpoint)
	case path.Base(dir) == bucket:
		return fmt.Errorf("endpoint %q must end before the bucket's name, which belongs in the archive's URL", endpoint)
	}
	return nil
}

// String names the bucket and its prefix, and nothing else.
func (c S3Config) String() string {
	return strings.TrimSuffix("s3://"+c.Bucket+"/"+strings.Trim(c.Prefix, "/"), "/")
}

// GoString keeps secrets out of the %#v verb.
func (c S3Config) GoString() string { return fmt.Sprintf("bucket.S3Config(%q)", c.String()) }

// LogValue keeps secrets out of structured logs.
func (c S3Config) LogValue() slog.Value { return slog.StringValue(c.String()) }
