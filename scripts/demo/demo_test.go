//go:build demo

// Package demo is "make demo". It is a test so that the servers it starts are
// stopped, and their files removed, as it ends.
package demo

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierlog/tierlog/integration/testenv"
)

func TestDemo(t *testing.T) {
	const count = 1000
	step := func(text string) { fmt.Printf("\n== %s\n", text) }

	step("Start Kafka and MinIO on loopback")
	store := testenv.StartMinIO(t)
	kafka := testenv.StartKafka(t, testenv.KafkaOptions{Properties: map[string]string{
		"log.retention.check.interval.ms": "500",
		"log.initial.task.delay.ms":       "0",
	}})
	kafka.CreateTopic(t, "orders", 1)
	logDir := kafka.Brokers[0].LogDirs[0]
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

	step("Start the sidecar")
	args := []string{"sidecar", "--log-dir", logDir, "--bootstrap-server", kafka.Bootstrap(), "--interval", "1s", "--max-lag", "2s", "--metrics-listen", testenv.FreeAddr(t)}
	fmt.Println("$ tierlog", strings.Join(args, " "), "&")
	sidecar := testenv.StartProcess(t, command(args...))

	step(fmt.Sprintf("Produce %d records, and wait for the sidecar to archive them", count))
	var sent strings.Builder
	records := make([]*kgo.Record, count)
	for i := range records {
		records[i] = &kgo.Record{Topic: "orders", Value: fmt.Appendf(nil, "order %d", i)}
		fmt.Fprintf(&sent, "%s\n", records[i].Value)
	}
	if err := kafka.Client(t).ProduceSync(t.Context(), records...).FirstErr(); err != nil {
		t.Fatal(err)
	}
	allArchived := func() error {
		out, err := command("consume", "--topic", "orders").Output()
		if err == nil && string(out) != sent.String() {
			err = errors.New("the archive does not hold exactly what was produced")
		}
		return err
	}
	sidecar.Await(allArchived)
	show("status", "--bootstrap-server", kafka.Bootstrap(), "--check-retention", "1d")

	step("Cut retention to one second, and wait for Kafka to delete every record")
	kafka.SetTopicConfig(t, "orders", "retention.ms", "1000")
	admin := kafka.Admin(t)
	sidecar.Await(func() error {
		starts, err := admin.ListStartOffsets(t.Context(), "orders")
		if start, _ := starts.Lookup("orders", 0); err == nil && start.Offset != count {
			err = fmt.Errorf("the log starts at %d", start.Offset)
		}
		return err
	})
	fmt.Printf("Kafka's log now starts at offset %d.\n", count)
	show("status", "--log-dir", logDir)

	step("Read them back from the bucket")
	show("consume", "--topic", "orders", "--count", "3")
	if err := allArchived(); err != nil {
		t.Fatal(err)
	}
	fmt.Printf("All %d records match what was produced.\n", count)
	show("verify", "--deep")

	step("Stop everything, and remove its files")
	if status := sidecar.Stop(); status != 0 {
		t.Fatalf("the sidecar ended with status %d", status)
	}
}
