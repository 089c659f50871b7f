package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/human"
)

func TestVerifyRepairsEveryObjectFromARealBroker(t *testing.T) {
	s := newSite(t)
	s.run(exit.Failed, "verify").says(s.archive, "no archive")
	s.offload(exit.Done, "")
	s.run(exit.Done, "verify --deep --log-dir "+s.broker).prints(" 0 problems")
	objects := map[string]string{}
	for _, path := range append(glob(t, s.archive, "topics/*/*/*/*.log"), glob(t, s.archive, "topics/*/*/*/*.idx")...) {
		objects[path] = readFile(t, path)
		must(t, os.Remove(path))
	}
	s.run(exit.Corrupt, "verify").prints("it is missing", "--log-dir")
	s.run(exit.Corrupt, "verify --dry-run --log-dir "+s.broker).prints("repairable", "again without --dry-run")
	s.run(exit.Done, "verify --json --log-dir "+s.broker).prints(`"repaired": true`)
	for path, want := range objects {
		if readFile(t, path) != want {
			t.Errorf("%s came back changed", path)
		}
	}
}

func TestVerifyAdvisesWhatWillHelpAfterAComparison(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics orders")
	const leaderEpoch = 15 // which a batch's CRC does not cover
	flipByte(t, glob(t, s.broker, "orders-0", "*.log")[0], leaderEpoch)
	if r := s.run(exit.Corrupt, "verify -t orders --log-dir "+s.broker).prints("differs  ", "another replica"); strings.Contains(r.stdout, "tierlog repair") {
		t.Errorf("a repair cannot help: %s", r.stdout)
	}
	flipByte(t, glob(t, s.archive, "topics/orders/*/0/*.log")[0], 100)
	s.run(exit.Corrupt, "verify -t orders --log-dir "+s.broker).prints("not repaired", "tierlog repair --deep")
}

func TestVerifyGoesOnPastDamage(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics orders|codec-lz4|codec-gzip")
	flipByte(t, glob(t, s.archive, "topics/orders/*/0/*.log")[0], 100)
	s.run(exit.Done, "verify")
	s.run(exit.Failed, "verify -t order").says(`"order"`)
	writeFile(t, glob(t, s.archive, "topics/orders/*/1/manifest.json")[0], "{")
	writeFile(t, glob(t, s.archive, "topics/codec-lz4/topic.json")[0], "{")
	must(t, os.Remove(glob(t, s.archive, "topics/codec-gzip/topic.json")[0]))
	s.run(exit.Corrupt, "verify --deep").prints("1/manifest.json", "codec-lz4/topic.json", "codec-gzip/topic.json", "the block there does not match its checksum", "4 problems")
}

func TestAnOlderManifestCostsNoRecordAndVerifyNamesWhatItHides(t *testing.T) {
	s := newSite(t)
	segments := glob(t, s.broker, "orders-0", "*.log")[2:]
	for _, path := range segments {
		must(t, os.Rename(path, path+".later"))
	}
	s.offload(exit.Done, "--topics orders")
	manifest := glob(t, s.archive, "topics/orders/*/0/manifest.json")[0]
	older := readFile(t, manifest)
	for _, path := range segments {
		must(t, os.Rename(path+".later", path))
	}
	s.offload(exit.Done, "--topics orders")
	newest := readFile(t, manifest)
	writeFile(t, manifest, older)

	offsets := human.Offsets(s.segmentBase("orders-0", 1), s.segmentBase("orders-0", 2))
	logs := glob(t, s.archive, "topics/orders/*/0/*.log")
	s.run(exit.Done, "verify").prints("unnamed", filepath.Base(logs[1]), offsets)
	for _, path := range logs {
		must(t, os.Chtimes(path, time.Time{}, time.Now().Add(-61*time.Minute)))
	}
	s.run(exit.Done, "prune")
	s.run(exit.Corrupt, "verify").prints("damaged", filepath.Base(logs[1]), offsets, "only copy")

	writeFile(t, manifest, newest)
	s.run(exit.Done, "verify --deep")
	want := s.kafkaRead("orders-0", "read_committed", 0, s.rolledEnd("orders-0"))
	if got := s.run(exit.Done, "consume -t orders -p 0 --format json").stdout; len(testenv.ParseRecords(t, got)) != len(testenv.ParseRecords(t, want)) {
		t.Error("records are missing")
	}
}

func TestVerifyNamesAPartitionThatWasNeverArchived(t *testing.T) {
	s := newSite(t)
	must(t, os.RemoveAll(filepath.Join(s.broker, "orders-0")))
	s.offload(exit.Done, "--topics orders")
	s.run(exit.Partial, "verify").says("orders-0", "never archived")
	s.run(exit.Partial, "verify --json").prints(`"missingPartitions"`)
}

