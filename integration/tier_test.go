package integration

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/tier"
)

func (s *proxySite) retentionOf(t *testing.T, topic string) string {
	described, err := s.admin.DescribeTopicConfigs(t.Context(), topic)
	must(t, err)
	configs := described[0].Configs
	return configs[slices.IndexFunc(configs, func(c kadm.Config) bool { return c.Key == "retention.ms" })].MaybeValue()
}

func (s *proxySite) checkTierCommand(t *testing.T) {
	expect := func(cmd *exec.Cmd, status int, words ...string) {
		t.Helper()
		result := run(t, cmd)
		for _, text := range words {
			if result.status != status || !strings.Contains(result.stdout+result.stderr, text) {
				t.Errorf("want exit status %d and %q: %s", status, text, result)
			}
		}
	}
	awaitRetention := func(topic, want string) {
		t.Helper()
		testenv.Eventually(t, func() error {
			if got := s.retentionOf(t, topic); got != want {
				return fmt.Errorf("%s has retention.ms=%s, want %s", topic, got, want)
			}
			return nil
		})
	}
	const refused = "compacted|unarchived|holed|behind"
	for topic, config := range map[string]string{
		"compacted": "cleanup.policy=compact,delete", "unarchived": "cleanup.policy=delete", "holed": "cleanup.policy=delete", "behind": "retention.bytes=1073741824",
	} {
		s.kafka.CreateTopic(t, topic, 1, config)
		s.write(t, testenv.Partition{Topic: topic}, 1, 2*time.Hour)
	}
	var offsets, cut kadm.Offsets
	offsets.AddOffset("behind", 0, 3, -1)
	testenv.Eventually(t, func() error { return s.admin.CommitAllOffsets(t.Context(), "readers", offsets) })
	testenv.Eventually(t, func() error {
		succeed(t, s.offloadCommand("compacted|holed|behind"))
		if listed := succeed(t, s.archive.command("ls")); strings.Count(listed, " 0-9 ") != 3 {
			return errors.New(listed)
		}
		return nil
	})
	s.write(t, testenv.Partition{Topic: "holed"}, 1, 0)
	cut.AddOffset("holed", 0, 15, -1)
	deleted, err := s.admin.DeleteRecords(t.Context(), cut)
	must(t, errors.Join(err, deleted.Error()))

	expect(s.tierCommand(refused, "--local-retention", "1h"), 3,
		"compacted: its cleanup.policy is compact,delete", "unarchived: refused", "holed: refused", `group "readers"`, "--allow-lagging-groups")
	for topic := range strings.SplitSeq(refused, "|") {
		awaitRetention(topic, "604800000")
	}
	expect(s.tierCommand("behind", "--local-retention", "1h", "--allow-lagging-groups"), 0, "behind: tiered", "retention.bytes stays at 1.0 GiB")
	awaitRetention("behind", "-1")
	expect(s.tierCommand("behind", "--undo", "--allow-lagging-groups"), 0, "behind: ")
	awaitRetention("behind", "604800000")

	expect(s.tierCommand("changed", "--local-retention", "2d"), 0, "with a local retention of 2d")
	expect(s.tierCommand("changed"), 0, "2d", fmt.Sprint("0-", historyEnd-1))
	s.requireSnapshotRetention(t, "changed", "864000000")
	s.kafka.SetTopicConfig(t, "changed", "retention.ms", "999000000")
	awaitRetention("changed", "999000000")
	expect(s.tierCommand("changed"), 3, "its retention.ms was set to 999000000")
	expect(s.offloadCommand("changed"), 3, "its retention.ms was set to 999000000")
	expect(s.tierCommand("changed", "--undo"), 0, "changed: ")
	expect(s.tierCommand("changed"), 1, "no tiered topic matches")

	// With the policies lost, tiering one topic keeps the others, and their original retention.
	must(t, s.store.Client.RemoveObject(t.Context(), s.archive.bucket, s3Prefix+"/tiering.json", minio.RemoveObjectOptions{}))
	expect(s.tierCommand(".*"), 4, "tiering.json")
	expect(s.tierCommand("clients", "--local-retention", "1h"), 3, "clients: tiered", "waiting: its policy was lost")
	must(t, kerr.ErrorForCode(fetchOne(t, dialRaw(t, s.newProxy(t, s.kafka.Bootstrap()).start().address), "streamed", 0).ErrorCode))
	expect(s.tierCommand("guarded", "--undo", "--dry-run"), 0, "retention.ms is 864000000")
	expect(s.tierCommand("streamed|guarded|waiting|deleted", "--local-retention", "1h"), 0, "waiting: tiered")

	also := s.newProxy(t, s.kafka.Bootstrap(), "--also-topics", "changed|holde").start()
	must(t, kerr.ErrorForCode(fetchOne(t, dialRaw(t, also.address), "changed", 0).ErrorCode))
	awaitOutput(also.Process, "holed")

	expect(s.archive.command("offload", "--broker-config", s.kafka.Brokers[0].Config, "--topics", "clients"), 3, "without --bootstrap-server")
	addr := testenv.FreeAddr(t)
	blind := startSidecar(t, s.archive.command("sidecar", "--broker-config", s.kafka.Brokers[0].Config, "--topics", "clients", "--metrics-listen", addr), addr)
	awaitOutput(blind.Process, "without --bootstrap-server")
}

func awaitOutput(p *testenv.Process, text string) {
	p.Await(func() error {
		if !strings.Contains(p.Output(), text) {
			return fmt.Errorf("the output lacks %q", text)
		}
		return nil
	})
}

// requireSnapshotRetention checks the snapshot that an offload takes now, which is what restore uses.
func (s *proxySite) requireSnapshotRetention(t *testing.T, topic, want string) {
	s.kafka.SetTopicConfig(t, topic, "max.message.bytes", "54321")
	var latest tier.Snapshot
	testenv.Eventually(t, func() error {
		succeed(t, s.offloadCommand(topic))
		for object := range s.store.Client.ListObjects(t.Context(), s.archive.bucket, minio.ListObjectsOptions{Prefix: s3Prefix + "/topics/" + topic + "/", Recursive: true}) {
			if strings.Contains(object.Key, "/snapshots/") {
				content, err := s.store.Client.GetObject(t.Context(), s.archive.bucket, object.Key, minio.GetObjectOptions{})
				must(t, err)
				must(t, errors.Join(json.NewDecoder(content).Decode(&latest), content.Close()))
			}
			if latest.Configs["max.message.bytes"] == "54321" {
				return nil
			}
		}
		return errors.New("no snapshot has the latest change")
	})
	if latest.Configs["retention.ms"] != want || latest.Effective["retention.ms"] != want {
		t.Errorf("want retention.ms=%s in the snapshot %+v", want, latest)
	}
}
