package intercept_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

func TestAnInterceptedBucketConforms(t *testing.T) {
	buckettest.Run(t, func(*testing.T) bucket.Bucket {
		return intercept.Bucket(buckettest.NewMemory(), func(_ context.Context, _ intercept.Call, do func() error) error { return do() })
	})
}

func TestALateWriteOutlivesItsContextAndBody(t *testing.T) {
	var late func() error
	store := buckettest.NewMemory()
	b := intercept.Bucket(store, func(_ context.Context, _ intercept.Call, do func() error) error {
		late = do
		return context.DeadlineExceeded
	})
	ctx, cancel := context.WithCancel(t.Context())
	data := []byte("sent")
	_, err := intercept.PutBytes(ctx, b, "k", data, bucket.PutOptions{})
	cancel()
	clear(data)
	if !errors.Is(err, context.DeadlineExceeded) || late() != nil {
		t.Fatalf("the put gave %v, or its late run failed", err)
	}
	if got, err := intercept.GetBytes(t.Context(), store, "k", bucket.GetOptions{}); string(got) != "sent" {
		t.Errorf("got %q, %v", got, err)
	}
}

// A write whose reply is lost has still happened.
func ExampleBucket() {
	b := intercept.Bucket(buckettest.NewMemory(), func(_ context.Context, call intercept.Call, do func() error) error {
		fmt.Println(call.Op, call.Key)
		if err := do(); err != nil || call.Op != intercept.Put {
			return err
		}
		return errors.New("reply lost")
	})
	_, err := intercept.PutBytes(context.Background(), b, "k", []byte("stored"), bucket.PutOptions{})
	data, _ := intercept.GetBytes(context.Background(), b, "k", bucket.GetOptions{})
	fmt.Printf("%v, yet %s\n", err, data)
	// Output:
	// Put k
	// Get k
	// reply lost, yet stored
}
