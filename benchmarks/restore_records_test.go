package benchmarks

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierlog/tierlog/internal/bench"
)

// restoreRecords compares tierlog restore records with a producer that has the same records in memory.
// Both write one partition, idempotently and with acks=all. Only tierlog's time includes making the topic.
func (r *rig) restoreRecords(b *testing.B) {
	ctx, kafka, name, dir := b.Context(), startBroker(b), r.minio.NewBucket(b), b.TempDir()
	broker, admin := kafka.Brokers[0], kafka.Admin(b)
	// A deleted copy must give its page cache back before the next run, or that pays for fresh memory.
	altered, err := admin.AlterBrokerConfigs(ctx, []kadm.AlterConfig{{Name: "log.segment.delete.delay.ms", Value: new("100")}})
	must(b, err)
	must(b, altered[0].Err)
	must(b, r.workload.WriteLog(ctx, dir, 0, r.size, 128*mib))
	succeed(b, r.tierlog(r.direct, name, "offload", "--log-dir", dir, "--max-lag", "0s"))

	var runs int
	var records int64
	inNewTopic := func(work func(topic string) (bench.Side, error)) bench.Contender {
		return bench.Contender{Run: func(context.Context) (bench.Side, error) {
			runs++
			topic := fmt.Sprint("copy", runs)
			side, err := work(topic)
			must(b, err)
			ends, err := admin.ListEndOffsets(ctx, topic)
			must(b, err)
			records = ends[topic][0].Offset
			_, err = admin.DeleteTopic(ctx, topic)
			time.Sleep(time.Second)
			return side, err
		}}
	}
	var total int64
	restore := inNewTopic(func(topic string) (bench.Side, error) {
		meter, used := r.meter(b, processes{"broker": broker.Process(), "store": r.minio.Process}), time.Duration(0)
		meter.Others["tierlog"] = func() time.Duration { return used }
		return meter.Time(func() (int64, error) {
			cmd := r.tierlog(r.direct, name, "restore", "records", "--bootstrap-server", broker.Addr, "--as", topic)
			succeed(b, cmd)
			used = cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
			return max(total, 1), nil
		})
	})
	produce := inNewTopic(func(topic string) (bench.Side, error) {
		kafka.CreateTopic(b, topic, 1)
		client := kafka.Client(b, kgo.ProducerLinger(5*time.Millisecond))
		defer client.Close()
		return r.meter(b, processes{"broker": broker.Process()}).Time(func() (int64, error) {
			return r.produce(ctx, client, topic, unlimited(), func(sent int64) bool { return sent < total })
		})
	})
	// The first run warms the broker's compiler, and counts the records.
	_, err = restore.Run(ctx)
	must(b, err)
	for i := range records {
		source := r.workload.Records[i%int64(len(r.workload.Records))]
		total += payload(&kgo.Record{Key: source.Key, Value: source.Value, Headers: []kgo.RecordHeader{kgo.RecordHeader(source.Headers[0])}})
	}
	results, err := r.meter(b, nil).Race(ctx, restore, produce)
	must(b, err)
	r.report.add(bench.NewRow("restore records", "MB/s", results[0], results[1]), "franz-go producer", atLeast(0.8))
}
