package s3core_test

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/bucketio"
)

func configAt(endpoint string) bucket.S3Config {
	return bucket.S3Config{Bucket: "fake", Endpoint: endpoint, AccessKeyID: "id", SecretAccessKey: "secret"}
}

func objectHeaders(w http.ResponseWriter, length int) {
	w.Header().Set("ETag", `"e"`)
	w.Header().Set("Last-Modified", time.Now().UTC().Format(http.TimeFormat))
	w.Header().Set("Content-Length", fmt.Sprint(length))
}

func refusal(status int, code string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Amz-Bucket-Region", "eu-west-3")
		w.WriteHeader(status)
		fmt.Fprintf(w, "<Error><Code>%s</Code><Message>two\nlines</Message></Error>", code)
	}
}

func TestAWrongEndpointGetsOneLine(t *testing.T) {
	for name, test := range map[string]struct {
		handler http.HandlerFunc
		want    string
	}{
		"404":     {http.NotFound, "is not an S3 service"},
		"page":    {func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>hello</html>") }, "is not an S3 service"},
		"blank":   {func(http.ResponseWriter, *http.Request) {}, "is not an S3 service"},
		"hang-up": {func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, "check the endpoint"},
		"region":  {refusal(301, "PermanentRedirect"), `is in region "eu-west-3"`},
		"policy":  {refusal(403, "AccessDenied"), "check that the credentials allow s3:"},
		"busy":    {refusal(503, "SlowDown"), "503 SlowDown: two lines"},
	} {
		eachDriver(t, name, func(t *testing.T, d driver) {
			t.Parallel()
			for _, err := range everyCall(t, d.open(t, configAt(serve(t, test.handler)))) {
				says(t, err, test.want)
			}
		})
	}
	eachDriver(t, "https for http", func(t *testing.T, d driver) {
		t.Parallel()
		says(t, read(t, d.open(t, configAt(strings.Replace(serve(t, http.NotFound), "http", "https", 1))), "k"), "should begin with http://")
	})
	eachDriver(t, "stopped", func(t *testing.T, d driver) {
		server := httptest.NewServer(nil)
		server.Close()
		err := read(t, d.open(t, configAt(server.URL)), "k")
		says(t, err, "cannot reach "+server.URL)
		is(t, err, syscall.ECONNREFUSED)
	})
}

func TestAPrivateAuthorityIsTrustedOnlyWhenNamed(t *testing.T) {
	server := httptest.NewUnstartedServer(refusal(404, "NoSuchKey"))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	eachDriver(t, "", func(t *testing.T, d driver) {
		says(t, read(t, d.open(t, configAt(server.URL)), "k"), "set AWS_CA_BUNDLE")
		setFile(t, "AWS_CA_BUNDLE", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
		is(t, read(t, d.open(t, configAt(server.URL)), "k"), bucket.ErrNotFound)
	})
}

func TestCredentialsAreFoundOrMissedAtOnce(t *testing.T) {
	eachDriver(t, "", func(t *testing.T, d driver) {
		cfg := bucket.S3Config{Bucket: "fake", Endpoint: serve(t, func(w http.ResponseWriter, r *http.Request) {
			if !strings.Contains(r.Header.Get("Authorization"), "=role-id/") || r.Header.Get("X-Amz-Security-Token") != "role-token" {
				t.Error("the request is not signed with the role's credentials")
			}
			w.WriteHeader(http.StatusNoContent)
		})}
		_, err := d.try(t.Context(), cfg)
		says(t, err, "no S3 credentials found")

		t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", serve(t, func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, `{"AccessKeyId":"role-id","SecretAccessKey":"s","Token":"role-token","Expiration":"2999-01-01T00:00:00Z"}`)
		}))
		is(t, d.open(t, cfg).Delete(t.Context(), "k"), nil)

		t.Setenv("AWS_PROFILE", "absent")
		_, err = d.try(t.Context(), cfg)
		says(t, err, "absent")
	})
}

func TestAmazonsAnswersToALostRaceAreConflicts(t *testing.T) {
	eachDriver(t, "", func(t *testing.T, d driver) {
		for code, status := range map[string]int{"ConditionalRequestConflict": 409, "PreconditionFailed": 412, "NoSuchKey": 404} {
			b := d.open(t, configAt(serve(t, refusal(status, code))))
			_, err := bucketio.PutBytes(t.Context(), b, "k", []byte("x"), bucket.PutOptions{IfMatch: "e"})
			is(t, err, bucket.ErrConflict)
		}
	})
}

func TestTheProbeKnowsAStoreThatRejectsConditions(t *testing.T) {
	eachDriver(t, "", func(t *testing.T, d driver) {
		cfg := configAt(serve(t, func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("If-None-Match") != "" || r.Header.Get("X-Amz-Server-Side-Encryption") != "" {
				refusal(501, "NotImplemented")(w, r)
				return
			}
			objectHeaders(w, 0)
		}))
		is(t, prove(t, d.open(t, cfg)), bucket.ErrUnconditional)
		cfg.ServerSideEncryption = "AES256"
		says(t, prove(t, d.open(t, cfg)), "NotImplemented")
	})
}

