package probe_test

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
	"github.com/tierlog/tierlog/tier/internal/bucketio"
	"github.com/tierlog/tierlog/tier/internal/probe"
)

// flawed is a store that changes or refuses the conditions of a Put.
type flawed struct {
	bucket.Bucket
	flaw func(b bucket.Bucket, key string, opts *bucket.PutOptions) error
}

func (f flawed) Put(ctx context.Context, key string, body io.ReaderAt, size int64, opts bucket.PutOptions) (string, error) {
	if err := f.flaw(f.Bucket, key, &opts); err != nil {
		return "", err
	}
	return f.Bucket.Put(ctx, key, body, size, opts)
}

func TestProbeRefusesEveryKnownFlaw(t *testing.T) {
	checkThenWrite := func(b bucket.Bucket, key string, opts *bucket.PutOptions) error {
		_, etag, _ := bucketio.ReadAll(context.Background(), b, key, bucket.GetOptions{}, 100)
		if etag != opts.IfMatch {
			return bucket.ErrConflict
		}
		time.Sleep(time.Second)
		*opts = bucket.PutOptions{}
		return nil
	}
	for name, flaw := range map[string]func(bucket.Bucket, string, *bucket.PutOptions) error{
		"ignores IfAbsent": func(_ bucket.Bucket, _ string, o *bucket.PutOptions) error { o.IfAbsent = false; return nil },
		"ignores IfMatch":  func(_ bucket.Bucket, _ string, o *bucket.PutOptions) error { o.IfMatch = ""; return nil },
		"refuses every swap": func(_ bucket.Bucket, _ string, o *bucket.PutOptions) error {
			if o.IfMatch != "" {
				return bucket.ErrConflict
			}
			return nil
		},
		"refuses a quoted ETag and ignores an unquoted one": func(_ bucket.Bucket, _ string, o *bucket.PutOptions) error {
			if o.IfMatch != "" && !o.UnquotedETag {
				return bucket.ErrConflict
			}
			o.IfMatch = ""
			return nil
		},
		"refuses a quoted ETag and lets racing swaps win": func(b bucket.Bucket, key string, o *bucket.PutOptions) error {
			if o.IfAbsent {
				return nil
			} else if !o.UnquotedETag {
				return bucket.ErrConflict
			}
			return checkThenWrite(b, key, o)
		},
		"lets racing swaps win": func(b bucket.Bucket, key string, o *bucket.PutOptions) error {
			if o.IfAbsent {
				return nil
			}
			return checkThenWrite(b, key, o)
		},
		"lets racing creations win": func(b bucket.Bucket, key string, o *bucket.PutOptions) error {
			if !o.IfAbsent {
				return nil
			}
			return checkThenWrite(b, key, o)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := flawed{buckettest.NewMemory(), flaw}
				if _, err := probe.Run(t.Context(), b); !errors.Is(err, bucket.ErrUnconditional) {
					t.Errorf("got %v", err)
				}
				for entry := range b.List(t.Context(), "", bucket.ListOptions{}) {
					t.Errorf("%s remains", entry.Key)
				}
			})
		})
	}
}

func TestProbeAllowsForResentRequests(t *testing.T) {
	b := intercept.Bucket(buckettest.NewMemory(), func(_ context.Context, _ intercept.Call, do func() error) error {
		_ = do()
		return do()
	})
	if found, err := probe.Run(t.Context(), b); err != nil || found.UnquotedETag {
		t.Error(found, err)
	}
}

func TestProbeReportsAFailedRequestAsItself(t *testing.T) {
	lost := errors.New("lost")
	for _, acts := range []bool{false, true} {
		for n := 0; ; n++ {
			turn := make(chan int, 1)
			turn <- 0
			b := intercept.Bucket(buckettest.NewMemory(), func(_ context.Context, call intercept.Call, do func() error) error {
				if call.Op != intercept.Put {
					return do()
				}
				i := <-turn
				turn <- i + 1
				if i != n {
					return do()
				}
				if acts {
					_ = do()
				}
				return lost
			})
			_, err := probe.Run(t.Context(), b)
			if <-turn <= n {
				break
			}
			if !errors.Is(err, lost) || errors.Is(err, bucket.ErrUnconditional) {
				t.Errorf("put %d failed (acted: %t): got %v", n, acts, err)
			}
		}
	}
}
