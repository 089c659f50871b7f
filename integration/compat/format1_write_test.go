//go:build testdata

package compat

import (
	"archive/zip"
	"bytes"
	"errors"
	"os"
	"testing"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/internal/restore"
	"github.com/tierlog/tierlog/tier"
)

// TestWriteFormat1 is how the file was made. It is of use only as long as it is
// the work of the first release, so this refuses to replace it.
func TestWriteFormat1(t *testing.T) {
	if _, err := os.Stat(format1File); !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("%s exists, and must never be written again", format1File)
	}
	dir := t.TempDir()
	archive := openArchive(t, dir+"/archive")
	writeStore(t, dir, archive)
	writeRestore(t, dir, archive)
	writeUnclosed(t, dir)
	writeTiered(t, dir)
	writeZip(t, format1File, dir)
}

func writeZip(t *testing.T, file, dir string) {
	var packed bytes.Buffer
	w := zip.NewWriter(&packed)
	must(t, errors.Join(w.AddFS(os.DirFS(dir)), w.Close()))
	must(t, os.WriteFile(file, packed.Bytes(), 0o644))
}

func writeStore(t *testing.T, dir string, archive *tier.Archive) {
	ctx, store := t.Context(), openStore(t, dir)
	create := func(topic string) *engine.Log {
		must(t, store.CreateTopic(ctx, topic, 1))
		return get(store.Log(topic, 0))(t)
	}
	first := create("recreated")
	deletedTopic().write(t, first, 0, deletedTopic().end())
	offload(t, archive, first)
	must(t, store.DeleteTopic(ctx, "recreated"))

	for topic, s := range format1Topics() {
		log, written := create(topic), int64(0)
		switch topic {
		case "elected":
			lostElection().write(t, log, 0, lostElection().end())
			offload(t, archive, log)
			written = beforeElection().end()
			must(t, log.Truncate(ctx, written))
			must(t, log.BeginEpoch(ctx, 1))
		case "gapped":
			written = s.gap.From
			s.write(t, log, 0, written)
			offload(t, archive, log)
		}
		s.write(t, log, written, s.end())
		must(t, log.DeleteBefore(ctx, s.gap.To))
		if s.cleanedTo > 0 {
			get(log.Compact(ctx, engine.CompactOptions{}))(t)
		}
		id := offload(t, archive, log).PartitionID
		must(t, archive.SetCurrent(ctx, topic, id.TopicID))
		must(t, log.DeleteBefore(ctx, s.localStart))
		if s.archiveStart > 0 {
			get(archive.Prune(ctx, id, tier.PruneOptions{BeforeOffset: s.archiveStart}))(t)
		}
		if topic == "payments" {
			must(t, archive.SaveSnapshot(ctx, snapshotOf(id.TopicID)))
			must(t, archive.CommitOffsets(ctx, group, committed(id.TopicID, 9)))
		}
	}
	must(t, store.Close())
}

func writeRestore(t *testing.T, dir string, archive *tier.Archive) {
	plan := get(restore.MakePlan(t.Context(), archive, "gapped", restore.Choice{AllowGaps: true, As: "copy"}))(t)
	get(restore.Plans{Archive: archive}.Store(t.Context(), plan, restoredID))(t)
	data := get(paymentsRestore(t, archive).LocalData(t.Context(), dir+"/restored", restore.Choice{}, ""))(t)
	must(t, data.Write(t.Context(), archive, 1, func(_, _ int64) {}))
}

func writeUnclosed(t *testing.T, dir string) {
	live := t.TempDir()
	log := get(engine.Open(t.Context(), live, "payments", 0, engine.Options{}))(t)
	payments().write(t, log, 0, payments().end())
	must(t, os.CopyFS(dir+"/unclosed", os.DirFS(live)))
	must(t, log.Close())
}

func writeTiered(t *testing.T, dir string) {
	ctx, s := t.Context(), tieredLog()
	archive := openArchive(t, dir+"/tiered-archive")
	// The second disk takes the partition over, and so lacks the older records.
	for _, part := range []struct {
		disk              string
		from, flushed, to int64
	}{{t.TempDir(), 0, tieredLocalAt, tieredLocalAt}, {dir + "/tiered", tieredLocalAt, s.rolledEnd(), s.end()}} {
		log := get(archive.OpenLog(ctx, part.disk, "events", 0, tier.LogOptions{}))(t)
		s.write(t, log, part.from, part.flushed)
		must(t, log.Flush(ctx))
		s.write(t, log, part.flushed, part.to)
		must(t, log.Close())
	}
}
