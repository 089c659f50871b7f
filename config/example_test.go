package config_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/tierlog/tierlog/cache"
	"github.com/tierlog/tierlog/config"
	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/aws"
	"github.com/tierlog/tierlog/tier/bucket/filesystem"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func tempDir() (dir string, remove func()) {
	dir, err := os.MkdirTemp("", "example")
	check(err)
	return dir, func() { check(os.RemoveAll(dir)) }
}

// offload archives a broker's log directory, as "tierlog offload" does.
func offload(ctx context.Context, location string) {
	archive, err := config.Settings{Archive: location}.Open(ctx)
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
	_, err = archive.Offload(ctx, sources, tier.OffloadOptions{})
	check(err)
}

// Read a broker's archive, using the command's own config file.
func Example() {
	ctx := context.Background()
	dir, remove := tempDir()
	defer remove()
	offload(ctx, dir+"/archive")
	file := filepath.Join(dir, "tierlog.yaml")
	check(os.WriteFile(file, []byte("archive: "+dir+"/archive\ncache-bytes: 16MiB\n"), 0o600))

	settings, err := config.Load(file, os.Environ())
	check(err)
	archive, err := settings.OpenExisting(ctx)
	check(err)
	defer archive.Close()

	orders, err := archive.Partition(ctx, tier.PartitionID{Topic: "orders", Partition: 0})
	check(err)
	for r, err := range record.Records(ctx, orders, 42, record.ReadOptions{}) {
		check(err)
		fmt.Println(r.Offset, string(r.Key))
		if r.Offset == 44 {
			break
		}
	}
	// Output:
	// 42 customer-36
	// 43 customer-18
	// 44 customer-0
}

// Several archives under one memory limit.
func Example_sharedCache() {
	ctx := context.Background()
	dir, remove := tempDir()
	defer remove()
	locations := []string{dir + "/eu", dir + "/us"}
	var archives []*tier.Archive

	blocks, err := cache.NewBytes(256 << 20)
	check(err)
	defer blocks.Close()
	for _, location := range locations {
		settings := config.Default()
		settings.Archive, settings.Options.Cache = location, blocks
		archive, err := settings.Open(ctx)
		check(err)
		defer archive.Close()
		archives = append(archives, archive)
	}
	fmt.Println(len(archives))
	// Output: 2
}

// A program that should link only one S3 SDK opens the driver itself.
func Example_oneSDK() {
	ctx := context.Background()
	store, err := aws.New(ctx, bucket.S3Config{Bucket: "backups", Prefix: "kafka"})
	check(err)
	archive, err := tier.Open(ctx, store, tier.Options{RetryFor: time.Minute})
	check(err)
	defer archive.Close()
}

// A tiered log, with its archive in a directory.
func Example_tieredLog() {
	ctx := context.Background()
	dir, remove := tempDir()
	defer remove()

	store, err := filesystem.New(filepath.Join(dir, "archive"))
	check(err)
	archive, err := tier.Open(ctx, store, tier.Options{})
	check(err)
	defer archive.Close()
	events, err := archive.OpenLog(ctx, filepath.Join(dir, "data"), "events", 0, tier.LogOptions{MaxLocalBytes: 1 << 30})
	check(err)
	fmt.Println(events.Close())
	// Output: <nil>
}
