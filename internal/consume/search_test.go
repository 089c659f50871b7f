package consume

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

const (
	began  = int64(1_700_000_000_000)
	minute = int64(60_000)
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openArchive(t testing.TB, b bucket.Bucket, compression tier.Compression) *tier.Archive {
	a, err := tier.Open(t.Context(), b, tier.Options{CacheBytes: 4 << 20, Compression: compression})
	must(t, err)
	t.Cleanup(func() { _ = a.Close() })
	return a
}

func offload(t testing.TB, a *tier.Archive, log *engine.Log) {
	must(t, log.Roll(t.Context()))
	must(t, log.Sync(t.Context()))
	report, err := a.Offload(t.Context(), []logdir.Source{log}, tier.OffloadOptions{})
	must(t, err)
	must(t, report.Partitions[0].Err)
}

// position names a record.
type position struct {
	Partition int32
	Offset    int64
}

// run prints, and returns the records' positions and the warnings.
func run(t testing.TB, opts Options) (printed []position, warnings string) {
	t.Helper()
	var out bytes.Buffer
	opts.Topic, opts.Format, opts.Out = "t", JSONLines, &out
	opts.Warn = func(format string, args ...any) { warnings += fmt.Sprintf(format, args...) + "\n" }
	c, err := Open(t.Context(), opts)
	must(t, err)
	_, err = c.Print(t.Context())
	must(t, err)
	for line := range bytes.Lines(out.Bytes()) {
		var p position
		head, _, _ := bytes.Cut(line, []byte(`,"time"`))
		must(t, json.Unmarshal(append(head, '}'), &p))
		printed = append(printed, p)
	}
	return printed, warnings
}

// written is what the model knows of a record.
type written struct {
	position
	record.Record
	// first is the timestamp of the first record of its batch.
	first                       int64
	producer                    int64
	aborted, archived, onBroker bool
}

// topic is a topic in an archive and a log directory, and its model.
type topic struct {
	archive *tier.Archive
	dirs    *logdir.Dirs
	records []*written
	// clock is the time that each partition has reached.
	clock int64
}

// newTopic writes partitions whose oldest records are only archived, and whose newest are only on the
// broker. One stretch between is a gap.
func newTopic(t *testing.T, rng *rand.Rand, partitions int32, batches int) *topic {
	dir := t.TempDir()
	m := &topic{archive: openArchive(t, buckettest.NewMemory(), []tier.Compression{"", tier.Zstd}[rng.IntN(2)])}
	for partition := range partitions {
		log, err := engine.Open(t.Context(), dir, "t", partition, engine.Options{Sync: engine.SyncNever, SegmentBytes: 32 << 10 << rng.IntN(6)})
		must(t, err)
		m.clock = began
		for stretch := range 5 {
			from := len(m.records)
			m.write(t, rng, log, partition, batches)
			for _, r := range m.records[from:] {
				r.archived, r.onBroker = stretch != 1 && stretch != 4, stretch >= 3
			}
			if stretch != 1 && stretch != 4 {
				offload(t, m.archive, log)
			}
			if offsets, err := log.Offsets(t.Context()); stretch < 3 {
				must(t, cmp.Or(err, log.Roll(t.Context()), log.Sync(t.Context()), log.DeleteBefore(t.Context(), offsets.End)))
			}
		}
		must(t, log.Close())
	}
	var err error
	m.dirs, err = logdir.Open(dir)
	must(t, err)
	return m
}

// write appends batches, and ends every transaction. Some batches are far too early or too late, and so are some of their records.
func (m *topic) write(t *testing.T, rng *rand.Rand, log *engine.Log, partition int32, batches int) {
	options := func(producer int64) record.BatchOptions {
		if producer == 0 {
			return record.BatchOptions{Codec: []record.Codec{record.None, record.None, record.LZ4}[rng.IntN(3)]}
		}
		return record.BatchOptions{Producer: &record.Producer{ID: producer}, Transactional: true}
	}
	open := map[int64][]*written{}
	end := func(producer int64) {
		marker := []record.Marker{record.Abort, record.Commit}[rng.IntN(2)]
		_, err := log.AppendBatches(t.Context(), record.AppendMarker(nil, marker, m.clock, options(producer)))
		must(t, err)
		for _, r := range open[producer] {
			r.aborted = marker == record.Abort
		}
		delete(open, producer)
	}
	stray := func(oneIn int, by int64) int64 {
		if rng.IntN(oneIn) > 0 {
			return 0
		}
		return rng.Int64N(2*by) - by
	}
	for range batches {
		m.clock += rng.Int64N(2 * minute)
		producer, first := max(rng.Int64N(6)-3, 0), m.clock+stray(100, 600*minute)
		records := make([]record.Record, 1+rng.IntN(6))
		for i := range records {
			r := &records[i]
			r.Timestamp = first + int64(min(i, 1))*(stray(2, 5*minute)+stray(50, 600*minute))
			if rng.IntN(8) > 0 {
				r.Key, r.Value = fmt.Append(nil, "key-", rng.IntN(12)), fmt.Append(nil, "order ", rng.IntN(100), strings.Repeat(" ", rng.IntN(5000)))
			}
			for range rng.IntN(3) {
				r.Headers = append(r.Headers, record.Header{Key: fmt.Sprint("h", rng.IntN(2)), Value: [][]byte{nil, {}, []byte("a"), []byte("ab")}[rng.IntN(4)]})
			}
		}
		batch, err := record.AppendBatch(nil, records, options(producer))
		must(t, err)
		base, err := log.AppendBatches(t.Context(), batch)
		must(t, err)
		for i, r := range records {
			w := &written{position: position{partition, base + int64(i)}, Record: r, first: first, producer: producer}
			m.records, open[producer] = append(m.records, w), append(open[producer], w)
		}
		if producer > 0 && rng.IntN(3) == 0 {
			end(producer)
		}
	}
	end(1)
	end(2)
}

// newQuery returns random options, and the model of their filter.
func (m *topic) newQuery(rng *rand.Rand) (opts Options, wants func(*written) bool) {
	opts = Options{Isolation: record.Isolation(rng.IntN(2)), Sort: []Sort{ByPartition, ByTime, Unsorted}[rng.IntN(3)]}
	conditions := []func(*written) bool{func(r *written) bool { return !r.aborted || opts.Isolation == record.ReadUncommitted }}
	sometimes := func(oneIn int, set func(), holds func(*written) bool) {
		if rng.IntN(oneIn) == 0 {
			set()
			conditions = append(conditions, holds)
		}
	}
	switch rng.IntN(4) {
	case 0:
		opts.Archive, conditions = m.archive, append(conditions, func(r *written) bool { return r.archived })
	case 1:
		opts.Dirs, conditions = m.dirs, append(conditions, func(r *written) bool { return r.onBroker })
	default:
		opts.Archive, opts.Dirs, conditions = m.archive, m.dirs, append(conditions, func(r *written) bool { return r.archived || r.onBroker })
	}
	f, some := &opts.Filter, m.records[rng.IntN(len(m.records))]
	since := some.Timestamp - rng.Int64N(2)*rng.Int64N(30*minute)
	until, end := since+1+rng.Int64N(60*minute), rng.Int64N(some.position.Offset+1)*2
	f.Span.Slack = []time.Duration{10 * time.Minute, tier.NoSlackLimit}[rng.IntN(2)]
	sometimes(1+rng.IntN(2), func() { f.Span.Since = time.UnixMilli(since) }, func(r *written) bool { return r.Timestamp >= since })
	sometimes(1+rng.IntN(2), func() { f.Span.Until = time.UnixMilli(until) }, func(r *written) bool { return r.Timestamp < until })
	sometimes(5, func() { opts.EndOffset = &end }, func(r *written) bool { return r.position.Offset < end })
	if rng.IntN(2) == 0 {
		sometimes(3, func() { f.Keys = [][]byte{[]byte("key-1")} }, func(r *written) bool { return string(r.Key) == "key-1" })
	} else {
		sometimes(3, func() { f.Keys = [][]byte{[]byte("key-2"), []byte("key-10")} }, func(r *written) bool { return string(r.Key) == "key-2" || string(r.Key) == "key-10" })
	}
	for _, want := range []record.Header{{Key: "h0"}, {Key: "h1", Value: []byte("a")}, {Key: "h1", Value: []byte{}}} {
		sometimes(8, func() { f.Headers = append(f.Headers, want) }, func(r *written) bool {
			return slices.ContainsFunc(r.Headers, func(h record.Header) bool {
				return h.Key == want.Key && (want.Value == nil || fmt.Sprintf("%#v", h.Value) == fmt.Sprintf("%#v", want.Value))
			})
		})
	}
	sometimes(5, func() { f.Grep = regexp.MustCompile(`order [12]\d`) }, func(r *written) bool {
		var n int
		_, err := fmt.Sscanf(string(r.Value), "order %d", &n)
		return err == nil && n >= 10 && n < 30
	})
	return opts, func(r *written) bool {
		return !slices.ContainsFunc(conditions, func(holds func(*written) bool) bool { return !holds(r) })
	}
}

// merged is the model of a merge by time.
func merged(records []*written) (out []*written) {
	byPartition := map[int32][]*written{}
	for _, r := range records {
		byPartition[r.Partition] = append(byPartition[r.Partition], r)
	}
	for len(out) < len(records) {
		var next *written
		for _, rest := range byPartition {
			if len(rest) > 0 && (next == nil || cmp.Or(cmp.Compare(rest[0].Timestamp, next.Timestamp), cmp.Compare(rest[0].Partition, next.Partition)) < 0) {
				next = rest[0]
			}
		}
		out, byPartition[next.Partition] = append(out, next), byPartition[next.Partition][1:]
	}
	return out
}

func TestEveryFilterFindsWhatAPlainScanOfTheModelDoes(t *testing.T) {
	var found, excused int
	for seed := range testenv.Size[uint64](2, 60) {
		rng := rand.New(rand.NewPCG(seed, 19))
		m := newTopic(t, rng, 2, 120)
		for query := range 40 {
			opts, wants := m.newQuery(rng)
			got, _ := run(t, opts)
			printed := map[position]bool{}
			for _, p := range got {
				printed[p] = true
			}
			want := slices.DeleteFunc(slices.Clone(m.records), func(r *written) bool {
				beyondSlack := !opts.Filter.Span.Until.IsZero() && r.first-r.Timestamp > opts.Filter.Span.Slack.Milliseconds() && !printed[r.position]
				if beyondSlack && wants(r) {
					excused++
				}
				return beyondSlack || !wants(r)
			})
			switch opts.Sort {
			case ByTime:
				want = merged(want)
			case Unsorted:
				slices.SortStableFunc(got, func(a, b position) int { return cmp.Compare(a.Partition, b.Partition) })
			}
			if !slices.EqualFunc(got, want, func(p position, r *written) bool { return p == r.position }) {
				t.Fatalf("seed %d, query %d, %+v: got %d records, want %d", seed, query, opts, len(got), len(want))
			}
			found += len(got)
			opts.Count = 1 + rng.Int64N(20)
			if some, _ := run(t, opts); len(some) != min(len(got), int(opts.Count)) || opts.Sort != Unsorted && !slices.Equal(some, got[:len(some)]) {
				t.Fatalf("seed %d, query %d: a count of %d gives %v", seed, query, opts.Count, some)
			}
		}
	}
	if t.Logf("%d records were found, and %d beyond the slack were not", found, excused); found == 0 || excused == 0 {
		t.Error("the queries did not reach both cases")
	}
}

func TestAMergeOfMorePartitionsThanAreReadAtOnce(t *testing.T) {
	m := newTopic(t, rand.New(rand.NewPCG(1, 1)), parallelStreams+2, 8)
	want := merged(slices.DeleteFunc(slices.Clone(m.records), func(r *written) bool { return r.aborted || !r.archived }))
	// It pauses at each gap, as it does when a chunk is full.
	got, warnings := run(t, Options{Archive: m.archive, Sort: ByTime})
	if !slices.EqualFunc(got, want, func(p position, r *written) bool { return p == r.position }) || strings.Count(warnings, "gap:") != parallelStreams+2 {
		t.Errorf("got %d records, want %d; the warnings are %s", len(got), len(want), warnings)
	}
}

// hourly writes hours of 400 records of 1 KB, in order of time, and calls afterHour for each.
func hourly(t *testing.T, hours int64, segmentBytes int64, afterHour func(hour int64, log *engine.Log)) *engine.Log {
	log, err := engine.Open(t.Context(), t.TempDir(), "t", 0, engine.Options{Sync: engine.SyncNever, SegmentBytes: segmentBytes})
	must(t, err)
	t.Cleanup(func() { _ = log.Close() })
	for hour := range hours {
		for batch := range int64(20) {
			_, err := log.Append(t.Context(), slices.Repeat([]record.Record{{Timestamp: began + hour*60*minute + batch*3*minute, Value: make([]byte, 1000)}}, 20)...)
			must(t, err)
		}
		afterHour(hour, log)
	}
	return log
}

func hourOf(hour int64) Filter {
	since := time.UnixMilli(began + hour*60*minute)
	return Filter{Span: tier.TimeSpan{Since: since, Until: since.Add(time.Hour), Slack: 10 * time.Minute}}
}

func TestOneHourOf200ReadsAtMost3PercentOfTheBytes(t *testing.T) {
	for _, segmentBytes := range []int64{100 << 10, 16 << 20, 1 << 30} {
		b := buckettest.NewMemory()
		log := hourly(t, 200, segmentBytes, func(int64, *engine.Log) {})
		offload(t, openArchive(t, b, ""), log)
		var most int64
		for _, hour := range []int64{0, 41, 77, 199} {
			var read atomic.Int64
			counted := intercept.Bucket(b, func(ctx context.Context, call intercept.Call, do func() error) error {
				if call.Op != intercept.Get {
					return do()
				}
				if object, err := b.Get(ctx, call.Key, bucket.GetOptions{Offset: call.Offset, Length: call.Length}); err == nil {
					read.Add(object.Length)
				}
				return do()
			})
			if got, _ := run(t, Options{Archive: openArchive(t, counted, ""), Filter: hourOf(hour)}); len(got) != 400 || got[0].Offset != hour*400 {
				t.Errorf("hour %d has %d records", hour, len(got))
			}
			most = max(most, read.Load())
		}
		share := float64(most) / float64(log.Size()) * 100
		if t.Logf("with segments of %d bytes: at most %.1f%%", segmentBytes, share); share > 3 {
			t.Error("that is over 3%")
		}
	}
}

func TestASearchReportsAGapOnlyInItsSpanAndReadsItFromAReplica(t *testing.T) {
	ctx, a := t.Context(), openArchive(t, buckettest.NewMemory(), "")
	log := hourly(t, 9, 1<<30, func(hour int64, log *engine.Log) {
		if hour == 2 {
			offload(t, a, log)
		}
		must(t, log.Roll(ctx))
	})
	dir, replica := filepath.Dir(log.Path()), t.TempDir()
	must(t, cmp.Or(log.Close(), os.CopyFS(replica, os.DirFS(dir))))
	log, err := engine.Open(ctx, dir, "t", 0, engine.Options{})
	must(t, err)
	must(t, log.DeleteBefore(ctx, 6*400))
	offload(t, a, log)
	must(t, log.Close())
	dirs, err := logdir.Open(replica)
	must(t, err)
	for hour, want := range map[int64]bool{0: false, 2: true, 4: true, 6: true, 8: false} {
		if _, warnings := run(t, Options{Archive: a, Filter: hourOf(hour)}); strings.Contains(warnings, "gap: offsets 1200-2399") != want {
			t.Errorf("hour %d: %s", hour, warnings)
		}
		if got, warnings := run(t, Options{Archive: a, Dirs: dirs, Filter: hourOf(hour)}); len(got) != 400 || strings.Contains(warnings, "gap") {
			t.Errorf("hour %d, with the replica: %d records, and %s", hour, len(got), warnings)
		}
	}
}
