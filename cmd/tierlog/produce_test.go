package main

import (
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/internal/exit"
)

func runProduce(t *testing.T, dir string, in io.Reader, want exit.Status, args string) result {
	t.Helper()
	return tierlogReading(t, in, want, append(strings.Fields("produce -t t "+args), "--log-dir", dir)...)
}

func wantValues(t *testing.T, dir, want string, args ...string) {
	t.Helper()
	if got := tierlog(t, exit.Done, append([]string{"consume", "-t", "t", "--log-dir", dir}, args...)...); got.stdout != want || got.stderr != "" {
		t.Errorf("got %.200q and %q, want %.200q", got.stdout, got.stderr, want)
	}
}

func TestProduceReadsBackWhatKafkasConsumerPrinted(t *testing.T) {
	s := newSite(t)
	lines := readFile(t, glob(t, s.expected, "odd*.read_committed.jsonl")[0]) + `{"timestamp":0,"headers":[]}` + "\n" + `{"timestamp":-1,"key":"","headers":[]}` + "\n"
	want := testenv.ParseRecords(t, lines)
	for i := range want {
		want[i].Topic, want[i].Partition, want[i].Offset = "t", 3, int64(i)
	}
	saved := "\ufeff" + strings.ReplaceAll(lines, "\n", "\r\n \r\n")
	for _, codec := range []string{"none", "gzip", "snappy", "lz4", "zstd"} {
		dir := t.TempDir()
		runProduce(t, dir, strings.NewReader(saved), exit.Done, "-p 3 --format json --segment-bytes 16KiB --sync never --compression "+codec).says(fmt.Sprint("t-3 at offsets 0 to ", len(want)-1))
		got := tierlog(t, exit.Done, "consume", "-t", "t", "--format", "json", "--log-dir", dir)
		testenv.SameRecords(t, codec, testenv.ParseRecords(t, got.stdout), want)
	}
}

func TestAnEmptyLineIsAnEmptyValue(t *testing.T) {
	dir := t.TempDir()
	runProduce(t, dir, strings.NewReader("\ufeffa\r\n\n b"), exit.Done, "").says("lines 1 to 3", "offsets 0 to 2")
	wantValues(t, dir, "a\n\n b\n")
	tierlog(t, exit.Done, "consume", "-t", "t", "--format", "json", "--log-dir", dir).prints(`"key":null,"value":""`)
}

func TestABadLineEndsAPipeAndRefusesAWholeFile(t *testing.T) {
	const good = `{"value":"aGk="}` + "\n"
	for bad, words := range map[string]string{
		`{"valeu":"aGk="}`:   "unknown field",
		`{"value":"hi!"}`:    "base64",
		`{"value":"aGk="`:    "EOF",
		`{} {}`:              "one object",
		`null`:               "not a JSON object",
		`{"timestamp":-2}`:   "-1 for none",
		`{"timestamp":"1"}`:  "imestamp",
		`{"headers":[null]}`: "no key",
		`{"value":"` + strings.Repeat("A", 2000) + `"}`: "--max-batch-bytes",
		`{"value":"` + strings.Repeat("A", 9000) + `"}`: "--max-batch-bytes",
	} {
		dir, path, input := t.TempDir(), filepath.Join(t.TempDir(), "input"), good+good+bad+"\n"+good
		const args = "--format json --max-batch-bytes 1KiB"
		runProduce(t, dir, strings.NewReader(input), exit.Failed, args).says("line 3: ", words, "stored lines 1 to 2 ")
		writeFile(t, path, input)
		f, err := os.Open(path)
		must(t, err)
		runProduce(t, dir, f, exit.Failed, args).says("line 3: ", words, "nothing was stored")
		must(t, f.Close())
		wantValues(t, dir, "hi\nhi\n")
	}
}

func TestALineCutOffByAFailedReadIsNotStored(t *testing.T) {
	dir := t.TempDir()
	runProduce(t, dir, io.MultiReader(strings.NewReader("whole\nhal"), iotest.ErrReader(syscall.EIO)), exit.Failed, "").says("line 2", "stored line 1 ")
	wantValues(t, dir, "whole\n")
}

