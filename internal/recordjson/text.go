package recordjson

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/tierlog/tierlog/engine/record"
)

// lastMillisecond is the end of the year 9999, after which RFC 3339 has no times.
const lastMillisecond = 253402300799999

// AppendText appends a record's line in --format jsonl. Bytes that are UTF-8 are a string. Any
// others are base64, under the same name with "Base64" after it.
func AppendText(dst []byte, topic string, partition int32, r record.Record) []byte {
	dst = appendPosition(dst, topic, partition, r.Offset)
	switch {
	case r.Timestamp == record.NoTimestamp:
		dst = append(dst, `,"time":null`...)
	case r.Timestamp < 0 || r.Timestamp > lastMillisecond:
		dst = strconv.AppendInt(append(dst, `,"time":null,"timeMillis":`...), r.Timestamp, 10)
	default:
		dst = append(time.UnixMilli(r.Timestamp).UTC().AppendFormat(append(dst, `,"time":"`...), "2006-01-02T15:04:05.000Z"), '"')
	}
	dst = appendField(append(dst, ','), "key", r.Key)
	dst = appendField(append(dst, ','), "value", r.Value)
	dst = append(dst, `,"headers":[`...)
	for i, h := range r.Headers {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = appendField(append(dst, '{'), "key", append([]byte{}, h.Key...))
		dst = append(appendField(append(dst, ','), "value", h.Value), '}')
	}
	return append(dst, "]}\n"...)
}

func appendField(dst []byte, name string, b []byte) []byte {
	dst = append(append(dst, '"'), name...)
	switch {
	case b == nil:
		return append(dst, `":null`...)
	case utf8.Valid(b):
		return appendSafeString(append(dst, `":`...), b)
	}
	return appendBytes(append(dst, `Base64":`...), b)
}

// appendSafeString also escapes what JSON allows and a terminal would obey, or that would break or reorder a line.
func appendSafeString(dst, text []byte) []byte {
	dst = append(dst, '"')
	copied := 0
	for i := 0; i < len(text); {
		c := text[i]
		if ' ' <= c && c <= '~' && c != '"' && c != '\\' {
			i++
			continue
		}
		r, size := utf8.DecodeRune(text[i:])
		if c < utf8.RuneSelf || unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control) {
			dst, copied = appendEscape(append(dst, text[copied:i]...), r), i+size
		}
		i += size
	}
	return append(append(dst, text[copied:]...), '"')
}

// textPair is a key and a value, each as text, as base64, or absent.
type textPair struct {
	Key, Value             *string
	KeyBase64, ValueBase64 []byte
}

func (p textPair) bytes() (key, value []byte, _ error) {
	if p.Key != nil && p.KeyBase64 != nil || p.Value != nil && p.ValueBase64 != nil {
		return nil, nil, errors.New("a key or a value is given both as text and in base64: leave one out")
	}
	key, value = p.KeyBase64, p.ValueBase64
	if p.Key != nil {
		key = append([]byte{}, *p.Key...)
	}
	if p.Value != nil {
		value = append([]byte{}, *p.Value...)
	}
	return key, value, nil
}

// ParseText reads what AppendText writes. Without a time, r keeps its own timestamp.
func ParseText(line []byte, r *record.Record) (err error) {
	var in struct {
		Topic, Partition, Offset json.RawMessage // ignored
		Time                     json.RawMessage
		TimeMillis               *int64
		Timestamp                json.RawMessage
		textPair
		Headers []textPair
	}
	if err := decodeLine(line, &in, `a line looks like {"key":null,"value":"hello"}, with keys and values as strings`); err != nil {
		return err
	}
	switch {
	case in.Timestamp != nil:
		return errors.New(`it has "timestamp", as a line with keys and values in base64 does: use --format json for those, or else write "time"`)
	case in.TimeMillis != nil:
		r.Timestamp = *in.TimeMillis
	case in.Time != nil:
		r.Timestamp, err = parseTime(in.Time)
	}
	if err == nil {
		err = checkTimestamp(r.Timestamp)
	}
	if err == nil {
		r.Key, r.Value, err = in.bytes()
	}
	for _, h := range in.Headers {
		key, value, headerErr := h.bytes()
		if headerErr == nil && key == nil {
			headerErr = errors.New("a header has no key")
		}
		r.Headers, err = append(r.Headers, record.Header{Key: string(key), Value: value}), cmp.Or(err, headerErr)
	}
	return err
}

func parseTime(field json.RawMessage) (int64, error) {
	var t *time.Time
	switch err := json.Unmarshal(field, &t); {
	case err != nil || t != nil && t.Unix() < 0:
		return 0, fmt.Errorf(`the time is %.40s: write it like "2026-01-31T09:00:00Z", from 1970 on, or null for none`, field)
	case t == nil:
		return record.NoTimestamp, nil
	}
	return t.UnixMilli(), nil
}
