package replay

import (
	"testing"

	"github.com/tierlog/tierlog/engine/record"
)

func TestAReplyEndsWithATransactionInDoubt(t *testing.T) {
	var data []byte
	for offset := range int64(3) {
		data = record.AppendMarker(data, record.Commit, 1, record.BatchOptions{BaseOffset: offset, Producer: &record.Producer{ID: 1}, Transactional: true})
	}
	c := chunk{contents: contents{batches: record.Batches{data}, aborted: []record.AbortedTxn{{ProducerID: 1, LastOffset: 1, InDoubt: true}}}}
	if _, aborted, last := c.take(len(data), true); last.end != 2 || len(aborted) != 1 {
		t.Errorf("the first reply ends at offset %d, and has %+v", last.end, aborted)
	}
	if _, aborted, last := c.take(len(data), true); last.end != 3 || len(aborted) != 0 {
		t.Errorf("the second reply ends at offset %d, and has %+v", last.end, aborted)
	}
}
