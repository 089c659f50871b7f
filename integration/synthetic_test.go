package integration

import (
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/testenv"
)

const (
	syntheticValueSize = 1000
	syntheticBatchSize = 16 // records, which makes about Kafka's default batch.size
)

// syntheticLog is a log dir with one rolled segment of any size, which a real
// broker would take too long to write.
type syntheticLog struct {
	dir       string
	partition testenv.Partition
	records   int64
	checksum  uint32 // of all values, each followed by a newline
	noise     []byte
}

// value returns the value of the record at offset.
func (l *syntheticLog) value(offset int64) []byte {
	start := offset * 7919 % int64(len(l.noise)-syntheticValueSize)
	return l.noise[start : start+syntheticValueSize]
}

// writeSyntheticLog writes a rolled segment of at least size bytes.
func writeSyntheticLog(t testing.TB, size int) *syntheticLog {
	t.Helper()
	random := make([]byte, 1<<20)
	_, err := rand.NewChaCha8([32]byte{}).Read(random)
	must(t, err)
	l := &syntheticLog{dir: t.TempDir(), partition: testenv.Partition{Topic: "large"}, noise: hex.AppendEncode(nil, random)}
	dir := l.partition.String()
	must(t, os.Mkdir(filepath.Join(l.dir, dir), 0o755))

	segment, err := os.Create(filepath.Join(l.dir, dir, fmt.Sprintf("%020d.log", 0)))
	must(t, err)
	var batch []byte
	records, sum := make([]record.Record, syntheticBatchSize), crc32.NewIEEE()
	for written := 0; written < size && err == nil; written += len(batch) {
		options := record.BatchOptions{BaseOffset: l.records}
		for i := range records {
			records[i] = record.Record{Timestamp: 1_700_000_000_000 + l.records, Value: l.value(l.records)}
			sum.Write(records[i].Value)
			sum.Write([]byte{'\n'})
			l.records++
		}
		batch, err = record.AppendBatch(batch[:0], records, options)
		if err == nil {
			_, err = segment.Write(batch)
		}
	}
	must(t, errors.Join(err, segment.Close()))
	l.checksum = sum.Sum32()

	for name, content := range map[string]string{
		"meta.properties":                          "version=1\nnode.id=0\ncluster.id=c3ludGhldGljLWNsdXN0ZQ\n",
		"replication-offset-checkpoint":            fmt.Sprintf("0\n1\n%s 0 %d\n", l.partition.Topic, l.records),
		dir + "/partition.metadata":                "version: 0\ntopic_id: c3ludGhldGljLXRvcGljLQ",
		dir + "/leader-epoch-checkpoint":           "0\n1\n0 0\n",
		dir + fmt.Sprintf("/%020d.log", l.records): "",
	} {
		must(t, os.WriteFile(filepath.Join(l.dir, name), []byte(content), 0o644))
	}
	return l
}

// requireValues fails unless consume prints every value of the log.
func (l *syntheticLog) requireValues(t testing.TB, consume *exec.Cmd) {
	t.Helper()
	sum := crc32.NewIEEE()
	consume.Stdout = sum
	succeed(t, consume)
	if sum.Sum32() != l.checksum {
		t.Fatalf("%s does not print the values that were written", consume)
	}
}
