package bucket_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

// Of two writers that start from the same ETag, only the first succeeds.
func Example() {
	ctx, b := context.Background(), buckettest.NewMemory()
	etag, _ := bucket.PutBytes(ctx, b, "state", []byte("one"), bucket.PutOptions{IfAbsent: true})
	for _, next := range []string{"two", "three"} {
		_, err := bucket.PutBytes(ctx, b, "state", []byte(next), bucket.PutOptions{IfMatch: etag})
		fmt.Println(err)
	}
	// Output:
	// <nil>
	// state: object was changed by another writer
}

func ExampleReadAll() {
	ctx, b := context.Background(), buckettest.NewMemory()
	_, _ = bucket.PutBytes(ctx, b, "greeting", []byte("hello"), bucket.PutOptions{})
	for _, limit := range []int64{5, 4} {
		data, _, err := bucket.ReadAll(ctx, b, "greeting", bucket.GetOptions{}, limit)
		fmt.Printf("%q %t\n", data, errors.Is(err, bucket.ErrTooLarge))
	}
	// Output:
	// "hello" false
	// "" true
}
