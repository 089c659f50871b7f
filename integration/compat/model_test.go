package compat

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/engine/record"
)

// batch is records, or a marker, at the offsets [base, end).
type batch struct {
	base, end int64
	// producer is 0 outside a transaction.
	producer int64
	marker   record.Marker
	records  []record.Record
	// rolls says that the batch ends its segment.
	rolls bool
}

// script is all that was ever written to a partition. Its methods return a longer one.
type script struct {
	label   string
	batches []batch
	// padding lengthens each new value.
	padding int
}

func timestampAt(offset int64) int64 { return 1_700_000_000_000 + offset*1000 }

func (s script) end() int64 {
	if len(s.batches) == 0 {
		return 0
	}
	return s.batches[len(s.batches)-1].end
}

func (s script) rolledEnd() (end int64) {
	for _, b := range s.batches {
		if b.rolls {
			end = b.end
		}
	}
	return end
}

func (s script) add(b batch) script {
	s.batches = append(slices.Clone(s.batches), b)
	return s
}

func (s script) data(producer, count int64) script {
	b := batch{base: s.end(), end: s.end() + count, producer: producer}
	for offset := b.base; offset < b.end; offset++ {
		r := record.Record{Offset: offset, Timestamp: timestampAt(offset), Key: fmt.Appendf(nil, "key-%d", offset%7)}
		if offset%11 != 10 {
			r.Value = fmt.Appendf(nil, "%s-%d%s", s.label, offset, strings.Repeat(".", s.padding))
		}
		if offset%3 == 0 {
			r.Headers = []record.Header{{Key: "h", Value: []byte{0, 0xff, '\r', '\n'}}, {Key: "h"}}
		}
		b.records = append(b.records, r)
	}
	return s.add(b)
}

func (s script) mark(producer int64, m record.Marker) script {
	return s.add(batch{base: s.end(), end: s.end() + 1, producer: producer, marker: m})
}

func (s script) roll() script {
	s.batches = slices.Clone(s.batches)
	s.batches[len(s.batches)-1].rolls = true
	return s
}

// segments adds rolled segments of one batch.
func (s script) segments(n int, records int64) script {
	for range n {
		s = s.data(0, records).roll()
	}
	return s
}

func (s script) as(label string) script {
	s.label = label
	return s
}

// write appends the batches in [from, to) to an engine.Log or a tier.Log.
func (s script) write(t *testing.T, log writer, from, to int64) {
	t.Helper()
	for i, b := range s.batches {
		if b.base < from || b.base >= to {
			continue
		}
		var opts record.BatchOptions
		if s.padding == 0 {
			opts.Codec = []record.Codec{record.None, record.Gzip, record.Snappy, record.LZ4, record.Zstd}[i%5]
		}
		if b.producer != 0 {
			opts.Producer, opts.Transactional = &record.Producer{ID: b.producer}, true
		}
		var data []byte
		if b.records == nil {
			data = record.AppendMarker(nil, b.marker, timestampAt(b.base), opts)
		} else {
			data = get(record.AppendBatch(nil, b.records, opts))(t)
		}
		equal(t, "offset of an append", get(log.AppendBatches(t.Context(), data))(t), b.base)
		if b.rolls {
			must(t, log.Roll(t.Context()))
		}
	}
}

// view is the part of a script that one copy of the partition holds.
type view struct {
	script
	from, to  int64
	gap       record.GapError
	cleanedTo int64
	// erasedKey is missing below erasedTo.
	erasedKey string
	erasedTo  int64
}

func (s script) whole() view { return view{script: s, to: s.end()} }

func describe(r record.Record) string {
	return fmt.Sprintf("%d at %d: %q=%q null=%t %#v", r.Offset, r.Timestamp, r.Key, r.Value, r.Value == nil, r.Headers)
}

// consume is what a consumer must get, by Kafka's rules: a line for each record and gap.
func (v view) consume(isolation record.Isolation) (lines []string) {
	lost := func(b batch) bool { return v.gap.From <= b.base && b.base < v.gap.To }
	for i, b := range v.batches {
		if lost(b) && b.base == v.gap.From {
			lines = append(lines, fmt.Sprintf("gap %d-%d", v.gap.From, v.gap.To))
		}
		if lost(b) || b.base >= v.to {
			continue
		}
		if b.producer != 0 && isolation == record.ReadCommitted {
			rest := v.batches[i:]
			end := slices.IndexFunc(rest, func(m batch) bool { return m.producer == b.producer && m.records == nil && m.base < v.to })
			if end < 0 {
				break // the last stable offset
			}
			if rest[end].marker == record.Abort || lost(rest[end]) {
				continue
			}
		}
		for _, r := range b.records {
			// Keys repeat every seventh offset.
			replaced := r.Offset+7 < v.cleanedTo
			erased := r.Offset < v.erasedTo && string(r.Key) == v.erasedKey
			if r.Offset >= v.from && !replaced && !erased {
				lines = append(lines, describe(r))
			}
		}
	}
	return lines
}
