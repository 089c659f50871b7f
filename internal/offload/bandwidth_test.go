package offload

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

// twice reads a body as the S3 drivers do, and notes the longest wait in the sending.
type twice struct {
	bucket.Bucket
	mu      sync.Mutex
	silence time.Duration
}

func (b *twice) Put(_ context.Context, _ string, body io.ReaderAt, size int64, _ bucket.PutOptions) (string, error) {
	for _, sending := range []bool{false, true} {
		for offset := int64(0); offset < size && (!sending || size > bucket.ReadUnit); offset += bucket.ReadUnit {
			began := time.Now()
			if _, err := body.ReadAt(make([]byte, min(bucket.ReadUnit, size-offset)), offset); err != nil {
				return "", err
			}
			if sending {
				b.mu.Lock()
				b.silence = max(b.silence, time.Since(began))
				b.mu.Unlock()
			}
		}
	}
	return "etag", nil
}

func TestUploadsShareTheBandwidthAndPayForEachByteOnce(t *testing.T) {
	const uploads = 8
	for name, test := range map[string]struct {
		limit Bandwidth
		size  int
	}{
		"directory":         {Bandwidth{1 << 20, 0}, 1 << 20},
		"S3":                {Bandwidth{1 << 20, uploads}, 1 << 20},
		"S3, small objects": {Bandwidth{1 << 20, uploads}, 100_000},
		"S3, a low limit":   {Bandwidth{10_000, uploads}, 1 << 20},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s3 := &twice{Bucket: buckettest.NewMemory()}
				b := test.limit.Layer(s3)
				if test.limit.S3Requests == 0 {
					b = test.limit.Layer(s3.Bucket)
				}
				began := time.Now()
				var all sync.WaitGroup
				for i := range uploads {
					all.Go(func() {
						if _, err := intercept.PutBytes(t.Context(), b, fmt.Sprint(i), make([]byte, test.size), bucket.PutOptions{Bulk: true}); err != nil {
							t.Error(err)
						}
					})
				}
				all.Wait()
				// The first unit is the limiter's burst.
				want := time.Duration(uploads*test.size-bucket.ReadUnit) * time.Second / time.Duration(test.limit.BytesPerSecond)
				if took := time.Since(began); (took - want).Abs() > time.Millisecond {
					t.Errorf("took %s, want %s", took, want)
				}
				if s3.silence > maxSilence {
					t.Errorf("an open request sent nothing for %s", s3.silence)
				}
			})
		})
	}
}

func TestAWaitingUploadHoldsUpNoCommitAndCanBeCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, began := Bandwidth{BytesPerSecond: 1000}.Layer(buckettest.NewMemory()), time.Now()
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan error)
		go func() {
			_, err := b.Put(ctx, "data", bytes.NewReader(make([]byte, 1<<20)), 1<<20, bucket.PutOptions{Bulk: true})
			done <- err
		}()
		synctest.Wait()
		_, err := intercept.PutBytes(t.Context(), b, "manifest", make([]byte, 5000), bucket.PutOptions{})
		if err != nil {
			t.Fatal(err)
		}
		cancel()
		if err := <-done; !errors.Is(err, context.Canceled) || time.Since(began) > 0 {
			t.Errorf("got %v after %s", err, time.Since(began))
		}
	})
}
