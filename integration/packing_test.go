package integration

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/tierlog/tierlog/integration/testenv"
)

func TestAPackedArchiveIsConsumedAndServedAsKafkaReadIt(t *testing.T) {
	t.Parallel()
	// Outside the soak, each treatment gets one fixture and one packing.
	packings := []packing{compressed, raw, encrypted, compressed, compressedAndEncrypted, compressedAndEncrypted, encrypted, compressedAndEncrypted}
	var some []packingCase
	for i, treatment := range treatments() {
		some = append(some, packingCase{testenv.FixtureVersions()[i%2], packings[i], treatment})
	}
	for _, c := range testenv.Size(some, everyPackingCase(treatments())) {
		t.Run(c.String(), func(t *testing.T) {
			t.Parallel()
			f := c.load(t, "").undergo(t, c.treatment)
			if c.packing&encrypted != 0 && f.archive.hasRawLog(t) {
				requireOutcome(t, run(t, f.archive.command("verify", "--deep")), 3, "in the clear")
			} else {
				succeed(t, f.archive.command("verify", "--deep"))
			}
			must(t, os.RemoveAll(f.logDir))
			f.requireIn(t, f.archive)
			f.requireFrom(t, franzConsumer(), serveToClients(t, f.archive).address)
		})
	}
}

func TestEveryClientReadsPastErasedRecords(t *testing.T) {
	t.Parallel()
	f := packingCase{version: "3.9.1", packing: compressedAndEncrypted}.load(t, "")
	f.offload(t)
	f.erase(t)
	succeed(t, f.archive.command("verify", "--deep", "--log-dir", f.logDir))
	address := serveToClients(t, f.archive).address
	// The first is Kafka's own, which starts a JVM.
	for _, client := range kafkaClients()[testenv.Size(1, 0):] {
		f.requireFrom(t, client, address)
	}
}

func TestKafkasDumpLogReadsTheBatchesOfAPackedObject(t *testing.T) {
	t.Parallel()
	f := packingCase{version: "4.1.1", packing: compressedAndEncrypted}.load(t, "")
	f.offload(t)
	f.repack(t)
	batches := succeed(t, tierlog(f.archive.env, "dump", "--batches", f.archive.logsOf(t, "transactions")[0]))

	segments, err := filepath.Glob(filepath.Join(f.logDir, "transactions-0", "*.log"))
	must(t, err)
	var original []byte
	for _, path := range segments {
		segment, err := os.ReadFile(path)
		must(t, err)
		original = append(original, segment...)
	}
	if batches != string(original) {
		t.Errorf("dump gives %d bytes, which are not the broker's %d", len(batches), len(original))
	}

	path := filepath.Join(t.TempDir(), fmt.Sprintf("%020d.log", 0))
	must(t, os.WriteFile(path, []byte(batches), 0o644))
	printed := testenv.KafkaTool(t, "org.apache.kafka.tools.DumpLogSegments", "--print-data-log", "--files", path)
	var got, want []string
	for _, line := range regexp.MustCompile(`(?m)^\| offset: (\d+) .* key: (.*) payload: (.*)$`).FindAllStringSubmatch(printed, -1) {
		got = append(got, fmt.Sprintf("%s %s %s", line[1], line[2], line[3]))
	}
	i := slices.IndexFunc(f.partitions, func(p fixturePartition) bool { return p.Topic == "transactions" })
	for _, r := range f.partitions[i].records[testenv.ReadUncommitted] {
		want = append(want, fmt.Sprintf("%d %s %s", r.Offset, r.Key, r.Value))
	}
	if !slices.Equal(got, want) {
		t.Errorf("kafka-dump-log prints %d records, which are not the consumer's %d:\n%.1000s", len(got), len(want), printed)
	}
}

func TestNoObjectOfAnEncryptedArchiveHoldsARecordsBytes(t *testing.T) {
	t.Parallel()
	for _, version := range testenv.Size(testenv.FixtureVersions()[:1], testenv.FixtureVersions()) {
		t.Run(version+"/encrypted from the start", func(t *testing.T) {
			f := packingCase{version: version, packing: encrypted}.load(t, "")
			f.offload(t)
			find := f.fieldFinder()
			if found := find(f.archive.objects(t)); len(found) > 0 {
				t.Errorf("after the offload: %q", found)
			}
			f.erase(t)
			if found := find(f.archive.objects(t)); len(found) > 0 {
				t.Errorf("after the erase: %q", found)
			}
		})
		t.Run(version+"/encrypted by a repack", func(t *testing.T) {
			f := packingCase{version: version, packing: encrypted}.load(t, "")
			f.offloadHalfAndUpgrade(t)
			f.offload(t)
			find := f.fieldFinder()
			if found := find(f.archive.objects(t)); len(found) != 4 {
				t.Errorf("the raw half shows only %q", found)
			}
			f.repack(t)
			if found := find(f.archive.objects(t)); len(found) > 0 {
				t.Errorf("after the repack: %q", found)
			}
		})
	}
}

// fieldFinder returns a search for the records' fields, which names an object for each kind of field that it finds.
// It leaves out fields so short that random bytes could match them.
func (f fixture) fieldFinder() func(objects map[string][]byte) map[string]string {
	const shortest = 6
	byEnding := map[string]map[string]string{}
	add := func(kind string, field []byte) {
		if len(field) >= shortest {
			ending := string(field[len(field)-shortest:])
			if byEnding[ending] == nil {
				byEnding[ending] = map[string]string{}
			}
			byEnding[ending][string(field)] = kind
		}
	}
	for _, p := range f.partitions {
		for _, r := range p.records[testenv.ReadUncommitted] {
			add("a key", r.Key)
			add("a value", r.Value)
			for _, h := range r.Headers {
				add("a header's key", []byte(h.Key))
				add("a header's value", h.Value)
			}
		}
	}
	return func(objects map[string][]byte) map[string]string {
		found := map[string]string{}
		for _, path := range slices.Sorted(maps.Keys(objects)) {
			object := objects[path]
			for end := shortest; end <= len(object); end++ {
				for field, kind := range byEnding[string(object[end-shortest:end])] {
					if bytes.HasSuffix(object[:end], []byte(field)) {
						found[kind] = path
					}
				}
			}
		}
		return found
	}
}
