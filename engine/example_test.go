package engine_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/record"
)

func Example() {
	ctx := context.Background()
	dir, _ := os.MkdirTemp("", "logs")
	defer func() { _ = os.RemoveAll(dir) }()
	orders, err := engine.Open(ctx, dir, "orders", 0, engine.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer orders.Close()
	if _, err := orders.Append(ctx, record.Record{Value: []byte("one tea")}); err != nil {
		log.Fatal(err)
	}
	for r, err := range record.Records(ctx, orders, 0, record.ReadOptions{}) {
		fmt.Println(r.Offset, string(r.Value), err)
	}
	// Output: 0 one tea <nil>
}
