package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/recordjson"
)

func (r result) printsExactly(want string) result {
	r.t.Helper()
	if r.stdout != want {
		r.t.Errorf("stdout has %d bytes:\n%.400s\nwant %d:\n%.400s", len(r.stdout), r.stdout, len(want), want)
	}
	return r
}

func TestConsumePrintsKafkasBytes(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics odd.*|transactions")
	odd := s.kafkaRead("odd.shapes_v2-1-0", "read_committed", 0, 627)
	s.run(exit.Done, "consume -t odd.shapes_v2-1 --format JSON").printsExactly(odd)
	var values strings.Builder
	for _, r := range testenv.ParseRecords(t, odd) {
		values.WriteString(string(r.Value) + "\n")
	}
	s.run(exit.Done, "consume -t odd.shapes_v2-1").printsExactly(values.String())
	s.run(exit.Done, "consume -t transactions --format json").printsExactly(s.kafkaRead("transactions-0", "read_committed", 0, 1139))
	s.run(exit.Done, "consume -t transactions --format json --isolation read_uncommitted").printsExactly(s.kafkaRead("transactions-0", "read_uncommitted", 0, 1243))
}

func TestConsumeStartsAndStopsWhereItIsTold(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics orders")
	read := func(partition, from, to int64) string {
		return s.kafkaRead(fmt.Sprint("orders-", partition), "read_committed", from, to)
	}
	for args, want := range map[string]string{
		"-p 1 -o 300 -c 2":               read(1, 300, 302),
		"-p 0 -o beginning -c 1":         read(0, 0, 1),
		"-p 0 -o -2":                     read(0, 707, 709),
		"-p 0 -o -9999 -c 1":             read(0, 0, 1),
		"-o end":                         "",
		"-p 0 -o 709":                    "",
		"-o -2 -c 5":                     read(0, 707, 709) + read(1, 707, 709) + read(2, 706, 707),
		"-p 0 --time 1700000180001 -c 1": read(0, 61, 62),
		"-p 0 --time 0 -c 1":             read(0, 0, 1),
		"--time 2100-01-01":              "",
	} {
		s.run(exit.Done, "consume -t orders --format json "+args).printsExactly(want)
	}
	s.run(exit.Failed, "consume -t orders -o 709").printsExactly("").says("orders-2", "start, 0,", "end, 708")
	s.run(exit.Failed, "consume -t orders -p 3").says("[0 1 2]")
	s.run(exit.Failed, "consume -t orders -p 0 --superseded 1").says("no superseded history 1")
	s.run(exit.Done, "consume -t orders -p 0 -o -1 -c 1 --stats").says("requests=5 ", "cache_hits=")
}

func TestAGapIsSaidAndReadingGoesOn(t *testing.T) {
	s := newSite(t)
	from, to := s.segmentBase("orders-0", 1), s.segmentBase("orders-0", 2)
	must(t, os.Remove(glob(t, s.broker, "orders-0", "*.log")[1]))
	lost := fmt.Sprintf("%d-%d", from, to-1)
	s.offload(exit.Partial, "--topics orders").says("orders-0 (offsets", "new gap", lost)
	s.offload(exit.Done, "--topics orders")
	s.run(exit.Done, "ls").prints("gap " + lost)
	s.run(exit.Partial, "consume -t orders -p 0 --format json").says(lost).
		printsExactly(s.kafkaRead("orders-0", "read_committed", 0, from) + s.kafkaRead("orders-0", "read_committed", to, 709))
}

func TestASupersededHistoryIsReadFromItsFork(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics orders")
	// A new leader had only the first segment, and wrote one record of its own.
	dir := filepath.Join(s.broker, "orders-0")
	fork := s.segmentBase("orders-0", 1)
	for _, path := range glob(t, dir, "0*") {
		if filepath.Base(path) != firstSegment {
			must(t, os.Remove(path))
		}
	}
	batch, err := record.AppendBatch(nil, []record.Record{{Value: []byte("new")}}, record.BatchOptions{BaseOffset: fork, LeaderEpoch: 9})
	must(t, err)
	writeFile(t, fmt.Sprintf("%s/%020d.log", dir, fork), string(batch))
	writeFile(t, fmt.Sprintf("%s/%020d.log", dir, fork+1), "")
	writeFile(t, dir+"/leader-epoch-checkpoint", fmt.Sprintf("0\n2\n0 0\n9 %d\n", fork))
	writeFile(t, s.broker+"/replication-offset-checkpoint", fmt.Sprintf("0\n1\norders 0 %d\n", fork+1))

	s.offload(exit.Done, "--topics orders").says("orders-0", "superseded")
	s.run(exit.Done, "ls").prints(fmt.Sprintf("superseded %d-708 (consume --superseded 1)", fork))
	s.run(exit.Done, "consume -t orders -p 0 -o -1").printsExactly("new\n").says(fmt.Sprintf("earlier records at offsets %d-708", fork), "--superseded 1")
	s.run(exit.Done, fmt.Sprintf("prune -t orders -p 0 --before-offset %d --dry-run --json", fork+1)).prints(`"supersededOffsets": 1`)
	s.run(exit.Done, "consume -t orders -p 0 --superseded 1 --format json").printsExactly(s.kafkaRead("orders-0", "read_committed", fork, 709))
	s.run(exit.Usage, "consume -t orders --superseded 1").says("--partition")
}

