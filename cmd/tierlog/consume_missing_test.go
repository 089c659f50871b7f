package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket/filesystem"
)

// offloadWithout archives orders, but for a partition that it moves out of the log
// directory. It returns a function that moves it back.
func (s site) offloadWithout(partition string) (moveBack func()) {
	path, away := filepath.Join(s.broker, partition), s.broker+".away"
	must(s.t, os.Rename(path, away))
	s.offload(exit.Done, "--topics orders")
	return func() { must(s.t, os.Rename(away, path)) }
}

func (s site) wholePartitions(names ...string) (records string) {
	for _, name := range names {
		records += s.kafkaRead(name, "read_committed", 0, s.rolledEnd(name))
	}
	return records
}

func TestConsumeNamesAPartitionThatWasNeverArchived(t *testing.T) {
	s := newSite(t)
	moveBack := s.offloadWithout("orders-1")
	s.run(exit.Partial, "consume -t orders --format json").says("orders-1: gap").printsExactly(s.wholePartitions("orders-0", "orders-2"))
	s.run(exit.Partial, "consume -t orders -p 1").says("orders-1: gap").printsExactly("")
	s.run(exit.Done, "consume -t orders -p 2 --format json").printsExactly(s.wholePartitions("orders-2"))
	s.run(exit.Failed, "consume -t orders -p 3").says("not in the archive")
	s.run(exit.Partial, "consume -t orders --log-dir "+s.broker).says("orders-1: gap")
	tierlog(t, exit.Done, "consume", "-t", "orders", "--log-dir", s.broker).says("only partitions [0 2]")
	moveBack()
	s.run(exit.Done, "consume -t orders --log-dir "+s.broker)
}

func TestConsumeLearnsOfTheLastPartitionFromASnapshot(t *testing.T) {
	s := newSite(t)
	s.offloadWithout("orders-2")
	store, err := filesystem.New(s.archive)
	must(t, err)
	archive, err := tier.Open(t.Context(), store, tier.Options{})
	must(t, err)
	defer archive.Close()
	topic, err := archive.Topic(t.Context(), "orders")
	must(t, err)
	must(t, archive.SaveSnapshot(t.Context(), tier.Snapshot{Time: time.Now(), Topic: "orders", TopicID: topic.Current, Partitions: 3}))
	want := s.wholePartitions("orders-0", "orders-1")
	s.run(exit.Partial, "consume -t orders --format json").says("orders-2: gap").printsExactly(want)

	flipByte(t, glob(t, s.archive, "topics/orders/*/snapshots/*/*.json")[0], 20)
	s.run(exit.Partial, "consume -t orders --format json").says("cannot check", "damaged").printsExactly(want)
}

func TestPartitionsThatAProgramLeftOutAreNoGap(t *testing.T) {
	t.Parallel()
	dir, archive := t.TempDir(), t.TempDir()
	for _, partition := range []string{"3", "2000000000"} {
		tierlogReading(t, strings.NewReader(partition+"\n"), exit.Done, "produce", "-t", "t", "-p", partition, "--log-dir", dir, "--archive", archive)
	}
	tierlog(t, exit.Done, "consume", "-t", "t", "--archive", archive).printsExactly("3\n2000000000\n")
	tierlog(t, exit.Done, "consume", "-t", "t", "--archive", archive, "--log-dir", dir).printsExactly("3\n2000000000\n")
}

func TestAFollowerWaitsForAMissingPartition(t *testing.T) {
	s := newSite(t)
	moveBack := s.offloadWithout("orders-1")
	s.run(exit.Partial, "consume -t orders --follow -c 1").says("orders-1: gap")

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	messages, stderr := io.Pipe()
	var stdout strings.Builder
	status := make(chan int, 1)
	go func() {
		defer stderr.Close()
		status <- run(ctx, strings.Fields("consume -t orders -p 1 --follow -c 5 --format json --archive "+s.archive), nil, nil, &stdout, stderr)
	}()
	for lines := bufio.NewScanner(messages); lines.Scan(); {
		if strings.Contains(lines.Text(), "orders-1: gap") {
			moveBack()
			s.offload(exit.Done, "--topics orders")
		}
	}
	if got := <-status; got != 0 || stdout.String() != s.kafkaRead("orders-1", "read_committed", 0, 5) {
		t.Errorf("exit status %d, after %.300q", got, stdout.String())
	}
}

func TestConsumeSaysThatAMistypedArchiveLacksTheTopic(t *testing.T) {
	s := newSite(t)
	consume := "consume -t orders -p 0 --log-dir " + s.broker
	s.run(exit.Done, consume).says("the archive has nothing of orders-0 (from offset 0)")

	second := s.segmentBase("orders-0", 1)
	must(t, os.Remove(filepath.Join(s.broker, "orders-0", firstSegment)))
	s.run(exit.Partial, consume).says(fmt.Sprintf("orders-0 (from offset %d)", second), "check --archive")
	s.run(exit.Done, consume+" -o -1")
}

func TestConsumeNamesASharedSettingThatLimitsIt(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics orders")
	for _, variable := range []string{"TIERLOG_COUNT=5", "TIERLOG_OFFSET=7", "TIERLOG_TIME=2020-01-01"} {
		name, _, _ := strings.Cut(variable, "=")
		s.run(exit.Done, variable+" consume -t orders").says(name + " limits which records are read")
	}
}
