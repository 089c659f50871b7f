package aws

import (
	"errors"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/tierlog/tierlog/tier/bucket/internal/s3core"
)

// Temporary reports whether a call that failed with err is worth repeating later:
// the store gave no answer, or said that it is busy or has a fault.
func (*Bucket) Temporary(err error) bool {
	var status int
	var code string
	if reply, ok := errors.AsType[*smithyhttp.ResponseError](err); ok {
		status = reply.HTTPStatusCode()
	}
	if refusal, ok := errors.AsType[smithy.APIError](err); ok {
		code = refusal.ErrorCode()
	}
	return s3core.Temporary(err, status, code)
}
