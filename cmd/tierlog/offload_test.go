package main

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/tier"
)

func TestOffloadSaysWhatItDid(t *testing.T) {
	s := newSite(t)
	const topics = "--topics orders|empty|active-only "
	s.offload(exit.Done, topics+"--dry-run").prints("Would archive 2,126 records")
	if _, err := os.Stat(s.archive); err == nil {
		t.Error("a dry run made the archive")
	}
	r := s.offload(exit.Done, topics).prints("Archived 2,126 records", "9 extents", "3 partitions", "Nothing has rolled yet in active-only-0, empty-0", "segment.bytes")
	if r.stderr != "" {
		t.Errorf("off a terminal, stderr has %q", r.stderr)
	}
	s.offload(exit.Done, topics).prints("3 partitions", "already archived")
}

func TestADryRunThatASharedFileAsksForIsNoSuccess(t *testing.T) {
	s := newSite(t)
	args := "--topics orders --config " + s.configFile("dry-run: true\n")
	s.offload(exit.Partial, args).says("nothing was archived", ":1: dry-run")
	s.run(exit.Partial, "TIERLOG_DRY_RUN=true offload --topics orders --log-dir "+s.broker).says("nothing was archived, because of TIERLOG_DRY_RUN")
	s.offload(exit.Done, args+" --dry-run").prints("Would archive")
	s.offload(exit.Done, args+" --dry-run=false").prints("Archived")
	s.run(exit.Done, "upgrade")
	for command, notDone := range map[string]string{"erase --topic orders --key k": "erased", "repack": "repacked", "upgrade": "upgraded"} {
		if said := s.run(exit.Partial, "TIERLOG_DRY_RUN=true "+command).stderr; !strings.Contains(said, "nothing was "+notDone) {
			t.Errorf("%s says %s", command, said)
		}
	}
}

func TestOffloadNamesTheTopicsThatASharedFileExcludes(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics orders|empty --config "+s.configFile("exclude: orders\n")).says("not archived, because of", ":1: exclude: orders", "prune rule")
}

func TestOffloadSaysWhyItWaits(t *testing.T) {
	s := newSite(t)
	writeFile(t, filepath.Join(s.broker, "replication-offset-checkpoint"), "0\n1\ntrimmed 0 0\n")
	s.offload(exit.Done, "--topics trimmed").prints("Waiting in trimmed-0", "high watermark")
}

func TestRecordsLeftForLackOfAWatermarkAreNoSuccess(t *testing.T) {
	s := newSite(t)
	checkpoint := filepath.Join(s.broker, "replication-offset-checkpoint")
	writeFile(t, checkpoint, "0\n0\n")
	s.offload(exit.Partial, "--topics orders").says("orders-0", "has not checkpointed their high watermark")
	writeFile(t, checkpoint, "0\n1\nactive-only 0 0\n")
	s.offload(exit.Partial, "--topics active-only --max-lag 0s").says("active-only-0 (offsets 0-", "past the last high watermark")
}

func TestALiveTopicWhoseHistoryWasRemovedIsNoSuccess(t *testing.T) {
	s := newSite(t)
	var report tier.OffloadReport
	must(t, json.Unmarshal([]byte(s.offload(exit.Done, "--topics orders --json").stdout), &report))
	s.run(exit.Done, "prune --topic orders --remove-history --force --topic-id="+report.Partitions[0].TopicID)
	s.offload(exit.Partial, "--topics orders").says("orders-0", "--remove-history")
	if log := s.sidecarUntil(`tierlog_partition_failed{partition="0",topic="orders"} 1`, "--topics", "orders"); strings.Count(log, "--remove-history") != 3 {
		t.Errorf("the log is:\n%s", log)
	}
}

func TestOffloadFiltersTopics(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Partial, "--topics order").says("leave no topic", "whole name")
	s.offload(exit.Partial, "--topics orders,empty").says("leave no topic", "orders|empty")
	s.offload(exit.Done, "--topics empty|elsewhere").says("'elsewhere' in 'empty|elsewhere' matches no topic")
	if r := s.offload(exit.Partial, "--topics empty|ordres"); !strings.Contains(r.stderr, "--topics looks mistyped: orders;") {
		t.Errorf("stderr is %q", r.stderr)
	}
	s.offload(exit.Done, "--topics empty|ordres --exclude orders")
	s.offload(exit.Done, "--topics empty|__transaction_state").says("without --include-internal")
	s.offload(exit.Done, "--topics elsewhere").says("leave no topic")
	s.offload(exit.Done, "--topics __.*").says("--include-internal")
	s.offload(exit.Done, "--topics __.* --include-internal --json").prints(`"__transaction_state"`)
	s.offload(exit.Done, "--topics codec-.* --exclude .*(gzip|lz4|zstd)").prints("1,173 records", "1 partition ")
}

