package integration

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/integration/testenv"
)

// localRetention is that of the deployment's tiered topics.
const localRetention = time.Second

// tieredTopics go through a deployment's faults beside its other topics, and are read through a proxy.
type tieredTopics struct {
	*deployment
	front *kafkaProxy
	admin *kadm.Client
	// loaded are under load throughout.
	loaded              []testenv.Partition
	reborn, forked      testenv.Partition
	firstLife, survived []testenv.Record
	// groups have begun at offset 0, at different times.
	groups []*inbox
}

func (d *deployment) startTiering() {
	tt := &tieredTopics{deployment: d, admin: d.kafka.Admin(d.t), reborn: d.createSmall("tiered-reborn"), forked: d.createSmall("tiered-forked")}
	d.tiered = tt
	d.kafka.Reassign(d.t, tt.forked, 0, 1)
	tt.firstLife, tt.survived = d.write(tt.reborn, "first life", 4), d.write(tt.forked, "shared", 4)
	tt.front = newKafkaProxy(d.t, d.archive.through(d.proxy), d.kafka.Bootstrap(), len(d.kafka.Brokers)).start()
	d.kafka.CreateTopic(d.t, "tiered", 2, fmt.Sprint("internal.segment.bytes=", 8*liveSegmentBytes))
	for n := range int32(2) {
		tt.loaded = append(tt.loaded, testenv.Partition{Topic: "tiered", Number: n})
		d.traffic.produce(tt.loaded[n], nil, kgo.SeedBrokers(tt.front.address))
	}
	d.traffic.allow(stepBatches)
	tt.tier("tiered.*")
	tt.awaitTrimmed(tt.forked, endOf(tt.survived))
	tt.awaitTrimmed(tt.reborn, endOf(tt.firstLife))
	tt.awaitTrimmed(tt.loaded[0], 1)
	tt.beginGroup()
}

func (d *deployment) ifTiered(step func(*tieredTopics)) {
	if d.tiered != nil {
		step(d.tiered)
	}
}

// outlastRetention writes on until the store has been cut off for ten times the local retention.
func (tt *tieredTopics) outlastRetention(cutAt time.Time) {
	tt.traffic.allow(stepBatches)
	time.Sleep(time.Until(cutAt.Add(10 * localRetention)))
	for _, s := range tt.sidecars[1:] { // The first began in the outage, and has not read the policies.
		s.Await(func() error {
			if !tt.network && s.scrape().sum("tierlog_overdue_bytes") == 0 {
				return errors.New("the sidecar shows no bytes past their time")
			}
			return nil
		})
	}
	tt.requireArchivedFirst()
}

func (tt *tieredTopics) askBroker(id int) error {
	conn, err := net.Dial("tcp", tt.front.brokerAddresses[id])
	if err == nil {
		defer conn.Close()
		_, err = askRaw[*kmsg.ApiVersionsResponse](conn, &kmsg.ApiVersionsRequest{})
	}
	return err
}

// forgetDeadBroker starts a proxy that has never seen broker 1, for which that will be a new broker.
func (tt *tieredTopics) forgetDeadBroker() {
	tt.killProxy()
	if tt.askBroker(1) == nil {
		tt.t.Fatal("the port of a dead broker answers")
	}
}

func (tt *tieredTopics) electReturnedBroker() {
	tt.front.Await(func() error { return tt.askBroker(1) })
	tt.kafka.ElectUnclean(tt.t, tt.forked, 1)
	tt.survived = append(tt.survived, tt.write(tt.forked, "won", 5)...)
}

// tier asks again while a topic has not been archived.
func (tt *tieredTopics) tier(topics string) {
	testenv.Eventually(tt.t, func() error {
		result := run(tt.t, tt.archive.command("tier", "--bootstrap-server", tt.kafka.Bootstrap(), "--topics", topics,
			"--local-retention", localRetention.String(), "--allow-lagging-groups"))
		if result.status != 0 {
			return errors.New(result.String())
		}
		return nil
	})
}

func (tt *tieredTopics) awaitTrimmed(p testenv.Partition, offset int64) {
	tt.t.Helper()
	testenv.Eventually(tt.t, func() error {
		if start := logStartOf(tt.t, tt.admin, p); start < offset {
			return fmt.Errorf("%s starts at %d, want %d", p, start, offset)
		}
		return nil
	})
}

// follow starts a new group. It leaves out what the group reads again after a rebalance, and goes on
// after an error, as an application would.
func (tt *tieredTopics) follow(topic string) *inbox {
	in := &inbox{records: map[testenv.Partition][]testenv.Record{}}
	client := tt.kafka.Client(tt.t, kgo.SeedBrokers(tt.front.address), kgo.ConsumerGroup(rand.Text()), kgo.ConsumeTopics(topic), kgo.FetchMaxPartitionBytes(liveSegmentBytes))
	next := map[int32]int64{}
	in.inBackground(tt.t, func(ctx context.Context) error {
		for ctx.Err() == nil {
			for r := range client.PollFetches(ctx).RecordsAll() {
				if r.Offset >= next[r.Partition] {
					next[r.Partition] = r.Offset + 1
					in.add(testenv.RecordOf(r))
				}
			}
		}
		return nil
	})
	return in
}

func (tt *tieredTopics) beginGroup() { tt.groups = append(tt.groups, tt.follow("tiered")) }

func (tt *tieredTopics) killProxy() {
	tt.front.Kill()
	tt.front.start()
}

// requireArchivedFirst is exact while the store is cut off. At other times an early trim would show as a gap.
func (tt *tieredTopics) requireArchivedFirst() {
	for _, p := range tt.loaded {
		start := logStartOf(tt.t, tt.admin, p)
		if info := tt.awaitArchived(p, 0); info.End < start || len(info.Gaps) > 0 {
			tt.t.Fatalf("%s starts at %d, and is archived up to %d with gaps %+v", p, start, info.End, info.Gaps)
		}
	}
}

func (tt *tieredTopics) requireRead(p testenv.Partition, want []testenv.Record) {
	tt.t.Helper()
	tt.awaitTrimmed(p, endOf(want))
	tt.follow(p.Topic).require(tt.t, map[testenv.Partition][]testenv.Record{p: want})
}

// recreate requires the old topic's history to be served up to its end, and never after it.
func (tt *tieredTopics) recreate() {
	tt.requireRead(tt.reborn, tt.firstLife)
	tt.makeAgain(tt.reborn)
	fresh := tt.write(tt.reborn, "second life", 2)
	tt.sidecars[0].awaitMetric(fmt.Sprintf("tierlog_tiering_fault{topic=%q}", tt.reborn.Topic), 1)
	tt.tier(tt.reborn.Topic)
	tt.requireRead(tt.reborn, fresh)
}

// requireAllRead is for after the producers have finished.
func (tt *tieredTopics) requireAllRead() {
	want := map[testenv.Partition][]testenv.Record{}
	for _, p := range tt.loaded {
		want[p] = tt.acked(p)
		tt.awaitTrimmed(p, endOf(want[p]))
		tt.t.Logf("%s: %d records, all trimmed", p, len(want[p]))
	}
	tt.beginGroup()
	for _, group := range tt.groups {
		group.require(tt.t, want)
	}
}
