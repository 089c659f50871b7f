package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/internal/exit"
)

// totalSize is that of the files.
func totalSize(t *testing.T, paths []string) (size int) {
	for _, path := range paths {
		size += len(readFile(t, path))
	}
	return size
}

func TestRepackMergesOnceAndReadersGetKafkasRecords(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics orders")
	before := s.objects()
	s.run(exit.Done, "repack --dry-run").printsRow(`orders 2 3 \S+ KiB 1`).prints("Would rewrite 9 extents", "as about 3.")
	s.run(exit.Done, "repack --dry-run --json").prints(`"dryRun": true`, `"checked": 3`, `"newExtents": 1`)
	s.hasObjects(before)

	s.run(exit.Done, "repack").prints("Rewrote 9 extents", "as 3 ").saysNothing()
	if logs := s.logs(); len(logs) != 3 {
		t.Errorf("the objects are %q", logs)
	}
	s.run(exit.Done, "consume -t orders --format json").printsExactly(s.archivedOrders())
	s.run(exit.Done, "upgrade --dry-run").prints("tierlog.json, 1 topic list and 3 manifests")
	merged := s.objects()
	s.run(exit.Done, "repack").printsExactly("Nothing to repack in 3 partitions.\n")
	s.run(exit.Done, "repack --json").prints(`"partitions": []`)
	s.hasObjects(merged)
}

func TestRepackReportsTheSizesOfTheOldAndNewObjects(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics orders|codec-lz4")
	s.run(exit.Done, "upgrade")
	size := func() int { return totalSize(t, glob(t, s.archive, "topics/orders/*/2/*.log")) }
	before := size()
	r := tierlog(t, exit.Done, "TIERLOG_TOPIC=orders", "repack", "--json", "--archive-compression", "zstd", "--archive", s.archive).says("only topic", "TIERLOG_TOPIC")
	r.prints(fmt.Sprintf(`"storedBytes": %d,`, before), fmt.Sprintf(`"newStoredBytes": %d`+"\n", size())).hides("codec-lz4")
	if size() >= before {
		t.Errorf("compression took %d bytes to %d", before, size())
	}
	s.run(exit.Done, "repack -t orders").prints("Nothing to repack")
}

func TestRepackGoesOnPastADamagedPartition(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics orders")
	damaged := glob(t, s.archive, "topics/orders/*/1/*.log")[1]
	flipByte(t, damaged, 100)
	s.run(exit.Corrupt, "repack").printsRow(`orders 1 .* not finished`).prints("Rewrote 6 extents").says("orders-1 is not finished", strings.TrimPrefix(damaged, s.archive+"/"))
	s.run(exit.Corrupt, "repack --json").prints(`"error": `)
}

func TestRepackRefusesWrongUsage(t *testing.T) {
	s := newSite(t)
	for args, words := range map[string]string{
		"--target-size 1KiB":         "from 64KiB to 64MiB",
		"--target-size 1GiB":         "from 64KiB to 64MiB",
		"--max-span 0":               "--max-span",
		"--archive-compression gzip": "none or zstd",
		"--compression zstd":         "did you mean --archive-compression?",
		"-t ../x":                    "--topic",
	} {
		s.run(exit.Usage, "repack "+args).says(words)
	}
	s.run(exit.Failed, "repack").says("no archive found")
	s.offload(exit.Done, "--topics codec-lz4")
	s.run(exit.Failed, "repack -t order").says(`"order" is not in the archive`)
}
