package record_test

import (
	"fmt"
	"log"

	"github.com/tierlog/tierlog/engine/record"
)

func Example() {
	stored, err := record.AppendBatch(nil, []record.Record{
		{Timestamp: 1700000000000, Key: []byte("order-1"), Value: []byte("paid")},
		{Timestamp: 1700000001000, Key: []byte("order-1")},
	}, record.BatchOptions{BaseOffset: 40, Codec: record.Zstd})
	if err != nil {
		log.Fatal(err)
	}

	batch, err := record.ParseBatch(stored)
	if err != nil {
		log.Fatal(err)
	}
	for r, err := range batch.Records() {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%d %s %q tombstone=%v\n", r.Offset, r.Key, r.Value, r.Value == nil)
	}
	// Output:
	// 40 order-1 "paid" tombstone=false
	// 41 order-1 "" tombstone=true
}
