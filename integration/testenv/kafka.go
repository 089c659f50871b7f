package testenv

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// KafkaOptions shapes a cluster. The zero value is one broker with one log dir.
type KafkaOptions struct {
	// Brokers is the number of brokers. One broker is its own controller.
	// Several share a separate controller, so that any of them may die.
	Brokers int
	// LogDirs is the number of log dirs of each broker.
	LogDirs int
	// Properties adds to or replaces each broker's server.properties.
	Properties map[string]string
	// JVM replaces the flags that tune each broker for a short life.
	JVM []string
	// SystemProperties are Java system properties of each broker.
	SystemProperties map[string]string
}

// Kafka is a running KRaft cluster of Apache Kafka.
type Kafka struct {
	ClusterID string
	Brokers   []*Broker

	nodes []*Broker // the brokers and any separate controller
}

// Broker is a node of the cluster. Stopped or killed, it can start again on
// the same address and directories.
type Broker struct {
	ID      int32 // its index in Kafka.Brokers
	Addr    string
	LogDirs []string
	Config  string // the path of its server.properties

	t       testing.TB
	jvm     []string
	system  map[string]string
	process *Process
}

// StartKafka formats and starts a cluster, and returns once every broker
// serves clients. The cluster is killed when the test ends.
func StartKafka(t testing.TB, options KafkaOptions) *Kafka {
	t.Helper()
	Tool(t, "kafka")
	id := make([]byte, 16)
	rand.Read(id)
	id[0] &= 0x7f // An id that began with "-" would read as a flag.
	k := &Kafka{ClusterID: base64.RawURLEncoding.EncodeToString(id)}

	brokers := max(options.Brokers, 1)
	combined := brokers == 1
	controllerID, controllerAddr := int32(100), FreeAddr(t)
	if combined {
		controllerID = 0
	}
	common := clusterProperties(brokers, fmt.Sprintf("%d@%s", controllerID, controllerAddr))

	if !combined {
		k.nodes = append(k.nodes, newNode(t, controllerID, controllerAddr, 1, common, map[string]string{
			"process.roles": "controller",
			"listeners":     "CONTROLLER://" + controllerAddr,
		}))
	}
	for i := range int32(brokers) {
		addr := FreeAddr(t)
		role := map[string]string{"process.roles": "broker", "listeners": "PLAINTEXT://" + addr, "broker.rack": fmt.Sprint("rack-", i)}
		if combined {
			role["process.roles"] += ",controller"
			role["listeners"] += ",CONTROLLER://" + controllerAddr
		}
		k.Brokers = append(k.Brokers, newNode(t, i, addr, max(options.LogDirs, 1), common, role, options.Properties))
		k.Brokers[i].jvm, k.Brokers[i].system = options.JVM, options.SystemProperties
	}
	k.nodes = append(k.nodes, k.Brokers...)

	var formatting []*Process
	for _, node := range k.nodes {
		formatting = append(formatting, StartProcess(t,
			JavaCommand(t, "kafka.tools.StorageTool", "format", "-t", k.ClusterID, "-c", node.Config)))
	}
	for i, node := range k.nodes {
		if status := formatting[i].Wait(); status != 0 {
			t.Fatalf("formatting node %d: exit status %d", node.ID, status)
		}
		node.launch()
	}
	for _, broker := range k.Brokers {
		broker.await()
	}
	return k
}

// StopBrokers shuts all brokers down cleanly, at once. A separate controller stays up.
func (k *Kafka) StopBrokers() {
	for _, broker := range k.Brokers {
		broker.process.terminate()
	}
	for _, broker := range k.Brokers {
		broker.process.Wait()
	}
}

// StartBrokers undoes StopBrokers, and waits until every broker serves clients.
func (k *Kafka) StartBrokers() {
	for _, broker := range k.Brokers {
		broker.launch()
	}
	for _, broker := range k.Brokers {
		broker.await()
	}
}

