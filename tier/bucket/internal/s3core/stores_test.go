package s3core_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"iter"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
	"github.com/tierlog/tierlog/tier/internal/bucketio"
	"github.com/tierlog/tierlog/tier/internal/probe"
)

const checksumVariable = "AWS_REQUEST_CHECKSUM_CALCULATION"

// seaweedFS hides from the suite the two ways in which that store differs, neither of which an
// archive depends on: it lists a directory that has become empty, and gives no time for an upload.
type seaweedFS struct{ bucket.Bucket }

func (s seaweedFS) List(ctx context.Context, prefix string, opts bucket.ListOptions) iter.Seq2[bucket.Entry, error] {
	empty := func(dir string) bool {
		for range s.Bucket.List(ctx, dir, bucket.ListOptions{}) {
			return false
		}
		return true
	}
	return func(yield func(bucket.Entry, error) bool) {
		for entry, err := range s.Bucket.List(ctx, prefix, opts) {
			if opts.Shallow && strings.HasSuffix(entry.Key, "/") && empty(entry.Key) {
				continue
			}
			if !yield(entry, err) {
				return
			}
		}
	}
}

func (s seaweedFS) Uploads(ctx context.Context, prefix string) iter.Seq2[bucket.Upload, error] {
	return func(yield func(bucket.Upload, error) bool) {
		for upload, err := range s.Bucket.Uploads(ctx, prefix) {
			upload.Started = time.Now()
			if !yield(upload, err) {
				return
			}
		}
	}
}

func TestDriversConformOnSeaweedFS(t *testing.T) {
	t.Parallel()
	s := testenv.StartSeaweedFS(t)
	eachDriver(t, "", func(t *testing.T, d driver) {
		t.Parallel()
		buckettest.Run(t, func(t *testing.T) bucket.Bucket {
			return seaweedFS{d.open(t, bucket.S3Config{
				Bucket: s.Bucket, Prefix: rand.Text(), Endpoint: s.Endpoint, AccessKeyID: s.AccessKey, SecretAccessKey: s.SecretKey, PartSize: partSize,
			})}
		})
	})
}

func imitating(t *testing.T, m *testenv.MinIO, quirks testenv.Quirks) bucket.S3Config {
	cfg := configOf(t, m)
	cfg.Prefix, cfg.Endpoint = "odd +%2F?#é", m.Imitate(t, quirks)
	return cfg
}

// works makes each kind of request.
func works(t *testing.T, b bucket.Bucket) {
	t.Helper()
	is(t, prove(t, b), nil)
	for _, size := range []int{0, 10, partSize + 1} {
		put(t, b, "a/k", noise(size), bucket.PutOptions{})
		holds(t, b, "a/k", noise(size))
	}
	lists(t, b, "", false, "a/k")
	is(t, b.Delete(t.Context(), "a/k"), nil)
	is(t, read(t, b, "a/k"), bucket.ErrNotFound)
	for upload, err := range b.Uploads(t.Context(), "a/k") {
		t.Errorf("an upload remains: %v, %v", upload, err)
	}
}

func lists(t *testing.T, b bucket.Bucket, prefix string, shallow bool, want ...string) {
	t.Helper()
	var got []string
	for entry, err := range b.List(t.Context(), prefix, bucket.ListOptions{Shallow: shallow}) {
		is(t, err, nil)
		got = append(got, entry.Key)
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("list %q (shallow: %t) = %q, want %q", prefix, shallow, got, want)
	}
}

func TestConditionsOnImitatedStores(t *testing.T) {
	t.Parallel()
	m := testenv.StartMinIO(t)

	eachDriver(t, "the probe finds the form of If-Match", func(t *testing.T, d driver) {
		for _, unquoted := range []bool{false, true} {
			found, err := probe.Run(t.Context(), d.open(t, imitating(t, m, testenv.Quirks{UnquotedIfMatch: unquoted})))
			if err != nil || found.UnquotedETag != unquoted {
				t.Errorf("got %+v, %v; want UnquotedETag to be %t", found, err, unquoted)
			}
		}
	})

	eachDriver(t, "the probe passes at one write a second", func(t *testing.T, d driver) {
		t.Parallel()
		b := d.open(t, imitating(t, m, testenv.Quirks{OneWriteASecond: true}))
		is(t, prove(t, b), nil)
		lists(t, b, "", false)
	})

	eachDriver(t, "the probe catches ignored conditions at one write a second", func(t *testing.T, d driver) {
		t.Parallel()
		is(t, prove(t, d.open(t, imitating(t, m, testenv.Quirks{OneWriteASecond: true, IgnoresConditions: true}))), bucket.ErrUnconditional)
	})
}

