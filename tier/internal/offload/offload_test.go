package offload

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/fetch"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// brokerWith returns a replica on which leader epoch i ends at epochEnds[i]. Each of its
// segments is one batch of 100 records.
func brokerWith(t *testing.T, epochEnds ...int) *engine.Log {
	t.Helper()
	log, err := engine.Open(t.Context(), t.TempDir(), "orders", 0, engine.Options{TopicID: "q6urq6urq6urq6urq6urqw"})
	must(t, err)
	t.Cleanup(func() { must(t, log.Close()) })
	offset := 0
	for epoch, end := range epochEnds {
		must(t, log.BeginEpoch(t.Context(), int32(epoch)))
		for ; offset < end; offset += 100 {
			_, err := log.Append(t.Context(), slices.Repeat([]record.Record{{Timestamp: 1, Value: fmt.Append(nil, epoch)}}, 100)...)
			must(t, errors.Join(err, log.Roll(t.Context())))
		}
	}
	return log
}

// offloadOnce runs a new Offloader's pass, and returns its result and the stored manifest.
func offloadOnce(t *testing.T, b bucket.Bucket, source logdir.Source) (Result, *manifest.Manifest) {
	t.Helper()
	fetcher, err := fetch.New(fetch.Options{})
	must(t, err)
	defer fetcher.Close()
	store := archive.NewStore(b, archive.Options{})
	report, err := New(store, fetcher, Options{}).Run(t.Context(), nil, []logdir.Source{source})
	must(t, err)
	head, err := store.Partition(report.Partitions[0].ID).Require(t.Context(), archive.Head{})
	must(t, err)
	return report.Partitions[0], head.Doc
}

func TestOnlyTheExtentsBeforeAFailedUploadAreCommitted(t *testing.T) {
	store, broker, refused := buckettest.NewMemory(), brokerWith(t, 500), errors.New("refused")
	failing := intercept.Bucket(store, func(_ context.Context, call intercept.Call, do func() error) error {
		if call.Op == intercept.Put && strings.Contains(call.Key, fmt.Sprintf("/%020d.", 200)) {
			return refused
		}
		return do()
	})
	if r, m := offloadOnce(t, failing, broker); !errors.Is(r.Err, refused) || m.End != 200 {
		t.Fatalf("the archive ends at %d, with error %v; want 200, and the store's error", m.End, r.Err)
	}
	if r, m := offloadOnce(t, store, broker); r.Err != nil || r.Records != 300 || m.End != 500 || len(m.Gaps) > 0 {
		t.Errorf("the next pass gave %+v; want the other 300 records, and no gap", r)
	}
}

// This is the example at the top of diverge.go.
func TestTheLaterEpochWinsFromTheFork(t *testing.T) {
	store, first, second := buckettest.NewMemory(), brokerWith(t, 1000), brokerWith(t, 800, 1200)
	offloadOnce(t, store, first)

	r, m := offloadOnce(t, store, second)
	if r.Err != nil || !r.Superseded || r.Records != 400 || m.End != 1200 {
		t.Errorf("broker 2 gave %+v; want offsets 800 to 1199 archived", r)
	}
	if len(m.Superseded) != 1 || m.Superseded[0].Fork != 800 || m.Superseded[0].End != 1000 {
		t.Errorf("superseded histories are %+v; want offsets 800 to 999", m.Superseded)
	}
	if r, after := offloadOnce(t, store, first); r.Err != nil || !r.Diverged || after.Sequence != m.Sequence {
		t.Errorf("broker 1 then gave %+v; want it reported as diverged, and no commit", r)
	}
}
