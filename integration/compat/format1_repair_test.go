package compat

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/tier"
)

func TestAFormat1ArchiveIsSoundToRepair(t *testing.T) {
	dir := format1(t)
	for _, name := range []string{"/archive", "/tiered-archive"} {
		report := get(openArchive(t, dir+name).Repair(t.Context(), tier.RepairOptions{Deep: true}))(t)
		if len(report.Findings) > 0 || slices.ContainsFunc(report.Partitions, func(p tier.RepairedPartition) bool { return p.Changed || p.Err != nil }) {
			t.Errorf("%s: %+v", name, report)
		}
	}
}

// repairedFromRecords deletes every object but the .log files, and repairs the archive.
func repairedFromRecords(t *testing.T, dir string, opts tier.Options) (*tier.Archive, tier.RepairReport) {
	must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || filepath.Ext(path) == ".log" {
			return err
		}
		return os.Remove(path)
	}))
	report := get(openArchiveWith(t, dir, opts).Repair(t.Context(), tier.RepairOptions{}))(t)
	return openArchiveWith(t, dir, opts), report
}

func TestAFormat1ArchiveIsRepairedFromItsRecordsAlone(t *testing.T) {
	dir, topics := format1(t), format1Topics()
	histories := get(openArchive(t, dir+"/archive").Topic(t.Context(), "recreated"))(t).Histories
	archive, report := repairedFromRecords(t, dir+"/archive", tier.Options{})
	unknown := report.Unknown
	for _, p := range report.Partitions {
		must(t, p.Err)
		for _, what := range p.Unknown {
			unknown = append(unknown, p.Topic+": "+what)
		}
	}
	if len(unknown) != 4 || !strings.Contains(unknown[0], `"recreated" is current`) || !strings.Contains(unknown[1], "with no .log") || !strings.Contains(unknown[2], "which cluster") ||
		!strings.Contains(unknown[3], "paged: whether the offsets below 4 were pruned") {
		t.Errorf("unknown are %q", unknown)
	}
	for topic, s := range topics {
		want, topicID := s.archived(), ""
		switch topic {
		case "paged":
			want.from = 4 // the first release pruned inside this extent, and left no note
		case "recreated":
			topicID = histories[1].TopicID
		}
		holds(t, topic, archived(t, archive, topic, topicID), want)
	}
	holds(t, "superseded", get(archived(t, archive, "elected", "").Superseded(t.Context(), 1))(t), lostElection().whole())
	holds(t, "deleted topic", archived(t, archive, "recreated", histories[0].TopicID), deletedTopic().whole())
	verifiesDeep(t, archive, len(topics)+1)
}

func TestAFormat1TieredLogOpensAfterARepair(t *testing.T) {
	dir := format1(t)
	archive, _ := repairedFromRecords(t, dir+"/tiered-archive", tier.Options{})
	log := get(archive.OpenLog(t.Context(), dir+"/tiered", "events", 0, tier.LogOptions{}))(t)
	defer func() { must(t, log.Close()) }()
	holds(t, "both tiers", log, tieredLog().whole())
}