func TestCommandsCallALostDocumentDamage(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics orders")
	for _, document := range []string{"tierlog.json", "topics/orders/topic.json"} {
		path := filepath.Join(s.archive, document)
		content := readFile(t, path)
		must(t, os.Remove(path))
		s.run(exit.Corrupt, "verify").prints(document)
		for _, command := range []string{"ls", "consume -t orders", "prune"} {
			s.run(exit.Corrupt, command).says(document, "run tierlog repair")
		}
		writeFile(t, path, content)
	}
}

func TestVerifyNamesWhatTheBrokerHasAndTheArchiveLacks(t *testing.T) {
	s := newSiteOfOldTopics(t, "audit", "logs")
	verify := "verify --log-dir " + s.broker
	s.produceOld("__internal")
	if r := s.run(exit.Done, verify); r.stderr != "" || strings.Contains(r.stdout, "Not checked") {
		t.Errorf("a whole archive gives %s%s", r.stdout, r.stderr)
	}

	must(t, os.RemoveAll(filepath.Join(s.archive, "topics/audit")))
	s.run(exit.Done, verify).says(`topic "audit"`, "not in the archive").prints("Not checked: 1 partition", "audit")
	s.run(exit.Done, verify+" --json").says(`topic "audit"`).prints(`"notInArchive"`, `"topic": "audit"`, `"wholeTopic": true`)
	if r := s.run(exit.Done, verify+" -t logs"); r.stderr != "" {
		t.Errorf("--topic logs says %s", r.stderr)
	}

	must(t, os.RemoveAll(filepath.Join(s.broker, "audit-0")))
	must(t, os.CopyFS(filepath.Join(s.broker, "logs-1"), os.DirFS(filepath.Join(s.broker, "logs-0"))))
	s.run(exit.Partial, verify).says("logs-1", "not in the archive").prints("Not checked: 1 partition")

	// A topic that is made again has another id.
	s.broker = t.TempDir()
	s.produceOld("logs")
	stderr := s.run(exit.Partial, "verify --log-dir "+s.broker).stderr
	for _, words := range []string{`topic "logs"`, "not in the archive", "nothing was compared"} {
		if !strings.Contains(stderr, words) {
			t.Errorf("stderr lacks %q:\n%s", words, stderr)
		}
	}
}

func TestVerifyNamesARecordedGap(t *testing.T) {
	s := newSite(t)
	from, to := s.segmentBase("orders-0", 1), s.segmentBase("orders-0", 2)
	must(t, os.Remove(glob(t, s.broker, "orders-0", "*.log")[1]))
	s.offload(exit.Partial, "--topics orders")

	s.run(exit.Done, "verify").says("orders-0: gap " + human.Offsets(from, to)).prints("1 partition with a gap")
	s.run(exit.Done, "verify --json").prints(`"gaps"`, fmt.Sprintf(`"from": %d`, from))
}

func TestVerifyAgainstALogDirectoryWithoutThePartitionsIsNoSuccess(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics orders")
	s.run(exit.Partial, "verify --log-dir "+t.TempDir()).says("nothing was compared")
}

func TestVerifyAndConsumeSayWhenASharedSettingNarrowsThem(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics orders|codec-lz4")
	s.run(exit.Done, "verify --config "+s.configFile("topic: orders\n")).says(`only topic "orders" was checked`, ":1: topic")
	s.run(exit.Done, "TIERLOG_PARTITION=0 consume -t orders -c 1").says("only partition 0 is read, because of TIERLOG_PARTITION")
}

func TestVerifyReportsExtentsInTheClearUntilTheyAreRepacked(t *testing.T) {
	s, k := newSite(t), newKeyring(t)
	s.offload(exit.Done, "--topics orders")
	s.run(exit.Done, "upgrade")
	s.run(exit.Done, "verify").hides("encrypted")
	s.offload(exit.Done, "--topics codec-lz4"+k.flag())
	s.run(exit.Partial, "verify").prints("Not encrypted: 9 extents.").mentions("orders-2 has 3 extents in the clear", "tierlog repack").hides("codec-lz4")
	s.run(exit.Partial, "verify --json").prints(`"clearExtents": 3`)
	s.run(exit.Done, "keys list").printsRow(`none 9 \S+ KiB in the clear`)
	s.run(exit.Done, "repack"+k.flag())
	s.run(exit.Done, "verify").hides("encrypted").saysNothing()
}
