// Package recordjson writes and reads a record as one line of JSON, in the two forms that
// consume prints and produce accepts.
package recordjson

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/tierlog/tierlog/engine/record"
)

// Append appends a record's line in --format json. Keys and values
// are base64, or null where Kafka's are. It is written out by hand because
// encoding/json would be most of the cost of a scan.
func Append(dst []byte, topic string, partition int32, r record.Record) []byte {
	dst = appendPosition(dst, topic, partition, r.Offset)
	dst = strconv.AppendInt(append(dst, `,"timestamp":`...), r.Timestamp, 10)
	dst = appendBytes(append(dst, `,"key":`...), r.Key)
	dst = appendBytes(append(dst, `,"value":`...), r.Value)
	dst = AppendHeaders(append(dst, `,"headers":`...), r.Headers)
	return append(dst, "}\n"...)
}

func appendPosition(dst []byte, topic string, partition int32, offset int64) []byte {
	dst = AppendString(append(dst, `{"topic":`...), topic)
	dst = strconv.AppendInt(append(dst, `,"partition":`...), int64(partition), 10)
	return strconv.AppendInt(append(dst, `,"offset":`...), offset, 10)
}

// AppendHeaders appends headers as a JSON array.
func AppendHeaders(dst []byte, headers []record.Header) []byte {
	dst = append(dst, '[')
	for i, h := range headers {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = AppendString(append(dst, `{"key":`...), h.Key)
		dst = appendBytes(append(dst, `,"value":`...), h.Value)
		dst = append(dst, '}')
	}
	return append(dst, ']')
}

func appendBytes(dst, b []byte) []byte {
	if b == nil {
		return append(dst, "null"...)
	}
	return append(base64.StdEncoding.AppendEncode(append(dst, '"'), b), '"')
}

// AppendString escapes only what JSON demands. As in Kafka's consumer,
// bytes that are not UTF-8 become U+FFFD.
func AppendString(dst []byte, s string) []byte {
	dst = append(dst, '"')
	for _, r := range s {
		if r >= ' ' && r != '"' && r != '\\' {
			dst = utf8.AppendRune(dst, r)
		} else {
			dst = appendEscape(dst, r)
		}
	}
	return append(dst, '"')
}

func appendEscape(dst []byte, r rune) []byte {
	if i := strings.IndexRune("\"\\\b\f\n\r\t", r); i >= 0 {
		return append(dst, '\\', `"\bfnrt`[i])
	}
	return fmt.Appendf(dst, `\u%04X`, r)
}

// Parse reads what Append writes. Without a timestamp, r keeps its own.
func Parse(line []byte, r *record.Record) error {
	const form = `a line looks like {"key":null,"value":"aGk="}, with keys and values in base64; for text use --format jsonl`
	var in struct {
		Topic, Partition, Offset json.RawMessage // ignored
		Timestamp                *int64
		Key, Value               []byte
		Headers                  []struct {
			Key   *string
			Value []byte
		}
	}
	if err := decodeLine(line, &in, form); err != nil {
		return err
	}
	if in.Timestamp != nil {
		r.Timestamp = *in.Timestamp
	}
	if err := checkTimestamp(r.Timestamp); err != nil {
		return err
	}
	r.Key, r.Value = in.Key, in.Value
	for _, h := range in.Headers {
		if h.Key == nil {
			return errors.New("a header has no key")
		}
		r.Headers = append(r.Headers, record.Header{Key: *h.Key, Value: h.Value})
	}
	return nil
}

func checkTimestamp(timestamp int64) error {
	if timestamp < record.NoTimestamp {
		return fmt.Errorf("the timestamp is %d: use milliseconds since 1970, or -1 for none", timestamp)
	}
	return nil
}

// decodeLine reads one JSON object, which may have only the fields of into. form describes those.
func decodeLine[T any](line []byte, into *T, form string) error {
	if bytes.HasPrefix(line, []byte("\xff\xfe")) || bytes.HasPrefix(line, []byte("\xfe\xff")) || bytes.IndexByte(line[:min(len(line), 2)], 0) >= 0 {
		return errors.New("it is UTF-16: save the input as UTF-8")
	}
	if !utf8.Valid(line) {
		return errors.New("it is not UTF-8: save the input as UTF-8")
	}
	if line[0] != '{' {
		return fmt.Errorf("it is not a JSON object: %s", form)
	}
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			err = fmt.Errorf("the field %s cannot be this %s", strings.ToLower(strings.TrimPrefix(wrong.Field, "textPair.")), wrong.Value)
		}
		return fmt.Errorf("%w: %s", err, form)
	}
	if decoder.InputOffset() < int64(len(line)) {
		return errors.New("text follows the JSON object: give one object on each line")
	}
	return nil
}
