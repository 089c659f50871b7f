package bucket_test

import (
	"context"
	"fmt"
	"strings"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

// Of two writers that start from the same ETag, only the first succeeds.
func Example() {
	ctx, b := context.Background(), buckettest.NewMemory()
	etag, _ := b.Put(ctx, "state", strings.NewReader("one"), 3, bucket.PutOptions{IfAbsent: true})
	for _, next := range []string{"two", "three"} {
		_, err := b.Put(ctx, "state", strings.NewReader(next), int64(len(next)), bucket.PutOptions{IfMatch: etag})
		fmt.Println(err)
	}
	// Output:
	// <nil>
	// state: object was changed by another writer
}
