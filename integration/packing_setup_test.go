package integration

import (
	"encoding/base64"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/integration/testenv"
)

// packing is a mix of compression and encryption. Its bits are the flags in a packed object's header.
type packing byte

const (
	raw packing = iota
	compressed
	encrypted
	compressedAndEncrypted
)

func (p packing) String() string {
	return [...]string{"raw", "compressed", "encrypted", "compressed and encrypted"}[p]
}

func packingOf(object []byte) packing {
	if !strings.HasPrefix(string(object), "\x89TLP") {
		return raw
	}
	return packing(object[7])
}

// packed returns the same archive, with the settings for p in every command.
func (a archive) packed(t testing.TB, p packing) archive {
	t.Helper()
	a.env = slices.Clone(a.env)
	if p&compressed != 0 {
		a.env = append(a.env, "TIERLOG_ARCHIVE_COMPRESSION=zstd")
	}
	if p&encrypted != 0 {
		keyring := filepath.Join(t.TempDir(), "keyring.txt")
		succeed(t, tierlog(nil, "keys", "new", "--keyring", keyring))
		a.env = append(a.env, "TIERLOG_KEYRING="+keyring)
	}
	return a
}

// objects returns the contents of an archive in a directory, by path.
func (a archive) objects(t testing.TB) map[string][]byte {
	t.Helper()
	objects := map[string][]byte{}
	must(t, filepath.WalkDir(a.location, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			objects[path], err = os.ReadFile(path)
		}
		return err
	}))
	return objects
}

func (a archive) hasRawLog(t testing.TB) bool {
	t.Helper()
	for path, object := range a.objects(t) {
		if filepath.Ext(path) == ".log" && packingOf(object) == raw {
			return true
		}
	}
	return false
}

// logsOf returns the paths of the .log objects of a topic's partition 0, in order of offset.
func (a archive) logsOf(t testing.TB, topic string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(a.location, "topics", topic, "*", "0", "*.log"))
	must(t, err)
	return paths
}

// awkwardTopics are those that the tests of packing take from a fixture. The soak takes all.
func awkwardTopics() []string {
	return testenv.Size([]string{"transactions", "compacted-transactions", "odd.shapes_v2-1", "codec-lz4", "trimmed"}, nil)
}

func (f fixture) topics() (topics []string) {
	for _, p := range f.partitions {
		topics = append(topics, p.Topic)
	}
	return slices.Compact(topics)
}

// offloadArgs are those of an offload of the fixture's topics.
func (f fixture) offloadArgs(more ...string) []string {
	return append([]string{"--log-dir", f.logDir, "--topics", strings.Join(f.topics(), "|")}, more...)
}

// edit replaces each match of pattern in one of the broker's files, and returns a function that undoes it.
func (f fixture) edit(t testing.TB, name, pattern string, replace func(string) string) (undo func()) {
	t.Helper()
	path := filepath.Join(f.logDir, name)
	content, err := os.ReadFile(path)
	must(t, err)
	must(t, os.WriteFile(path, []byte(regexp.MustCompile(pattern).ReplaceAllStringFunc(string(content), replace)), 0o644))
	return func() { must(t, os.WriteFile(path, content, 0o644)) }
}

// lowerWatermarks leaves only that share of each partition below its high watermark, until undo is called.
func (f fixture) lowerWatermarks(t testing.TB, percent int) (undo func()) {
	t.Helper()
	return f.edit(t, "replication-offset-checkpoint", `(?m) \d+$`, func(match string) string {
		watermark, err := strconv.Atoi(match[1:])
		must(t, err)
		return fmt.Sprint(" ", watermark*percent/100)
	})
}

// addPrefix renames the fixture's topics, so that one cluster can hold several copies.
func (f fixture) addPrefix(t testing.TB, prefix string) {
	t.Helper()
	for _, checkpoint := range []string{"replication", "log-start", "cleaner", "recovery-point"} {
		f.edit(t, checkpoint+"-offset-checkpoint", `(?m)^\S+ `, func(topic string) string {
			if slices.Contains(f.topics(), strings.TrimSpace(topic)) {
				return prefix + topic
			}
			return topic
		})
	}
	for i, p := range f.partitions {
		must(t, os.Rename(filepath.Join(f.logDir, p.String()), filepath.Join(f.logDir, prefix+p.String())))
		f.partitions[i].Topic = prefix + p.Topic
		for isolation, records := range p.records {
			p.records[isolation] = renamed(records, prefix+p.Topic)
		}
	}
}

// packedFixture is an archive of a whole fixture. The fixture's records are what it must hold.
type packedFixture struct {
	fixture
	archive archive
	packing packing
	prefix  string
}

// treatment is a series of commands that leaves a fixture in an archive.
type treatment struct {
	name  string
	steps []packingStep
}

type packingStep = func(*packedFixture, *testing.T)

func treatments() []treatment {
	offload, upgrade := (*packedFixture).offload, (*packedFixture).offloadHalfAndUpgrade
	repack, erase, repair := (*packedFixture).repack, (*packedFixture).erase, (*packedFixture).repair
	return []treatment{
		{"offloaded", []packingStep{offload}},
		{"repacked", []packingStep{offload, repack}},
		{"in both formats", []packingStep{upgrade, offload}},
		{"in both formats and erased", []packingStep{upgrade, offload, erase}},
		{"in both formats and repacked", []packingStep{upgrade, offload, repack}},
		{"in both formats and repaired", []packingStep{upgrade, offload, repair}},
		{"repacked and repaired", []packingStep{offload, repack, repair}},
		{"repacked, erased and repaired", []packingStep{upgrade, offload, repack, erase, repair}},
	}
}

