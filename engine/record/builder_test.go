package record

import (
	"bytes"
	"testing"
)

func TestABuilderMakesTheBatchThatAppendBatchDoes(t *testing.T) {
	records := []Record{
		{Timestamp: 50, Key: []byte{}, Headers: []Header{{Key: "null"}, {Value: []byte{}}}},
		{Timestamp: 900, Value: bytes.Repeat([]byte("v"), 300)},
		{Timestamp: NoTimestamp, Key: []byte("k")},
	}
	var b Builder
	var batch Batch
	for codec := None; codec <= Zstd; codec++ {
		for n := 1; n <= len(records); n++ {
			plain, _ := AppendBatch(nil, records[:n], BatchOptions{})
			for i := range records {
				if added := b.Add(&records[i], len(plain)); added != (i < n) {
					t.Fatalf("with room for %d records, record %d was added: %t", n, i, added)
				}
			}
			opts := BatchOptions{BaseOffset: 7, Codec: codec, Producer: &Producer{ID: 3, Sequence: 9}, Transactional: n == 2}
			want, err := AppendBatch(nil, records[:n], opts)
			if err != nil {
				t.Fatal(err)
			}
			if batch, err = b.Finish(batch, opts); err != nil || !bytes.Equal(batch, want) {
				t.Fatalf("%d records with %v: %x, %v; want %x", n, codec, batch, err, want)
			}
		}
	}
	if _, err := b.Finish(nil, BatchOptions{}); err == nil {
		t.Error("a batch of no records was made")
	}
}
