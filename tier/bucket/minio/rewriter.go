package minio

import (
	"net/http"

	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"
	"github.com/minio/minio-go/v7/pkg/signer"
)

// ifMatchKey is the context's key for an If-Match header that must be sent as it is.
type ifMatchKey struct{}

// rewriter makes the requests that minio-go cannot: those to an endpoint with a path, and
// those with an unquoted If-Match. The signature covers both, so it signs them again.
type rewriter struct {
	next   http.RoundTripper
	path   string
	creds  *credentials.Credentials
	region string
}

func (r *rewriter) RoundTrip(req *http.Request) (*http.Response, error) {
	ifMatch, unquoted := req.Context().Value(ifMatchKey{}).(string)
	if r.path == "" && !unquoted {
		return r.next.RoundTrip(req)
	}
	keys, err := r.creds.GetWithContext(&credentials.CredContext{Context: req.Context()})
	if err != nil {
		if req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, err
	}
	req = req.Clone(req.Context())
	req.URL.Path = r.path + req.URL.Path
	req.URL.RawPath = s3utils.EncodePath(req.URL.Path)
	if unquoted {
		req.Header.Set("If-Match", ifMatch)
	}
	return r.next.RoundTrip(signer.SignV4(*req, keys.AccessKeyID, keys.SecretAccessKey, keys.SessionToken, r.region))
}
