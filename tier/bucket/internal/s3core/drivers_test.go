package s3core_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/aws"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
	"github.com/tierlog/tierlog/tier/bucket/minio"
	"github.com/tierlog/tierlog/tier/internal/bucketio"
	"github.com/tierlog/tierlog/tier/internal/probe"
)

const partSize = 5 << 20

// TestMain keeps the drivers from the developer's AWS settings and from instance metadata.
func TestMain(m *testing.M) {
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "AWS_") {
			_ = os.Unsetenv(name)
		}
	}
	_ = os.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	_ = os.Setenv("AWS_CONFIG_FILE", os.DevNull)
	_ = os.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
	m.Run()
}

type driver string

func (d driver) try(ctx context.Context, cfg bucket.S3Config) (bucket.Bucket, error) {
	if d == "aws" {
		return aws.New(ctx, cfg)
	}
	return minio.New(ctx, cfg)
}

func (d driver) open(t *testing.T, cfg bucket.S3Config) bucket.Bucket {
	t.Helper()
	b, err := d.try(t.Context(), cfg)
	is(t, err, nil)
	return b
}

func eachDriver(t *testing.T, name string, test func(*testing.T, driver)) {
	for _, d := range []driver{"aws", "minio"} {
		t.Run(strings.TrimPrefix(name+"/"+string(d), "/"), func(t *testing.T) { test(t, d) })
	}
}

func configOf(t *testing.T, m *testenv.MinIO) bucket.S3Config {
	return bucket.S3Config{Bucket: m.NewBucket(t), Endpoint: m.Endpoint, AccessKeyID: m.AccessKey, SecretAccessKey: m.SecretKey, PartSize: partSize}
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// proxied puts handler between a driver and its store.
func proxied(t *testing.T, cfg bucket.S3Config, handler func(w http.ResponseWriter, r *http.Request, store http.Handler)) bucket.S3Config {
	target, err := url.Parse(cfg.Endpoint)
	is(t, err, nil)
	store := httputil.NewSingleHostReverseProxy(target)
	store.ErrorLog, store.Transport = log.New(io.Discard, "", 0), testenv.ProxyTransport(t)
	cfg.Endpoint = serve(t, func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del("Expect")
		handler(w, r, store)
	})
	return cfg
}