func TestALineIsStoredWhileInputIsIdle(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	in, feed := io.Pipe()
	defer feed.Close()
	ctx, interrupt := context.WithCancel(t.Context())
	var stderr strings.Builder
	status := make(chan int)
	go func() {
		status <- run(ctx, []string{"produce", "-t", "t", "--log-dir", dir}, nil, in, io.Discard, &stderr)
	}()
	for _, text := range []string{"one\ntw", "o"} { // the second write returns once the first is dealt with
		_, err := io.WriteString(feed, text)
		must(t, err)
	}
	tierlog(t, exit.Done, "consume", "-t", "t", "--log-dir", dir, "--follow", "-c", "1").prints("one\n")
	runProduce(t, dir, strings.NewReader("x\n"), exit.Failed, "").says(dir)
	interrupt()
	if got := <-status; got != int(exit.Failed) {
		t.Errorf("status %d", got)
	}
	result{t: t, stderr: stderr.String()}.says("interrupted; stored line 1 ")
	wantValues(t, dir, "one\n")
}

func TestProduceOnAnEmptyDiskContinuesAfterTheArchive(t *testing.T) {
	first, second, archive := t.TempDir(), t.TempDir(), filepath.Join(t.TempDir(), "archive")
	runProduce(t, first, strings.NewReader("a\nb\n"), exit.Done, "--archive "+archive).says("offsets 0 to 1", "is archived")
	runProduce(t, second, strings.NewReader("c\n"), exit.Done, "--archive "+archive).says("offset 2")
	wantValues(t, second, "c\n")
	wantValues(t, second, "a\nb\nc\n", "--archive", archive)
}

func TestConsumeJoinsTheArchiveToALogDirectory(t *testing.T) {
	s := newSite(t)
	check := func(topic string, partitions int) {
		t.Helper()
		for _, isolation := range []string{"read_committed", "read_uncommitted"} {
			var want string
			for n := range partitions {
				want += s.kafkaRead(fmt.Sprint(topic, "-", n), isolation, 0, math.MaxInt64)
			}
			got := s.run(exit.Done, "consume --format json -t "+topic+" --isolation "+isolation+" --log-dir "+s.broker)
			testenv.SameRecords(t, topic+" "+isolation, testenv.ParseRecords(t, got.stdout), testenv.ParseRecords(t, want))
		}
	}
	check("orders", 3) // there is no archive yet
	s.offload(exit.Done, "--topics orders|transactions")
	for _, partition := range []string{"orders-0", "transactions-0"} {
		logs := glob(t, s.broker, partition, "*.log")
		for _, log := range logs[:len(logs)-1] {
			must(t, os.Remove(log))
		}
	}
	check("orders", 3)
	check("transactions", 1)
	check("codec-zstd", 1)

	must(t, os.RemoveAll(filepath.Join(s.broker, "orders-1")))
	s.run(exit.Done, "consume --format json -t orders --log-dir "+s.broker).prints(s.kafkaRead("orders-1", "read_committed", 0, s.rolledEnd("orders-1")))
	s.run(exit.Failed, "consume -t order --log-dir "+s.broker).says("not in the archive", "not in the log directories")
	tierlog(t, exit.Failed, "consume", "-t", "orders", "-p", "1", "--log-dir", s.broker).says("partitions [0 2]")

	writeFile(t, filepath.Join(s.broker, "replication-offset-checkpoint"), "0\n0\n")
	tierlog(t, exit.Done, "consume", "-t", "active-only", "--log-dir", s.broker).says("past the last high watermark")
}

func TestProduceCompressesAndEncryptsWhatItArchives(t *testing.T) {
	t.Parallel()
	s, k, dir := site{t: t, archive: t.TempDir()}, newKeyring(t), t.TempDir()
	lines := strings.Repeat("a private value\n", 1000)
	for range 2 {
		runProduce(t, dir, strings.NewReader(lines), exit.Done, "--archive-compression zstd --archive "+s.archive+k.flag())
	}
	s.run(exit.Done, "consume -t t"+k.flag()).printsExactly(lines + lines)
	s.run(exit.Failed, "consume -t t").says("missing key " + k.id)
	if size := totalSize(t, s.logs()); size > len(lines) {
		t.Errorf("%d bytes of values take %d", 2*len(lines), size)
	}
	for key, content := range s.objects() {
		if strings.Contains(content, "private") || strings.Contains(content, k.secret) {
			t.Errorf("%s has a value or the secret", key)
		}
	}
}

func TestProduceRefusesToPackWithoutAnArchive(t *testing.T) {
	t.Parallel()
	k, dir := newKeyring(t), t.TempDir()
	runProduce(t, dir, strings.NewReader("a\n"), exit.Usage, k.flag()).says("--keyring needs --archive")
	runProduce(t, dir, strings.NewReader("b\n"), exit.Usage, "--archive-compression zstd").says("--archive-compression needs --archive")
	tierlogReading(t, strings.NewReader("c\n"), exit.Done, "TIERLOG_KEYRING="+k.path, "produce", "-t", "t", "--log-dir", dir)
	wantValues(t, dir, "c\n")
}
