package testenv

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestKafkaKeepsRecordsWhileItsBrokersComeAndGo(t *testing.T) {
	k := StartKafka(t, KafkaOptions{Brokers: 2})
	java := StartJavaConsumer(t, k.Bootstrap())
	k.CreateTopic(t, "events", 1)
	producer := k.Client(t)
	var want []Record
	produce := func(key, value []byte) {
		r := &kgo.Record{
			Topic: "events", Key: key, Value: value, Timestamp: time.Now(),
			Headers: []kgo.RecordHeader{{Key: "ключ", Value: key}},
		}
		must(t, producer.ProduceSync(t.Context(), r).FirstErr())
		want = append(want, RecordOf(r))
	}

	produce(nil, []byte{})
	k.Brokers[0].Kill()
	produce([]byte{0, 255}, nil)
	k.Brokers[0].Start()

	events := Partition{Topic: "events"}
	SameRecords(t, "the Java consumer", java.Read(events, ReadCommitted), want)
	if got := java.OffsetForTime(events, want[1].Timestamp); got != 1 {
		t.Errorf("a seek to the second record gives %d", got)
	}
	if got := java.OffsetForTime(events, want[1].Timestamp+1); got != -1 {
		t.Errorf("a seek past the end gives %d", got)
	}
}
