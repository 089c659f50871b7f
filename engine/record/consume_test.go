package record

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// step is one answer of a cursor.
type step struct {
	batch Batch
	err   error
}

// script is a Reader, and its one Cursor, that plays given steps and notes what it is asked.
type script struct {
	Reader
	offsets Offsets
	steps   []step
	aborted []AbortedTxn
	// changes holds what happens during each Wait. With none left, Wait fails.
	changes []func()

	abortedErr error
	asked      [][2]int64
	waits      []int64
	nexts      int
	closed     bool
}

func (s *script) Offsets(context.Context) (Offsets, error) { return s.offsets, nil }

func (s *script) Read(_ context.Context, offset int64) (Cursor, error) {
	if offset > s.offsets.End {
		return nil, ErrOutOfRange
	}
	for len(s.steps) > 0 && s.steps[0].batch != nil && s.steps[0].batch.NextOffset() <= offset {
		s.steps = s.steps[1:]
	}
	return s, nil
}

func (s *script) Aborted(_ context.Context, from, to int64) (txns []AbortedTxn, _ error) {
	s.asked = append(s.asked, [2]int64{from, to})
	if from >= to || to > s.offsets.LastStable {
		return nil, fmt.Errorf("asked about [%d, %d) with offsets %+v", from, to, s.offsets)
	}
	for _, txn := range s.aborted {
		if txn.FirstOffset < to && txn.LastOffset >= from {
			txns = append(txns, txn)
		}
	}
	return txns, s.abortedErr
}

func (s *script) Wait(_ context.Context, offset int64) error {
	s.waits = append(s.waits, offset)
	if len(s.changes) == 0 {
		return context.Canceled
	}
	s.changes[0]()
	s.changes = s.changes[1:]
	return nil
}

func (s *script) Next(context.Context) (Batch, error) {
	s.nexts++
	if len(s.steps) == 0 {
		return nil, io.EOF
	}
	next := s.steps[0]
	s.steps = s.steps[1:]
	return next.batch, next.err
}

func (s *script) Close() error {
	s.closed = true
	return nil
}

func upTo(end int64) Offsets { return Offsets{LastStable: end, HighWatermark: end, End: end} }

// data is a batch of n records, transactional unless producer is -1.
func data(t testing.TB, base int64, n int, producer int64) step {
	return step{batch: encode(t, BatchOptions{BaseOffset: base, Producer: &Producer{ID: producer}, Transactional: producer >= 0}, make([]Record, n)...)}
}

func marker(offset, producer int64, m Marker) step {
	return step{batch: AppendMarker(nil, m, 1000, BatchOptions{BaseOffset: offset, Producer: &Producer{ID: producer}})}
}

// transcript lists the offsets, gaps, idle calls and errors of a read.
func transcript(ctx context.Context, s *script, from int64, opts ReadOptions) string {
	var out []string
	opts.Idle = func() { out = append(out, "idle") }
	for r, err := range Records(ctx, s, from, opts) {
		if gap, ok := errors.AsType[*GapError](err); ok {
			out = append(out, fmt.Sprintf("gap[%d,%d)", gap.From, gap.To))
		} else if err != nil {
			out = append(out, "<"+err.Error()+">")
		} else {
			out = append(out, fmt.Sprint(r.Offset))
		}
	}
	return strings.Join(out, " ")
}

func TestRecordsAgreeWithAModelOfTransactions(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		s := new(script)
		opts := ReadOptions{Isolation: rapid.SampledFrom([]Isolation{ReadCommitted, ReadUncommitted}).Draw(rt, "isolation")}
		var (
			end     int64
			visible []int64
			open    = map[int64][]int64{}
		)
		for range rapid.IntRange(0, 60).Draw(rt, "batches") {
			end += rapid.SampledFrom([]int64{0, 0, 1, 300}).Draw(rt, "compacted")
			producer := rapid.Int64Range(-1, 2).Draw(rt, "producer")
			if pending := open[producer]; pending != nil && rapid.Bool().Draw(rt, "ends") {
				outcome := rapid.SampledFrom([]Marker{Abort, Commit, NoMarker}).Draw(rt, "outcome")
				if outcome == Commit {
					visible = append(visible, pending...)
				} else {
					s.aborted = append(s.aborted, AbortedTxn{producer, pending[0], end, outcome == NoMarker})
				}
				if outcome != NoMarker {
					s.steps = append(s.steps, marker(end, producer, outcome))
				}
				delete(open, producer)
				end++
				continue
			}
			n := rapid.IntRange(1, 3).Draw(rt, "records")
			s.steps = append(s.steps, data(t, end, n, producer))
			for range n {
				if producer < 0 || opts.Isolation == ReadUncommitted {
					visible = append(visible, end)
				}
				if producer >= 0 {
					open[producer] = append(open[producer], end)
				}
				end++
			}
		}
		s.offsets = upTo(end)
		for _, pending := range open {
			s.offsets.LastStable = min(s.offsets.LastStable, pending[0])
		}
		slices.SortFunc(s.aborted, func(a, b AbortedTxn) int { return int(a.FirstOffset - b.FirstOffset) })
		from := rapid.Int64Range(0, end).Draw(rt, "from")
		slices.Sort(visible)
		visible = slices.DeleteFunc(slices.Compact(visible), func(o int64) bool {
			return o < from || opts.Isolation == ReadCommitted && o >= s.offsets.LastStable
		})
		if got, want := transcript(t.Context(), s, from, opts), strings.Trim(fmt.Sprint(visible), "[]"); got != want || !s.closed {
			rt.Fatalf("got  %s\nwant %s\nclosed: %v", got, want, s.closed)
		}
	})
}

