package outage_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
	"github.com/tierlog/tierlog/tier/internal/bucketio"
	"github.com/tierlog/tierlog/tier/internal/outage"
)

const patience = 30 * time.Second

var errBusy = fmt.Errorf("503: %w", bucket.ErrUnavailable)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func retrying(b bucket.Bucket, limit time.Duration) (_ bucket.Bucket, notices *int) {
	notices = new(int)
	return outage.Retry(b, limit, func(error) { *notices++ }), notices
}

// downFor fails every call until d has passed.
func downFor(b bucket.Bucket, d time.Duration) bucket.Bucket {
	end := time.Now().Add(d)
	return intercept.Bucket(b, func(_ context.Context, _ intercept.Call, do func() error) error {
		if time.Now().Before(end) {
			return errBusy
		}
		return do()
	})
}

func put(t *testing.T, b bucket.Bucket, key string, size int, seed byte) []byte {
	t.Helper()
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	_, err := bucketio.PutBytes(t.Context(), b, key, data, bucket.PutOptions{})
	must(t, err)
	return data
}

func get(ctx context.Context, b bucket.Bucket, opts bucket.GetOptions) ([]byte, error) {
	data, _, err := bucketio.ReadAll(ctx, b, "k", opts, 1<<30)
	return data, err
}

func TestEveryCallOutlastsAnOutageOfTheWholeTime(t *testing.T) {
	for name, call := range map[string]func(context.Context, bucket.Bucket) error{
		"get": func(ctx context.Context, b bucket.Bucket) error {
			_, err := get(ctx, b, bucket.GetOptions{})
			return err
		},
		"put": func(ctx context.Context, b bucket.Bucket) error {
			_, err := bucketio.PutBytes(ctx, b, "new", nil, bucket.PutOptions{IfAbsent: true})
			return err
		},
		"list": func(ctx context.Context, b bucket.Bucket) error {
			return lastError(b.List(ctx, "", bucket.ListOptions{}))
		},
		"uploads": func(ctx context.Context, b bucket.Bucket) error { return lastError(b.Uploads(ctx, "")) },
		"delete":  func(ctx context.Context, b bucket.Bucket) error { return b.Delete(ctx, "k") },
		"abort": func(ctx context.Context, b bucket.Bucket) error {
			return b.Abort(ctx, bucket.Upload{Key: "k", ID: "1"})
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			store := buckettest.NewMemory()
			put(t, store, "k", 10, 1)
			b, notices := retrying(downFor(store, patience), patience)
			if err := call(t.Context(), b); err != nil || *notices != 1 {
				t.Errorf("%s: %v, after %d notices", name, err, *notices)
			}
		})
	}
}

func lastError[T any](listing iter.Seq2[T, error]) (last error) {
	for _, err := range listing {
		last = err
	}
	return last
}

func TestALongerOutageIsWaitedForOnceAndALaterOneAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _ := retrying(downFor(buckettest.NewMemory(), time.Hour), patience)
		for range 2 {
			began := time.Now()
			for range 100 {
				if err := b.Delete(t.Context(), "k"); !errors.Is(err, errBusy) {
					t.Fatal(err)
				}
			}
			if waited := time.Since(began); waited < patience || waited > patience+5*time.Second {
				t.Errorf("100 calls waited for %v", waited)
			}
			time.Sleep(time.Minute)
		}
	})
}

func TestForeverOutlastsADayButNotItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _ := retrying(downFor(buckettest.NewMemory(), 24*time.Hour), math.MaxInt64)
		brief, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if err := b.Delete(brief, "k"); !errors.Is(err, outage.ErrInterrupted) || !errors.Is(err, context.DeadlineExceeded) || !errors.Is(err, errBusy) {
			t.Error(err)
		}
		must(t, b.Delete(t.Context(), "k"))
	})
}

