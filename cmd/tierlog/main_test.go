package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/setting"
	"github.com/tierlog/tierlog/tier/bucket"
)

const firstSegment = "00000000000000000000.log"

type result struct {
	t              *testing.T
	stdout, stderr string
}

// tierlog runs the program and checks its status. Leading NAME=value words are its environment.
func tierlog(t *testing.T, want exit.Status, args ...string) result {
	t.Helper()
	return tierlogReading(t, strings.NewReader(""), want, args...)
}

func tierlogReading(t *testing.T, stdin io.Reader, want exit.Status, args ...string) result {
	t.Helper()
	var env []string
	for len(args) > 0 && strings.HasPrefix(args[0], "TIERLOG_") {
		env, args = append(env, args[0]), args[1:]
	}
	var stdout, stderr strings.Builder
	if got := run(t.Context(), args, env, stdin, &stdout, &stderr); got != int(want) {
		t.Fatalf("%q: status %d, want %d\n%.500s%s", args, got, want, stdout.String(), stderr.String())
	}
	return result{t, stdout.String(), stderr.String()}
}

func (r result) prints(words ...string) result {
	r.t.Helper()
	for _, w := range words {
		if !strings.Contains(r.stdout, w) {
			r.t.Errorf("stdout lacks %q:\n%.2000s", w, r.stdout)
		}
	}
	return r
}

// says checks that stderr is one line with the words.
func (r result) says(words ...string) result {
	r.t.Helper()
	if !strings.HasPrefix(r.stderr, "tierlog: ") || strings.Count(r.stderr, "\n") != 1 {
		r.t.Errorf("stderr is not one message:\n%s", r.stderr)
	}
	for _, w := range words {
		if !strings.Contains(r.stderr, w) {
			r.t.Errorf("stderr lacks %q:\n%s", w, r.stderr)
		}
	}
	return r
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readFile(t *testing.T, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	must(t, err)
	return string(data)
}

func writeFile(t *testing.T, path, content string) {
	t.Helper()
	must(t, os.WriteFile(path, []byte(content), 0o600))
}

func flipByte(t *testing.T, path string, position int) {
	t.Helper()
	data := []byte(readFile(t, path))
	data[position] ^= 0x10
	writeFile(t, path, string(data))
}

func glob(t *testing.T, pattern ...string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(pattern...))
	if err != nil || len(paths) == 0 {
		t.Fatalf("nothing matches %q: %v", pattern, err)
	}
	return paths
}

// site is a copy of a real broker's log directory, and a place for its archive.
type site struct {
	t                         *testing.T
	broker, expected, archive string
}

func newSite(t *testing.T) site {
	t.Parallel()
	dir := testenv.Fixture(t, "4.1.1")
	return site{t, filepath.Join(dir, "broker"), filepath.Join(dir, "expected"), filepath.Join(dir, "archive")}
}

func (s site) run(want exit.Status, args string) result {
	s.t.Helper()
	return tierlog(s.t, want, append(strings.Fields(args), "--archive", s.archive)...)
}

func (s site) offload(want exit.Status, args string) result {
	s.t.Helper()
	return tierlog(s.t, want, append(strings.Fields("offload "+args), "--archive", s.archive, "--log-dir", s.broker)...)
}

func (s site) rolledEnd(partition string) int64 {
	var ends map[string]struct{ RolledEnd int64 }
	must(s.t, json.Unmarshal([]byte(readFile(s.t, s.expected, "partitions.json")), &ends))
	return ends[partition].RolledEnd
}

// kafkaRead is what Kafka's consumer printed for the offsets [from, to).
func (s site) kafkaRead(partition, isolation string, from, to int64) string {
	var out strings.Builder
	for line := range strings.Lines(readFile(s.t, s.expected, partition+"."+isolation+".jsonl")) {
		if r := testenv.ParseRecords(s.t, line)[0]; from <= r.Offset && r.Offset < to {
			out.WriteString(line)
		}
	}
	return out.String()
}

// segmentBase is the base offset of a partition's nth segment.
func (s site) segmentBase(partition string, n int) (base int64) {
	_, err := fmt.Sscanf(filepath.Base(glob(s.t, s.broker, partition, "*.log")[n]), "%d.log", &base)
	must(s.t, err)
	return base
}

func TestEveryCommandHasHelpWithAnExample(t *testing.T) {
	for _, cmd := range newRoot(&app{}, nil).Commands() {
		tierlog(t, exit.Done, "TIERLOG_WRONG=1", cmd.Name(), "--help").prints("Examples:\n  tierlog " + cmd.Name())
		tierlog(t, exit.Done, "--help").prints("\n  " + cmd.Name() + " ")
	}
}

