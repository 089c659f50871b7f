package cache_test

import (
	"context"
	"fmt"
	"log"

	"github.com/tierlog/tierlog/cache"
)

func Example() {
	c, err := cache.New(1<<20, func(s string) int64 { return int64(len(s)) })
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	for range 2 {
		fmt.Println(c.Load(context.Background(), "greeting", func(context.Context) (string, error) {
			fmt.Println("loading")
			return "hello", nil
		}))
	}
	fmt.Printf("%+v\n", c.Stats())
	// Output:
	// loading
	// hello <nil>
	// hello <nil>
	// {Hits:1 Misses:1}
}
