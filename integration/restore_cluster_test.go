package integration

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierlog/tierlog/integration/testenv"
)

// drill is a new cluster, and what it must serve.
type drill struct {
	*drillCluster
	lost lostCluster
	want readings
	ends map[testenv.Partition]int64
}

func TestTheRunbooksRestoreALostClusterAndADeletedTopic(t *testing.T) {
	t.Parallel()
	old := newS3Archive(t, testenv.StartMinIO(t), "aws")
	renewed := old
	renewed.location += "-restored"

	lost := loseCluster(t, old)
	t.Log("the cluster is archived and destroyed")
	d := &drill{drillCluster: startDrillCluster(t), lost: lost, want: readings{}, ends: maps.Clone(lost.ends)}
	for p, records := range lost.records {
		d.want[p] = maps.Clone(records)
	}
	if d.ClusterID == lost.clusterID {
		t.Fatal("the new cluster has the old one's id")
	}

	d.restoreCluster(old)
	d.requireRecords("after the restore")
	d.requireGroupResumes()
	d.requireFollowOn("after the restore")
	// Two changes let each replica lead, and so show what it holds.
	for range 2 {
		for p := range d.want {
			d.changeLeader(p)
		}
		d.requireFollowOn("after a leader change")
	}
	d.StopBrokers()
	d.StartBrokers()
	d.awaitRetentionCheck()
	d.requireFollowOn("after a restart and a retention check")
	d.requireGroupResumes()

	d.offload(renewed, d.ends)
	for p, want := range d.want {
		for _, isolation := range isolations() {
			testenv.SameRecords(t, fmt.Sprint("the new archive: ", p, " ", isolation), renewed.consume(t, p, isolation), want[isolation])
		}
	}
	t.Log("the new cluster is archived")

	d.restoreDeletedTopic(old, renewed)
	d.requireFollowOn("after a deleted topic came back")

	d.produceThroughLeaderChanges(old)
}

func (d *drill) restoreCluster(a archive) {
	book := readRunbook(d.t, "A lost cluster", a, "BOOTSTRAP="+d.Bootstrap())
	book.run(book.upTo("restore topics"))
	d.awaitReplicas(slices.Collect(maps.Keys(d.want)), d.Brokers...)

	data := book.upTo("restore data")
	refused := run(d.t, book.command(data, "LOG_DIR="+d.Brokers[0].LogDirs[0]))
	if refused.status != 1 || !strings.Contains(refused.stderr, "running") {
		d.t.Fatalf("beside a running broker: %s", refused)
	}
	for p := range d.want {
		if bases := d.batchBases(p); len(bases) > 0 {
			d.t.Fatalf("a refused restore wrote %d batches to %s", len(bases), p)
		}
	}

	d.StopBrokers()
	for _, broker := range d.Brokers {
		book.run(data, "LOG_DIR="+broker.LogDirs[0])
	}
	d.StartBrokers()
	book.finish()
	d.requireRetention("plain")
}

// restoreDeletedTopic brings "transactions" back from the new archive and, in
// the same stop of one broker, two parts of "plain" from the old one.
func (d *drill) restoreDeletedTopic(old, renewed archive) {
	const beyond = 1000
	deleted, plain := testenv.Partition{Topic: "transactions"}, testenv.Partition{Topic: "plain"}
	early, late := testenv.Partition{Topic: "early"}, testenv.Partition{Topic: "late"}
	broker := d.Brokers[1]
	_, err := d.admin.DeleteTopic(d.ctx(), deleted.Topic)
	must(d.t, err)
	testenv.Eventually(d.t, func() error {
		if slices.ContainsFunc(d.Brokers, func(b *testenv.Broker) bool { return b.PartitionDir(deleted) != "" }) {
			return fmt.Errorf("a broker still has %s", deleted)
		}
		return nil
	})
	// The runbook has the topic's producers stopped and started again.
	d.client = d.Client(d.t)

	id, seekTime := fmt.Sprint(broker.ID), fmt.Sprint(d.lost.seekTime)
	book := readRunbook(d.t, "One deleted topic, at its original offsets", renewed,
		"BOOTSTRAP="+d.Bootstrap(), "TOPIC="+deleted.Topic, "BROKER_ID="+id, "LOG_DIR="+broker.LogDirs[0])
	book.run(book.upTo("restore topics"))
	copyPlain := []string{"restore", "topics", "--bootstrap-server", d.Bootstrap(), "--topics", plain.Topic, "--on-broker", id}
	// seekTime lies inside a batch, whose older records are over 1% of so small a topic.
	cutShort := func(args ...string) {
		if got := run(d.t, old.command(args...)); got.status != 3 || !strings.Contains(got.stdout, "is restored. Cut short by --until-time: early.") {
			d.t.Fatal(got)
		}
	}
	cutShort(append(copyPlain, "--as", early.Topic, "--until-time", seekTime)...)
	succeed(d.t, old.command(append(copyPlain, "--as", late.Topic, "--from-time", seekTime, "--resume-beyond", fmt.Sprint(beyond))...))
	d.awaitReplicas([]testenv.Partition{deleted, early, late}, broker)

	// The broker that stops leads the topic that must stay available.
	d.Reassign(d.t, plain, broker.ID, 2, 0)
	data := book.upTo("restore data")
	broker.Stop()
	d.appendTo(plain)
	book.run(data)
	cutShort("restore", "data", "--broker-config", broker.Config, "--topics", "early|late")
	d.appendTo(plain)
	d.requirePartition("with a broker stopped", plain)
	broker.Start()
	d.appendTo(plain)
	d.requirePartition("on its only replica", deleted)
	book.reassign(d.Bootstrap())
	book.finish()
	cutShort("restore", "groups", "--bootstrap-server", d.Bootstrap(), "--topics", "early|late")
	d.requireRetention(late.Topic)

	original := d.lost.records[plain][testenv.ReadCommitted]
	d.expectCopy(early, below(original, d.lost.seekBatch), d.lost.seekBatch)
	d.expectCopy(late, from(original, d.lost.seekOffset), d.lost.ends[plain]+beyond)
	for _, p := range []testenv.Partition{early, late} {
		d.requirePartition("on its only replica", p)
		d.Reassign(d.t, p, 2, 0, broker.ID)
	}
	if d.awaitInSync(deleted) == broker.ID {
		d.changeLeader(deleted)
	}
}