func TestWrongUsageIsOneLineAndMakesNothing(t *testing.T) {
	broker := filepath.Join(testenv.Root(t), "integration", "testdata", "broker")
	t.Chdir(t.TempDir())
	must(t, os.Symlink(broker, "broker"))
	for args, words := range map[string]string{
		"ofload":                                                "offload",
		"ls":                                                    "--archive is required",
		"ls orders":                                             `unexpected argument "orders"`,
		"ls --archiv a":                                         "did you mean --archive?",
		"TIERLOG_ARCHIV=a ls":                                   "did you mean TIERLOG_ARCHIVE?",
		"ls --archive a --extents":                              "needs --topic",
		"dump":                                                  "needs a file",
		"consume --archive a":                                   "--topic is required",
		"consume --archive a -t ../x":                           "--topic",
		"consume -t a -p -1":                                    "--partition",
		"consume -t a -o first":                                 "beginning",
		"consume -t a -o 1 --time 1":                            "cannot be used together",
		"consume --time 1700000000":                             "1700000000000",
		"consume --format xml":                                  "value or json",
		"offload --archive a":                                   "--log-dir or --broker-config",
		"produce -t a":                                          "--log-dir is required",
		"produce --log-dir d -t ../x":                           "--topic",
		"produce --log-dir d -t a --adopt":                      "needs --archive",
		"produce --log-dir d -t a --archive d/a":                "inside the log directory",
		"offload --settle 5":                                    "unit",
		"offload --log-dir broker --broker-config x":            "cannot be used together",
		"offload --log-dir broker --archive s3:/b/p":            "s3://bucket/prefix",
		"offload --log-dir broker --archive s3:b":               "s3://bucket/prefix",
		"offload --log-dir broker --archive gs://b/p":           "s3://bucket/prefix",
		"offload --log-dir broker --archive s3://":              "bucket name",
		"offload --log-dir broker --archive s3://id:secret@b":   "must not hold credentials",
		"offload --log-dir broker --archive file://a/b":         "file:///",
		`offload --log-dir broker --archive "s3://b/p"`:         "only a shell",
		"offload --log-dir broker --archive 'a'":                "only a shell",
		"offload --log-dir broker --archive ${ARCHIVE}/a":       "only a shell",
		"offload --log-dir broker --archive $(ARCHIVE)":         "only a shell",
		"offload --log-dir broker --archive ~/a":                "whole path",
		"offload --log-dir broker --archive http://127.0.0.1/b": "--s3-endpoint",
		"offload --log-dir broker --archive b --s3-endpoint http://127.0.0.1": "is a directory",
		"offload --log-dir broker --archive s3://bucket --s3-part-size 1MiB":  "5 MiB",
	} {
		if r := tierlog(t, exit.Usage, strings.Fields(args)...).says(words); r.stdout != "" || strings.Contains(r.stderr, "secret") {
			t.Errorf("%s printed %q and %q", args, r.stdout, r.stderr)
		}
	}
	if left := glob(t, "*"); len(left) != 1 {
		t.Errorf("the directory holds %q", left)
	}
}

func TestAFlagBeatsTheEnvironmentWhichBeatsTheFile(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	file := filepath.Join(dir, "tierlog.yaml")
	writeFile(t, file, fmt.Sprintf("\ufeffarchive: file://%s/a\r\nlog-dir:\r\n  - %s/integration/testdata/broker\r\ntopic: orders\r\ncount: 3\r\n", dir, testenv.Root(t)))
	tierlog(t, exit.Done, "offload", "--config", file).prints("from 5 partitions")
	for want, args := range map[int][]string{
		3: {"consume", "--config", file},
		2: {"TIERLOG_COUNT=2", "TIERLOG_CONFIG=" + file, "consume"},
		1: {"TIERLOG_COUNT=2", "consume", "--config", file, "-c", "1"},
	} {
		if got := strings.Count(tierlog(t, exit.Done, args...).stdout, "\n"); got != want {
			t.Errorf("%q printed %d records, want %d", args, got, want)
		}
	}
}

type failingWriter struct{ err error }

func (w failingWriter) Write([]byte) (int, error) { return 0, w.err }

func TestAClosedPipeEndsQuietlyButAFullDiskDoesNot(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics orders")
	for _, args := range [][]string{{"ls"}, {"consume", "-t", "orders"}, {"consume", "-t", "orders", "--follow"}, {"dump", filepath.Join(s.broker, "orders-0", firstSegment)}} {
		for cause, want := range map[error]int{syscall.EPIPE: 0, syscall.ENOSPC: 1} {
			var stderr strings.Builder
			got := run(t.Context(), args, []string{"TIERLOG_ARCHIVE=" + s.archive}, nil, failingWriter{cause}, &stderr)
			if got != want || strings.Count(stderr.String(), "\n") != want {
				t.Errorf("%q on %v: status %d, stderr %q", args, cause, got, stderr.String())
			}
		}
	}
}

func TestABrokenConnectionIsNoClosedPipe(t *testing.T) {
	a := &app{stderr: io.Discard, settings: &setting.Settings{}}
	if got := a.exit(t.Context(), fmt.Errorf("put: %w", syscall.EPIPE)); got != int(exit.Failed) {
		t.Errorf("status %d", got)
	}
}

func TestAStoreWithoutConditionsSuggestsSingleWriter(t *testing.T) {
	if got := exit.Explain(fmt.Errorf("probe: %w", bucket.ErrUnconditional)).Error(); !strings.Contains(got, "--single-writer") {
		t.Error(got)
	}
}
