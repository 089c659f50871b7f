package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/testenv"
)

// engineWriter fills a partition, and keeps a model of what consumers should see.
type engineWriter struct {
	t         *testing.T
	log       *engine.Log
	partition testenv.Partition
	next      int64
	all       []testenv.Record
	hidden    map[int64]bool
}

// write appends a batch of three records.
func (w *engineWriter) write(opts record.BatchOptions, aborted bool) {
	var records []record.Record
	for range 3 {
		r := testenv.Record{
			Topic: w.partition.Topic, Offset: w.next, Timestamp: time.Now().UnixMilli(),
			Key: fmt.Append(nil, "key-", w.next%7), Value: fmt.Appendf(nil, "%0100d", w.next),
			Headers: []testenv.Header{{Key: "h", Value: []byte{}}},
		}
		records = append(records, record.Record{Timestamp: r.Timestamp, Key: r.Key, Value: r.Value, Headers: []record.Header{{Key: "h", Value: []byte{}}}})
		w.all, w.hidden[w.next] = append(w.all, r), aborted
		w.next++
	}
	batch, err := record.AppendBatch(nil, records, opts)
	must(w.t, err)
	_, err = w.log.AppendBatches(w.t.Context(), batch)
	must(w.t, err)
}

func (w *engineWriter) transact(producer int64, outcome record.Marker) {
	opts := record.BatchOptions{Producer: &record.Producer{ID: producer}, Transactional: true}
	for range 6 {
		w.write(opts, outcome == record.Abort)
		w.write(record.BatchOptions{}, false)
		opts.Producer.Sequence += 3
	}
	_, err := w.log.AppendBatches(w.t.Context(), record.AppendMarker(nil, outcome, time.Now().UnixMilli(), opts))
	must(w.t, err)
	w.next++
}

func (w *engineWriter) visible(isolation string) []testenv.Record {
	return slices.DeleteFunc(slices.Clone(w.all), func(r testenv.Record) bool { return isolation == testenv.ReadCommitted && w.hidden[r.Offset] })
}

func TestABrokerServesWhatTheEngineWrote(t *testing.T) {
	t.Parallel()
	kafka := testenv.StartKafka(t, testenv.KafkaOptions{Properties: map[string]string{"replica.high.watermark.checkpoint.interval.ms": "200"}})
	broker, ctx := kafka.Brokers[0], t.Context()
	dir, ids := broker.LogDirs[0], map[string]string{}
	fills := map[string]func(*engineWriter){
		"codecs": func(w *engineWriter) {
			for i := range 100 {
				w.write(record.BatchOptions{Codec: record.Codec(i % 5)}, false)
			}
		},
		"transactions": func(w *engineWriter) {
			for i, outcome := range []record.Marker{record.Commit, record.Abort, record.Commit, record.Abort} {
				w.transact(int64(100+i), outcome)
			}
		},
		"compacted": func(w *engineWriter) {
			for range 40 {
				w.write(record.BatchOptions{Codec: record.LZ4}, false)
			}
			must(t, w.log.Roll(ctx))
			_, err := w.log.Compact(ctx, engine.CompactOptions{UpTo: w.next})
			must(t, err)
			w.all = w.all[len(w.all)-7:]
			w.write(record.BatchOptions{}, false)
		},
	}
	for topic := range fills {
		kafka.CreateTopic(t, topic, 1)
	}
	broker.Stop()

	var writers []*engineWriter
	for topic, fill := range fills {
		w := &engineWriter{t: t, partition: testenv.Partition{Topic: topic}, hidden: map[int64]bool{}}
		path := filepath.Join(dir, w.partition.String())
		metadata, err := os.ReadFile(filepath.Join(path, "partition.metadata"))
		must(t, err)
		_, ids[topic], _ = strings.Cut(strings.TrimSpace(string(metadata)), "topic_id: ")
		must(t, os.RemoveAll(path))
		w.log, err = engine.Open(ctx, dir, topic, 0, engine.Options{TopicID: ids[topic], SegmentBytes: 4096})
		must(t, err)
		fill(w)
		must(t, w.log.Close())
		if n := len(segmentFiles(t, path)); n < 2 {
			t.Fatalf("%s has %d segments", topic, n)
		}
		writers = append(writers, w)
	}

	java := testenv.StartJavaConsumer(t, broker.Addr)
	broker.Start()
	a := newDirArchive(t)
	for _, w := range writers {
		for _, isolation := range isolations() {
			testenv.SameRecords(t, fmt.Sprint("Java: ", w.partition, " ", isolation), java.Read(w.partition, isolation), w.visible(isolation))
		}
	}
	a.offload(t, "--log-dir", dir)
	for _, w := range writers {
		for _, isolation := range isolations() {
			testenv.SameRecords(t, fmt.Sprint("consume: ", w.partition, " ", isolation), a.consume(t, w.partition, isolation, "--log-dir", dir), w.visible(isolation))
		}
	}

	w := writers[slices.IndexFunc(writers, func(w *engineWriter) bool { return w.partition.Topic == "codecs" })]
	produce := tierlog(nil, "produce", "--log-dir", dir, "-t", "codecs")
	produce.Stdin = strings.NewReader("refused\n")
	if result := run(t, produce); result.status != 1 || !strings.Contains(result.stderr, "broker") {
		t.Errorf("produce beside a running broker: %s", result)
	}

	follower := testenv.StartProcess(t, a.consumeCommand(w.partition, "--broker-config", broker.Config, "--follow", "--format", "json"))
	await := func() {
		follower.Await(func() error {
			if got := strings.Count(follower.Output(), "\n"); got < len(w.all) {
				return fmt.Errorf("the follower has printed %d of %d records", got, len(w.all))
			}
			return nil
		})
	}
	await()
	fresh := &kgo.Record{Topic: "codecs", Value: []byte("from a client")}
	must(t, kafka.Client(t).ProduceSync(ctx, fresh).FirstErr())
	w.all = append(w.all, testenv.RecordOf(fresh))
	await()
	if status := follower.Stop(); status != 0 || fresh.Offset != w.next {
		t.Errorf("status %d; the broker went on at offset %d, want %d", status, fresh.Offset, w.next)
	}
	testenv.SameRecords(t, "the follower", testenv.ParseRecords(t, follower.Output()), w.all)
}
