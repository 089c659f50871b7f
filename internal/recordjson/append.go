// Package recordjson writes and reads a record as one line of JSON, the form that
// consume prints and produce accepts.
package recordjson

import (
	"encoding/base64"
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
	dst = AppendString(append(dst, `{"topic":`...), topic)
	dst = strconv.AppendInt(append(dst, `,"partition":`...), int64(partition), 10)
	dst = strconv.AppendInt(append(dst, `,"offset":`...), r.Offset, 10)
	dst = strconv.AppendInt(append(dst, `,"timestamp":`...), r.Timestamp, 10)
	dst = appendBytes(append(dst, `,"key":`...), r.Key)
	dst = appendBytes(append(dst, `,"value":`...), r.Value)
	dst = AppendHeaders(append(dst, `,"headers":`...), r.Headers)
	return append(dst, "}\n"...)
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
		} else if i := strings.IndexRune("\"\\\b\f\n\r\t", r); i >= 0 {
			dst = append(dst, '\\', `"\bfnrt`[i])
		} else {
			dst = fmt.Appendf(dst, `\u%04X`, r)
		}
	}
	return append(dst, '"')
}