func TestAWriteThatIsAlwaysThrottledIsTemporary(t *testing.T) {
	t.Parallel()
	eachDriver(t, "", func(t *testing.T, d driver) {
		t.Parallel()
		err := prove(t, d.open(t, configAt(serve(t, refusal(429, "TooManyRequests")))))
		says(t, err, "429 TooManyRequests")
		is(t, err, bucket.ErrUnavailable)
	})
}

func TestAWriteThatWaitedItsTurnOutlivesOneFault(t *testing.T) {
	t.Parallel()
	eachDriver(t, "", func(t *testing.T, d driver) {
		t.Parallel()
		var requests atomic.Int32
		b := d.open(t, configAt(serve(t, func(w http.ResponseWriter, r *http.Request) {
			switch requests.Add(1) {
			case 1, 2:
				refusal(429, "TooManyRequests")(w, r)
			case 3:
				refusal(502, "BadGateway")(w, r)
			default:
				objectHeaders(w, 0)
			}
		})))
		put(t, b, "k", noise(10), bucket.PutOptions{})
	})
}

// MinIO hangs up after a 412, but perhaps only when the next request has been sent.
func TestAConnectionIsNotUsedAgainAfterAFailedCondition(t *testing.T) {
	t.Parallel()
	eachDriver(t, "", func(t *testing.T, d driver) {
		var seen sync.Map
		b := d.open(t, configAt(serve(t, func(w http.ResponseWriter, r *http.Request) {
			if _, again := seen.LoadOrStore(r.RemoteAddr, true); again {
				t.Errorf("a second request came from %s", r.RemoteAddr)
			}
			refusal(412, "PreconditionFailed")(w, r)
		})))
		for range 3 {
			_, err := bucketio.PutBytes(t.Context(), b, "k", noise(10), bucket.PutOptions{IfAbsent: true})
			is(t, err, bucket.ErrConflict)
		}
	})
}

