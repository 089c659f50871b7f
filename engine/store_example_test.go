package engine_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/record"
)

func ExampleStore() {
	check := func(err error) {
		if err != nil {
			log.Panic(err)
		}
	}
	ctx := context.Background()
	root, err := os.MkdirTemp("", "store")
	check(err)
	defer func() { _ = os.RemoveAll(root) }()
	disks := []string{filepath.Join(root, "disk1"), filepath.Join(root, "disk2")}

	store, err := engine.OpenStore(ctx, disks, engine.Options{})
	check(err)
	check(store.CreateTopic(ctx, "orders", 2))
	orders, err := store.Log("orders", 0)
	check(err)
	for _, disk := range disks {
		check(store.Move(ctx, "orders", 0, disk))
		offset, err := orders.Append(ctx, record.Record{Value: []byte("hello")})
		check(err)
		fmt.Println(offset, filepath.Base(filepath.Dir(orders.Path())))
	}
	check(store.Close())
	// Output:
	// 0 disk1
	// 1 disk2
}
