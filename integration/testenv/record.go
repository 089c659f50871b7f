package testenv

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Partition names a partition of a topic.
type Partition struct {
	Topic  string
	Number int32
}

// String returns the name of the partition's directory on a broker.
func (p Partition) String() string { return fmt.Sprintf("%s-%d", p.Topic, p.Number) }

// Record is a line of consume --format json. A null key or value is nil, and
// an empty one is not.
type Record struct {
	Topic     string   `json:"topic"`
	Partition int32    `json:"partition"`
	Offset    int64    `json:"offset"`
	Timestamp int64    `json:"timestamp"`
	Key       []byte   `json:"key"`
	Value     []byte   `json:"value"`
	Headers   []Header `json:"headers"`
}

// Header is a header of a Record.
type Header struct {
	Key   string `json:"key"`
	Value []byte `json:"value"`
}

// String returns the record's JSON line.
func (r Record) String() string {
	line, _ := json.Marshal(r) // No field can fail to encode.
	return string(line)
}

// Equal reports whether two records agree in every field, telling null from empty.
func (r Record) Equal(other Record) bool { return reflect.DeepEqual(r, other) }

// RecordOf converts a record that franz-go has produced or fetched.
func RecordOf(r *kgo.Record) Record {
	headers := make([]Header, len(r.Headers))
	for i, h := range r.Headers {
		headers[i] = Header(h)
	}
	return Record{
		Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Timestamp: r.Timestamp.UnixMilli(),
		Key: r.Key, Value: r.Value, Headers: headers,
	}
}

// ParseRecords decodes JSON lines.
func ParseRecords(t testing.TB, lines string) []Record {
	t.Helper()
	var records []Record
	decoder := json.NewDecoder(strings.NewReader(lines))
	decoder.DisallowUnknownFields()
	for decoder.More() {
		var r Record
		if err := decoder.Decode(&r); err != nil {
			t.Fatalf("line %d is not a record: %v", len(records)+1, err)
		}
		records = append(records, r)
	}
	return records
}

// SameRecords fails the test at the first difference between got and want.
func SameRecords(t testing.TB, what string, got, want []Record) {
	t.Helper()
	for i := range min(len(got), len(want)) {
		if !got[i].Equal(want[i]) {
			t.Fatalf("%s: record %d is\n%.400s\nwant\n%.400s", what, i, got[i], want[i])
		}
	}
	if len(got) != len(want) {
		t.Fatalf("%s: %d records, want %d", what, len(got), len(want))
	}
}
