package integration

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket/filesystem"
)

const threeDays = 72 * time.Hour

// checkMissingEvidence runs the cases in which a wrong "safe" would be easy to give.
func (s *statusSite) checkMissingEvidence(t *testing.T) {
	// A share group that is still being made would leave the other cases unchecked.
	t.Run("a share group is behind", s.checkShareGroup)
	for name, check := range map[string]func(*testing.T){
		"offsets only in Kafka's tiered storage":  s.checkTieredStorage,
		"an empty reply from tiered storage":      s.checkEmptyFetch,
		"offsets pruned on purpose":               s.checkPruned,
		"each missing right":                      s.checkRights,
		"a snapshot without the right to groups":  s.checkSnapshotRights,
		"an archive ahead of the log, or forked":  s.checkTruncated,
		"a topic made again":                      s.checkMadeAgain,
		"a lag near the present limits":           s.checkPresentLimits,
		"a group with no offset in one partition": s.checkGroupWithoutOffset,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			check(t)
		})
	}
}

// statusCase is a topic on the site's broker, with an archive of its own.
type statusCase struct {
	t       *testing.T
	site    *statusSite
	topic   string
	archive archive
	// login are the flags that reach the cluster.
	login []string
}

func (s *statusSite) newCase(t *testing.T, name string, partitions int32, configs ...string) *statusCase {
	s.kafka.CreateTopic(t, "case-"+name, partitions, configs...)
	return s.caseOf(t, "case-"+name, newDirArchive(t))
}

func (s *statusSite) caseOf(t *testing.T, topic string, a archive) *statusCase {
	return &statusCase{t, s, topic, a, []string{"--bootstrap-server", s.kafka.Bootstrap()}}
}

func (c *statusCase) produce(partition int32, count int, age time.Duration) {
	records := make([]*kgo.Record, count)
	for i := range records {
		records[i] = &kgo.Record{Topic: c.topic, Partition: partition, Value: make([]byte, 100), Timestamp: time.Now().Add(-age)}
	}
	must(c.t, c.site.kafka.Client(c.t).ProduceSync(c.t.Context(), records...).FirstErr())
}

func (c *statusCase) commit(group string, offset int64) {
	var offsets kadm.Offsets
	offsets.AddOffset(c.topic, 0, offset, -1)
	testenv.Eventually(c.t, func() error { return c.site.admin.CommitAllOffsets(c.t.Context(), group, offsets) })
}

func (c *statusCase) offload(args ...string) outcome {
	return run(c.t, c.archive.command(append([]string{"offload", "--broker-config", c.site.kafka.Brokers[0].Config, "--max-lag", "0s", "--topics", c.topic}, args...)...))
}

func (c *statusCase) check() outcome {
	return run(c.t, c.archive.command(append([]string{"status", "--check-retention", "1d", "--topics", c.topic + ".*"}, c.login...)...))
}

// expect requires an exit status, and words on stdout or stderr.
func (c *statusCase) expect(result outcome, status int, words ...string) {
	c.t.Helper()
	if result.status != status {
		c.t.Errorf("want exit status %d; got\n%s", status, result)
		return
	}
	c.t.Log(result.stdout, result.stderr)
	for _, word := range words {
		if !strings.Contains(result.stdout+result.stderr, word) {
			c.t.Errorf("want %q; got\n%s", word, result)
		}
	}
}

// moveToTieredStorage waits until Kafka has only the offsets from localStart on on its disk.
func (c *statusCase) moveToTieredStorage(localStart int64) {
	c.site.kafka.SetTopicConfig(c.t, c.topic, "local.retention.ms", "3600000")
	testenv.Eventually(c.t, func() error {
		starts, err := c.site.admin.ListLocalLogStartOffsets(c.t.Context(), c.topic)
		if start := starts[c.topic][0].Offset; start != localStart {
			return errors.Join(err, fmt.Errorf("the local log starts at %d", start))
		}
		// An offload could still rescue the records from such files.
		dir := c.site.kafka.Brokers[0].PartitionDir(testenv.Partition{Topic: c.topic})
		deleted, err := filepath.Glob(filepath.Join(dir, "*.log.deleted"))
		if len(deleted) > 0 {
			return fmt.Errorf("%s is still there", deleted[0])
		}
		return err
	})
}

// newTieredCase has 90 old records in a rolled segment, and 10 new ones.
func (s *statusSite) newTieredCase(t *testing.T, name string) *statusCase {
	c := s.newCase(t, name, 1, "remote.storage.enable=true", "file.delete.delay.ms=0", "segment.ms=3600000")
	c.produce(0, 90, threeDays)
	c.produce(0, 10, 0)
	return c
}

func (s *statusSite) checkTieredStorage(t *testing.T) {
	c := s.newTieredCase(t, "tiered")
	c.moveToTieredStorage(90)
	c.offload() // whatever its exit status, the check must see what the archive lacks
	c.expect(c.check(), 3, "90-99", "this is unchecked", "has offsets 0-89 in the cluster", "0 of 1 partition")
	c.expect(run(t, c.archive.command(append([]string{"status", "--topic", c.topic}, c.login...)...)), 3, "0-89 only in the cluster")
}

