package minio

import (
	"errors"

	"github.com/minio/minio-go/v7"

	"github.com/tierlog/tierlog/tier/bucket/internal/s3core"
)

// Temporary reports whether a call that failed with err is worth repeating later:
// the store gave no answer, or said that it is busy or has a fault.
func (*Bucket) Temporary(err error) bool {
	reply, _ := errors.AsType[minio.ErrorResponse](err)
	return s3core.Temporary(err, reply.StatusCode, reply.Code)
}
