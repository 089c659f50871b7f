package bucketio_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
	"github.com/tierlog/tierlog/tier/internal/bucketio"
)

func ExampleReadAll() {
	ctx, b := context.Background(), buckettest.NewMemory()
	_, _ = bucketio.PutBytes(ctx, b, "greeting", []byte("hello"), bucket.PutOptions{})
	for _, limit := range []int64{5, 4} {
		data, _, err := bucketio.ReadAll(ctx, b, "greeting", bucket.GetOptions{}, limit)
		fmt.Printf("%q %t\n", data, errors.Is(err, bucket.ErrTooLarge))
	}
	// Output:
	// "hello" false
	// "" true
}
