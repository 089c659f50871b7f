package tier_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket/filesystem"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// Archive a broker's rolled segments, then read from offset 42 without the broker.
func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "archive")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()
	store, err := filesystem.New(dir)
	check(err)
	archive, err := tier.Open(ctx, store, tier.Options{})
	check(err)
	defer archive.Close()

	broker, err := logdir.Open("../integration/testdata/broker")
	check(err)
	partitions, err := broker.Partitions(ctx)
	check(err)
	var sources []logdir.Source
	for _, p := range partitions {
		sources = append(sources, p)
	}
	report, err := archive.Offload(ctx, sources, tier.OffloadOptions{})
	check(err)
	for _, p := range report.Partitions {
		check(p.Err)
	}

	orders, err := archive.Partition(ctx, tier.PartitionID{Topic: "orders", Partition: 0})
	check(err)
	for r, err := range record.Records(ctx, orders, 42, record.ReadOptions{}) {
		check(err)
		fmt.Println(orders.ID(), r.Offset)
		break
	}
	// Output: orders-0 42
}

// A log whose history outlives its disk.
func ExampleArchive_OpenLog() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "tiered")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()
	store, err := filesystem.New(dir + "/bucket")
	check(err)
	archive, err := tier.Open(ctx, store, tier.Options{})
	check(err)
	defer archive.Close()

	for _, disk := range []string{"first", "second"} {
		events, err := archive.OpenLog(ctx, dir+"/"+disk, "events", 0, tier.LogOptions{MaxLocalBytes: 1 << 30})
		check(err)
		_, err = events.Append(ctx, record.Record{Value: []byte("written on the " + disk + " disk")})
		check(err)
		check(events.Flush(ctx))
		if disk == "second" {
			for r, err := range record.Records(ctx, events, 0, record.ReadOptions{}) {
				check(err)
				fmt.Println(r.Offset, string(r.Value))
			}
		}
		check(events.Close())
	}
	// Output:
	// 0 written on the first disk
	// 1 written on the second disk
}
