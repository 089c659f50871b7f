package main

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/tier"
)

func TestLsListsPartitionsAndObjects(t *testing.T) {
	s := newSite(t)
	s.run(exitFailed, "ls").says(s.archive, "--archive")
	s.offload(exitDone, "--topics orders|empty")
	s.run(exitDone, "ls").prints("TOPIC   PARTITION  OFFSETS  RECORDS", "\nempty   0          -        0 ", "\norders  2          0-707    708 ")
	s.run(exitFailed, "ls -t order").says(`"order"`)

	var list struct{ Partitions []tier.PartitionInfo }
	must(t, json.Unmarshal([]byte(s.run(exitDone, "ls -t orders --json").stdout), &list))
	if len(list.Partitions) != 3 {
		t.Fatalf("listed %+v", list)
	}
	for _, p := range list.Partitions {
		if p.End != s.rolledEnd(p.String()) || p.Extents != 3 {
			t.Errorf("listed %+v", p)
		}
	}
	extents := s.run(exitDone, "ls -t orders --extents")
	for _, object := range glob(t, s.archive, "topics/orders/*/*/*.log") {
		extents.prints(strings.TrimPrefix(object, s.archive+"/"))
	}
}

func TestADamagedManifestDoesNotHideTheRest(t *testing.T) {
	s := newSite(t)
	s.offload(exitDone, "--topics orders")
	writeFile(t, glob(t, s.archive, "topics/orders/*/1/manifest.json")[0], "{")
	s.run(exitCorrupt, "ls").prints("0-708", "unreadable", "0-707").says("orders-1", "manifest.json")
	s.run(exitCorrupt, "ls --json").prints(`"error"`, `"end": 708`)
}

func TestATopicMadeAgainNeedsItsID(t *testing.T) {
	s := newSite(t)
	const id = "BBBBBBBBBBBBBBBBBBBBBA"
	s.offload(exitDone, "--topics codec-lz4")
	writeFile(t, filepath.Join(s.broker, "codec-lz4-0", "partition.metadata"), "version: 0\ntopic_id: "+id+"\n")
	s.offload(exitDone, "--topics codec-lz4")
	s.run(exitDone, "ls").prints("TOPIC ID", id)
	if r := s.run(exitDone, "ls --topic-id "+id); strings.Count(r.stdout, "\n") != 2 {
		t.Errorf("listed\n%s", r.stdout)
	}
	s.run(exitFailed, "consume -t codec-lz4").says(id, "--topic-id")
	s.run(exitDone, "consume -t codec-lz4 -c 1 --format json --topic-id "+id).prints(`"offset":0,`)
}
