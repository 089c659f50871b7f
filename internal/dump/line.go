package dump

import (
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/recordjson"
)

// field is one name and value on a line, so that the text and the JSON agree.
type field struct {
	name  string
	value any
}

func (d *dumper) line(kind string, fields ...field) error {
	line := d.out.AvailableBuffer()
	if d.JSON {
		line = recordjson.AppendString(append(line, `{"file":`...), d.path)
		line = recordjson.AppendString(append(line, `,"type":`...), kind)
		for _, f := range fields {
			line = fmt.Appendf(line, `,"%s":`, f.name)
			if headers, ok := f.value.([]record.Header); ok {
				line = recordjson.AppendHeaders(line, headers)
			} else if value, err := json.Marshal(f.value); err == nil {
				line = append(line, value...)
			} else {
				return err
			}
		}
		line = append(line, '}')
	} else {
		if kind == "record" {
			line = append(line, "  "...)
		}
		line = append(line, kind...)
		for _, f := range fields {
			line = appendText(fmt.Appendf(line, " %s=", f.name), f.value)
		}
	}
	_, err := d.out.Write(append(line, '\n'))
	return err
}

// appendText quotes a record's bytes, so that no control character reaches the terminal.
func appendText(dst []byte, value any) []byte {
	switch value := value.(type) {
	case []byte:
		if value == nil {
			return append(dst, "null"...)
		}
		return strconv.AppendQuote(dst, string(value))
	case []record.Header:
		dst = append(dst, '[')
		for i, h := range value {
			if i > 0 {
				dst = append(dst, ',')
			}
			dst = appendText(append(strconv.AppendQuote(dst, h.Key), ':'), h.Value)
		}
		return append(dst, ']')
	}
	return fmt.Append(dst, value)
}