// Destroy kills every node and removes its disks.
func (k *Kafka) Destroy() {
	for _, node := range k.nodes {
		node.Kill()
		for _, dir := range node.LogDirs {
			must(node.t, os.RemoveAll(dir))
		}
	}
}

// clusterProperties makes a cluster small, and quick to notice a dead broker.
func clusterProperties(brokers int, voter string) map[string]string {
	replicas := strconv.Itoa(min(brokers, 3))
	return map[string]string{
		"controller.quorum.voters":       voter,
		"controller.listener.names":      "CONTROLLER",
		"listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
		"auto.create.topics.enable":      "false",

		"default.replication.factor":               replicas,
		"offsets.topic.replication.factor":         replicas,
		"offsets.topic.num.partitions":             "1",
		"transaction.state.log.replication.factor": replicas,
		"transaction.state.log.num.partitions":     "1",
		"transaction.state.log.min.isr":            "1",

		"broker.heartbeat.interval.ms":     "250",
		"broker.session.timeout.ms":        "4000",
		"group.initial.rebalance.delay.ms": "0",
		"log.cleaner.dedupe.buffer.size":   "4194304",
		"log.index.size.max.bytes":         "65536",
		"num.io.threads":                   "2",
		"num.network.threads":              "1",
	}
}

// newNode writes a node's server.properties. Later layers override earlier ones.
func newNode(t testing.TB, id int32, addr string, logDirs int, layers ...map[string]string) *Broker {
	t.Helper()
	dir := t.TempDir()
	node := &Broker{ID: id, Addr: addr, Config: filepath.Join(dir, "server.properties"), t: t}
	for i := range logDirs {
		node.LogDirs = append(node.LogDirs, filepath.Join(dir, fmt.Sprintf("disk%d", i)))
	}
	properties := map[string]string{"node.id": fmt.Sprint(id), "log.dirs": strings.Join(node.LogDirs, ",")}
	for _, layer := range layers {
		maps.Copy(properties, layer)
	}
	var file strings.Builder
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		fmt.Fprintf(&file, "%s=%s\n", name, properties[name])
	}
	must(t, os.WriteFile(node.Config, []byte(file.String()), 0o644))
	return node
}

// Start starts a stopped or killed broker, and waits until it serves clients.
func (b *Broker) Start() {
	b.t.Helper()
	if b.process.Running() {
		b.t.Fatalf("broker %d is running already", b.ID)
	}
	b.launch()
	b.await()
}

// Stop shuts the broker down cleanly, which writes its checkpoints.
func (b *Broker) Stop() {
	b.t.Helper()
	b.process.Stop()
}

// Kill ends the broker as kill -9 does.
func (b *Broker) Kill() { b.process.Kill() }

// Process returns the broker's latest process.
func (b *Broker) Process() *Process { return b.process }

// PartitionDir returns the directory of the broker's replica, or "" if it has none.
func (b *Broker) PartitionDir(p Partition) string {
	for _, logDir := range b.LogDirs {
		dir := filepath.Join(logDir, p.String())
		if _, err := os.Stat(dir); err == nil {
			return dir
		}
	}
	return ""
}

func (b *Broker) launch() {
	b.t.Helper()
	cmd := javaCommand(b.t, b.jvm, "kafka.Kafka", b.Config)
	for name, value := range b.system {
		cmd.Args = slices.Insert(cmd.Args, 1, "-D"+name+"="+value)
	}
	b.process = StartProcess(b.t, cmd)
}

// await waits until the broker lists itself, which it does once it is unfenced.
func (b *Broker) await() {
	b.t.Helper()
	b.process.Await(func() error {
		client, err := kgo.NewClient(kgo.SeedBrokers(b.Addr), kgo.RequestRetries(0))
		must(b.t, err)
		defer client.Close()
		brokers, err := kadm.NewClient(client).ListBrokers(b.t.Context())
		if err == nil && !slices.Contains(brokers.NodeIDs(), b.ID) {
			return fmt.Errorf("broker %d is still fenced", b.ID)
		}
		return err
	})
}
