package s3core

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
)

// Temporary reports whether a request that failed with err may succeed later, with
// nothing changed on our side. status and code are the reply's, if there was one.
func Temporary(err error, status int, code string) bool {
	_, fromRequest := errors.AsType[*explained](err)
	switch {
	case !fromRequest, errors.Is(err, context.Canceled), errors.Is(err, errNotS3), isTLSRefusal(err):
		return false
	case code == "RequestTimeout", code == "InternalError", code == "SlowDown": // these may come with a status of 200 or 400
		return true
	case status >= http.StatusMultipleChoices:
		return status == http.StatusRequestTimeout || status == http.StatusTooManyRequests ||
			status >= http.StatusInternalServerError && status != http.StatusNotImplemented
	}
	_, unanswered := errors.AsType[*url.Error](err)
	_, broken := errors.AsType[*net.OpError](err)
	return unanswered || broken || errors.Is(err, errStalled) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF)
}

// isTLSRefusal reports whether either side has refused the other's TLS.
func isTLSRefusal(err error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, plain := errors.AsType[tls.RecordHeaderError](err)
	netErr, _ := errors.AsType[*net.OpError](err)
	return untrusted || plain || netErr != nil && netErr.Op == "remote error"
}
