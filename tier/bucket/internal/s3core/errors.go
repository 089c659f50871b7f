package s3core

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/tierlog/tierlog/tier/bucket"
)

type op string

const (
	opGet     op = "get"
	opPut     op = "put"
	opList    op = "list"
	opDelete  op = "delete"
	opUploads op = "list the uploads to"
	opAbort   op = "abort the upload to"
)

func (o op) permission() string {
	return map[op]string{
		opGet:     "s3:GetObject and s3:ListBucket",
		opPut:     "s3:PutObject and s3:GetObject",
		opList:    "s3:ListBucket",
		opDelete:  "s3:DeleteObject",
		opUploads: "s3:ListBucketMultipartUploads",
		opAbort:   "s3:AbortMultipartUpload",
	}[o]
}

// call is one use of the API. It travels in the context to the transport, which
// records the latest reply in it.
type call struct {
	*Bucket
	op      op
	url     string
	options bucket.PutOptions // of a Put in one request
	// throttled says that a request was answered with 429, though perhaps not the last.
	throttled bool
	reply
}

// reply is the outcome of one HTTP request: err, or a status.
type reply struct {
	endpoint string
	received time.Time
	err      error
	status   int
	header   http.Header
	length   int64
	errorDocument
}

// errorDocument is the body of an S3 error. GCS gives its reason in Details.
type errorDocument struct{ Code, Message, Details, Region string }

// reason returns the store's own words, with room for an IAM message that names a role, an action and a resource.
func (d errorDocument) reason() string {
	return fmt.Sprintf("%.1000s", strings.TrimSpace(d.Message+" "+d.Details))
}

type callKey struct{}

func (b *Bucket) begin(ctx context.Context, o op, key string) (context.Context, *call) {
	c := &call{Bucket: b, op: o, url: b.url(key)}
	return context.WithValue(ctx, callKey{}, c), c
}

func (b *Bucket) url(key string) string { return "s3://" + b.name + "/" + b.prefix + key }

// explained is an error with a one-line message that still matches its causes.
type explained struct {
	line   string
	causes []error
}

func (e *explained) Error() string   { return e.line }
func (e *explained) Unwrap() []error { return e.causes }

// Explain returns an error that wraps cause and whose text is the one line given.
func Explain(cause error, format string, args ...any) error {
	words := strings.FieldsFunc(fmt.Sprintf(format, args...), unicode.IsControl)
	return &explained{strings.Join(words, " "), []error{cause}}
}

// Innermost returns the cause of err without an SDK's layers around it.
func Innermost(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}

// NoCredentials explains that no source had any credentials.
func NoCredentials(cause error) error {
	return Explain(cause, "no S3 credentials found: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE")
}

// BadCredentials explains that a configured source of credentials failed.
func BadCredentials(cause error) error {
	return Explain(cause, "cannot load S3 credentials (%.300v): check AWS_PROFILE, its files and the role's settings", Innermost(cause))
}

// explain turns the SDK's error for c, if any, into ours.
func (c *call) explain(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return Explain(errors.Join(ctx.Err(), err), "%s %s: %v", c.op, c.url, ctx.Err())
	}
	var line string
	var kind error
	switch {
	case c.err != nil:
		line, kind = c.unanswered(), c.err
	case c.status < http.StatusMultipleChoices:
		line = fmt.Sprintf("%s %s: %.300v", c.op, c.url, Innermost(err))
	default:
		line, kind = c.refused()
	}
	if c.temporary(err) {
		kind = errors.Join(kind, bucket.ErrUnavailable)
	}
	return Explain(errors.Join(kind, err), "%s", line)
}

func (c *call) unanswered() string {
	netErr, _ := errors.AsType[*net.OpError](c.err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](c.err)
	_, plain := errors.AsType[tls.RecordHeaderError](c.err)
	switch {
	case errors.Is(c.err, errNotS3):
		return fmt.Sprintf("%s %v: check the endpoint and its port", c.endpoint, c.err)
	case untrusted:
		return fmt.Sprintf("cannot trust %s (%v): check the endpoint, or set AWS_CA_BUNDLE", c.endpoint, Innermost(c.err))
	case plain:
		return fmt.Sprintf("%s does not speak TLS: check whether the endpoint should begin with http://", c.endpoint)
	case netErr != nil && netErr.Op == "dial":
		return fmt.Sprintf("cannot reach %s (%v): check the endpoint, and that the store is running", c.endpoint, Innermost(c.err))
	}
	return fmt.Sprintf("%s %s: no answer from %s (%.300v): check the endpoint and the network", c.op, c.url, c.endpoint, c.err)
}

