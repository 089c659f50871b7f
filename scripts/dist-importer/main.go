// Dist-importer is the program that "make dist-check" builds in another module.
// It appends the lines of its input to a log in the directory that it is given,
// archives the log, and prints the lines from the archive.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket/filesystem"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: dist-importer DIRECTORY <lines")
	}
	ctx, dir := context.Background(), os.Args[1]

	local, err := engine.Open(ctx, filepath.Join(dir, "log"), "lines", 0, engine.Options{Sync: engine.SyncNever})
	check(err)
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		_, err := local.Append(ctx, record.Record{Value: lines.Bytes()})
		check(err)
	}
	check(lines.Err())
	check(local.Roll(ctx))

	store, err := filesystem.New(filepath.Join(dir, "archive"))
	check(err)
	archive, err := tier.Open(ctx, store, tier.Options{})
	check(err)
	report, err := archive.Offload(ctx, []logdir.Source{local}, tier.OffloadOptions{})
	check(err)
	check(report.Partitions[0].Err)
	check(local.Close())

	archived, err := archive.Partition(ctx, tier.PartitionID{Topic: "lines"})
	check(err)
	for r, err := range record.Records(ctx, archived, 0, record.ReadOptions{}) {
		check(err)
		fmt.Printf("%s\n", r.Value)
	}
	check(archive.Close())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
