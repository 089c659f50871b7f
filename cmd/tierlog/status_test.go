package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/tier"
)

func TestStatusMeasuresTheLagOfALogDirectory(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics orders")
	var report struct {
		Partitions []struct {
			Lag struct {
				Offsets, Bytes int64
				Seconds        float64
			}
		}
	}
	must(t, json.Unmarshal([]byte(s.run(exit.Done, "status --json --topic orders --log-dir "+s.broker).stdout), &report))
	if len(report.Partitions) != 3 {
		t.Fatalf("%+v", report)
	}
	for i, p := range report.Partitions {
		name := fmt.Sprint("orders-", i)
		waiting := testenv.ParseRecords(t, s.kafkaRead(name, testenv.ReadUncommitted, s.rolledEnd(name), 1<<60))
		logs := glob(t, s.broker, name, "*.log")
		if bytes := len(readFile(t, logs[len(logs)-1])); p.Lag.Offsets != int64(len(waiting)) || p.Lag.Bytes != int64(bytes) || p.Lag.Seconds <= 0 {
			t.Errorf("%s: lag %+v, want %d offsets and %d bytes", name, p.Lag, len(waiting), bytes)
		}
	}
	s.run(exit.Done, "status --log-dir "+s.broker).prints("LAG BYTES", "never archived")
}

func TestStatusShowsAGapBeforeAndAfterItIsRecorded(t *testing.T) {
	s := newSite(t)
	logs := glob(t, s.broker, "orders-0", "*.log")
	gap := "gap " + human.Offsets(s.segmentBase("orders-0", 1), s.segmentBase("orders-0", 2))
	for _, log := range logs[2:] {
		must(t, os.Rename(log, log+".later"))
	}
	s.offload(exit.Done, "--topics orders")
	for _, log := range logs[2:] {
		must(t, os.Rename(log+".later", log))
	}
	must(t, os.Remove(logs[0]))
	must(t, os.Remove(logs[1]))
	s.run(exit.Done, "status")
	s.run(exit.Partial, "status --log-dir "+s.broker).prints(gap + " (not yet recorded)").says("orders-0")
	s.offload(exit.Partial, "--topics orders")
	s.run(exit.Partial, "status").prints(gap + "\n").says("orders-0")
}

func TestOffsetsInAGapAreNotShownAsArchived(t *testing.T) {
	s := newSite(t)
	logs := glob(t, s.broker, "orders-0", "*.log")
	active := s.segmentBase("orders-0", len(logs)-1)
	for _, log := range logs[1:] {
		must(t, os.Rename(log, log+".later"))
	}
	s.offload(exit.Done, "--topics orders")
	last := logs[len(logs)-1]
	must(t, os.Rename(last+".later", last))
	must(t, os.Remove(logs[0]))
	s.offload(exit.Partial, "--topics orders")
	row := regexp.MustCompile(`(?m)^orders +0 +- .* gap ` + human.Offsets(0, active) + "$")
	for _, r := range []result{s.run(exit.Partial, "status"), s.run(exit.Done, "ls")} {
		if !row.MatchString(r.stdout) {
			t.Errorf("want no archived offsets in orders-0:\n%s", r.stdout)
		}
	}
}

func TestArchivedOffsetsLeaveOutEachGap(t *testing.T) {
	for want, gaps := range map[string][]int64{
		"10-99":                 {},
		"20-99":                 {10, 20},
		"10-89":                 {90, 100},
		"10-49,80-99":           {50, 80},
		"10-19,30-39,...,90-99": {20, 30, 40, 50, 60, 70, 80, 90},
	} {
		info := &tier.PartitionInfo{Start: 10, End: 100}
		for gap := range slices.Chunk(gaps, 2) {
			info.Gaps = append(info.Gaps, tier.Gap{From: gap[0], To: gap[1]})
		}
		if got := formatArchived(info); got != want {
			t.Errorf("gaps %v give %s, want %s", gaps, got, want)
		}
	}
}

func TestStatusAndLsNameAPartitionThatWasNeverArchived(t *testing.T) {
	for _, c := range []struct {
		partition string
		// A higher partition shows that it exists, without a broker.
		inferred bool
	}{{"orders-1", true}, {"orders-2", false}} {
		t.Run(c.partition, func(t *testing.T) {
			s := newSite(t)
			dir, away := filepath.Join(s.broker, c.partition), filepath.Join(t.TempDir(), "away")
			must(t, os.Rename(dir, away))
			s.offload(exit.Done, "--topics orders|codec-lz4")
			if c.inferred {
				s.run(exit.Partial, "status").prints("never archived").says(c.partition, "gap")
				s.run(exit.Partial, "status --json").prints(`"missing": true`)
				s.run(exit.Partial, "ls").says(c.partition, "gap")
			}
			s.run(exit.Done, "status --topics codec-lz4")
			s.run(exit.Done, "ls --topic codec-lz4")
			must(t, os.Rename(away, dir))
			s.run(exit.Partial, "status --log-dir "+s.broker).says(c.partition, "gap")
		})
	}
}

func TestStatusNamesAPatternThatMissesItsTopics(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics orders|codec-lz4")
	s.run(exit.Done, "status --exclude codec*").says("--exclude", "matches no topic", "codec.*")
}

func TestStatusWarnsOfCompactionAndRefusesWhatItCannotAnswer(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics compacted")
	s.run(exit.Done, "status").says("compacted-0", "tombstone may be missing")
	s.run(exit.Failed, "status --topic typo").says("typo", "not in the archive")
	s.run(exit.Usage, "status --check-retention 1d").says("--bootstrap-server")
	s.run(exit.Usage, "status --check-retention 0s").says("more than zero")
	s.run(exit.Usage, "status --command-config client.properties").says("--bootstrap-server")
}