func TestAWrongOrShortReplyIsNeverData(t *testing.T) {
	for name, test := range map[string]struct {
		status       int
		contentRange string
		length, sent int
	}{
		"whole object": {200, "", 100, 100},
		"other range":  {206, "bytes 0-9/100", 10, 10},
		"no range":     {206, "", 10, 10},
		"short length": {206, "bytes 5-14/100", 9, 9},
		"cut body":     {206, "bytes 5-14/100", 10, 9},
	} {
		eachDriver(t, name, func(t *testing.T, d driver) {
			b := d.open(t, configAt(serve(t, func(w http.ResponseWriter, _ *http.Request) {
				objectHeaders(w, test.length)
				w.Header().Set("Content-Range", test.contentRange)
				w.WriteHeader(test.status)
				_, _ = w.Write(make([]byte, test.sent))
			})))
			obj, err := b.Get(t.Context(), "k", bucket.GetOptions{Offset: 5, Length: 10})
			if err == nil {
				defer obj.Body.Close()
				_, err = io.ReadAll(obj.Body)
			}
			if err == nil || errors.Is(err, bucket.ErrRange) {
				t.Errorf("got %v, want a fault", err)
			}
		})
	}
}

func TestAStalledTransferFails(t *testing.T) {
	eachDriver(t, "", func(t *testing.T, d driver) {
		t.Parallel()
		cfg := configAt(serve(t, func(w http.ResponseWriter, r *http.Request) {
			switch r.URL.Path {
			case "/fake/download":
				objectHeaders(w, 100)
				_ = http.NewResponseController(w).Flush()
			case "/fake/upload":
				_, _ = io.CopyN(io.Discard, r.Body, 1000)
			}
			<-t.Context().Done()
		}))
		cfg.StallTimeout = 100 * time.Millisecond
		b := d.open(t, cfg)
		_, err := bucketio.PutBytes(t.Context(), b, "upload", make([]byte, 16<<20), bucket.PutOptions{})
		for _, err := range []error{err, read(t, b, "headers"), read(t, b, "download")} {
			says(t, err, "stalled for 100ms")
			if errors.Is(err, context.Canceled) {
				t.Errorf("%v passes for a cancellation", err)
			}
		}
	})
}

func TestASlowTransferOrCallerIsNoStall(t *testing.T) {
	const stall, steps, step = time.Second, 30, 512 << 10
	eachDriver(t, "", func(t *testing.T, d driver) {
		t.Parallel()
		cfg := configAt(serve(t, func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet {
				objectHeaders(w, steps*step)
			} else {
				objectHeaders(w, 0)
			}
			for range steps {
				if r.URL.Path == "/fake/slow" {
					time.Sleep(3 * stall / 2 / steps)
				}
				if r.Method == http.MethodGet {
					_, _ = w.Write(make([]byte, step))
				} else {
					_, _ = io.CopyN(io.Discard, r.Body, step)
				}
			}
		}))
		cfg.StallTimeout = stall
		b := d.open(t, cfg)
		upload := func(key string, pause time.Duration) error {
			reads := 0
			_, err := b.Put(t.Context(), key, readerFunc(func(p []byte, _ int64) (int, error) {
				if reads++; reads == steps*step/bucket.ReadUnit+2 {
					time.Sleep(pause)
				}
				return len(p), nil
			}), steps*step, bucket.PutOptions{})
			if reads != 2*steps*step/bucket.ReadUnit {
				t.Errorf("%s: %d reads are not one pass for the checksum and one to send", key, reads)
			}
			return err
		}
		var (
			errs    [3]error
			running sync.WaitGroup
		)
		running.Go(func() { errs[0] = read(t, b, "slow") })
		running.Go(func() { errs[1] = upload("slow", 0) })
		running.Go(func() { errs[2] = upload("fast", 3*stall/2) })
		defer func() {
			running.Wait()
			is(t, errors.Join(errs[:]...), nil)
		}()

		obj, err := b.Get(t.Context(), "fast", bucket.GetOptions{})
		is(t, err, nil)
		defer obj.Body.Close()
		for range 2 {
			time.Sleep(5 * stall / 4)
			_, err = io.CopyN(io.Discard, obj.Body, steps*step/2)
			is(t, err, nil)
		}
	})
}

func TestABurstOfGetsKeepsItsConnections(t *testing.T) {
	const burst = 64
	eachDriver(t, "", func(t *testing.T, d driver) {
		var (
			arrived     sync.WaitGroup
			seen        sync.Map
			connections atomic.Int64
		)
		b := d.open(t, configAt(serve(t, func(w http.ResponseWriter, r *http.Request) {
			if _, again := seen.LoadOrStore(r.RemoteAddr, true); !again {
				connections.Add(1)
			}
			arrived.Done()
			arrived.Wait()
			objectHeaders(w, 1)
			fmt.Fprint(w, "x")
		})))
		for range 2 {
			arrived.Add(burst)
			var gets sync.WaitGroup
			for range burst {
				gets.Go(func() {
					if err := read(t, b, "k"); err != nil {
						t.Error(err)
					}
				})
			}
			gets.Wait()
		}
		if connections.Load() != burst {
			t.Errorf("two bursts of %d took %d connections", burst, connections.Load())
		}
	})
}