func TestRecordsBeforeDamageArePrinted(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics orders")
	second := glob(t, s.archive, "topics/orders/*/0/*.log")[1]
	flipByte(t, second, 100)
	base := s.segmentBase("orders-0", 1)
	s.run(exit.Corrupt, "consume -t orders --format json").says(filepath.Base(second)).printsExactly(s.kafkaRead("orders-0", "read_committed", 0, base))
}

func TestFollowPrintsEveryPartitionAsItGrows(t *testing.T) {
	s := newSite(t)
	held := s.segmentBase("orders-1", 2)
	checkpoint := filepath.Join(s.broker, "replication-offset-checkpoint")
	whole := readFile(t, checkpoint)
	writeFile(t, checkpoint, fmt.Sprintf("0\n3\norders 0 709\norders 1 %d\norders 2 708\n", held))
	s.offload(exit.Done, "--topics orders")

	ctx, interrupt := context.WithTimeout(t.Context(), time.Minute)
	defer interrupt()
	out, in := io.Pipe()
	status := make(chan int, 1)
	go func() {
		defer in.Close()
		status <- run(ctx, []string{"consume", "--archive", s.archive, "-t", "orders", "-o", "-1", "--follow", "--format", "json"}, nil, nil, in, io.Discard)
	}()
	lines, got := bufio.NewScanner(out), map[int32]string{}
	await := func(n int64) {
		for range n {
			if !lines.Scan() {
				t.Fatal("the output ended early")
			}
			got[testenv.ParseRecords(t, lines.Text())[0].Partition] += lines.Text() + "\n"
		}
	}
	await(3)
	writeFile(t, checkpoint, whole)
	s.offload(exit.Done, "--topics orders")
	await(709 - held)
	if ctx.Err() != nil {
		t.Error("the output came only at the end")
	}
	interrupt()
	if lines.Scan() || <-status != 0 {
		t.Error("an interrupted follower printed more, or failed")
	}
	if got[1] != s.kafkaRead("orders-1", "read_committed", held-1, 709) || got[2] != s.kafkaRead("orders-2", "read_committed", 707, 708) {
		t.Errorf("followed %.300v", got)
	}
	if r := s.run(exit.Done, "consume -t orders --follow -c 1000 --format json"); strings.Count(r.stdout, "\n") != 1000 {
		t.Error("--count is not a total")
	}
}

func TestFollowReadsAPartitionThatIsAddedFromItsBeginning(t *testing.T) {
	for _, source := range []string{"--archive", "--log-dir"} {
		t.Run(source, func(t *testing.T) {
			s := newSite(t)
			partition, away := filepath.Join(s.broker, "orders-2"), s.broker+".away"
			must(t, os.Rename(partition, away))
			s.offload(exit.Done, "--topics orders")
			place := map[string]string{"--archive": s.archive, "--log-dir": s.broker}[source]

			ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
			defer cancel()
			out, in := io.Pipe()
			var stderr strings.Builder
			go func() {
				defer in.Close()
				run(ctx, []string{"consume", source, place, "-t", "orders", "-o", "-1", "-c", "102", "--follow", "--format", "json"}, nil, nil, in, &stderr)
			}()
			var added strings.Builder
			for lines, n := bufio.NewScanner(out), 1; lines.Scan(); n++ {
				if n == 2 {
					must(t, os.Rename(away, partition))
					s.offload(exit.Done, "--topics orders")
				} else if n > 2 {
					added.WriteString(lines.Text() + "\n")
				}
			}
			if added.String() != s.kafkaRead("orders-2", "read_committed", 0, 100) || stderr.Len() > 0 {
				t.Errorf("followed %.300q, and said %q", added.String(), stderr.String())
			}
		})
	}
}

func TestAnyHeaderKeyIsValidJSON(t *testing.T) {
	key := []rune("é头\u2028😀")
	for r := range rune(128) {
		key = append(key, r)
	}
	var got testenv.Record
	must(t, json.Unmarshal(recordjson.Append(nil, "t", 0, record.Record{Headers: []record.Header{{Key: string(key) + "\xff"}}}), &got))
	if got.Headers[0].Key != string(key)+"\ufffd" {
		t.Errorf("the key came back as %q", got.Headers[0].Key)
	}
}
