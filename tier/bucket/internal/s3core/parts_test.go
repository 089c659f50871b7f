package s3core

import (
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/tier/bucket"
)

// slowParts takes a second for each part, and notes its checksum.
type slowParts struct {
	API
	sums sync.Map
}

func (*slowParts) CreateUpload(context.Context, string, bool) (string, error) { return "id", nil }

func (*slowParts) CompleteUpload(context.Context, string, string, []Part) (string, error) {
	return "etag", nil
}

func (a *slowParts) PutPart(_ context.Context, _, _ string, number int, body Payload) (string, error) {
	time.Sleep(time.Second)
	a.sums.Store(number, body.CRC32C)
	_, err := io.Copy(io.Discard, body.Body)
	return "etag", err
}

// summedBody gives a range's bounds, in MiB, as its checksum.
type summedBody struct{ read atomic.Int64 }

func (*summedBody) CRC32C(from, to int64) uint32 { return uint32(from>>20<<8 | to>>20) }

func (b *summedBody) ReadAt(p []byte, _ int64) (int, error) {
	b.read.Add(int64(len(p)))
	return len(p), nil
}

func TestUploadsShareTheirSlotsAndReadASummedBodyOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const uploads, size = 4, 12 << 20
		api, body, began := &slowParts{}, &summedBody{}, time.Now()
		b := New(api, bucket.S3Config{PartSize: 5 << 20, Concurrency: 3})
		var running sync.WaitGroup
		for n := range uploads {
			running.Go(func() {
				if _, err := b.Put(t.Context(), fmt.Sprint(n), body, size, bucket.PutOptions{}); err != nil {
					t.Error(err)
				}
			})
		}
		if running.Wait(); time.Since(began) != 4*time.Second || body.read.Load() != uploads*size {
			t.Errorf("12 parts in 3 slots took %v, and read %d bytes", time.Since(began), body.read.Load())
		}
		for i, bounds := range [][]byte{{0, 0, 0, 5}, {0, 0, 5, 10}, {0, 0, 10, 12}} {
			if sum, _ := api.sums.Load(i + 1); sum != base64.StdEncoding.EncodeToString(bounds) {
				t.Errorf("part %d has checksum %v", i+1, sum)
			}
		}
	})
}