func TestRecordsStopAndGoOnWhereTheyShould(t *testing.T) {
	gap := func(from, to int64) step { return step{err: &GapError{from, to}} }
	for name, c := range map[string]struct {
		script script
		from   int64
		want   string
		nexts  int
	}{
		"at the limit already": {script{offsets: upTo(2), steps: []step{data(t, 2, 1, -1)}}, 2, "", 0},
		"limit reached":        {script{offsets: upTo(2), steps: []step{data(t, 0, 2, -1), data(t, 2, 1, -1)}}, 0, "0 1", 1},
		"limit inside a batch": {script{offsets: upTo(2), steps: []step{data(t, 0, 3, 7)}}, 1, "1", 1},
		"compacted tail":       {script{offsets: upTo(9), steps: []step{data(t, 0, 1, -1)}}, 0, "0", 2},
		"gap":                  {script{offsets: upTo(7), steps: []step{data(t, 0, 1, -1), gap(1, 5), data(t, 3, 4, -1)}}, 0, "0 gap[1,5) 5 6", 3},
		"gap past the limit":   {script{offsets: upTo(3), steps: []step{data(t, 0, 1, -1), gap(3, 5)}}, 0, "0", 2},
		"out of range":         {script{offsets: upTo(3)}, 4, "<offset out of range>", 0},
		"dropped connection":   {script{offsets: upTo(3), steps: []step{{err: fmt.Errorf("get: %w", io.EOF)}, data(t, 0, 3, -1)}}, 0, "<get: EOF>", 1},
		"aborts unknown":       {script{offsets: upTo(1), steps: []step{data(t, 0, 1, 7)}, abortedErr: errors.New("503")}, 0, "<503>", 1},
		"damaged records": {script{offsets: upTo(701), steps: []step{{batch: forge(None, 1, nil)}}}, 700,
			"<record 0 of the batch at offset 700 is malformed>", 1},
		"overlapping aborts": {script{
			offsets: upTo(7),
			steps:   []step{data(t, 0, 1, 8), data(t, 1, 1, 7), data(t, 3, 1, 7), data(t, 4, 1, -1), data(t, 5, 1, 7), data(t, 6, 1, 7)},
			aborted: []AbortedTxn{{7, 1, 5, true}, {7, 2, 3, false}},
		}, 0, "0 4 6", 6},
	} {
		if got := transcript(t.Context(), &c.script, c.from, ReadOptions{}); got != c.want || c.script.nexts != c.nexts {
			t.Errorf("%s: %q in %d calls, want %q in %d", name, got, c.script.nexts, c.want, c.nexts)
		}
	}
}

func TestACallerMayStopAtARecordOrAGap(t *testing.T) {
	for _, first := range []step{data(t, 0, 2, -1), {err: &GapError{0, 2}}} {
		s := &script{offsets: upTo(3), steps: []step{first, data(t, 2, 1, -1)}}
		for range Records(t.Context(), s, 0, ReadOptions{}) {
			break
		}
		if s.nexts != 1 || !s.closed {
			t.Errorf("%d calls, closed: %v", s.nexts, s.closed)
		}
	}
}

func TestFollowSleepsWhileAnOpenTransactionPinsTheStableOffset(t *testing.T) {
	// Offsets 1 and 2 are compacted away, so the batch at 3 is read before its fate is known.
	s := &script{offsets: Offsets{LastStable: 3, HighWatermark: 5, End: 5}, steps: []step{data(t, 0, 1, -1), data(t, 3, 1, 7), data(t, 4, 1, -1)}}
	s.changes = []func(){
		func() {
			s.offsets.HighWatermark, s.offsets.End = 6, 6
			s.steps = append(s.steps, data(t, 5, 1, -1))
		},
		func() {
			s.offsets, s.aborted = upTo(7), []AbortedTxn{{7, 3, 6, false}}
			s.steps = append(s.steps, marker(6, 7, Abort))
		},
	}
	got := transcript(t.Context(), s, 0, ReadOptions{Follow: true})
	if want := "0 idle idle 4 5 idle <context canceled>"; got != want || !slices.Equal(s.waits, []int64{5, 6, 7}) {
		t.Fatalf("%q with waits %v, want %q", got, s.waits, want)
	}
}

func TestAbortsAreAskedForLateAndInBoundedWindows(t *testing.T) {
	s := &script{offsets: upTo(1 << 40), steps: []step{data(t, 0, 5, -1)}}
	for i := range int64(1000) {
		s.steps = append(s.steps, data(t, 5+i*200, 2, 7))
	}
	transcript(t.Context(), s, 0, ReadOptions{})
	if s.asked[0] != [2]int64{5, 7} || len(s.asked) > 20 {
		t.Errorf("asked %d times, first about %v", len(s.asked), s.asked[0])
	}
	for _, r := range s.asked {
		if r[1]-r[0] > maxAbortWindow+2 {
			t.Errorf("asked about %v", r)
		}
	}
}

func TestRecordsEndWithTheContextThoughTheCursorHasMore(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	s := &script{offsets: upTo(1), steps: []step{data(t, 0, 1, -1)}}
	if got := transcript(ctx, s, 0, ReadOptions{}); got != "<context canceled>" {
		t.Fatal(got)
	}
}
