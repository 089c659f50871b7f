package proxy

import (
	"context"
	"log/slog"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/catalog"
	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/replay"
	"github.com/tierlog/tierlog/tier"
)

// noteDeletions stores each deletion that the broker has carried out in a served topic, before the client
// learns of it. Below the log start the broker has nothing to do, and only this hides the records.
func (c *conn) noteDeletions(ctx context.Context, asked *call, whole reply) ([][]byte, error) {
	if asked.ClientID == cluster.ClientID { // a trim, by a sidecar that was given the proxy's address
		return whole.unchanged(), nil
	}
	decoded, err := asked.Decode(ctx, asked.request, c.workMemory)
	if err != nil {
		return nil, err
	}
	offsets := map[partitionKey]int64{}
	var topics []topicKey
	for _, t := range decoded.(*kmsg.DeleteRecordsRequest).Topics {
		topic := topicKey{name: t.Topic}
		if t.Topic == "" || !c.archive.mayServe(topic) {
			continue
		}
		topics = append(topics, topic)
		for _, p := range t.Partitions {
			offsets[partitionKey{topic, p.Partition}] = p.Offset
		}
	}
	if len(topics) == 0 {
		return whole.unchanged(), nil
	}
	resp := &kmsg.DeleteRecordsResponse{Version: asked.Version}
	if err := resp.ReadFrom(whole.body); err != nil {
		return nil, err
	}
	live, err := c.liveTopics(ctx, asked, topics)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, seekTimeout)
	defer cancel()
	for _, t := range resp.Topics {
		topic, served := live[topicKey{name: t.Topic}]
		_ = catalog.ForEach(t.Partitions, func(i int, p kmsg.DeleteRecordsResponseTopicPartition) error {
			offset := offsets[partitionKey{topicKey{name: t.Topic}, p.Partition}]
			if offset == replay.Latest { // the high watermark, where the log now starts
				offset = p.LowWatermark
			}
			if served && p.ErrorCode == 0 {
				t.Partitions[i].LowWatermark, t.Partitions[i].ErrorCode = c.noteDeletion(ctx, topic, p.Partition, min(offset, p.LowWatermark))
			}
			return nil
		})
	}
	return [][]byte{whole.header, resp.AppendTo(nil)}, nil
}

// noteDeletion returns the low watermark and the error code for the client, which repeats a deletion that was not stored.
func (c *conn) noteDeletion(ctx context.Context, topic liveTopic, partition int32, offset int64) (lowWatermark int64, code int16) {
	if topic.code != 0 {
		return -1, topic.code
	}
	floor, err := c.archive.noteDeletion(ctx, tier.PartitionID{Topic: topic.name, TopicID: topic.id, Partition: partition}, offset)
	if err != nil {
		c.warnings.Topic("a client's deletion could not be stored, so the archived records are still served", topic.name, err, slog.String("client", c.address))
		return -1, kerr.KafkaStorageError.Code
	}
	c.opts.Logger.Info("a client deleted records, so they are no longer served", "client", c.address, "topic", topic.name, "partition", partition, "below", offset)
	return floor, 0
}
