package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/testenv"
)

const (
	partitionsEach = 20
	// Only so many partitions of each topic hold records. Every partition costs
	// MinIO a synced write, and one with records four more.
	filledEach = 2
)

func TestSidecarOfManyPartitionsIsSmallAndSilentWhenIdle(t *testing.T) {
	t.Parallel()
	store := testenv.StartMinIO(t)
	proxy := testenv.StartProxy(t, store.Endpoint)
	a := newS3Archive(t, store, "aws")
	topics := testenv.Size(25, 200)
	partitions := topics * partitionsEach
	dir, size := writeManyPartitions(t, topics)

	addr := testenv.FreeAddr(t)
	cmd := a.through(proxy).command("sidecar", "--log-dir", dir, "--interval", "100ms", "--metrics-listen", addr)
	underMemoryLimit(t, "sidecar", cmd, func(cmd *exec.Cmd) {
		s := startSidecar(t, cmd, addr)
		s.awaitMetric("tierlog_archived_bytes_total", float64(size))
		s.awaitMetric("tierlog_partitions", float64(partitions))
		s.awaitPasses(0)
		busy := len(proxy.Take())
		if busy < partitions {
			t.Fatalf("the proxy saw only %d requests while the archive was filled", busy)
		}

		const passes = 3
		s.awaitPasses(passes)
		idle := proxy.Take()
		t.Logf("%d requests to fill the archive, %d in %d idle passes; %d series in a scrape", busy, len(idle), passes, len(s.scrape()))
		if len(idle) > 0 {
			t.Errorf("idle passes made requests, first %+v", idle[0])
		}
		s.drain()
	})

	last := testenv.Partition{Topic: manyTopicsName(topics - 1), Number: filledEach - 1}
	if got := succeed(t, a.consumeCommand(last)); got != last.String()+"\n" {
		t.Errorf("%s holds %q, want its own name", last, got)
	}
}

func manyTopicsName(n int) string { return fmt.Sprintf("com.example.billing.events-%03d", n) }

// writeManyPartitions returns a log dir, and the size of its rolled segments.
func writeManyPartitions(t *testing.T, topics int) (dir string, size int) {
	dir = t.TempDir()
	write := func(name, content string) { must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644)) }
	var watermarks strings.Builder
	for topic := range topics {
		for number := range int32(partitionsEach) {
			p := testenv.Partition{Topic: manyTopicsName(topic), Number: number}
			must(t, os.Mkdir(filepath.Join(dir, p.String()), 0o755))
			end := 0
			if number < filledEach {
				batch, err := record.AppendBatch(nil, []record.Record{{Timestamp: 1_700_000_000_000, Value: []byte(p.String())}}, record.BatchOptions{})
				must(t, err)
				write(fmt.Sprintf("%s/%020d.log", p, 0), string(batch))
				size, end = size+len(batch), 1
			}
			write(fmt.Sprintf("%s/%020d.log", p, end), "")
			write(p.String()+"/partition.metadata", fmt.Sprintf("version: 0\ntopic_id: topic%016dA", topic))
			write(p.String()+"/leader-epoch-checkpoint", "0\n1\n0 0\n")
			fmt.Fprintf(&watermarks, "%s %d %d\n", p.Topic, p.Number, end)
		}
	}
	write("meta.properties", "version=1\nnode.id=0\ncluster.id=c3ludGhldGljLWNsdXN0ZQ\n")
	write("replication-offset-checkpoint", fmt.Sprintf("0\n%d\n%s", topics*partitionsEach, &watermarks))
	return dir, size
}
