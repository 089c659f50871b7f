package main

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/tier"
)

func TestLsListsPartitionsAndObjects(t *testing.T) {
	s := newSite(t)
	s.run(exit.Failed, "ls").says(s.archive, "--archive")
	s.offload(exit.Done, "--topics orders|empty")
	s.run(exit.Done, "ls").prints("TOPIC   PARTITION  OFFSETS  RECORDS", "\nempty   0          -        0 ", "\norders  2          0-707    708 ")
	s.run(exit.Failed, "ls -t order").says(`"order"`)

	var list struct{ Partitions []tier.PartitionInfo }
	must(t, json.Unmarshal([]byte(s.run(exit.Done, "ls -t orders --json").stdout), &list))
	if len(list.Partitions) != 3 {
		t.Fatalf("listed %+v", list)
	}
	for _, p := range list.Partitions {
		if p.End != s.rolledEnd(p.String()) || p.Extents != 3 {
			t.Errorf("listed %+v", p)
		}
	}
	extents := s.run(exit.Done, "ls -t orders --extents")
	for _, object := range glob(t, s.archive, "topics/orders/*/*/*.log") {
		extents.prints(strings.TrimPrefix(object, s.archive+"/"))
	}
}

func TestADamagedManifestDoesNotHideTheRest(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics orders")
	writeFile(t, glob(t, s.archive, "topics/orders/*/1/manifest.json")[0], "{")
	s.run(exit.Corrupt, "ls").prints("0-708", "unreadable", "0-707").says("orders-1", "manifest.json")
	s.run(exit.Corrupt, "ls --json").prints(`"error"`, `"end": 708`)
}

func TestATopicMadeAgainNeedsItsID(t *testing.T) {
	s := newSite(t)
	const id = "BBBBBBBBBBBBBBBBBBBBBA"
	s.offload(exit.Done, "--topics codec-lz4")
	writeFile(t, filepath.Join(s.broker, "codec-lz4-0", "partition.metadata"), "version: 0\ntopic_id: "+id+"\n")
	s.offload(exit.Done, "--topics codec-lz4")
	s.run(exit.Done, "ls").prints("TOPIC ID", id)
	if r := s.run(exit.Done, "ls --topic-id "+id); strings.Count(r.stdout, "\n") != 2 {
		t.Errorf("listed\n%s", r.stdout)
	}
	s.run(exit.Failed, "consume -t codec-lz4").says(id, "--topic-id")
	s.run(exit.Done, "consume -t codec-lz4 -c 1 --format json --topic-id "+id).prints(`"offset":0,`)
}

func TestLsShowsTheStoredSizeOnlyWhereItDiffers(t *testing.T) {
	s, k := newSite(t), newKeyring(t)
	s.offload(exit.Done, "--topics orders")
	format1 := s.run(exit.Done, "ls").printsRow("TOPIC PARTITION OFFSETS RECORDS SIZE EXTENTS OLDEST NEWEST").stdout
	s.run(exit.Done, "ls -t orders --extents").printsRow("PARTITION OFFSETS RECORDS SIZE OLDEST NEWEST OBJECT")
	s.run(exit.Done, "upgrade")
	s.run(exit.Done, "ls").printsExactly(format1)

	s.run(exit.Done, "repack --archive-compression zstd"+k.flag())
	s.run(exit.Done, "ls").printsRow("TOPIC PARTITION OFFSETS RECORDS SIZE STORED EXTENTS OLDEST NEWEST NOTES").prints("encrypted: 1 extent")
	s.run(exit.Done, "ls -t orders --extents").printsRow("PARTITION OFFSETS RECORDS SIZE STORED OLDEST NEWEST OBJECT KEY").prints(k.id)
	var list struct {
		Partitions []struct{ Bytes, StoredBytes int }
	}
	s.run(exit.Done, "ls --json").decode(&list)
	original, stored := totalSize(t, glob(t, s.broker, "orders-0/*.log")[:3]), totalSize(t, s.logs()[:1])
	if p := list.Partitions[0]; p.Bytes != original || p.StoredBytes != stored {
		t.Errorf("listed %+v, want %d bytes stored in %d", p, original, stored)
	}
}
