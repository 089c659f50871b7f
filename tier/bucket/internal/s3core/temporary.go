package s3core

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
)

// temporary reports whether the call, which failed with the SDK's err, may succeed
// later with no change on our side.
func (c *call) temporary(err error) bool {
	switch code := c.api.ErrorCode(err); {
	case c.err != nil:
		return !errors.Is(c.err, errNotS3) && !isTLSRefusal(c.err)
	case code == "RequestTimeout", code == "InternalError", code == "SlowDown": // these may come with a status of 200 or 400
		return true
	case c.status >= http.StatusMultipleChoices:
		return c.status == http.StatusRequestTimeout || c.status == http.StatusTooManyRequests ||
			c.status >= http.StatusInternalServerError && c.status != http.StatusNotImplemented
	}
	// The reply's body was cut off, or a request to renew the credentials failed.
	_, unanswered := errors.AsType[*url.Error](err)
	_, broken := errors.AsType[*net.OpError](err)
	return !isTLSRefusal(err) &&
		(unanswered || broken || errors.Is(err, errStalled) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF))
}

// isTLSRefusal reports whether either side has refused the other's TLS.
func isTLSRefusal(err error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, plain := errors.AsType[tls.RecordHeaderError](err)
	netErr, _ := errors.AsType[*net.OpError](err)
	return untrusted || plain || netErr != nil && netErr.Op == "remote error"
}