func TestOffloadFindsLogDirsHoweverTheyAreGiven(t *testing.T) {
	s := newSite(t)
	second := filepath.Join(t.TempDir(), "second")
	must(t, os.CopyFS(second, os.DirFS(s.broker)))
	must(t, os.RemoveAll(filepath.Join(s.broker, "orders-1")))
	must(t, os.RemoveAll(filepath.Join(second, "orders-0")))
	must(t, os.RemoveAll(filepath.Join(second, "orders-2")))
	withComma := filepath.Join(t.TempDir(), "a,b")
	must(t, os.Symlink(second, withComma))
	properties := filepath.Join(t.TempDir(), "server.properties")
	writeFile(t, properties, "node.id=1\r\nlog.dirs="+s.broker+", "+second+"\r\n")
	for _, args := range [][]string{
		{"--log-dir", s.broker + "," + second}, {"--log-dir", s.broker, "--log-dir", withComma}, {"--broker-config", properties},
	} {
		tierlog(t, exit.Done, append([]string{"offload", "--dry-run", "--topics", "orders", "--archive", s.archive}, args...)...).prints("3 partitions")
	}
}

func TestAnUnreadableLogDirDoesNotStopTheOthers(t *testing.T) {
	s := newSite(t)
	// A loop of links cannot be read even by root.
	broken := filepath.Join(t.TempDir(), "broken")
	must(t, os.Symlink(broken, broken))
	s.offload(exit.Partial, "--topics orders --log-dir "+broken).prints("3 partitions").says(broken)
	s.offload(exit.Partial, "--topics codec-lz4 --log-dir "+broken+".missing").prints("Archived").says(broken+".missing", "log.dirs")
}

func TestAVolumeThatIsNotMountedIsNoSuccess(t *testing.T) {
	s, mountPoint := newSite(t), t.TempDir()
	s.offload(exit.Partial, "--topics orders --log-dir "+mountPoint).prints("3 partitions").says(mountPoint, "is empty")
	s.run(exit.Failed, "offload --log-dir "+mountPoint).says("mounted")

	must(t, os.Symlink(filepath.Join(mountPoint, "orders-3"), filepath.Join(s.broker, "orders-3")))
	s.offload(exit.Partial, "--topics orders").says("orders-3", "is a link to")
}

func TestDamageFailsItsPartitionAlone(t *testing.T) {
	s := newSite(t)
	damaged := filepath.Join(s.broker, "orders-1", firstSegment)
	flipByte(t, damaged, 100)
	var report struct {
		Extents    int
		Partitions []struct {
			tier.PartitionID
			Error string
		}
	}
	must(t, json.Unmarshal([]byte(s.offload(exit.Partial, "--topics orders --json").says("orders-1: ", damaged).stdout), &report))
	if report.Extents != 6 || len(report.Partitions) != 3 {
		t.Fatalf("report is %+v", report)
	}
	for _, p := range report.Partitions {
		if strings.Contains(p.Error, damaged) != (p.Partition == 1) {
			t.Errorf("%s has error %q", p.PartitionID, p.Error)
		}
	}

	flipByte(t, filepath.Join(s.broker, "codec-lz4-0", firstSegment), 100)
	s.offload(exit.Partial, "--topics codec-lz4").prints("1 partition failed: codec-lz4-0")
}

func TestAStoreThatRefusesEveryPartitionIsOneFailure(t *testing.T) {
	s := newSite(t)
	must(t, os.Mkdir(s.archive, 0o755))
	must(t, os.Symlink("topics", filepath.Join(s.archive, "topics")))
	s.offload(exit.Failed, "--topics orders").says("nothing was archived", s.archive)
}

func TestAnotherClusterNeedsAdopt(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics empty")
	writeFile(t, filepath.Join(s.broker, "meta.properties"), "version=1\nnode.id=1\ncluster.id=BBBBBBBBBBBBBBBBBBBBBA\n")
	s.offload(exit.Failed, "--topics empty").says("--adopt")
	s.offload(exit.Done, "--topics empty --adopt")
}

func TestAnArchiveInsideALogDirIsRefused(t *testing.T) {
	s := newSite(t)
	link := filepath.Join(t.TempDir(), "link")
	must(t, os.Symlink(filepath.Join(s.broker, "orders-0"), link))
	for _, s.archive = range []string{s.broker, s.broker + "/new/deeper", link + "/new", "file://" + s.broker + "/new"} {
		s.offload(exit.Usage, "").says("inside the log directory")
	}
	s.archive = s.broker + "-archive"
	s.offload(exit.Done, "--topics empty")
}

func TestAnInterruptedOffloadFails(t *testing.T) {
	s := newSite(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	var stderr strings.Builder
	got := run(ctx, []string{"offload", "--log-dir", s.broker, "--archive", s.archive}, nil, nil, io.Discard, &stderr)
	if got != int(exit.Failed) || stderr.String() != "tierlog: interrupted\n" {
		t.Errorf("status %d, stderr %q", got, stderr.String())
	}
}

func TestOffloadSaysWhenNothingIsNewInADirectoryThatNoBrokerUses(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics orders")
	s.offload(exit.Done, "--topics orders").prints("Nothing new", "No running broker is using the log directory")
}
