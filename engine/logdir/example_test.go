package logdir_test

import (
	"context"
	"fmt"
	"log"

	"github.com/tierlog/tierlog/engine/logdir"
)

func Example() {
	ctx := context.Background()
	dirs, err := logdir.Open("../../integration/testdata/broker")
	if err != nil {
		log.Fatal(err)
	}
	partitions, err := dirs.Partitions(ctx)
	if err != nil {
		log.Fatal(err)
	}
	for _, p := range partitions {
		state, err := p.State(ctx)
		if err != nil {
			log.Fatal(err)
		}
		topic, number := p.Name()
		fmt.Println(topic, number, "has rolled segments:", len(state.Segments) > 1)
	}
	// Output:
	// orders 0 has rolled segments: true
	// orders 1 has rolled segments: true
	// orders 2 has rolled segments: true
	// page-views 0 has rolled segments: true
	// payments 0 has rolled segments: true
}
