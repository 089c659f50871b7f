package logdir

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/testenv"
)

func TestReaderAgreesWithKafkasConsumerWhateverTheIndexesSay(t *testing.T) {
	for _, version := range testenv.FixtureVersions() {
		root := testenv.Fixture(t, version)
		indexes, err := filepath.Glob(filepath.Join(root, "broker", "*", "*index"))
		must(t, err)
		for _, damage := range []func(string) error{
			func(string) error { return nil },
			func(path string) error {
				return os.WriteFile(path, []byte(strings.Repeat("\x00\x00\x00\x07", 17)), 0o644)
			},
			os.Remove,
		} {
			for _, index := range indexes {
				must(t, damage(index))
			}
			for _, p := range list(t, filepath.Join(root, "broker")) {
				if name := filepath.Base(p.Path()); !strings.HasPrefix(name, "__") {
					checkAgainstKafka(t, p, filepath.Join(root, "expected", name))
				}
			}
		}
	}
}

func checkAgainstKafka(t *testing.T, p *Partition, expected string) {
	r := p.Reader()
	offsets, err := r.Offsets(t.Context())
	must(t, err)
	for _, isolation := range []record.Isolation{record.ReadCommitted, record.ReadUncommitted} {
		var got []testenv.Record
		for rec, err := range record.Records(t.Context(), r, offsets.Start, record.ReadOptions{Isolation: isolation}) {
			must(t, err)
			line := testenv.Record{Headers: []testenv.Header{}, Offset: rec.Offset, Timestamp: rec.Timestamp, Key: slices.Clone(rec.Key), Value: slices.Clone(rec.Value)}
			line.Topic, line.Partition = p.Name()
			for _, h := range rec.Headers {
				line.Headers = append(line.Headers, testenv.Header{Key: strings.Clone(h.Key), Value: slices.Clone(h.Value)})
			}
			got = append(got, line)
		}
		want, err := os.ReadFile(fmt.Sprintf("%s.%s.jsonl", expected, isolation))
		must(t, err)
		testenv.SameRecords(t, fmt.Sprint(expected, " ", isolation), got, testenv.ParseRecords(t, string(want)))
	}
	seeks, err := os.ReadFile(expected + ".seeks.jsonl")
	must(t, err)
	for line := range strings.Lines(string(seeks)) {
		var want struct {
			Timestamp int64
			Offset    *int64
		}
		must(t, json.Unmarshal([]byte(line), &want))
		at, found, err := r.SeekTime(t.Context(), want.Timestamp)
		if err != nil || found != (want.Offset != nil) || found && at.Offset != *want.Offset {
			t.Errorf("%s: got %+v, %v, %v for %s", expected, at, found, err, line)
		}
	}
}

// fill writes a segment with a batch at each offset.
func (b *broker) fill(base int64, offsets ...int64) {
	var data []byte
	for _, offset := range offsets {
		data = append(data, batchAt(b.t, offset, []byte("hi"))...)
	}
	b.write(logName(base), string(data))
}

// denseBroker has the offsets 0 to 5 in three segments.
func denseBroker(t *testing.T) *broker {
	b := newBroker(t)
	b.remove(logName(10), logName(20))
	b.fill(0, 0, 1)
	b.fill(2, 2, 3)
	b.fill(4, 4, 5)
	b.checkpoint(watermarkFile, "t 0 6")
	return b
}

// walk describes what a cursor returns, up to the end or an error.
func walk(t *testing.T, c record.Cursor) string {
	for steps := ""; ; {
		batch, err := c.Next(t.Context())
		gap, isGap := errors.AsType[*record.GapError](err)
		switch {
		case err == nil:
			steps += fmt.Sprint(batch.BaseOffset(), " ")
		case isGap:
			steps += fmt.Sprintf("gap[%d,%d) ", gap.From, gap.To)
		case isEnd(err):
			return steps + "end"
		default:
			for _, kind := range []error{record.ErrOutOfRange, record.ErrCorrupt, ErrChanged} {
				if errors.Is(err, kind) {
					return steps + kind.Error()
				}
			}
			t.Fatal(err)
		}
	}
}

// After two elections, the history that wins may have a lower epoch at the fork.
func TestAReaderNoticesAForkToAnEarlierLeadersRecords(t *testing.T) {
	b := denseBroker(t)
	b.checkpoint(epochFile, "0 0", "2 4")
	reader := b.partition().Reader()
	_, err := reader.Offsets(t.Context())
	must(t, err)
	b.checkpoint(epochFile, "0 0", "1 3", "3 6")
	if _, err := reader.Offsets(t.Context()); !errors.Is(err, ErrChanged) {
		t.Errorf("got %v", err)
	}
}

