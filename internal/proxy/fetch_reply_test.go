package proxy

import (
	"bytes"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func sampleFetchReply(version int16) *kmsg.FetchResponse {
	behind, live := kmsg.NewFetchResponseTopicPartition(), kmsg.NewFetchResponseTopicPartition()
	behind.Partition, behind.ErrorCode = 3, 1
	behind.CurrentLeader.LeaderID = 2 // a tagged field
	live.Partition, live.RecordBatches = 7, bytes.Repeat([]byte{0xff}, 300)
	live.AbortedTransactions = make([]kmsg.FetchResponseTopicPartitionAbortedTransaction, 2)
	return &kmsg.FetchResponse{Version: version, Topics: []kmsg.FetchResponseTopic{
		{Topic: "orders", TopicID: [16]byte{1}, Partitions: []kmsg.FetchResponseTopicPartition{behind, live}},
		{Topic: "payments", TopicID: [16]byte{2}, Partitions: []kmsg.FetchResponseTopicPartition{behind}},
	}}
}

func TestAPartitionIsReplacedInEveryVersionOfAFetchReply(t *testing.T) {
	for version := int16(4); version <= maxFetchVersion; version++ {
		resp := sampleFetchReply(version)
		body := resp.AppendTo(nil)
		parsed, err := parseFetchReply(reply{body: body}, version)
		if err != nil || len(parsed.entries) != 3 || parsed.entries[1].records != 300 {
			t.Fatalf("version %d gives %+v, %v", version, parsed.entries, err)
		}
		got := parsed.with(func(e fetchEntry) [][]byte {
			if e.code == 1 && (e.topic.name == "payments" || e.topic.id == [16]byte{2}) {
				return [][]byte{parsed.bytesOf(parsed.entries[1])}
			}
			return nil
		})
		resp.Topics[1].Partitions[0] = resp.Topics[0].Partitions[1]
		if !bytes.Equal(slices.Concat(got...), resp.AppendTo(nil)) {
			t.Errorf("version %d: the reply is not what the client library encodes", version)
		}
		for cut := range len(body) - 1 { // The last byte may be tags, which are not read.
			if _, err := parseFetchReply(reply{body: body[:cut]}, version); err == nil {
				t.Fatalf("version %d: the first %d of %d bytes were accepted", version, cut, len(body))
			}
		}
	}
}
