package testenv

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
)

// Reassign moves p to the given brokers, and waits until all of them are in
// sync and the first leads.
func (k *Kafka) Reassign(t testing.TB, p Partition, brokers ...int32) {
	t.Helper()
	admin := k.Admin(t)
	defer admin.Close()
	replies, err := admin.AlterPartitionAssignments(t.Context(), kadm.AlterPartitionAssignmentsReq{p.Topic: {p.Number: brokers}})
	must(t, errors.Join(err, replies.Error()))
	Eventually(t, func() error {
		d, err := describe(t, admin, p)
		if err == nil && (!slices.Equal(d.Replicas, brokers) || len(d.ISR) != len(brokers)) {
			return fmt.Errorf("%s is on %v with %v in sync, want %v", p, d.Replicas, d.ISR, brokers)
		}
		return err
	})
	elect(t, admin, kadm.ElectPreferredReplica, p, brokers[0])
}

// ElectUnclean makes broker the leader of p, whatever records it lacks. It must
// be the only replica that runs.
func (k *Kafka) ElectUnclean(t testing.TB, p Partition, broker int32) {
	t.Helper()
	admin := k.Admin(t)
	defer admin.Close()
	elect(t, admin, kadm.ElectLiveReplica, p, broker)
}

// TopicID returns a topic's id, spelled as Kafka spells it.
func (k *Kafka) TopicID(t testing.TB, topic string) string {
	t.Helper()
	admin := k.Admin(t)
	defer admin.Close()
	var id kadm.TopicID
	Eventually(t, func() error {
		topics, err := admin.ListTopics(t.Context(), topic)
		id = topics[topic].ID
		return errors.Join(err, topics.Error())
	})
	return base64.RawURLEncoding.EncodeToString(id[:])
}

// elect asks again and again, since the controller declines until it has
// noticed that the old leader is dead or the new one ready.
func elect(t testing.TB, admin *kadm.Client, how kadm.ElectLeadersHow, p Partition, broker int32) {
	t.Helper()
	Eventually(t, func() error {
		d, err := describe(t, admin, p)
		if err == nil && d.Leader == broker {
			return nil
		}
		replies, refusal := admin.ElectLeaders(t.Context(), how, kadm.TopicsSet{p.Topic: {p.Number: {}}})
		return errors.Join(fmt.Errorf("%d leads %s, want %d", d.Leader, p, broker), err, refusal, replies[p.Topic][p.Number].Err)
	})
}

func describe(t testing.TB, admin *kadm.Client, p Partition) (kadm.PartitionDetail, error) {
	topics, err := admin.ListTopics(t.Context(), p.Topic)
	detail, ok := topics[p.Topic].Partitions[p.Number]
	if err == nil && !ok {
		err = fmt.Errorf("the cluster does not know %s", p)
	}
	return detail, err
}
