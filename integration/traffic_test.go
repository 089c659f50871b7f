package integration

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/integration/testenv"
)

// traffic runs producers in the background, and remembers what the cluster
// acknowledged: the model that an archive is held against.
type traffic struct {
	t         testing.TB
	kafka     *testenv.Kafka
	producers errgroup.Group
	stopping  context.Context
	stop      context.CancelFunc
	turns     []chan struct{} // one for each producer

	mu      sync.Mutex
	acked   map[testenv.Partition]map[int64]testenv.Record
	aborted map[testenv.Partition]map[int64]bool
}

func newTraffic(t testing.TB, kafka *testenv.Kafka) *traffic {
	tr := &traffic{
		t: t, kafka: kafka,
		acked:   map[testenv.Partition]map[int64]testenv.Record{},
		aborted: map[testenv.Partition]map[int64]bool{},
	}
	tr.stopping, tr.stop = context.WithCancel(t.Context())
	t.Cleanup(func() { _ = tr.producers.Wait() }) // finish has reported any error that matters.
	return tr
}

// client outlives a broker that is killed under its first request, which franz-go would take for a wrong setting.
func (tr *traffic) client(options ...kgo.Opt) *kgo.Client {
	return tr.kafka.Client(tr.t, append(options, kgo.ProducerLinger(5*time.Millisecond), kgo.AlwaysRetryEOF())...)
}

// shape adjusts the n-th record of a producer, counted from 0.
type shape func(n int, r *kgo.Record)

// produce starts a producer that sends small batches to p, as allow lets it.
func (tr *traffic) produce(p testenv.Partition, adjust shape, options ...kgo.Opt) {
	client := tr.client(options...)
	next := batches(p, adjust)
	tr.repeat(func(awaitTurn func()) error {
		awaitTurn()
		return tr.send(client, next()...)
	})
}

// transact starts a producer of transactions of several batches. It aborts every third.
func (tr *traffic) transact(p testenv.Partition, id string) {
	client := tr.client(kgo.TransactionalID(id))
	next, count := batches(p, nil), 0
	tr.repeat(func(awaitTurn func()) error {
		if err := client.BeginTransaction(); err != nil {
			return err
		}
		count++
		abort := count%3 == 0
		for range 1 + count%4 {
			awaitTurn()
			batch := next()
			if err := tr.send(client, batch...); err != nil {
				return err
			}
			tr.mu.Lock()
			for _, r := range batch {
				tr.aborted[p][r.Offset] = abort
			}
			tr.mu.Unlock()
		}
		return client.EndTransaction(tr.t.Context(), kgo.TransactionEndTry(!abort))
	})
}

// finish lets each producer complete its batch or transaction, and stops it.
func (tr *traffic) finish() {
	tr.t.Helper()
	tr.stop()
	must(tr.t, tr.producers.Wait())
}

// allow lets each producer send up to n more batches. Without such a limit a
// slow machine would never catch up with its own producers.
func (tr *traffic) allow(n int) {
	for _, turns := range tr.turns {
		for range min(n, cap(turns)) - len(turns) {
			turns <- struct{}{}
		}
	}
}

// repeat runs step until the traffic stops. Before each batch, step calls awaitTurn.
func (tr *traffic) repeat(step func(awaitTurn func()) error) {
	turns := make(chan struct{}, 1024)
	tr.turns = append(tr.turns, turns)
	awaitTurn := func() {
		select {
		case <-tr.stopping.Done():
		case <-turns:
			time.Sleep(30 * time.Millisecond) // spreads the batches over what the test does next
		}
	}
	tr.producers.Go(func() error {
		for tr.stopping.Err() == nil {
			if err := step(awaitTurn); err != nil {
				return err
			}
		}
		return nil
	})
}

// send produces records and notes them as acknowledged.
func (tr *traffic) send(client *kgo.Client, records ...*kgo.Record) error {
	if err := client.ProduceSync(tr.t.Context(), records...).FirstErr(); err != nil {
		return fmt.Errorf("producing to %s: %w", records[0].Topic, err)
	}
	tr.mu.Lock()
	defer tr.mu.Unlock()
	for _, r := range records {
		p := testenv.Partition{Topic: r.Topic, Number: r.Partition}
		if tr.acked[p] == nil {
			tr.acked[p], tr.aborted[p] = map[int64]testenv.Record{}, map[int64]bool{}
		}
		tr.acked[p][r.Offset] = testenv.RecordOf(r)
	}
	return nil
}

// records returns, in offset order, what a consumer of p would see if the
// broker had removed nothing.
func (tr *traffic) records(p testenv.Partition, isolation string) []testenv.Record {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	var records []testenv.Record
	for _, offset := range slices.Sorted(maps.Keys(tr.acked[p])) {
		if isolation == testenv.ReadUncommitted || !tr.aborted[p][offset] {
			records = append(records, tr.acked[p][offset])
		}
	}
	return records
}

// batches returns a source of batches whose text compresses, but not to nothing.
func batches(p testenv.Partition, adjust shape) func() []*kgo.Record {
	random, n := rand.New(rand.NewPCG(1, uint64(p.Number))), 0
	return func() []*kgo.Record {
		batch := make([]*kgo.Record, 10)
		for i := range batch {
			batch[i] = &kgo.Record{
				Topic: p.Topic, Partition: p.Number,
				Timestamp: time.Now().Add(-time.Duration(random.IntN(500)) * time.Millisecond),
				Key:       fmt.Appendf(nil, "key-%d", random.IntN(40)),
				Value: fmt.Appendf(nil, "record-%d-of-%s-%064x-%064x-%064x",
					n, p, random.Uint64(), random.Uint64(), random.Uint64()),
			}
			if n%3 == 0 {
				batch[i].Headers = []kgo.RecordHeader{{Key: "n", Value: fmt.Append(nil, n)}}
			}
			if adjust != nil {
				adjust(n, batch[i])
			}
			n++
		}
		return batch
	}
}
