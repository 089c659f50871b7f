package buckettest_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

func TestMemoryConforms(t *testing.T) {
	buckettest.Run(t, func(*testing.T) bucket.Bucket { return buckettest.NewMemory() })
}

func TestAnInterceptedBucketConforms(t *testing.T) {
	buckettest.Run(t, func(*testing.T) bucket.Bucket {
		return buckettest.Intercept(buckettest.NewMemory(), func(_ context.Context, _ buckettest.Call, do func() error) error { return do() })
	})
}

func TestALateWriteOutlivesItsContextAndBody(t *testing.T) {
	var late func() error
	store := buckettest.NewMemory()
	b := buckettest.Intercept(store, func(_ context.Context, _ buckettest.Call, do func() error) error {
		late = do
		return context.DeadlineExceeded
	})
	ctx, cancel := context.WithCancel(t.Context())
	data := []byte("sent")
	_, err := bucket.PutBytes(ctx, b, "k", data, bucket.PutOptions{})
	cancel()
	clear(data)
	if !errors.Is(err, context.DeadlineExceeded) || late() != nil {
		t.Fatalf("the put gave %v, or its late run failed", err)
	}
	if got, _, err := bucket.ReadAll(t.Context(), store, "k", bucket.GetOptions{}, 10); string(got) != "sent" {
		t.Errorf("got %q, %v", got, err)
	}
}

// A write whose reply is lost has still happened.
func ExampleIntercept() {
	b := buckettest.Intercept(buckettest.NewMemory(), func(_ context.Context, call buckettest.Call, do func() error) error {
		fmt.Println(call.Op, call.Key)
		if err := do(); err != nil || call.Op != buckettest.Put {
			return err
		}
		return errors.New("reply lost")
	})
	_, err := bucket.PutBytes(context.Background(), b, "k", []byte("stored"), bucket.PutOptions{})
	data, _, _ := bucket.ReadAll(context.Background(), b, "k", bucket.GetOptions{}, 10)
	fmt.Printf("%v, yet %s\n", err, data)
	// Output:
	// Put k
	// Get k
	// reply lost, yet stored
}