func TestAConditionalWriteWhoseReplyIsLostEndsInAConflict(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls int
		b, _ := retrying(intercept.Bucket(buckettest.NewMemory(), func(_ context.Context, _ intercept.Call, do func() error) error {
			calls++
			if err := do(); calls > 1 {
				return err
			}
			return errBusy
		}), patience)
		if _, err := bucketio.PutBytes(t.Context(), b, "k", nil, bucket.PutOptions{IfAbsent: true}); !errors.Is(err, bucket.ErrConflict) || calls != 2 {
			t.Errorf("%v, after %d calls", err, calls)
		}
	})
}

// cutting cuts each body after so many bytes, and each listing after two more
// entries than the last. It calls onCut for each body that it will cut.
type cutting struct {
	bucket.Bucket
	bytes   int64
	entries int
	onCut   func()
}

func (c *cutting) Get(ctx context.Context, key string, opts bucket.GetOptions) (*bucket.Object, error) {
	object, err := c.Bucket.Get(ctx, key, opts)
	if err == nil && object.Length > c.bytes {
		object.Body = io.NopCloser(io.MultiReader(io.LimitReader(object.Body, c.bytes), iotest.ErrReader(io.ErrUnexpectedEOF)))
		c.onCut()
	}
	return object, err
}

func (c *cutting) List(ctx context.Context, prefix string, opts bucket.ListOptions) iter.Seq2[bucket.Entry, error] {
	return func(yield func(bucket.Entry, error) bool) {
		c.entries += 2
		left := c.entries
		for entry, err := range c.Bucket.List(ctx, prefix, opts) {
			if left == 0 {
				yield(bucket.Entry{}, errBusy)
				return
			}
			left--
			if !yield(entry, err) {
				return
			}
		}
	}
}

func TestACutBodyIsResumedForAsLongAsItAdvances(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := buckettest.NewMemory()
		data := put(t, store, "k", 2<<20, 1)
		b, _ := retrying(&cutting{Bucket: store, bytes: 1000, onCut: func() {}}, time.Second)
		for opts, want := range map[bucket.GetOptions][]byte{{}: data, {Offset: 7, Length: 5000}: data[7:5007], {Offset: 2_000_000}: data[2_000_000:]} {
			if got, err := get(t.Context(), b, opts); err != nil || !bytes.Equal(got, want) {
				t.Errorf("%+v: %d bytes, %v", opts, len(got), err)
			}
		}
	})
}

func TestABodyThatNeverAdvancesFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := buckettest.NewMemory()
		put(t, store, "k", 100, 1)
		b, _ := retrying(&cutting{Bucket: store, onCut: func() {}}, patience)
		for _, opts := range []bucket.GetOptions{{}, {Offset: 1}} {
			if _, err := get(t.Context(), b, opts); !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Errorf("%+v: %v", opts, err)
			}
		}
	})
}

func TestTwoVersionsOfAnObjectAreNeverJoined(t *testing.T) {
	for size, fetchedAgain := range map[int]bool{1000: true, 2 << 20: false} {
		synctest.Test(t, func(t *testing.T) {
			store := buckettest.NewMemory()
			put(t, store, "k", size, 1)
			var replacement []byte
			cut := &cutting{Bucket: store, bytes: 10}
			cut.onCut = func() { replacement, cut.bytes = put(t, store, "k", size, 2), 1<<30 }
			b, _ := retrying(cut, patience)
			got, err := get(t.Context(), b, bucket.GetOptions{})
			if (err == nil) != fetchedAgain || err == nil && !bytes.Equal(got, replacement) {
				t.Errorf("an object of %d bytes gave %d, %v", size, len(got), err)
			}
		})
	}
}

func TestACutListingYieldsEachKeyOnceToASlowCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := buckettest.NewMemory()
		var want, got []string
		for i := range 9 {
			want = append(want, fmt.Sprint(i))
			put(t, store, want[i], 1, 1)
		}
		b, _ := retrying(&cutting{Bucket: store}, patience)
		for entry, err := range b.List(t.Context(), "", bucket.ListOptions{}) {
			must(t, err)
			got = append(got, entry.Key)
			time.Sleep(2 * patience)
		}
		slices.Sort(got)
		if !slices.Equal(got, want) {
			t.Errorf("listed %v", got)
		}
	})
}
