package checkpoint

import (
	"maps"
	"slices"
	"strings"
	"testing"
)

func TestAnEditedFileReadsAsACleanOne(t *testing.T) {
	for _, edit := range []func(string) []byte{
		func(s string) []byte { return []byte(s) },
		func(s string) []byte { return []byte("\ufeff" + strings.ReplaceAll(s, "\n", " \r\n\r\n")) },
	} {
		offsets, err := ParseOffsets(edit("0\n2\na-b 0 7\nc 12 9000000000\n"))
		if err != nil || !maps.Equal(offsets, map[TopicPartition]int64{{"a-b", 0}: 7, {"c", 12}: 9000000000}) {
			t.Error(offsets, err)
		}
		epochs, err := ParseEpochs(edit("0\n2\n0 0\n4 90\n"))
		if err != nil || !slices.Equal(epochs, []Epoch{{0, 0}, {4, 90}}) {
			t.Error(epochs, err)
		}
		if id, err := ParseTopicID(edit("version: 0\ntopic_id: _44BfGYDTNu8KQxTVoGr-Q")); err != nil || id != "_44BfGYDTNu8KQxTVoGr-Q" {
			t.Error(id, err)
		}
		if epochs, err := ParseEpochs(edit("")); err != nil || len(epochs) != 0 {
			t.Error(epochs, err)
		}
	}
}

func TestDamageNamesItsLine(t *testing.T) {
	offsets := func(b []byte) error { _, err := ParseOffsets(b); return err }
	epochs := func(b []byte) error { _, err := ParseEpochs(b); return err }
	id := func(b []byte) error { _, err := ParseTopicID(b); return err }
	for _, c := range []struct {
		parse      func([]byte) error
		text, line string
	}{
		{offsets, "1\n0\n", "line 1"},
		{offsets, "\x00\x00\x00", "line 1"},
		{offsets, "0\n", "line 2"},
		{offsets, "0\n99999999999\nt 0 1\n", "line 2"},
		{offsets, "0\n1\nt 0\n", "line 3"},
		{offsets, "0\n1\nt 2147483648 1\n", "line 3"},
		{offsets, "0\n1\nt 0 -2\n", "line 3"},
		{epochs, "0\n1\n-1 0\n", "line 3"},
		{epochs, "0\n1\n1\n", "line 3"},
		{epochs, "0\n2\n1 5\n1 6\n", "line 4"},
		{epochs, "0\n2\n1 5\n2 4\n", "line 4"},
		{id, "", "line 1"},
		{id, "version: 1\ntopic_id: _44BfGYDTNu8KQxTVoGrmQ", "line 1"},
		{id, "version: 0\n", "line 2"},
		{id, "version: 0\ntopic_id: _44BfGYD", "line 2"},
		{id, "version: 0\ntopic_id: /44BfGYDTNu8KQxTVoGrmQ", "line 2"},
		{id, "version: 0\ntopic_id: _44BfGYD\rTNu8KQxTVoGrmQ", "line 2"},
	} {
		if err := c.parse([]byte(c.text)); err == nil || !strings.HasPrefix(err.Error(), c.line) {
			t.Errorf("%q: %v, want %s", c.text, err, c.line)
		}
	}
}
