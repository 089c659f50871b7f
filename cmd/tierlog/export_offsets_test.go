package main

import (
	"testing"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket/filesystem"
)

func TestExportOffsetsPrintsTheCurrentHistoriesAsKafkasCSV(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics orders|codec-lz4")
	s.run(exit.Usage, "export-offsets").says("--group")
	s.run(exit.Failed, "export-offsets --group a/b").says(`"a/b"`)

	store, err := filesystem.New(s.archive)
	must(t, err)
	archive, err := tier.Open(t.Context(), store, tier.Options{})
	must(t, err)
	defer archive.Close()
	orders, err := archive.Topic(t.Context(), "orders")
	must(t, err)
	const other = "BBBBBBBBBBBBBBBBBBBBBA"
	at := func(topic, id string, partition int32, offset int64) tier.CommittedOffset {
		return tier.CommittedOffset{PartitionID: tier.PartitionID{Topic: topic, TopicID: id, Partition: partition}, Offset: offset}
	}
	must(t, archive.CommitOffsets(t.Context(), "a/b", []tier.CommittedOffset{
		at("orders", orders.Current, 2, 70), at("orders", orders.Current, 0, 5), at("orders", other, 1, 9),
		at("codec-lz4", other, 0, 3), at("local", other, 0, 1),
	}))
	if r := s.run(exit.Done, "export-offsets --group a/b").says("codec-lz4"); r.stdout != "local,0,1\norders,0,5\norders,2,70\n" {
		t.Errorf("printed\n%s", r.stdout)
	}
	if r := s.run(exit.Done, "export-offsets --group a/b --topic local"); r.stdout != "local,0,1\n" {
		t.Errorf("printed\n%s", r.stdout)
	}
	s.run(exit.Done, "verify")
	flipByte(t, glob(t, s.archive, "groups/*.json")[0], 30)
	s.run(exit.Corrupt, "export-offsets --group a/b").says("groups/")
}
