package compact

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/engine/record"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// build makes a batch of each line. "a=1" is a record, "a" a tombstone and "=1"
// has a null key. A line that begins with "txn" is transactional, and "commit"
// and "abort" end that transaction.
func build(lines ...string) (log []record.Batch, aborted []record.AbortedTxn) {
	next, first := int64(0), int64(-1)
	for _, line := range lines {
		opts := record.BatchOptions{BaseOffset: next, Producer: &record.Producer{ID: 7}}
		var b record.Batch
		switch line {
		case "abort":
			aborted = append(aborted, record.AbortedTxn{ProducerID: 7, FirstOffset: first, LastOffset: next})
			b, first = record.AppendMarker(nil, record.Abort, 1, opts), -1
		case "commit":
			b, first = record.AppendMarker(nil, record.Commit, 1, opts), -1
		default:
			line, opts.Transactional = strings.CutPrefix(line, "txn")
			if opts.Transactional && first < 0 {
				first = next
			}
			var records []record.Record
			for word := range strings.FieldsSeq(line) {
				var r record.Record
				key, value, ok := strings.Cut(word, "=")
				if key != "" {
					r.Key = []byte(key)
				}
				if ok {
					r.Value = []byte(value)
				}
				records = append(records, r)
			}
			b = must(record.AppendBatch(nil, records, opts))
		}
		log, next = append(log, b), b.NextOffset()
	}
	return log, aborted
}

func clean(t *testing.T, log []record.Batch, opts Options) ([]record.Batch, *Round) {
	t.Helper()
	r := NewRound(opts)
	for _, b := range log {
		if err := r.Index(b); err != nil {
			t.Fatal(err)
		}
	}
	var out []record.Batch
	for i, b := range log {
		left, changed, err := r.Filter(b, i == len(log)-1)
		if err != nil || changed == bytes.Equal(left, b) {
			t.Fatalf("batch %d: changed is %v, error %v", i, changed, err)
		}
		if left != nil {
			out = append(out, must(record.ParseBatch(bytes.Clone(left))))
		}
	}
	return out, r
}

func records(log ...record.Batch) (all []record.Record) {
	for _, b := range log {
		for r, err := range b.Records() {
			all = append(all, must(r, err))
		}
	}
	return all
}

func offsets(log []record.Batch) (all []int64) {
	for _, r := range records(log...) {
		all = append(all, r.Offset)
	}
	return all
}

func TestWhatSurvivesBeforeAndAtTheHorizon(t *testing.T) {
	for name, c := range map[string]struct {
		lines        []string
		to           int64
		before, then []int64
	}{
		"the latest value":               {[]string{"a=1 b=1", "a=2"}, 3, []int64{1, 2}, []int64{1, 2}},
		"null keys":                      {[]string{"=1 =2"}, 2, []int64{0, 1}, []int64{0, 1}},
		"a tombstone, not an empty one":  {[]string{"a=1", "a b="}, 3, []int64{1, 2}, []int64{2}},
		"a value an aborted one follows": {[]string{"a=1", "txn a=2", "abort"}, 3, []int64{0, 2}, []int64{0}},
		"a marker with a live record":    {[]string{"txn a=1", "commit"}, 2, []int64{0, 1}, []int64{0, 1}},
		"a spent marker":                 {[]string{"txn a=1", "commit", "txn a=2", "commit"}, 4, []int64{1, 2, 3}, []int64{2, 3}},
		"all past the limit":             {[]string{"a=1 b=1", "a=2 b=2 b"}, 3, []int64{1, 2, 3, 4}, []int64{1, 2, 3, 4}},
		"a tombstone in a split batch":   {[]string{"a b"}, 1, []int64{0, 1}, []int64{0, 1}},
	} {
		t.Run(name, func(t *testing.T) {
			log, aborted := build(c.lines...)
			opts := Options{To: c.to, Memory: 1 << 10, Aborted: aborted, TombstoneAge: 10}
			for _, step := range []struct {
				now  int64
				want []int64
			}{{100, c.before}, {109, c.before}, {110, c.then}} {
				opts.Now = step.now
				log, _ = clean(t, log, opts)
				opts.From = opts.To
				if got := offsets(log); !slices.Equal(got, step.want) {
					t.Fatalf("at %d: offsets %v, want %v", step.now, got, step.want)
				}
			}
		})
	}
}

func TestANegativeAgeKeepsTombstonesPastTheirHorizon(t *testing.T) {
	log, _ := build("a")
	log, _ = clean(t, log, Options{To: 1, Now: 1, TombstoneAge: 1})
	log, _ = clean(t, log, Options{To: 1, Now: 100, TombstoneAge: -1})
	if len(offsets(log)) != 1 {
		t.Fatal("the tombstone is gone")
	}
}

func TestAFullMapEndsTheRoundAndTheNextGoesOn(t *testing.T) {
	for _, memory := range []int64{1, 100, 200} {
		log, _ := build("a=1 b=1 c=1 d=1 e=1 f=1 g=1", "g=2 a=2 b=2 c=2", "d=2 e=2 a=3")
		rounds := 0
		for from := int64(0); from < 14; rounds++ {
			var r *Round
			log, r = clean(t, log, Options{From: from, To: 14, Memory: memory})
			if r.End() <= from {
				t.Fatalf("%d bytes: stuck at offset %d", memory, from)
			}
			from = r.End()
		}
		if got, want := offsets(log), []int64{5, 7, 9, 10, 11, 12, 13}; rounds < 2 || !slices.Equal(got, want) {
			t.Errorf("%d bytes: offsets %v after %d rounds, want %v after several", memory, got, rounds, want)
		}
	}
}

func TestSurvivorsAndTheirBatchKeepEveryField(t *testing.T) {
	in := []record.Record{
		{Offset: 50, Timestamp: 900, Key: []byte("a"), Value: []byte("old")},
		{Offset: 51, Timestamp: 300, Key: []byte("a"), Value: []byte{}, Headers: []record.Header{{Key: "h", Value: []byte("v")}, {Key: "h"}}},
		{Offset: 52, Timestamp: record.NoTimestamp, Key: []byte{}},
		{Offset: 53, Timestamp: 800, Key: []byte("b"), Value: []byte("old")},
	}
	header := func(b record.Batch) string {
		return fmt.Sprint(b.BaseOffset(), b.LastOffset(), b.LeaderEpoch(), b.Codec(), b.ProducerID(), b.ProducerEpoch(), b.BaseSequence(), b.Transactional())
	}
	for codec := record.None; codec <= record.Zstd; codec++ {
		first := must(record.AppendBatch(nil, in, record.BatchOptions{
			BaseOffset: 50, LeaderEpoch: 3, Codec: codec, Producer: &record.Producer{ID: 4, Epoch: 5, Sequence: 6}, Transactional: true,
		}))
		second := must(record.AppendBatch(nil, in[3:], record.BatchOptions{BaseOffset: 54}))
		log, _ := clean(t, []record.Batch{first, second}, Options{To: 55, Memory: 1 << 10, Now: 1e12, TombstoneAge: 5})
		horizon, _ := log[0].DeleteHorizon()
		if got := records(log[0]); !reflect.DeepEqual(got, in[1:3]) || header(log[0]) != header(first) || log[0].MaxTimestamp() != 300 || horizon != 1e12+5 {
			t.Errorf("%v: header %s, greatest timestamp %d, horizon %d, records %v", codec, header(log[0]), log[0].MaxTimestamp(), horizon, got)
		}
	}
}
