package buckettest_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

func TestMemoryConforms(t *testing.T) {
	buckettest.Run(t, func(*testing.T) bucket.Bucket { return buckettest.NewMemory() })
}

func ExampleNewMemory() {
	ctx, b := context.Background(), buckettest.NewMemory()
	_, _ = b.Put(ctx, "greeting", strings.NewReader("hello"), 5, bucket.PutOptions{})
	for entry, err := range b.List(ctx, "", bucket.ListOptions{}) {
		fmt.Println(entry.Key, entry.Size, err)
	}
	// Output: greeting 5 <nil>
}
