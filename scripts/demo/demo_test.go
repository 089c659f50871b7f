//go:build demo

// Package demo is "make demo". It is a test so that the servers it starts are
// stopped, and their files removed, as it ends.
package demo

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/internal/human"
)

func TestDemo(t *testing.T) {
	const (
		count = 20000
		// Kafka frees only rolled segments, so the topic's are small.
		segmentBytes = 1 << 20
	)
	step := func(text string) { fmt.Printf("\n== %s\n", text) }

	step("Start Kafka and MinIO on loopback")
	store := testenv.StartMinIO(t)
	kafka := testenv.StartKafka(t, testenv.KafkaOptions{Properties: map[string]string{
		"log.retention.check.interval.ms": "500",
		"log.initial.task.delay.ms":       "0",
	}})
	kafka.CreateTopic(t, "orders", 1, fmt.Sprint("segment.bytes=", segmentBytes), "file.delete.delay.ms=1000")
	broker := kafka.Brokers[0]
	env := append(store.Env(), "TIERLOG_ARCHIVE=s3://"+store.NewBucket(t)+"/kafka")
	command := func(args ...string) *exec.Cmd {
		cmd := exec.Command(filepath.Join(testenv.Root(t), "tierlog"), args...)
		cmd.Env = env
		return cmd
	}
	show := func(args ...string) {
		fmt.Println("$ tierlog", strings.Join(args, " "))
		cmd := command(args...)
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		if err := cmd.Run(); err != nil {
			t.Fatal(err)
		}
	}
	start := func(args ...string) *testenv.Process {
		fmt.Println("$ tierlog", strings.Join(args, " "), "&")
		return testenv.StartProcess(t, command(args...))
	}

	step("Start the sidecar")
	sidecar := start("sidecar", "--log-dir", broker.LogDirs[0], "--bootstrap-server", kafka.Bootstrap(),
		"--interval", "1s", "--max-lag", "2s", "--metrics-listen", testenv.FreeAddr(t))

	step(fmt.Sprintf("Produce %d records, and wait for the sidecar to archive them", count))
	var sent strings.Builder
	records := make([]*kgo.Record, count)
	for i := range records {
		records[i] = &kgo.Record{Topic: "orders", Value: fmt.Appendf(nil, "order %-994d", i)}
		fmt.Fprintf(&sent, "%s\n", records[i].Value)
	}
	if err := kafka.Client(t).ProduceSync(t.Context(), records...).FirstErr(); err != nil {
		t.Fatal(err)
	}
	sidecar.Await(func() error {
		out, err := command("consume", "--topic", "orders").Output()
		if err == nil && string(out) != sent.String() {
			err = errors.New("the archive does not hold exactly what was produced")
		}
		return err
	})
	dir := broker.PartitionDir(testenv.Partition{Topic: "orders"})
	before := segmentsSize(t, dir)
	fmt.Printf("The topic takes %s of the broker's disk.\n", human.Size(before))

	step("Tier the topic, and watch the broker's disk shrink")
	show("tier", "--bootstrap-server", kafka.Bootstrap(), "--topics", "orders", "--local-retention", "5s")
	sidecar.Await(func() error {
		if size := segmentsSize(t, dir); size > segmentBytes {
			return fmt.Errorf("the broker still holds %s", human.Size(size))
		}
		return nil
	})
	fmt.Printf("The topic took %s of the broker's disk, and now takes %s.\n", human.Size(before), human.Size(segmentsSize(t, dir)))
	show("tier", "--bootstrap-server", kafka.Bootstrap())

	step("Start the proxy")
	listen, probes := testenv.FreeAddr(t), testenv.FreeAddr(t)
	// The port after a free one may be taken, so the broker gets a free one of its own.
	_, brokerPort, err := net.SplitHostPort(testenv.FreeAddr(t))
	if err != nil {
		t.Fatal(err)
	}
	proxy := start("proxy", "--bootstrap-server", kafka.Bootstrap(), "--listen", listen,
		"--broker-port", fmt.Sprintf("%d=%s", broker.ID, brokerPort), "--metrics-listen", probes)
	proxy.Await(func() error { return ready(probes) })

	step("Read the whole topic through the proxy, with Kafka's console consumer")
	args := []string{"--bootstrap-server", listen, "--topic", "orders", "--from-beginning", "--max-messages", fmt.Sprint(count), "--timeout-ms", "30000"}
	fmt.Println("$ kafka-console-consumer.sh", strings.Join(args, " "))
	got := testenv.KafkaTool(t, "org.apache.kafka.tools.consumer.ConsoleConsumer", args...)
	if n := strings.Count(got, "\n"); n != count {
		t.Fatalf("the consumer read %d records, want %d", n, count)
	}
	if got != sent.String() {
		t.Fatal("the consumer read other records than were produced")
	}
	lines := strings.Split(got, "\n")
	fmt.Printf("%s\n...\n%s\n", strings.TrimSpace(lines[0]), strings.TrimSpace(lines[count-1]))
	fmt.Printf("All %d records match what was produced.\n", count)

	step("Stop everything, and remove its files")
	if status := proxy.Stop(); status != 0 {
		t.Fatalf("the proxy ended with status %d", status)
	}
	if status := sidecar.Stop(); status != 0 {
		t.Fatalf("the sidecar ended with status %d", status)
	}
}

// segmentsSize sums a partition's .log files, with those that Kafka has marked as deleted and not yet removed.
func segmentsSize(t *testing.T, dir string) (size int64) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range entries {
		if !strings.Contains(entry.Name(), ".log") {
			continue
		}
		info, err := entry.Info()
		if errors.Is(err, fs.ErrNotExist) { // renamed or removed since the listing
			return segmentsSize(t, dir)
		} else if err != nil {
			t.Fatal(err)
		}
		size += info.Size()
	}
	return size
}

// ready asks the readiness probe at addr.
func ready(addr string) error {
	reply, err := (&http.Client{Timeout: 5 * time.Second}).Get("http://" + addr + "/-/ready")
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return errors.New(reply.Status)
	}
	return nil
}