func is(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

// says wants one short line that is not a definite answer about an object.
func says(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") || len(err.Error()) > 260 ||
		errors.Is(err, bucket.ErrNotFound) || errors.Is(err, bucket.ErrConflict) || errors.Is(err, bucket.ErrUnconditional) {
		t.Errorf("got error %v, want one line with %q", err, want)
	}
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func put(t *testing.T, b bucket.Bucket, key string, data []byte, opts bucket.PutOptions) string {
	t.Helper()
	etag, err := bucketio.PutBytes(t.Context(), b, key, data, opts)
	is(t, err, nil)
	return etag
}

func read(t *testing.T, b bucket.Bucket, key string) error {
	_, _, err := bucketio.ReadAll(t.Context(), b, key, bucket.GetOptions{}, 1<<30)
	return err
}

func prove(t *testing.T, b bucket.Bucket) error {
	_, err := probe.Run(t.Context(), b)
	return err
}

func holds(t *testing.T, b bucket.Bucket, key string, want []byte) (etag string) {
	t.Helper()
	got, etag, err := bucketio.ReadAll(t.Context(), b, key, bucket.GetOptions{}, 1<<30)
	is(t, err, nil)
	if !bytes.Equal(got, want) {
		t.Errorf("%s holds %d bytes that are not the %d put", key, len(got), len(want))
	}
	return etag
}

type readerFunc func(p []byte, offset int64) (int, error)

func (f readerFunc) ReadAt(p []byte, offset int64) (int, error) { return f(p, offset) }

func TestDriversConformOnMinIO(t *testing.T) {
	m := testenv.StartMinIO(t)
	eachDriver(t, "", func(t *testing.T, d driver) {
		buckettest.Run(t, func(t *testing.T) bucket.Bucket {
			cfg := configOf(t, m)
			cfg.Prefix = "/odd +%2F?#é/prefix/"
			return d.open(t, cfg)
		})
	})
}

func TestUploadsOnMinIO(t *testing.T) {
	m := testenv.StartMinIO(t)

	eachDriver(t, "encryption is on all objects and the class on bulk ones", func(t *testing.T, d driver) {
		for encryption, keyID := range map[string]string{"AES256": "", "aws:kms": "test-key"} {
			cfg := configOf(t, m)
			cfg.ServerSideEncryption, cfg.KMSKeyID, cfg.StorageClass = encryption, keyID, "reduced_redundancy"
			var sent atomic.Pointer[http.Header]
			b := d.open(t, proxied(t, cfg, func(w http.ResponseWriter, r *http.Request, store http.Handler) {
				if r.Method != http.MethodGet && !r.URL.Query().Has("uploadId") {
					sent.Store(new(r.Header.Clone()))
				}
				if r.Method == http.MethodPut && (r.Header.Get("X-Amz-Content-Sha256") != "UNSIGNED-PAYLOAD" || r.Header.Get("X-Amz-Checksum-Crc32c") == "") {
					t.Errorf("want CRC32C and no SHA-256 in %v", r.Header)
				}
				store.ServeHTTP(w, r)
			}))
			is(t, prove(t, b), nil)
			for size, class := range map[int]string{10: "", 20: "REDUCED_REDUNDANCY", partSize + 1: "REDUCED_REDUNDANCY"} {
				data := noise(size)
				if etag := put(t, b, "k", data, bucket.PutOptions{Bulk: class != ""}); holds(t, b, "k", data) != etag {
					t.Errorf("%s, %d bytes: Get and Put give different ETags", encryption, size)
				}
				if h := *sent.Load(); h.Get("X-Amz-Server-Side-Encryption") != encryption ||
					h.Get("X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id") != keyID || h.Get("X-Amz-Storage-Class") != class {
					t.Errorf("%s, %d bytes: sent %v", encryption, size, h)
				}
			}
		}
	})

	eachDriver(t, "the store refuses data damaged on the way", func(t *testing.T, d driver) {
		b := d.open(t, proxied(t, configOf(t, m), func(w http.ResponseWriter, r *http.Request, store http.Handler) {
			if data, _ := io.ReadAll(r.Body); len(data) > 0 {
				if r.Method == http.MethodPut {
					data[0]++
				}
				r.Body = io.NopCloser(bytes.NewReader(data))
			}
			store.ServeHTTP(w, r)
		}))
		for _, size := range []int{10, partSize + 1} {
			_, err := bucketio.PutBytes(t.Context(), b, "k", noise(size), bucket.PutOptions{})
			says(t, err, "Checksum")
			is(t, read(t, b, "k"), bucket.ErrNotFound)
		}
	})

	eachDriver(t, "a body that fails while it is sent fails the put", func(t *testing.T, d driver) {
		b, broken, reads := d.open(t, configOf(t, m)), errors.New("broken disk"), 0
		_, err := b.Put(t.Context(), "k", readerFunc(func(p []byte, _ int64) (int, error) {
			if reads++; reads > 6 {
				return 0, broken
			}
			return len(p), nil
		}), 4*bucket.ReadUnit, bucket.PutOptions{})
		is(t, err, broken)
		is(t, read(t, b, "k"), bucket.ErrNotFound)
	})

	eachDriver(t, "a request cut halfway is sent again from its start", func(t *testing.T, d driver) {
		var seen sync.Map
		b := d.open(t, proxied(t, configOf(t, m), func(w http.ResponseWriter, r *http.Request, store http.Handler) {
			if _, again := seen.LoadOrStore(r.Method+r.RequestURI, true); !again && r.Method == http.MethodPut {
				_, _ = io.CopyN(io.Discard, r.Body, r.ContentLength/2)
				panic(http.ErrAbortHandler)
			}
			store.ServeHTTP(w, r)
		}))
		data := noise(partSize + 1000)
		put(t, b, "k", data, bucket.PutOptions{})
		holds(t, b, "k", data)
	})

	eachDriver(t, "the probe is not misled by lost replies", func(t *testing.T, d driver) {
		var seen sync.Map
		b := d.open(t, proxied(t, configOf(t, m), func(w http.ResponseWriter, r *http.Request, store http.Handler) {
			if _, again := seen.LoadOrStore(r.Header.Get("X-Amz-Checksum-Crc32c"), true); !again && r.Method == http.MethodPut {
				store.ServeHTTP(httptest.NewRecorder(), r)
				panic(http.ErrAbortHandler)
			}
			store.ServeHTTP(w, r)
		}))
		is(t, prove(t, b), nil)
	})

	eachDriver(t, "an upload allocates less than one part", func(t *testing.T, d driver) {
		cfg := configOf(t, m)
		cfg.PartSize = 8 << 20
		b := d.open(t, cfg)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := b.Put(t.Context(), "k", readerFunc(func(p []byte, _ int64) (int, error) { return len(p), nil }), 5*cfg.PartSize, bucket.PutOptions{})
		runtime.ReadMemStats(&after)
		is(t, err, nil)
		if after.TotalAlloc-before.TotalAlloc > uint64(cfg.PartSize) {
			t.Errorf("allocated %d bytes", after.TotalAlloc-before.TotalAlloc)
		}
	})
}

// everyCall returns the error of each kind of call.
func everyCall(t *testing.T, b bucket.Bucket) []error {
	calls := []func() error{
		func() error { return read(t, b, "k") },
		func() error { return prove(t, b) },
		func() error { return b.Delete(t.Context(), "k") },
		func() error {
			_, err := bucketio.PutBytes(t.Context(), b, "k", make([]byte, partSize), bucket.PutOptions{})
			return err
		},
		func() error {
			for _, err := range b.List(t.Context(), "", bucket.ListOptions{}) {
				return err
			}
			return nil
		},
	}
	errs := make([]error, len(calls))
	var running sync.WaitGroup
	for i, call := range calls {
		running.Go(func() { errs[i] = call() })
	}
	running.Wait()
	return errs
}

func TestSettingsOnMinIO(t *testing.T) {
	m := testenv.StartMinIO(t)

	for want, spoil := range map[string]func(*bucket.S3Config){
		`bucket "absent" does not exist: create it`: func(c *bucket.S3Config) { c.Bucket = "absent" },
		"check AWS_ACCESS_KEY_ID":                   func(c *bucket.S3Config) { c.AccessKeyID = "unknown" },
		"check AWS_SECRET_ACCESS_KEY":               func(c *bucket.S3Config) { c.SecretAccessKey = "wrong" },
	} {
		eachDriver(t, want, func(t *testing.T, d driver) {
			cfg := configOf(t, m)
			spoil(&cfg)
			errs := everyCall(t, d.open(t, cfg))
			// MinIO may close the connection of a write that it refuses before the client has read why.
			for tries := 0; tries < 5 && slices.ContainsFunc(errs, func(err error) bool { return errors.Is(err, bucket.ErrUnavailable) }); tries++ {
				errs = everyCall(t, d.open(t, cfg))
			}
			for _, err := range errs {
				says(t, err, want)
				if errors.Is(err, bucket.ErrDenied) != (cfg.Bucket != "absent") {
					t.Errorf("%v: wrong match with ErrDenied", err)
				}
			}
		})
	}

	endpoint := strings.Replace(m.Endpoint, "127.0.0.1", "localhost", 1)
	eachDriver(t, "the environment is enough", func(t *testing.T, d driver) {
		t.Setenv("AWS_ENDPOINT_URL", serve(t, http.NotFound))
		t.Setenv("AWS_ENDPOINT_URL_S3", endpoint)
		t.Setenv("AWS_ACCESS_KEY_ID", m.AccessKey)
		t.Setenv("AWS_SECRET_ACCESS_KEY", m.SecretKey)
		is(t, prove(t, d.open(t, bucket.S3Config{Bucket: m.NewBucket(t)})), nil)
	})

	eachDriver(t, "a profile gives keys, region and endpoint", func(t *testing.T, d driver) {
		cfg := proxied(t, configOf(t, m), func(w http.ResponseWriter, r *http.Request, store http.Handler) {
			if !strings.Contains(r.Header.Get("Authorization"), "/eu-west-3/") {
				t.Error("the request is not signed for the profile's region")
			}
			store.ServeHTTP(w, r)
		})
		t.Setenv("AWS_PROFILE", "work")
		setFile(t, "AWS_SHARED_CREDENTIALS_FILE", "[work]\r\naws_access_key_id = "+m.AccessKey+"\r\naws_secret_access_key = "+m.SecretKey+"\r\n")
		for _, config := range []string{"endpoint_url = ", "services = local\n\n[services local]\ns3 =\n  endpoint_url = "} {
			// A refusal shows that the endpoint was read. A request would leave this
			// machine if it was not.
			setFile(t, "AWS_CONFIG_FILE", "[profile work]\nregion = eu-west-3\n"+config+"no-scheme\n")
			_, err := d.try(t.Context(), bucket.S3Config{Bucket: cfg.Bucket})
			says(t, err, `endpoint "no-scheme"`)
		}
		is(t, prove(t, d.open(t, bucket.S3Config{Bucket: cfg.Bucket, Endpoint: cfg.Endpoint})), nil)
	})
}

func setFile(t *testing.T, variable, content string) {
	path := filepath.Join(t.TempDir(), "file")
	is(t, os.WriteFile(path, []byte(content), 0o600), nil)
	t.Setenv(variable, path)
}

func TestEachDriverLinksOneSDK(t *testing.T) {
	for dir, other := range map[string]string{"../../aws": "github.com/minio/", "../../minio": "github.com/aws/"} {
		deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", dir).Output()
		is(t, err, nil)
		if bytes.Contains(deps, []byte(other)) {
			t.Errorf("%s links %s", dir, other)
		}
	}
}
