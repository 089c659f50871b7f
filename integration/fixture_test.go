package integration

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/integration/testenv"
)

// fixture is a broker's directory, with what an archive of its rolled segments must hold.
type fixture struct {
	logDir     string
	partitions []fixturePartition
}

type fixturePartition struct {
	testenv.Partition
	records map[string][]testenv.Record // by isolation level
	seeks   []seek
}

// seek is an answer of Kafka's offsetsForTimes.
type seek struct {
	Timestamp int64
	Offset    *int64
}

// loadFixture loads the given topics of a fixture, or all of them.
func loadFixture(t testing.TB, version string, topics ...string) fixture {
	t.Helper()
	dir := testenv.Fixture(t, version)
	expected := func(name string) string {
		content, err := os.ReadFile(filepath.Join(dir, "expected", name))
		must(t, err)
		return string(content)
	}
	var ends map[string]struct{ RolledEnd, RolledStableEnd int64 }
	must(t, json.Unmarshal([]byte(expected("partitions.json")), &ends))

	f := fixture{logDir: filepath.Join(dir, "broker")}
	for _, name := range slices.Sorted(maps.Keys(ends)) {
		dash := strings.LastIndex(name, "-")
		number, err := strconv.Atoi(name[dash+1:])
		must(t, err)
		p := fixturePartition{Partition: testenv.Partition{Topic: name[:dash], Number: int32(number)}}
		if len(topics) > 0 && !slices.Contains(topics, p.Topic) {
			continue
		}
		read := func(isolation string) []testenv.Record {
			return testenv.ParseRecords(t, expected(name+"."+isolation+".jsonl"))
		}
		p.records = map[string][]testenv.Record{
			testenv.ReadCommitted:   below(read(testenv.ReadCommitted), ends[name].RolledStableEnd),
			testenv.ReadUncommitted: below(read(testenv.ReadUncommitted), ends[name].RolledEnd),
		}
		for line := range strings.Lines(expected(name + ".seeks.jsonl")) {
			var s seek
			must(t, json.Unmarshal([]byte(line), &s))
			p.seeks = append(p.seeks, s)
		}
		f.partitions = append(f.partitions, p)
	}
	if len(f.partitions) == 0 {
		t.Fatalf("fixture %s has none of the topics %q", version, topics)
	}
	return f
}

// loadWholeFixture is loadFixture for an archive that has the active segments too.
func loadWholeFixture(t testing.TB, version string, topics ...string) fixture {
	t.Helper()
	f := loadFixture(t, version, topics...)
	for _, p := range f.partitions {
		for _, isolation := range isolations() {
			lines, err := os.ReadFile(filepath.Join(f.logDir, "..", "expected", p.String()+"."+isolation+".jsonl"))
			must(t, err)
			p.records[isolation] = testenv.ParseRecords(t, string(lines))
		}
	}
	return f
}

// requireIn fails unless the archive reads as Kafka did, in both isolation levels.
func (f fixture) requireIn(t testing.TB, a archive) {
	t.Helper()
	for _, p := range f.partitions {
		for _, isolation := range isolations() {
			testenv.SameRecords(t, p.String()+" "+isolation, a.consume(t, p.Partition, isolation), p.records[isolation])
		}
	}
}

// sample returns up to n items, evenly spread, ending with the last.
func sample[T any](items []T, n int) []T {
	if len(items) <= n {
		return items
	}
	picked := make([]T, n)
	for i := range picked {
		picked[i] = items[(i+1)*len(items)/n-1]
	}
	return picked
}

func TestArchiveReadsAsKafkaDidAfterTheBrokerIsGone(t *testing.T) {
	t.Parallel()
	for _, version := range testenv.FixtureVersions() {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			f := loadFixture(t, version)
			onEveryStore(t, func(t *testing.T, newArchive func(testing.TB) archive) {
				a := newArchive(t)
				logDir := filepath.Join(testenv.Fixture(t, version), "broker")
				a.offload(t, "--log-dir", logDir)
				must(t, os.RemoveAll(logDir))

				f.requireIn(t, a)
				for _, p := range f.partitions {
					checkSeeks(t, a, p)
				}
			})
		})
	}
}

// checkSeeks tries a sample of offsets and times, in the two isolation levels by turns.
func checkSeeks(t *testing.T, a archive, p fixturePartition) {
	t.Helper()
	const count = 3
	check := func(turn int, flag string, value int64, offset *int64) {
		t.Helper()
		isolation := isolations()[turn%2]
		var want []testenv.Record
		if offset != nil {
			want = first(from(p.records[isolation], *offset), count)
		}
		got := a.consume(t, p.Partition, isolation, flag, fmt.Sprint(value), "--count", fmt.Sprint(count))
		testenv.SameRecords(t, fmt.Sprint(p.Partition, " ", isolation, " ", flag, " ", value), got, want)
	}
	// The offset after a record may be a marker, a compacted hole or the end.
	for i, r := range sample(p.records[testenv.ReadUncommitted], 2) {
		offset := r.Offset + int64(i%2)
		check(i, "--offset", offset, &offset)
	}
	for i, s := range sample(p.seeks, 3) {
		check(i, "--time", s.Timestamp, s.Offset)
	}
}
