package recordjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/tierlog/tierlog/engine/record"
)

// Parse reads what Append writes. Without a timestamp, r keeps its own.
func Parse(line []byte, r *record.Record) error {
	const form = `a line looks like {"key":null,"value":"aGk="}, with keys and values in base64`
	var in struct {
		Topic, Partition, Offset json.RawMessage // ignored
		Timestamp                *int64
		Key, Value               []byte
		Headers                  []struct {
			Key   *string
			Value []byte
		}
	}
	if !utf8.Valid(line) {
		return errors.New("it is not UTF-8: save the input as UTF-8")
	}
	if line[0] != '{' {
		return fmt.Errorf("it is not a JSON object: %s", form)
	}
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&in); err != nil {
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			err = fmt.Errorf("the field %s cannot be this %s", strings.ToLower(wrong.Field), wrong.Value)
		}
		return fmt.Errorf("%w: %s", err, form)
	}
	if decoder.InputOffset() < int64(len(line)) {
		return errors.New("text follows the JSON object: give one object on each line")
	}
	if in.Timestamp != nil {
		r.Timestamp = *in.Timestamp
		if r.Timestamp < record.NoTimestamp {
			return fmt.Errorf("the timestamp is %d: use milliseconds since 1970, or -1 for none", r.Timestamp)
		}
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
