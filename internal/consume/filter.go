package consume

import (
	"bytes"
	"regexp"
	"slices"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
)

// Filter selects the records that meet all its conditions. The zero value selects every record.
type Filter struct {
	Span tier.TimeSpan
	// Keys, if there are any, has the record's key.
	Keys [][]byte
	// Headers are all among the record's. A nil Value stands for any.
	Headers []record.Header
	// Grep matches a part of the value.
	Grep *regexp.Regexp
}

func (f Filter) byTime() bool { return !f.Span.Since.IsZero() || !f.Span.Until.IsZero() }

func (f Filter) selectsAll() bool {
	return !f.byTime() && len(f.Keys)+len(f.Headers) == 0 && f.Grep == nil
}

// matcher is a Filter that is ready to use.
type matcher struct {
	Filter
	timed        bool
	since, until int64
	// needles are in the bytes of every record that matches.
	needles [][]byte
}

func (f Filter) compile() *matcher {
	m := &matcher{Filter: f, timed: f.byTime()}
	m.since, m.until = f.Span.Millis()
	if len(f.Keys) == 1 {
		m.needles = append(m.needles, f.Keys[0])
	}
	for _, h := range f.Headers {
		m.needles = append(m.needles, h.Value)
	}
	if f.Grep != nil {
		prefix, _ := f.Grep.LiteralPrefix()
		m.needles = append(m.needles, []byte(prefix))
	}
	return m
}

// mayMatch reports, without decoding a batch, whether it may have a match.
func (m *matcher) mayMatch(b record.Batch) bool {
	if m.timed && b.MaxTimestamp() < m.since {
		return false
	}
	return b.Codec() != record.None || !slices.ContainsFunc(m.needles, func(needle []byte) bool { return !bytes.Contains(b, needle) })
}

func (m *matcher) matches(r *record.Record) bool {
	if m.timed && (r.Timestamp < m.since || r.Timestamp >= m.until) {
		return false
	}
	if len(m.Keys) > 0 && (r.Key == nil || !slices.ContainsFunc(m.Keys, func(key []byte) bool { return bytes.Equal(key, r.Key) })) {
		return false
	}
	for _, want := range m.Headers {
		if !slices.ContainsFunc(r.Headers, func(h record.Header) bool {
			return h.Key == want.Key && (want.Value == nil || h.Value != nil && bytes.Equal(h.Value, want.Value))
		}) {
			return false
		}
	}
	return m.Grep == nil || r.Value != nil && m.Grep.Match(r.Value)
}