func TestCursorSurvivesChangesUnderIt(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*broker)
		want   string
	}{
		"roll":        {func(b *broker) { b.fill(6, 6, 7); b.checkpoint(watermarkFile, "t 0 7") }, "1 2 3 4 5 6 end"},
		"retention":   {func(b *broker) { b.remove(logName(0), logName(2)) }, "1 offset out of range"},
		"merge":       {func(b *broker) { b.fill(0, 1, 3); b.remove(logName(2)); b.checkpoint(cleanerFile, "t 0 4") }, "1 3 4 5 end"},
		"cleaned out": {func(b *broker) { b.fill(2); b.checkpoint(cleanerFile, "t 0 4") }, "1 4 5 end"},
		"lost file":   {func(b *broker) { b.remove(logName(2)) }, "1 gap[2,4) 4 5 end"},
		"lost tail":   {func(b *broker) { b.fill(4, 4) }, "1 2 3 4 corrupt data"},
		"disorder":    {func(b *broker) { b.fill(2, 2, 2) }, "1 2 corrupt data"},
		"new topic":   {func(b *broker) { b.setID(idB) }, "1 " + ErrChanged.Error()},
		"unclean":     {func(b *broker) { b.checkpoint(epochFile, "0 0", "1 3") }, "1 " + ErrChanged.Error()},
		"clean":       {func(b *broker) { b.checkpoint(epochFile, "0 0", "1 6") }, "1 2 3 4 5 end"},
	} {
		b := denseBroker(t)
		cursor, err := b.partition().Reader().Read(t.Context(), 0)
		must(t, err)
		_, err = cursor.Next(t.Context())
		must(t, err)
		c.change(b)
		if got := walk(t, cursor); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
		must(t, cursor.Close())
	}
}

func TestAnUntrustedWatermarkIsWaitedForAndNeverReadAsEmpty(t *testing.T) {
	b := denseBroker(t)
	b.start()
	b.after(time.Second).checkpoint(epochFile, "0 0", "1 6")
	impatient := b.partition().Reader().(*reader)
	impatient.watermarkTimeout = 0
	_, err := impatient.Offsets(t.Context())
	wantError(t, err, "no current high watermark")

	p := b.partition()
	afterListing(p, 2, func() { b.after(time.Second).checkpoint(watermarkFile, "t 0 5") })
	r := p.Reader()
	if offsets, err := r.Offsets(t.Context()); err != nil || offsets.End != 5 {
		t.Errorf("got %+v, %v", offsets, err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if err := r.Wait(ctx, 5); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Wait returned %v at the watermark", err)
	}
	afterListing(p, 2, func() { b.after(time.Second).checkpoint(watermarkFile, "t 0 6") })
	must(t, r.Wait(t.Context(), 5))
}

func TestRecordsPastAStoppedBrokersCheckpointAreNamed(t *testing.T) {
	b := denseBroker(t)
	for _, watermark := range []int64{0, 3, 6} {
		b.checkpoint(watermarkFile, fmt.Sprint("t 0 ", watermark))
		if from, to, err := b.partition().PastWatermark(t.Context()); from != watermark || to != 6 || err != nil {
			t.Errorf("at %d: got %d, %d, %v", watermark, from, to, err)
		}
	}
}

func TestAnOpenTransactionHoldsTheStableOffsetUntilItsMarkerIsCommitted(t *testing.T) {
	b := denseBroker(t)
	opts := record.BatchOptions{BaseOffset: 6, Producer: &record.Producer{ID: 9}, Transactional: true}
	data, err := record.AppendBatch(nil, []record.Record{{}}, opts)
	must(t, err)
	b.write(logName(6), string(data))
	opts.BaseOffset = 7
	b.write(logName(7), string(record.AppendMarker(nil, record.Abort, 0, opts)))
	b.checkpoint(watermarkFile, "t 0 7")
	r := b.partition().Reader()
	if offsets, err := r.Offsets(t.Context()); err != nil || offsets.LastStable != 6 {
		t.Errorf("got %+v, %v", offsets, err)
	}
	b.write(logName(6), "never read again")
	b.after(time.Second).checkpoint(watermarkFile, "t 0 8")
	txns, err := r.Aborted(t.Context(), 0, 7)
	if want := []record.AbortedTxn{{ProducerID: 9, FirstOffset: 6, LastOffset: 7}}; err != nil || !slices.Equal(txns, want) {
		t.Errorf("got %+v, %v", txns, err)
	}
}

func TestAnEmptiedDataBatchOpensATransactionAsInKafka(t *testing.T) {
	b := denseBroker(t)
	data, err := record.AppendBatch(nil, []record.Record{{}}, record.BatchOptions{BaseOffset: 6, Producer: &record.Producer{ID: 9}, Transactional: true})
	must(t, err)
	emptied, err := new(record.Encoder).AppendSubset(nil, data, nil, record.NoTimestamp)
	must(t, err)
	b.write(logName(6), string(emptied))
	b.checkpoint(watermarkFile, "t 0 7")
	if offsets, err := b.partition().Reader().Offsets(t.Context()); err != nil || offsets.LastStable != 6 {
		t.Errorf("got %+v, %v", offsets, err)
	}
}

func TestStateNamesTheOwner(t *testing.T) {
	b := newBroker(t)
	for _, want := range []string{"", "token"} {
		if got := stateOf(t, b.partition()).Owner; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
		b.write("t-0/tierlog-owner", " token\r\n")
	}
}
