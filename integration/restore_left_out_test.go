package integration

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/tier"
)

// loseLateRecords archives three records of each topic, and produces four more. Those
// of "rolled-back" and "grown" are archived, but get their older manifest back. Those of
// "cut-off" are deleted with their topic. It returns the first three of each, and a
// function that gives "grown" its newest manifest.
func (m mishaps) loseLateRecords(stored *tier.Archive) (early map[string][]testenv.Record, grow func()) {
	topics, logDir := []string{"rolled-back", "grown", "cut-off"}, m.kafka.Brokers[0].LogDirs[0]
	produce := func(n int, end int64) map[string][]testenv.Record {
		sent := map[string][]testenv.Record{}
		for _, topic := range topics {
			sent[topic] = m.produce(topic, n, func(int) time.Time { return time.Now() })
		}
		m.awaitWatermark(testenv.Partition{Topic: "cut-off"}, end)
		return sent
	}
	saveManifest := func(topic string) (putBack func()) {
		paths, err := filepath.Glob(filepath.Join(m.archive.location, "topics", topic, "*", "0", "manifest.json"))
		must(m, err)
		data, err := os.ReadFile(paths[0])
		must(m, err)
		return func() { must(m, os.WriteFile(paths[0], data, 0o644)) }
	}
	for _, topic := range topics {
		m.kafka.CreateTopic(m, topic, 1)
	}
	early = produce(3, 3)
	m.archive.offload(m, "--log-dir", logDir, "--max-lag", "0s", "--topics", "grown|cut-off", "--bootstrap-server", m.kafka.Bootstrap())
	m.archive.offload(m, "--log-dir", logDir, "--max-lag", "0s", "--topics", "rolled-back") // with no snapshot
	rollBack, shrink := saveManifest("rolled-back"), saveManifest("grown")
	produce(4, 7)
	m.archive.offload(m, "--log-dir", logDir, "--max-lag", "0s", "--topics", "rolled-back|grown")
	grow = saveManifest("grown")
	rollBack()
	shrink()

	// This offloader leaves the active segment alone, as a sidecar does until --max-lag.
	offloader := stored.NewOffloader(tier.OffloadOptions{TopicExists: func(context.Context, string, string) (bool, error) { return false, nil }})
	dirs, err := logdir.Open(logDir)
	must(m, err)
	partitions, err := dirs.Partitions(m.Context())
	must(m, err)
	i := slices.IndexFunc(partitions, func(p *logdir.Partition) bool { return filepath.Base(p.Path()) == "cut-off-0" })
	_, err = offloader.Run(m.Context(), []logdir.Source{partitions[i]})
	must(m, err)
	_, err = m.admin.DeleteTopics(m.Context(), topics...)
	must(m, err)
	testenv.Eventually(m, func() error {
		report, err := offloader.Run(m.Context(), nil)
		if err == nil && (len(report.DeletedReplicas) == 0 || !report.DeletedReplicas[0].TopicDeleted) {
			return fmt.Errorf("%s is not deleted yet", partitions[i].Path())
		}
		return err
	})
	return early, grow
}

// hideLog takes away the .log object of a topic that begins at an offset.
func (m mishaps) hideLog(topic string, base int64) (putBack func()) {
	paths, err := filepath.Glob(filepath.Join(m.archive.location, "topics", topic, "*", "0", fmt.Sprintf("%020d.*.log", base)))
	must(m, err)
	away := filepath.Join(m.TempDir(), "away")
	must(m, os.Rename(paths[0], away))
	return func() { must(m, os.Rename(away, paths[0])) }
}

func (m mishaps) requireConfig(topic, key, value string) {
	m.Helper()
	testenv.Eventually(m, func() error {
		configs, err := m.admin.DescribeTopicConfigs(m.Context(), topic)
		if err == nil && !slices.ContainsFunc(configs[0].Configs, func(c kadm.Config) bool { return c.Key == key && c.MaybeValue() == value }) {
			return fmt.Errorf("topic %s lacks %s=%s", topic, key, value)
		}
		return err
	})
}
