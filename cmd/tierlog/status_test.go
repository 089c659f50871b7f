package main

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"

	"github.com/tierlog/tierlog/internal/testenv"
)

func TestStatusMeasuresTheLagOfALogDirectory(t *testing.T) {
	s := newSite(t)
	s.offload(exitDone, "--topics orders")
	var report struct {
		Partitions []struct {
			Lag struct {
				Offsets, Bytes int64
				Seconds        float64
			}
		}
	}
	must(t, json.Unmarshal([]byte(s.run(exitDone, "status --json --topic orders --log-dir "+s.broker).stdout), &report))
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
	s.run(exitDone, "status --log-dir "+s.broker).prints("LAG BYTES", "never archived")
}

func TestStatusShowsAGapBeforeAndAfterItIsRecorded(t *testing.T) {
	s := newSite(t)
	logs := glob(t, s.broker, "orders-0", "*.log")
	gap := "gap " + formatOffsets(s.segmentBase("orders-0", 1), s.segmentBase("orders-0", 2))
	for _, log := range logs[2:] {
		must(t, os.Rename(log, log+".later"))
	}
	s.offload(exitDone, "--topics orders")
	for _, log := range logs[2:] {
		must(t, os.Rename(log+".later", log))
	}
	must(t, os.Remove(logs[0]))
	must(t, os.Remove(logs[1]))
	s.run(exitDone, "status")
	s.run(exitPartial, "status --log-dir "+s.broker).prints(gap + " (not yet recorded)").says("orders-0")
	s.offload(exitPartial, "--topics orders")
	s.run(exitPartial, "status").prints(gap + "\n").says("orders-0")
}

func TestStatusWarnsOfCompactionAndRefusesWhatItCannotAnswer(t *testing.T) {
	s := newSite(t)
	s.offload(exitDone, "--topics compacted")
	s.run(exitDone, "status").says("compacted-0", "tombstone may be missing")
	s.run(exitFailed, "status --topic typo").says("typo", "not in the archive")
	s.run(exitUsage, "status --check-retention 1d").says("--bootstrap-server")
	s.run(exitUsage, "status --check-retention 0s").says("more than zero")
	s.run(exitUsage, "status --command-config client.properties").says("--bootstrap-server")
}
