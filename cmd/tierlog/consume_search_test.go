package main

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/internal/exit"
)

func TestASearchPrintsTheRecordsOfKafkasThatMatch(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics orders")
	var all, want string
	for partition := range 3 {
		all += s.kafkaRead(fmt.Sprint("orders-", partition), "read_committed", 0, s.rolledEnd(fmt.Sprint("orders-", partition)))
	}
	some := testenv.ParseRecords(t, all)[300]
	since := time.UnixMilli(some.Timestamp).UTC()
	for line := range strings.Lines(all) {
		if r := testenv.ParseRecords(t, line)[0]; string(r.Key) == string(some.Key) && r.Timestamp >= some.Timestamp && r.Timestamp < some.Timestamp+600_000 {
			want += line
		}
	}
	args := fmt.Sprintf("consume -t orders --format json --since %s --until %d", since.Format(time.RFC3339Nano), some.Timestamp+600_000)
	s.run(exit.Done, args+" --key "+string(some.Key)).printsExactly(want).says("matched, after reading", "3 partitions", "over 10m older", "--slack")
	s.run(exit.Done, fmt.Sprintf("%s --slack ALL --key-encoding hex --key %x", args, some.Key)).printsExactly(want)
	s.run(exit.Done, "consume -t orders -p 0 --format json -o 5 --end-offset 8").printsExactly(s.kafkaRead("orders-0", "read_committed", 5, 8))
	s.run(exit.Done, "consume -t orders --since 2h").says("what is not archived yet was not searched")
	for _, nothing := range []string{"--key nobody", "--since 2h", "--header no=such", "--grep ^nothing$", "--until 36500d"} {
		s.run(exit.Done, "consume -t orders "+nothing).printsExactly("").says("no record matched")
	}
}

func TestAWrongSearchIsRefusedBeforeAnyRequest(t *testing.T) {
	t.Parallel()
	for args, words := range map[string]string{
		"--since 2026-01-02 --until 2026-01-01": "--until", "--since 2026-01-01 --until 2026-01-01": "midnight", "--since 1h --until 2h": "--since",
		"--time 2026-01-02 --until 2026-01-01": "--time", "-o 9 --end-offset 8": "--end-offset", "--since tuesday": "an age such as 2h",
		"--since 2M": "minutes or months", "--grep (": "--grep", "--grep=": "--grep", "--header =v": "--header", "--slack some": "--slack",
		"--format {{.Key}}": "--format", "--sort size": "--sort", "--follow --until 1h": "--follow", "--follow --sort time": "--sort", "--key=": "--key",
	} {
		tierlog(t, exit.Usage, append(strings.Fields("consume -t t "+args), "--archive", filepath.Join(t.TempDir(), "none"))...).says(words)
	}
}

func TestJSONLinesLoseNothingAndHaveNoControlCharacter(t *testing.T) {
	s := newSite(t)
	lines := readFile(t, glob(t, s.expected, "odd*.read_committed.jsonl")[0]) +
		`{"timestamp":-1,"key":"G1szMW1/wpvigK7igKg=","value":"/w==","headers":[{"key":"\u001b","value":"gA=="}]}` + "\n" + `{"timestamp":9000000000000000,"key":"","headers":[]}` + "\n"
	first, second := t.TempDir(), t.TempDir()
	runProduce(t, first, strings.NewReader(lines), exit.Done, "--format json")
	read := func(dir, format string) string {
		return tierlog(t, exit.Done, "consume", "-t", "t", "--format", format, "--log-dir", dir).stdout
	}
	text := read(first, "jsonl")
	if i := strings.IndexFunc(text, func(r rune) bool { return r != '\n' && unicode.IsControl(r) || r == '\u202e' || r == '\u2028' }); i >= 0 {
		t.Errorf("a line has %q", text[i:i+3])
	}
	for i, want := range testenv.ParseRecords(t, lines) {
		var got struct {
			Time                   *time.Time
			Key, Value             string
			KeyBase64, ValueBase64 []byte
		}
		line, rest, _ := strings.Cut(text[strings.Index(text, fmt.Sprintf(`"offset":%d,`, i)):], "\n")
		must(t, json.Unmarshal([]byte("{"+line), &got))
		if got.Key+string(got.KeyBase64) != string(want.Key) || got.Value+string(got.ValueBase64) != string(want.Value) || got.Time != nil && got.Time.UnixMilli() != want.Timestamp {
			t.Errorf("record %d is %.300s", i, line)
		}
		text = rest
	}
	runProduce(t, second, strings.NewReader("\ufeff"+strings.ReplaceAll(read(first, "jsonl"), "\n", "\r\n\r\n")), exit.Done, "--format jsonl")
	if read(second, "json") != read(first, "json") {
		t.Error("produce did not read the same records back")
	}
}

func TestProduceRefusesJSONLinesThatItWouldMisread(t *testing.T) {
	t.Parallel()
	var little, big []byte
	for _, unit := range utf16.Encode([]rune("\ufeff{\"value\":\"a\"}\r\n")) {
		little, big = append(little, byte(unit), byte(unit>>8)), append(big, byte(unit>>8), byte(unit))
	}
	for _, format := range []string{"json", "jsonl"} {
		for _, input := range [][]byte{little, big, little[2:], big[2:]} {
			runProduce(t, t.TempDir(), strings.NewReader(string(input)), exit.Failed, "--format "+format).says("line 1", "UTF-16")
		}
	}
	for line, words := range map[string]string{
		`{"timestamp":1,"value":"aGk="}`: "--format json", `{"value":{"a":1}}`: "the field value", `{"value":"a","valueBase64":"YQ=="}`: "both",
		`{"time":"yesterday"}`: "2026-01-31T09:00:00Z", `{"headers":[{"value":"a"}]}`: "no key",
	} {
		runProduce(t, t.TempDir(), strings.NewReader(line), exit.Failed, "--format jsonl").says(words)
	}
	runProduce(t, t.TempDir(), strings.NewReader(`{"time":null,"value":"abcd"}`), exit.Failed, "--format json").says("--format jsonl")
}