// refused returns the message for an error reply, and the error value that it
// matches, if any. The message for a wrong setting names no key, since it affects all.
func (c *call) refused() (line string, kind error) {
	is := func(codes ...string) bool { return slices.Contains(codes, c.Code) }
	region := cmp.Or(c.Region, c.header.Get("X-Amz-Bucket-Region"))
	switch {
	case c.endpointPath != "" && (is("NoSuchBucket") || c.op == opList && is("NoSuchKey")):
		// A store that expects no path takes its first element for the bucket.
		return fmt.Sprintf("%s%s has no bucket %q: create it, or check the endpoint's path and the archive's URL", c.endpoint, c.endpointPath, c.name), nil
	case is("NoSuchBucket"):
		return fmt.Sprintf("bucket %q does not exist: create it, or check the archive's URL", c.name), nil
	case is("InvalidAccessKeyId"):
		return fmt.Sprintf("%s does not know the access key id: check AWS_ACCESS_KEY_ID or the profile, and the endpoint", c.endpoint), bucket.ErrDenied
	case is("SignatureDoesNotMatch"):
		return fmt.Sprintf("%s refused the secret access key: check AWS_SECRET_ACCESS_KEY or the profile", c.endpoint), bucket.ErrDenied
	case is("ExpiredToken", "InvalidToken", "InvalidTokenId"):
		return fmt.Sprintf("%s refused the session token: renew the credentials, or check AWS_SESSION_TOKEN", c.endpoint), bucket.ErrDenied
	case is("RequestTimeTooSkewed"):
		return fmt.Sprintf("%s has a different time from this machine: check both clocks", c.endpoint), nil
	case region != "" && is("PermanentRedirect", "TemporaryRedirect", "AuthorizationHeaderMalformed", "InvalidRegion", "IllegalLocationConstraintException"):
		return fmt.Sprintf("bucket %q is in region %.40q: set AWS_REGION to that", c.name, region), nil
	case is("InvalidObjectState"):
		return fmt.Sprintf("%s is in an archival storage class: restore it, and check the bucket's lifecycle rules", c.url), nil
	case c.status == http.StatusForbidden && is("AccessDenied", ""):
		return c.denied(), bucket.ErrDenied
	case c.op == opGet && is("NoSuchKey"):
		kind = bucket.ErrNotFound
	case c.op == opGet && c.status == http.StatusNotModified:
		kind = bucket.ErrNotModified
	case c.op == opGet && c.status == http.StatusRequestedRangeNotSatisfiable:
		kind = bucket.ErrRange
	case c.op == opPut && (c.status == http.StatusConflict || c.status == http.StatusPreconditionFailed), c.options.IfMatch != "" && is("NoSuchKey"):
		kind = bucket.ErrConflict
	}
	if kind != nil {
		return fmt.Sprintf("%s: %v", c.url, kind), kind
	}

	line = fmt.Sprintf("%s %s: %s answered %d %.60s", c.op, c.url, c.endpoint, c.status, cmp.Or(c.Code, http.StatusText(c.status)))
	if reason := c.reason(); reason != "" {
		line += ": " + reason
	}
	switch {
	case c.status == http.StatusForbidden, c.status == http.StatusUnauthorized:
		kind = bucket.ErrDenied
	case c.status == http.StatusNotImplemented, is("NotImplemented", "InvalidArgument", "InvalidRequest"):
		// This is how the probe recognizes a store that rejects conditional writes.
		kind = errors.ErrUnsupported
		if c.mayLackChecksums() {
			line += "; if the store lacks x-amz-checksum-crc32c, set " + ChecksumVariable + "=when_required"
		}
	}
	return line, kind
}

// denied keeps the store's reason, which may name another action than the usual ones, such as one on a KMS key.
func (c *call) denied() string {
	line := fmt.Sprintf("%s %s: %v", c.op, c.url, bucket.ErrDenied)
	if reason := strings.TrimSuffix(c.reason(), "."); reason != "" && !strings.EqualFold(reason, bucket.ErrDenied.Error()) {
		line += " (" + reason + ")"
	}
	return line + ": check that the credentials allow " + c.op.permission()
}

// mayLackChecksums reports whether the checksum header may be what the store does not support.
// A 501 to a conditional write may be about the condition, so the probe then tries without one.
func (c *call) mayLackChecksums() bool {
	conditional := c.options.IfAbsent || c.options.IfMatch != ""
	return c.op == opPut && c.checksum == CRC32C &&
		(strings.Contains(strings.ToLower(c.reason()), "checksum") || c.status == http.StatusNotImplemented && !conditional)
}