func TestRequestsToImitatedStores(t *testing.T) {
	m := testenv.StartMinIO(t)

	eachDriver(t, "Accept-Encoding is not signed", func(t *testing.T, d driver) {
		works(t, d.open(t, imitating(t, m, testenv.Quirks{RewritesAcceptEncoding: true})))
	})

	eachDriver(t, "an endpoint may have a path", func(t *testing.T, d driver) {
		cfg := imitating(t, m, testenv.Quirks{Path: "/storage/v1/s3"})
		works(t, d.open(t, cfg))
		t.Setenv("AWS_ENDPOINT_URL", cfg.Endpoint+"/")
		cfg.Endpoint = ""
		is(t, prove(t, d.open(t, cfg)), nil)
		cfg.SecretAccessKey = "wrong"
		says(t, prove(t, d.open(t, cfg)), "check AWS_SECRET_ACCESS_KEY")
	})

	eachDriver(t, "a path that the store does not expect is named", func(t *testing.T, d driver) {
		for _, path := range []string{"/absent", "/" + m.NewBucket(t)} {
			cfg := configOf(t, m)
			cfg.Endpoint += path
			var failure error
			for _, err := range d.open(t, cfg).List(t.Context(), "", bucket.ListOptions{}) {
				failure = err
			}
			says(t, failure, "check the endpoint's path")
		}
	})

	eachDriver(t, "a refused checksum names the variable that turns it off", func(t *testing.T, d driver) {
		cfg := imitating(t, m, testenv.Quirks{NoChecksums: true})
		b := d.open(t, cfg)
		_, err := bucketio.PutBytes(t.Context(), b, "k", noise(partSize+1), bucket.PutOptions{})
		says(t, err, "set "+checksumVariable+"=when_required")
		if err := prove(t, b); errors.Is(err, bucket.ErrUnconditional) || err == nil || !strings.Contains(err.Error(), checksumVariable) {
			t.Errorf("the probe gave %v", err)
		}

		setFile(t, "AWS_CONFIG_FILE", "[default]\r\nrequest_checksum_calculation = WHEN_REQUIRED\r\n")
		is(t, prove(t, d.open(t, cfg)), nil)
		t.Setenv(checksumVariable, "when_supported")
		is(t, prove(t, d.open(t, cfg)), errors.ErrUnsupported)
		t.Setenv(checksumVariable, "never")
		_, err = d.try(t.Context(), cfg)
		says(t, err, checksumVariable+`: "never" is not valid`)
	})

	eachDriver(t, "without x-amz-checksum the store still refuses damaged data", func(t *testing.T, d driver) {
		t.Setenv(checksumVariable, "when_required")
		cfg := imitating(t, m, testenv.Quirks{NoChecksums: true})
		works(t, d.open(t, cfg))
		b := d.open(t, proxied(t, cfg, func(w http.ResponseWriter, r *http.Request, store http.Handler) {
			if r.Method == http.MethodPut {
				data, _ := io.ReadAll(r.Body)
				data[0]++
				r.Body = io.NopCloser(bytes.NewReader(data))
			}
			store.ServeHTTP(w, r)
		}))
		for _, size := range []int{10, partSize + 1} {
			_, err := bucketio.PutBytes(t.Context(), b, "k", noise(size), bucket.PutOptions{})
			says(t, err, "BadDigest")
			is(t, read(t, b, "k"), bucket.ErrNotFound)
		}
	})

	eachDriver(t, "objects are found where a prefix must be a directory", func(t *testing.T, d driver) {
		b := d.open(t, imitating(t, m, testenv.Quirks{DirectoryPrefixes: true}))
		for _, key := range []string{"a/b/c", "a/b/d/e", "a/bb", "a/c", "ab/c", "z"} {
			put(t, b, key, nil, bucket.PutOptions{})
		}
		lists(t, b, "a/b", false, "a/b/c", "a/b/d/e", "a/bb")
		lists(t, b, "a/b", true, "a/b/", "a/bb")
		lists(t, b, "a", true, "a/", "ab/")
		lists(t, b, "z", false, "z")
		lists(t, b, "y", false)
		for _, err := range b.List(t.Context(), "a", bucket.ListOptions{}) {
			is(t, err, nil)
			break
		}
	})

	eachDriver(t, "uploads are found where a prefix must be a directory", func(t *testing.T, d driver) {
		cfg := imitating(t, m, testenv.Quirks{DirectoryPrefixes: true})
		for _, key := range []string{"a/1.log", "a/2.log", "b/1.log"} {
			_, err := minio.Core{Client: m.Client}.NewMultipartUpload(t.Context(), cfg.Bucket, cfg.Prefix+"/"+key, minio.PutObjectOptions{})
			is(t, err, nil)
		}
		b := d.open(t, cfg)
		abortAll := func(prefix string, want ...string) {
			var got []string
			for upload, err := range b.Uploads(t.Context(), prefix) {
				is(t, err, nil)
				is(t, b.Abort(t.Context(), upload), nil)
				got = append(got, upload.Key)
			}
			if !slices.Equal(got, want) {
				t.Errorf("the uploads under %q are %q, want %q", prefix, got, want)
			}
		}
		abortAll("a/1.log", "a/1.log")
		abortAll("a/", "a/2.log")
		abortAll("a")
		abortAll("b", "b/1.log")
	})

	eachDriver(t, "a 403 keeps its own message", func(t *testing.T, d driver) {
		denial := "User: arn:aws:sts::111122223333:assumed-role/" + strings.Repeat("r", 64) + "/" + strings.Repeat("s", 64) +
			" is not authorized to perform: kms:GenerateDataKey on resource: arn:aws:kms:us-east-1:111122223333:key/1234abcd" +
			" because no identity-based policy allows the kms:GenerateDataKey action"
		err := prove(t, d.open(t, imitating(t, m, testenv.Quirks{Denial: denial})))
		if !errors.Is(err, bucket.ErrDenied) || !strings.Contains(err.Error(), denial) {
			t.Errorf("got %v", err)
		}
		err = prove(t, d.open(t, imitating(t, m, testenv.Quirks{Denial: "Access Denied."})))
		says(t, err, ": access denied: check that the credentials allow s3:PutObject")
	})
}
