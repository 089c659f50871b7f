package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/tierlog/tierlog/internal/exit"
)

func TestBenchOnADirectoryLeavesItAsItWas(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, "tierlog.json"), "not the bench's")
	tierlog(t, exit.Done, "bench", "--archive", dir, "--size", "4MiB", "--rounds", "1").
		prints("offload, 4.0 MiB segments", "cold scan", "cold point read, p50", "cold point read, p99", "MB/s")
	entries, err := os.ReadDir(dir)
	if err != nil || len(entries) != 1 || readFile(t, dir, "tierlog.json") != "not the bench's" {
		t.Errorf("the directory holds %v: %v", entries, err)
	}
	tierlog(t, exit.Usage, "bench", "--archive", dir, "--size", "256").says("--size", "4MiB")
	tierlog(t, exit.Usage, "bench", "--archive", dir, "--segment-bytes", "1").says("--segment-bytes")
	tierlog(t, exit.Usage, "bench", "--archive", dir, "--rounds", "2").says("--rounds", "odd")
}
