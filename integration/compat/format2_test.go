package compat

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
)

// format2 unpacks a copy of the data, and returns its directory and the options of its last writer.
func format2(t *testing.T) (string, tier.Options) {
	t.Helper()
	dir := unzip(t, format2File, "4cbb06c2196890563b181cba85a757f43e815dd2b10223e879187b80b0b87966")
	return dir, tier.Options{Compression: tier.Zstd, Keyring: get(tier.OpenKeyring(dir+keyringFile, nil))(t)}
}

func holdsFormat2(t *testing.T, archive *tier.Archive, topics map[string]packedTopic) {
	t.Helper()
	for topic, s := range topics {
		holds(t, topic, archived(t, archive, topic, ""), s.view)
	}
	holds(t, "superseded", get(archived(t, archive, "elected", "").Superseded(t.Context(), 1))(t), lostElection().whole())
	verifiesDeep(t, archive, len(topics))
}

func TestAFormat2ArchiveGivesEveryRecordButTheErased(t *testing.T) {
	dir, opts := format2(t)
	holdsFormat2(t, openArchiveWith(t, dir+"/archive", opts), format2Topics())
}

func TestAFormat2ArchiveListsItsExtentsWithoutTheKeys(t *testing.T) {
	dir, opts := format2(t)
	archive, keys := openArchive(t, dir+"/archive"), opts.Keyring.Keys()
	packings := map[[2]string]packing{{"", ""}: raw, {"zstd", ""}: compressed, {"", keys[0].ID}: encrypted, {"zstd", keys[1].ID}: both}
	for topic, s := range format2Topics() {
		var got []packing
		for e, err := range archived(t, archive, topic, "").Extents(t.Context(), 0) {
			must(t, err)
			got = append(got, packings[[2]string{string(e.Compression), e.KeyID}])
		}
		equal(t, topic+": extents", got, s.extents)
	}
	var err error
	for _, err = range record.Records(t.Context(), archived(t, archive, "merged", ""), 0, record.ReadOptions{}) {
		break
	}
	if !errors.Is(err, tier.ErrMissingKey) || !strings.Contains(err.Error(), keys[1].ID) {
		t.Errorf("a read without key %s gets %v", keys[1].ID, err)
	}
}

func TestAFormat2ArchiveIsSoundToRepair(t *testing.T) {
	dir, opts := format2(t)
	report := get(openArchiveWith(t, dir+"/archive", opts).Repair(t.Context(), tier.RepairOptions{Deep: true}))(t)
	if len(report.Findings) > 0 || slices.ContainsFunc(report.Partitions, func(p tier.RepairedPartition) bool { return p.Changed || p.Err != nil }) {
		t.Errorf("%+v", report)
	}
}

func TestAFormat2ArchiveIsRepairedFromItsRecordsAndKeysAlone(t *testing.T) {
	dir, opts := format2(t)
	archive, report := repairedFromRecords(t, dir+"/archive", tier.Options{Keyring: opts.Keyring})
	for _, p := range report.Partitions {
		must(t, p.Err)
	}
	topics := format2Topics()
	paged := topics["paged"]
	paged.from = 4 // the prune's note is lost, and it ended inside this extent
	topics["paged"] = paged
	holdsFormat2(t, archive, topics)

	if _, err := openArchive(t, dir+"/archive").Repack(t.Context(), tier.RepackOptions{}); !errors.Is(err, tier.ErrNeedsKeyring) {
		t.Errorf("a writer without the keyring gets %v", err)
	}
}

func TestAFormat2ArchiveIsAppendedToAndRepacked(t *testing.T) {
	dir, opts := format2(t)
	archive, store, topics := openArchiveWith(t, dir+"/archive", opts), openStore(t, dir), format2Topics()
	defer func() { must(t, store.Close()) }()
	for topic, s := range topics {
		log := get(store.Log(topic, 0))(t)
		equal(t, topic+": extents archived again", offload(t, archive, log).Extents, 0)
		end := s.end()
		if s.label == payments().label {
			s.script = s.mark(4, record.Commit)
		}
		s.script = s.as("later").segments(1, 7)
		s.write(t, log, end, s.end())
		offload(t, archive, log)
		s.to = s.end()
		topics[topic] = s
	}
	holdsFormat2(t, archive, topics)

	for _, p := range get(archive.Repack(t.Context(), tier.RepackOptions{}))(t) {
		must(t, p.Err)
	}
	holdsFormat2(t, openArchiveWith(t, dir+"/archive", opts), topics)
	uses := get(archive.KeyUses(t.Context()))(t)
	if len(uses) != 1 || uses[0].ID != opts.Keyring.Keys()[1].ID {
		t.Errorf("after the repack the keys in use are %+v", uses)
	}
}

func TestAFormat2NoteKeepsErasedRecordsFromBeingArchivedAgain(t *testing.T) {
	dir, opts := format2(t)
	for _, path := range get(filepath.Glob(dir + "/archive/topics/erased/*/0/*.*"))(t) {
		must(t, os.Remove(path))
	}
	archive, store := openArchiveWith(t, dir+"/archive", opts), openStore(t, dir)
	defer func() { must(t, store.Close()) }()
	get(archive.Repair(t.Context(), tier.RepairOptions{}))(t)
	equal(t, "extents archived again", offload(t, archive, get(store.Log("erased", 0))(t)).Extents, 3)
	holds(t, "erased", archived(t, archive, "erased", ""), format2Topics()["erased"].view)
}
