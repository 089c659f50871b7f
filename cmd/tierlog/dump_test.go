package main

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/internal/exit"
)

type dumped struct {
	Type, Marker                                     string
	Offset, BaseOffset, LastOffset, Position, Size   int64
	Timestamp, MaxTimestamp, ProducerID, FirstOffset int64
}

func dumpJSON(t *testing.T, path string) (lines []dumped) {
	t.Helper()
	for line := range strings.Lines(tierlog(t, exit.Done, "dump", "--json", path).stdout) {
		var d dumped
		must(t, json.Unmarshal([]byte(line), &d))
		lines = append(lines, d)
	}
	return lines
}

func TestDumpedIndexesAgreeWithTheLog(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics transactions")
	check := func(index string, agrees func(entry, batch dumped) bool) {
		checked := 0
		for _, path := range glob(t, index) {
			batches := dumpJSON(t, strings.TrimSuffix(path, filepath.Ext(path))+".log")
			for _, entry := range dumpJSON(t, path) {
				if checked++; !slices.ContainsFunc(batches, func(b dumped) bool { return agrees(entry, b) }) {
					t.Errorf("%s: no batch agrees with %+v", path, entry)
				}
			}
		}
		if checked == 0 {
			t.Errorf("%s: no entries", index)
		}
	}
	aborts := func(e, b dumped) bool {
		return strings.EqualFold(b.Marker, "abort") && e.LastOffset == b.BaseOffset && e.ProducerID == b.ProducerID && e.FirstOffset < e.LastOffset
	}
	check(s.broker+"/transactions-0/*.index", func(e, b dumped) bool { return e.Position == b.Position && e.Offset == b.LastOffset })
	check(s.broker+"/transactions-0/*.timeindex", func(e, b dumped) bool { return e.Timestamp == b.MaxTimestamp && e.Offset == b.LastOffset })
	check(s.broker+"/transactions-0/*.txnindex", aborts)
	check(s.archive+"/topics/*/*/0/*.idx", func(e, b dumped) bool {
		return map[string]bool{
			"extent": e.Size == b.Position+b.Size, "block": e.Position == 0,
			"entry": e.Position == b.Position && e.Offset == b.BaseOffset, "aborted": aborts(e, b),
		}[e.Type]
	})
}

func TestDumpedRecordsAreKafkas(t *testing.T) {
	s := newSite(t)
	logs := glob(t, s.broker, "odd.shapes_v2-1-0", "*.log")
	var got []testenv.Record
	for line := range strings.Lines(tierlog(t, exit.Done, append([]string{"dump", "--json", "--records"}, logs...)...).stdout) {
		if strings.Contains(line, `"type":"record"`) {
			r := testenv.Record{Topic: "odd.shapes_v2-1"}
			must(t, json.Unmarshal([]byte(line), &r))
			got = append(got, r)
		}
	}
	testenv.SameRecords(t, "dump", got, testenv.ParseRecords(t, readFile(t, s.expected, "odd.shapes_v2-1-0.read_uncommitted.jsonl")))
	tierlog(t, exit.Done, "dump", "--records", logs[0]).prints("batch baseOffset=0 ", "\n  record offset=0 ", "key=null", `key=""`)
}

func TestDumpStopsAtDamageAndGoesOnToTheNextFile(t *testing.T) {
	s := newSite(t)
	logs := glob(t, s.broker, "orders-0", "*.log")
	position := dumpJSON(t, logs[0])[2].Position
	flipByte(t, logs[0], int(position)+70)
	if r := tierlog(t, exit.Corrupt, "dump", logs[0]).says(logs[0], fmt.Sprint(position)); strings.Count(r.stdout, "\n") != 2 {
		t.Errorf("before the damage it printed\n%s", r.stdout)
	}
	tierlog(t, exit.Corrupt, "dump", logs[0], logs[1]).prints(logs[1] + ":\nbatch")

	dir := t.TempDir()
	for name, want := range map[string]exit.Status{"0.index": exit.Corrupt, "0.txnindex": exit.Corrupt, "a.idx": exit.Corrupt, "copy.index": exit.Usage, "a.txt": exit.Usage} {
		writeFile(t, filepath.Join(dir, name), "abc")
		tierlog(t, want, "dump", filepath.Join(dir, name)).says(name)
	}
	tierlog(t, exit.Failed, "dump", filepath.Join(dir, "absent.log")).says("absent.log")
}

func TestDumpGivesBackTheBrokersSegmentsFromPackedObjects(t *testing.T) {
	s, k := newSite(t), newKeyring(t)
	segments := glob(t, s.broker, "transactions-0", "*.log")
	var rolled string
	for _, path := range segments[:len(segments)-1] {
		rolled += readFile(t, path)
	}
	for _, packing := range []string{"", " --archive-compression zstd", k.flag(), " --archive-compression zstd" + k.flag()} {
		s.archive = t.TempDir()
		s.offload(exit.Done, "--topics transactions"+packing)
		tierlog(t, exit.Done, append([]string{"dump", "--batches", "--keyring", k.path}, s.logs()...)...).printsExactly(rolled).saysNothing()
	}
}

func TestDumpDescribesAPackedObjectAndNamesAMissingKey(t *testing.T) {
	s, k := newEncryptedSite(t)
	log, segment := s.logs()[0], filepath.Join(s.broker, "orders-0", firstSegment)
	index := strings.TrimSuffix(log, ".log") + ".idx"
	size, packing := len(readFile(t, segment)), fmt.Sprintf("storedSize=%d compression=zstd keyId=%s", len(readFile(t, log)), k.id)
	heading := fmt.Sprintf("object size=%d %s\n", size, packing)
	tierlog(t, exit.Done, "dump", "--records", "--keyring", k.path, log).printsExactly(heading + tierlog(t, exit.Done, "dump", "--records", segment).stdout)
	tierlog(t, exit.Done, "dump", "--json", "--keyring", k.path, log).prints(`"type":"object",`, `"compression":"zstd","keyId":"`+k.id+`"}`)
	tierlog(t, exit.Done, "dump", index).printsRow(fmt.Sprintf(`extent size=%d blockSize=\d+ %s`, size, packing))

	tierlog(t, exit.Failed, "dump", log).printsExactly(heading).says("tierlog: "+log+" is encrypted: missing key "+k.id, "--keyring")
	tierlog(t, exit.Failed, "dump", "--batches", "--keyring", newKeyring(t).path, log).printsExactly("").says("missing key " + k.id)
	tierlog(t, exit.Usage, "dump", "--batches", index).says("not a .log")
	tierlog(t, exit.Usage, "dump", "--batches", "--json", log).says("--json")
	flipByte(t, log, 500)
	tierlog(t, exit.Corrupt, "dump", "--batches", "--keyring", k.path, log).printsExactly("").says(log)
}