func (s *statusSite) checkEmptyFetch(t *testing.T) {
	c := s.newTieredCase(t, "throttled")
	c.commit("replayer", 0)
	c.expect(c.offload(), 0)
	c.moveToTieredStorage(90)
	testenv.Eventually(t, func() error {
		result := c.check()
		if result.status != 3 {
			t.Fatalf("want exit status 3; got\n%s", result)
		}
		if !strings.Contains(result.stdout, "the broker sent no records for offset 0") {
			return fmt.Errorf("the broker still serves the old records:\n%s", result)
		}
		return nil
	})
}

func (s *statusSite) checkPruned(t *testing.T) {
	c := s.newCase(t, "pruned", 1, "segment.ms=3600000")
	c.produce(0, 90, threeDays)
	c.produce(0, 10, 0)
	c.expect(c.offload(), 0)
	succeed(t, c.archive.command("prune", "--topic", c.topic, "--older-than", "2d"))
	c.expect(c.check(), 0, "90-99", "Yes, it is safe", "1 of 1 partition", "on purpose", "case-pruned-0 (0-89)")
}

func (s *statusSite) checkShareGroup(t *testing.T) {
	c := s.newCase(t, "shared", 1)
	c.produce(0, 10, threeDays)
	c.expect(c.offload(), 0)
	moveTo := func(offset int64) {
		var offsets kadm.Offsets
		offsets.AddOffset(c.topic, 0, offset, -1)
		testenv.Eventually(t, func() error {
			_, alterErr := s.admin.AlterShareGroupOffsets(t.Context(), "workers", offsets)
			described, err := s.admin.DescribeShareGroupOffsets(t.Context(), "workers")
			if start := described["workers"].Offsets[c.topic][0].StartOffset; start != offset {
				return errors.Join(alterErr, err, fmt.Errorf("the share group starts at %d", start))
			}
			return nil
		})
	}
	moveTo(4)
	c.expect(c.check(), 3, `group "workers" has not read: its next record, at offset 4, is 3d old`)
	moveTo(10)
	c.expect(c.check(), 0, "Yes, it is safe", "1 group seen")
}

// logIn makes the case's commands run as a user who has no rights yet.
func (c *statusCase) logIn(user string) {
	path := filepath.Join(c.t.TempDir(), "client.properties")
	must(c.t, os.WriteFile(path, fmt.Appendf(nil, "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.jaas.config=a.LoginModule required username=%q password=%q;\n", user, statusSecret), 0o600))
	c.login = []string{"--bootstrap-server", c.site.sasl, "--command-config", path}
}

// allow grants a right, and waits until the broker has it.
func (c *statusCase) allow(user string, operation kadm.ACLOperation, resource *kadm.ACLBuilder) {
	acl := resource.ResourcePatternType(kadm.ACLPatternLiteral).Allow("User:" + user).AllowHosts("*").Operations(operation)
	created, err := c.site.admin.CreateACLs(c.t.Context(), acl)
	must(c.t, err)
	must(c.t, created[0].Err)
	testenv.Eventually(c.t, func() error {
		described, err := c.site.admin.DescribeACLs(c.t.Context(), acl)
		if err == nil && len(described[0].Described) == 0 {
			return errors.New("the broker does not have the ACL yet")
		}
		return err
	})
}

func (s *statusSite) checkRights(t *testing.T) {
	const user = "checker"
	c := s.newCase(t, "guarded", 1)
	c.produce(0, 10, threeDays)
	c.commit("auditors", 0)
	c.expect(c.offload(), 0)
	c.logIn(user)
	c.expect(c.check(), 3, "this is unchecked", "lacks DESCRIBE on the cluster")
	c.allow(user, kadm.OpDescribe, kadm.NewACLs().Topics(c.topic))
	c.expect(c.check(), 3, "this is unchecked", "lacks DESCRIBE_CONFIGS on the topic")
	c.allow(user, kadm.OpDescribeConfigs, kadm.NewACLs().Topics("*"))
	c.expect(c.check(), 3, "this is unchecked", "lacks DESCRIBE on the cluster")
	c.allow(user, kadm.OpDescribe, kadm.NewACLs().Clusters())
	c.expect(c.check(), 3, "this is unchecked", `lacks DESCRIBE on group "auditors"`, `lacks DESCRIBE on group "workers"`)
	c.allow(user, kadm.OpDescribe, kadm.NewACLs().Groups("*"))
	c.expect(c.check(), 3, "this is unchecked", "lacks READ on the topic", "lacks DESCRIBE on topic __consumer_offsets")
	c.allow(user, kadm.OpRead, kadm.NewACLs().Topics(c.topic))
	c.allow(user, kadm.OpDescribe, kadm.NewACLs().Topics("__consumer_offsets"))
	c.expect(c.check(), 3, `group "auditors" has not read: its next record, at offset 0, is 3d old`)
	c.commit("auditors", 10)
	c.expect(c.check(), 0, "Yes, it is safe")

	s.kafka.CreateTopic(t, c.topic+"-hidden", 1)
	c.expect(c.check(), 3, "this is unchecked", "Kafka hides them: case-guarded-hidden")
	c.topic += "-hidden"
	c.expect(c.offload(c.login...), 3, "Kafka hides them: case-guarded-hidden")
	c.expect(c.check(), 3, "this is unchecked", "hidden from this user")
}

