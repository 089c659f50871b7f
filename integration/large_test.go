package integration

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/aws"
	"github.com/tierlog/tierlog/tier/bucket/minio"
)

const (
	mib         = 1 << 20
	memoryLimit = 128 * mib
)

func TestSegmentLargerThanTheMemoryLimit(t *testing.T) {
	t.Parallel()
	store := testenv.StartMinIO(t)
	log := writeSyntheticLog(t, testenv.Size(memoryLimit+32*mib, 1024*mib))
	for _, client := range s3Clients() {
		t.Run(client, func(t *testing.T) {
			a := newS3Archive(t, store, client)
			underMemoryLimit(t, "offload", a.command("offload", "--log-dir", log.dir), func(cmd *exec.Cmd) { succeed(t, cmd) })

			t.Run("is read whole in bounded memory", func(t *testing.T) {
				// The cache is kept so small that it can count against the limit too.
				consume := a.consumeCommand(log.partition, "--cache-bytes", fmt.Sprint(8*mib))
				underMemoryLimit(t, "consume", consume, func(cmd *exec.Cmd) { log.requireValues(t, cmd) })
			})
			t.Run("gives a cold record for two GETs and a MiB", func(t *testing.T) { checkColdReads(t, a, log) })
			t.Run("shares a block among its readers", func(t *testing.T) { checkSharedReads(t, store, a, log) })
		})
	}
}

func TestPackingALargeSegmentStaysUnder256MiB(t *testing.T) {
	t.Parallel()
	store, keyring := testenv.StartMinIO(t), filepath.Join(t.TempDir(), "keyring")
	log := writeSyntheticLog(t, testenv.Size(40*mib, 1024*mib))
	for _, client := range testenv.Size(s3Clients()[:1], s3Clients()) {
		a := newS3Archive(t, store, client)
		for _, args := range [][]string{{"offload", "--log-dir", log.dir}, {"repack", "--archive-compression", "zstd"}} {
			_, err := tier.AddKey(keyring)
			must(t, err)
			underLimit(t, 256*mib, args[0], a.command(append(args, "--keyring", keyring)...), func(cmd *exec.Cmd) { succeed(t, cmd) })
			log.requireValues(t, a.consumeCommand(log.partition, "--keyring", keyring))
		}
	}
}

// underMemoryLimit has execute run cmd, and checks its peak resident size.
func underMemoryLimit(t *testing.T, what string, cmd *exec.Cmd, execute func(*exec.Cmd)) {
	t.Helper()
	underLimit(t, memoryLimit, what, cmd, execute)
}

func underLimit(t *testing.T, limit int, what string, cmd *exec.Cmd, execute func(*exec.Cmd)) {
	t.Helper()
	report := filepath.Join(t.TempDir(), "peak")
	measured := exec.Command(filepath.Join(programs, "peakrss"), append([]string{report}, cmd.Args...)...)
	measured.Env = cmd.Env
	start := time.Now()
	execute(measured)

	figure, err := os.ReadFile(report)
	must(t, err)
	peak, err := strconv.Atoi(string(figure))
	must(t, err)
	t.Logf("%s: peak resident size %.1f MiB, %.1f s", what, float64(peak)/mib, time.Since(start).Seconds())
	if peak < mib || peak >= limit {
		t.Errorf("%s peaked at %d bytes; want at least 1 MiB and under %d MiB", what, peak, limit/mib)
	}
}

func checkColdReads(t *testing.T, a archive, log *syntheticLog) {
	// A run of batches longer than a block has one that lies in two blocks.
	offsets := []int64{0, log.records - 1}
	for i := range int64(18) {
		offsets = append(offsets, log.records/2+i*syntheticBatchSize)
	}
	proxy := testenv.StartProxy(t, a.endpoint)
	mostGets, mostBytes := 0, int64(0)
	for _, offset := range offsets {
		got := succeed(t, a.through(proxy).consumeCommand(log.partition, "--offset", fmt.Sprint(offset), "--count", "1"))
		if got != string(log.value(offset))+"\n" {
			t.Fatalf("offset %d gives the wrong value", offset)
		}
		requests := proxy.Take()
		gets, moved := 0, int64(0)
		for _, r := range requests {
			moved += max(r.ReplyBytes, 0)
			if path.Ext(r.Path) != ".json" {
				gets++
			}
		}
		if gets == 0 || gets > 2 || moved > mib {
			t.Errorf("offset %d took %d GETs of data and moved %d bytes: %+v", offset, gets, moved, requests)
		}
		mostGets, mostBytes = max(mostGets, gets), max(mostBytes, moved)
	}
	t.Logf("a cold read: at most %d GETs of index and data, and %d bytes in all", mostGets, mostBytes)
}

// checkSharedReads goes through the library, since a cache lives in one process.
func checkSharedReads(t *testing.T, store *testenv.MinIO, a archive, log *syntheticLog) {
	proxy := testenv.StartProxy(t, a.endpoint)
	// A manifest is refreshed by the clock, not by a read, so that is left out.
	opened, err := tier.Open(t.Context(), openBucket(t, store, a.through(proxy)), tier.Options{RefreshInterval: time.Hour})
	must(t, err)
	defer opened.Close()
	partition, err := opened.Partition(t.Context(), tier.PartitionID{Topic: log.partition.Topic})
	must(t, err)
	proxy.Take()

	read := func(ctx context.Context, offset int64) error {
		for r, err := range record.Records(ctx, partition, offset, record.ReadOptions{}) {
			if err == nil && (r.Offset != offset || !bytes.Equal(r.Value, log.value(offset))) {
				return fmt.Errorf("offset %d gives the wrong record", offset)
			}
			return err
		}
		return fmt.Errorf("offset %d gives no record", offset)
	}
	expect := func(what string, gets int) {
		t.Helper()
		requests := proxy.Take()
		t.Logf("%s: %d requests", what, len(requests))
		if len(requests) != gets {
			t.Errorf("%s: want %d requests; got %+v", what, gets, requests)
		}
	}

	must(t, read(t.Context(), log.records/3))
	expect("a cold read", 2)
	must(t, read(t.Context(), log.records/3))
	expect("a warm read", 0)

	// The delay keeps the GET in flight while the readers arrive. They ask for
	// a hundred different records of the first block.
	proxy.Delay(200 * time.Millisecond)
	readers, ctx := errgroup.WithContext(t.Context())
	for offset := range int64(100) {
		readers.Go(func() error { return read(ctx, offset) })
	}
	must(t, readers.Wait())
	expect("100 readers of one cold block", 1)
}

func openBucket(t *testing.T, store *testenv.MinIO, a archive) bucket.Bucket {
	t.Helper()
	config := bucket.S3Config{
		Bucket: a.bucket, Prefix: s3Prefix, Endpoint: a.endpoint, Region: "us-east-1",
		AccessKeyID: store.AccessKey, SecretAccessKey: store.SecretKey,
	}
	if a.client == "aws" {
		b, err := aws.New(t.Context(), config)
		must(t, err)
		return b
	}
	b, err := minio.New(t.Context(), config)
	must(t, err)
	return b
}