// expectCopy adds p to what the cluster must serve.
func (d *drill) expectCopy(p testenv.Partition, records []testenv.Record, end int64) {
	records = slices.Clone(records)
	for i := range records {
		records[i].Topic = p.Topic
	}
	d.want[p], d.ends[p] = map[string][]testenv.Record{testenv.ReadCommitted: records, testenv.ReadUncommitted: records}, end
}

// awaitReplicas waits until the brokers have made their directories for new partitions.
func (d *drill) awaitReplicas(partitions []testenv.Partition, brokers ...*testenv.Broker) {
	testenv.Eventually(d.t, func() error {
		for _, broker := range brokers {
			for _, p := range partitions {
				if broker.PartitionDir(p) == "" {
					return fmt.Errorf("broker %d has no %s", broker.ID, p)
				}
			}
		}
		return nil
	})
}

func (d *drill) requirePartition(when string, p testenv.Partition) {
	d.t.Helper()
	d.awaitEnd(p, d.ends[p])
	for _, isolation := range isolations() {
		testenv.SameRecords(d.t, fmt.Sprint(when, ": ", p, " ", isolation), d.java.Read(p, isolation), d.want[p][isolation])
	}
}

func (d *drill) requireRecords(when string) {
	d.t.Helper()
	for p := range d.want {
		d.awaitInSync(p)
		d.requirePartition(when, p)
	}
	if got := d.java.OffsetForTime(testenv.Partition{Topic: "plain"}, d.lost.seekTime); got != d.lost.seekOffset {
		d.t.Fatalf("%s: a seek by time finds offset %d, and found %d on the original", when, got, d.lost.seekOffset)
	}
	d.t.Log("the records are right", when)
}

// requireFollowOn adds a record to each partition, and reads them all.
func (d *drill) requireFollowOn(when string) {
	d.t.Helper()
	for p := range d.want {
		d.appendTo(p)
	}
	d.requireRecords("with new ones " + when)
}

// appendTo writes a record under a key of its own, which the cleaner leaves alone.
func (d *drill) appendTo(p testenv.Partition) {
	d.t.Helper()
	sent := d.send(d.client, &kgo.Record{Topic: p.Topic, Partition: p.Number, Key: fmt.Append(nil, "new-", d.ends[p]), Value: []byte("follows on")})
	if sent[0].Offset != d.ends[p] {
		d.t.Fatalf("a new record in %s got offset %d, want %d", p, sent[0].Offset, d.ends[p])
	}
	d.ends[p]++
	for isolation, records := range d.want[p] {
		d.want[p][isolation] = slices.Concat(records, sent)
	}
}

func (d *drill) requireGroupResumes() {
	d.t.Helper()
	member, firsts, _ := d.readAsGroup(0)
	defer member.Close()
	for _, r := range firsts {
		if r.Offset != drillGroupOffset {
			d.t.Fatalf("the group resumes partition %d at %d, want %d", r.Partition, r.Offset, drillGroupOffset)
		}
	}
}

// requireRetention waits until topic has the retention that "plain" was archived with.
func (d *drill) requireRetention(topic string) {
	d.t.Helper()
	testenv.Eventually(d.t, func() error {
		described, err := d.admin.DescribeTopicConfigs(d.ctx(), topic)
		must(d.t, err)
		for _, config := range described[0].Configs {
			if config.Key == "retention.ms" && config.MaybeValue() == drillRetention {
				return nil
			}
		}
		return fmt.Errorf("%s does not have retention.ms=%s", topic, drillRetention)
	})
}

// awaitRetentionCheck has each broker delete an expired record twice over, so
// that a whole check lies between the two.
func (d *drill) awaitRetentionCheck() {
	d.CreateTopic(d.t, "canary", 3)
	for broker := range int32(3) {
		d.Reassign(d.t, testenv.Partition{Topic: "canary", Number: broker}, broker)
	}
	for round := range int64(2) {
		for number := range int32(3) {
			d.send(d.client, &kgo.Record{Topic: "canary", Partition: number, Timestamp: time.Now().Add(-drillAge)})
		}
		testenv.Eventually(d.t, func() error {
			starts, err := d.admin.ListStartOffsets(d.ctx(), "canary")
			for number := range int32(3) {
				if starts["canary"][number].Offset <= round {
					return errors.Join(err, fmt.Errorf("broker %d has not deleted an expired record", number))
				}
			}
			return nil
		})
	}
}