func (s *statusSite) checkSnapshotRights(t *testing.T) {
	const user = "saver"
	c := s.newCase(t, "saved", 1)
	c.produce(0, 10, 0)
	c.commit("visible", 2)
	c.commit("invisible", 3)
	c.expect(c.offload(c.login...), 0)
	c.commit("visible", 7)
	c.commit("invisible", 8)
	s.kafka.SetTopicConfig(t, c.topic, "max.message.bytes", "4096")

	b, err := filesystem.New(c.archive.location)
	must(t, err)
	stored, err := tier.Open(t.Context(), b, tier.Options{})
	must(t, err)
	defer stored.Close()
	topic, err := stored.Topic(t.Context(), c.topic)
	must(t, err)
	expectSaved := func(visible, invisible int64) {
		t.Helper()
		got, err := stored.LatestSnapshot(t.Context(), c.topic, topic.Current, time.Time{})
		must(t, err)
		if got.Groups["visible"][0].Offset != visible || got.Groups["invisible"][0].Offset != invisible || got.Configs["max.message.bytes"] != "4096" {
			t.Errorf("the newest snapshot is %+v, want the new config and the groups at %d and %d", got, visible, invisible)
		}
	}

	c.logIn(user)
	c.allow(user, kadm.OpDescribe, kadm.NewACLs().Topics("*"))
	c.allow(user, kadm.OpDescribeConfigs, kadm.NewACLs().Topics("*"))
	c.allow(user, kadm.OpDescribe, kadm.NewACLs().Groups("visible"))
	c.expect(c.offload(c.login...), 3, "lacks DESCRIBE on the cluster", "keep their last saved offsets")
	expectSaved(7, 3)
	c.allow(user, kadm.OpDescribe, kadm.NewACLs().Clusters())
	c.expect(c.offload(c.login...), 3, "lacks DESCRIBE on group")
	expectSaved(7, 3)
	c.allow(user, kadm.OpDescribe, kadm.NewACLs().Groups("*"))
	c.expect(c.offload(c.login...), 0)
	expectSaved(7, 8)
}

// stopAndTruncate archives 10 records, stops the broker, and takes the last 5 from
// its disk, which leaves the log that an unclean election would.
func (s *statusSite) stopAndTruncate(t *testing.T) {
	c := s.newCase(t, "truncated", 1)
	broker := s.kafka.Brokers[0]
	segment := filepath.Join(broker.PartitionDir(testenv.Partition{Topic: c.topic}), "00000000000000000000.log")
	c.produce(0, 5, 0)
	kept, err := os.Stat(segment)
	must(t, err)
	c.produce(0, 5, 0)
	c.expect(c.offload(), 0)
	broker.Stop()
	must(t, os.Truncate(segment, kept.Size()))
	s.beforeTruncation = c.archive
}

func (s *statusSite) checkTruncated(t *testing.T) {
	c := s.caseOf(t, "case-truncated", s.beforeTruncation)
	c.expect(c.check(), 3, "differs from its archive from offset 5 on")
	c.produce(0, 8, 0)
	c.expect(c.check(), 3, "differs from its archive from offset 5 on")
	c.expect(c.offload(), 0)
	c.expect(c.check(), 0, "0-12", "Yes, it is safe")
}

func (s *statusSite) checkMadeAgain(t *testing.T) {
	c := s.newCase(t, "remade", 1)
	c.produce(0, 10, 0)
	c.expect(c.offload(), 0)
	_, err := s.admin.DeleteTopic(t.Context(), c.topic)
	must(t, err)
	s.kafka.CreateTopic(t, c.topic, 1)
	c.produce(0, 3, 0)
	c.expect(c.check(), 3, "case-remade-0 was never archived")
}

func (s *statusSite) checkPresentLimits(t *testing.T) {
	bySize := s.newCase(t, "size", 1, "retention.bytes=10000")
	bySize.produce(0, 1, 0)
	bySize.expect(bySize.offload(), 0)
	bySize.expect(bySize.check(), 0, "retention.bytes may delete records before the proposed retention time, in case-size")
	bySize.produce(0, 60, 0)
	bySize.expect(bySize.check(), 3, "more than half of its retention.bytes")

	byTime := s.newCase(t, "time", 1, "retention.ms=3600000")
	byTime.expect(byTime.offload(), 0)
	byTime.produce(0, 1, 40*time.Minute)
	byTime.expect(byTime.check(), 3, "more than half of 1h")
}

func (s *statusSite) checkGroupWithoutOffset(t *testing.T) {
	c := s.newCase(t, "stuck", 2)
	c.produce(0, 10, threeDays)
	c.produce(1, 10, threeDays)
	c.commit("stuck", 10)
	c.expect(c.offload(), 0)
	c.expect(c.check(), 3, "this is unchecked", `case-stuck-1 may drop records that group "stuck"`)
}
