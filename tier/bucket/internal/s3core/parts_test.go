package s3core

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"slices"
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

func (*slowParts) CreateUpload(context.Context, string, bool, Checksum) (string, error) {
	return "id", nil
}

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
		b := New(api, bucket.S3Config{PartSize: 5 << 20, Concurrency: 3}, CRC32C)
		var running sync.WaitGroup
		for n := range uploads {
			running.Go(func() {
				if _, err := b.Put(t.Context(), fmt.Sprint(n), body, size, bucket.PutOptions{}); err != nil {
					t.Error(err)
				}
			})
		}
		running.Wait()
		if time.Since(began) != 4*time.Second || body.read.Load() != uploads*size {
			t.Errorf("12 parts in 3 slots took %v, and read %d bytes", time.Since(began), body.read.Load())
		}
		for i, bounds := range [][]byte{{0, 0, 0, 5}, {0, 0, 5, 10}, {0, 0, 10, 12}} {
			if sum, _ := api.sums.Load(i + 1); sum != base64.StdEncoding.EncodeToString(bounds) {
				t.Errorf("part %d has checksum %v", i+1, sum)
			}
		}
	})
}

// lateStore acts on a request some time after it has all of it, even if the client
// has hung up by then. It takes a second to receive each unit of a part.
type lateStore struct {
	API
	delay time.Duration

	pending sync.WaitGroup
	mu      sync.Mutex
	done    []string
}

func (s *lateStore) note(request string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.done = append(s.done, request)
}

func (s *lateStore) answer(ctx context.Context, request string) (string, error) {
	answered := make(chan struct{})
	s.pending.Go(func() {
		time.Sleep(s.delay)
		s.note(request)
		close(answered)
	})
	select {
	case <-answered:
		return request, nil
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

func (s *lateStore) CreateUpload(ctx context.Context, _ string, _ bool, _ Checksum) (string, error) {
	return s.answer(ctx, "create")
}

func (s *lateStore) PutPart(ctx context.Context, _, _ string, _ int, p Payload) (string, error) {
	for range p.Size / bucket.ReadUnit {
		if _, err := io.CopyN(io.Discard, p.Body, bucket.ReadUnit); err != nil {
			return "", err
		}
		time.Sleep(time.Second)
	}
	return s.answer(ctx, "part")
}

func (s *lateStore) AbortUpload(context.Context, string, string) error {
	s.note("abort")
	return nil
}

func TestACancelledUploadIsAbortedAfterAllThatTheStoreWillStillDo(t *testing.T) {
	const units, second = 10, time.Second
	for name, c := range map[string]struct {
		delay, deadline, returnsAt time.Duration
		want                       []string
	}{
		"before it begins":       {2 * second, 0, 0, nil},
		"while it is created":    {2 * second, second, 2 * second, []string{"create", "abort"}},
		"while parts are sent":   {2 * second, 4500 * time.Millisecond, 5 * second, []string{"create", "abort"}},
		"once parts are sent":    {2 * second, 13 * second, 14 * second, []string{"create", "part", "part", "abort"}},
		"if the store is silent": {60 * second, 71 * second, 71*second + cleanupTimeout, []string{"create", "abort", "part", "part"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store, began := &lateStore{delay: c.delay}, time.Now()
				ctx, cancel := context.WithTimeout(t.Context(), c.deadline)
				defer cancel()
				b := New(store, bucket.S3Config{PartSize: units * bucket.ReadUnit, Concurrency: 2}, CRC32C)
				_, err := b.Put(ctx, "k", &summedBody{}, 3*units*bucket.ReadUnit, bucket.PutOptions{})
				if !errors.Is(err, context.DeadlineExceeded) || time.Since(began) != c.returnsAt {
					t.Errorf("returned %v after %v, want the deadline's error after %v", err, time.Since(began), c.returnsAt)
				}
				store.pending.Wait()
				if !slices.Equal(store.done, c.want) {
					t.Errorf("the store did %q, want %q", store.done, c.want)
				}
			})
		})
	}
}
