package filesystem_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/filesystem"
)

// An object is a plain file.
func ExampleNew() {
	dir, err := os.MkdirTemp("", "archive")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	b, err := filesystem.New(dir)
	if err != nil {
		log.Fatal(err)
	}
	_, err = b.Put(context.Background(), "topics/greeting", strings.NewReader("hello"), 5, bucket.PutOptions{})
	data, _ := os.ReadFile(filepath.Join(dir, "topics", "greeting"))
	fmt.Println(string(data), err)
	// Output: hello <nil>
}