type packingCase struct {
	version string
	packing packing
	treatment
}

func (c packingCase) String() string { return fmt.Sprintf("%s/%s/%s", c.version, c.packing, c.name) }

// everyPackingCase gives each fixture each packing and each of the treatments.
func everyPackingCase(treatments []treatment) (cases []packingCase) {
	for _, version := range testenv.FixtureVersions() {
		for p := range compressedAndEncrypted + 1 {
			for _, treatment := range treatments {
				cases = append(cases, packingCase{version, p, treatment})
			}
		}
	}
	return cases
}

// load returns the case's fixture, with the prefix before each topic's name, and an empty archive.
func (c packingCase) load(t *testing.T, prefix string) *packedFixture {
	t.Helper()
	f := loadWholeFixture(t, c.version, awkwardTopics()...)
	if prefix != "" {
		f.addPrefix(t, prefix)
	}
	return &packedFixture{fixture: f, archive: newDirArchive(t).packed(t, c.packing), packing: c.packing, prefix: prefix}
}

func (f *packedFixture) undergo(t *testing.T, treatment treatment) *packedFixture {
	t.Helper()
	for _, step := range treatment.steps {
		step(f, t)
	}
	return f
}

// packings says how each object of the topic "transactions" is stored. Its batches are not compressed.
func (f *packedFixture) packings(t *testing.T) (found []packing) {
	t.Helper()
	for _, path := range f.archive.logsOf(t, f.prefix+"transactions") {
		object, err := os.ReadFile(path)
		must(t, err)
		found = append(found, packingOf(object))
	}
	return found
}

func (f *packedFixture) offloadHalfAndUpgrade(t *testing.T) {
	defer f.lowerWatermarks(t, 50)()
	archive{location: f.archive.location}.offload(t, f.offloadArgs()...)
	if got := f.packings(t); !slices.Equal(got, []packing{raw, raw, raw}) {
		t.Fatalf("the first half is stored as %v", got)
	}
	succeed(t, f.archive.command("upgrade"))
}

func (f *packedFixture) offload(t *testing.T) {
	before := f.packings(t)
	f.archive.offload(t, f.offloadArgs("--max-lag", "0s")...)
	if got := f.packings(t); !slices.Equal(got[:len(before)], before) || !slices.Equal(slices.Compact(got[len(before):]), []packing{f.packing}) {
		t.Fatalf("the objects were %v and are %v, want the new ones %s", before, f.packings(t), f.packing)
	}
}

func (f *packedFixture) repack(t *testing.T) {
	succeed(t, f.archive.command("repack"))
	if got := f.packings(t); !slices.Equal(got, []packing{f.packing}) {
		t.Fatalf("after the repack the objects are %v, want one that is %s", got, f.packing)
	}
}

func (f *packedFixture) repair(t *testing.T) {
	f.archive.keepOnlyRecords(t, nil)
	succeed(t, f.archive.command("repair"))
	// Nothing is left of a partition that had no .log.
	f.partitions = slices.DeleteFunc(f.partitions, func(p fixturePartition) bool { return len(p.records[testenv.ReadUncommitted]) == 0 })
}

// erase takes the keys of each partition's first record, its last, and a run in its middle that is longer than a batch.
func (f *packedFixture) erase(t *testing.T) {
	encode := base64.StdEncoding.EncodeToString
	keys := map[string]map[string]bool{}
	for _, p := range f.partitions {
		all := p.records[testenv.ReadUncommitted]
		for i, r := range all {
			if middle := len(all) / 2; len(r.Key) > 0 && (i == 0 || i == len(all)-1 || middle <= i && i < middle+120) {
				if keys[p.Topic] == nil {
					keys[p.Topic] = map[string]bool{}
				}
				keys[p.Topic][encode(r.Key)] = true
			}
		}
	}
	for topic, keys := range keys {
		cmd := f.archive.command("erase", "--topic", topic, "--keys-from", "-", "--key-encoding", "base64")
		cmd.Stdin = strings.NewReader(strings.Join(slices.Collect(maps.Keys(keys)), "\n"))
		succeed(t, cmd)
	}
	for _, p := range f.partitions {
		for isolation, records := range p.records {
			p.records[isolation] = slices.DeleteFunc(records, func(r testenv.Record) bool { return keys[p.Topic][encode(r.Key)] })
		}
	}
	if again := f.archive.offload(t, f.offloadArgs("--max-lag", "0s")...); again.Bytes > 0 {
		t.Errorf("the offload after the erase uploads %+v", again)
	}
}

// requireFrom fails unless a consumer of the server at address reads the records, in both isolation levels.
func (f fixture) requireFrom(t *testing.T, client kafkaClient, address string) {
	t.Helper()
	for _, isolation := range isolations() {
		t.Run(client.name+"/"+isolation, func(t *testing.T) {
			servedFixture{runningGateway{address: address}, f.partitions}.checkReplay(t, client, isolation, "")
		})
	}
}

func franzConsumer() kafkaClient { return kafkaClient{name: "franz-go", start: followWithFranz} }
