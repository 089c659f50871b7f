package minio_test

import (
	"context"
	"fmt"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/minio"
)

// A wrong setting is refused before any request.
func ExampleNew() {
	_, err := minio.New(context.Background(), bucket.S3Config{Bucket: "history", Prefix: "prod", Endpoint: "localhost:9000"})
	fmt.Println(err)
	// Output: endpoint "localhost:9000" is not an http:// or https:// URL: write it like http://localhost:9000
}
