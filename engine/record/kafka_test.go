package record

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/integration/testenv"
)

func readLines(t *testing.T, path string) (values []Record) {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for line := range bytes.Lines(data) {
		var v Record
		if err := json.Unmarshal(line, &v); err != nil {
			t.Fatal(err)
		}
		values = append(values, v)
	}
	return values
}

// loadPartition scans a broker's segments, and finds the aborts from their markers.
func loadPartition(t *testing.T, dir string) script {
	t.Helper()
	var s script
	open := map[int64]int64{}
	files, _ := filepath.Glob(filepath.Join(dir, "*.log"))
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for scanner := scanBytes(data); scanner.Position() < int64(len(data)); {
			b, err := scanner.Next()
			if err != nil {
				t.Fatal(err)
			}
			s.steps, s.offsets = append(s.steps, step{batch: slices.Clone(b)}), upTo(b.NextOffset())
			m, err := b.Marker()
			if err != nil {
				t.Fatal(err)
			}
			first, isOpen := open[b.ProducerID()]
			if m == Abort && isOpen {
				s.aborted = append(s.aborted, AbortedTxn{ProducerID: b.ProducerID(), FirstOffset: first, LastOffset: b.BaseOffset()})
			}
			if b.Control() {
				delete(open, b.ProducerID())
			} else if b.Transactional() && !isOpen {
				open[b.ProducerID()] = b.BaseOffset()
			}
		}
	}
	return s
}

func TestRecordsAreWhatKafkasConsumerGot(t *testing.T) {
	for _, version := range testenv.FixtureVersions() {
		root := testenv.Fixture(t, version)
		files, _ := filepath.Glob(filepath.Join(root, "expected", "*.read_committed.jsonl"))
		if len(files) < 14 {
			t.Fatalf("%s has %d partitions", version, len(files))
		}
		for _, file := range files {
			stem := strings.TrimSuffix(file, ".read_committed.jsonl")
			t.Run(version+"/"+filepath.Base(stem), func(t *testing.T) {
				log := loadPartition(t, filepath.Join(root, "broker", filepath.Base(stem)))
				var start int64
				if filepath.Base(stem) == "trimmed-0" {
					start = readLines(t, stem+".read_uncommitted.jsonl")[0].Offset
				}
				for _, level := range []Isolation{ReadCommitted, ReadUncommitted} {
					want, s := readLines(t, stem+"."+level.String()+".jsonl"), log
					for got, err := range Records(t.Context(), &s, start, ReadOptions{Isolation: level}) {
						got.Headers = append([]Header{}, got.Headers...)
						if err != nil || len(want) == 0 || !reflect.DeepEqual(got, want[0]) {
							t.Fatalf("%v: got %+v, %v; want %+v", level, got, err, want[:min(1, len(want))])
						}
						want = want[1:]
					}
					if len(want) > 0 {
						t.Errorf("%v: %d records are missing", level, len(want))
					}
				}
			})
		}
	}
}

func TestUncompressedBatchesAreEncodedAsKafkaDidByteForByte(t *testing.T) {
	root := testenv.Fixture(t, "4.1.1")
	for _, partition := range []string{"odd.shapes_v2-1-0", "transactions-0"} {
		steps := loadPartition(t, filepath.Join(root, "broker", partition)).steps
		if len(steps) == 0 {
			t.Fatalf("%s is empty", partition)
		}
		for _, s := range steps {
			b := s.batch
			opts := BatchOptions{b.BaseOffset(), b.LeaderEpoch(), None, &Producer{b.ProducerID(), b.ProducerEpoch(), b.BaseSequence()}, b.Transactional()}
			records, err := decodeAll(new(Decoder), b)
			m, markerErr := b.Marker()
			if err := errors.Join(err, markerErr); err != nil {
				t.Fatal(err)
			}
			got := encode(t, opts, records...)
			if m != NoMarker {
				got = AppendMarker(nil, m, b.MaxTimestamp(), opts)
			}
			if !bytes.Equal(got, b) {
				t.Fatalf("%s at %d:\ngot  %x\nwant %x", partition, b.BaseOffset(), []byte(got), []byte(b))
			}
		}
	}
}

// kafka-dump-log decodes with the classes that the Java consumer uses.
func TestKafkaReadsWhatIsEncodedInEveryCodec(t *testing.T) {
	var (
		encoder Encoder
		segment []byte
		want    []string
	)
	for _, codec := range codecs() {
		for _, repeats := range []int{1, 30_000} { // within one block of each codec, and over several
			value := strings.Repeat(codec.String(), repeats)
			records := []Record{{Value: []byte(value)}, {Key: []byte("k"), Value: []byte("v"), Headers: []Header{{"h", nil}}}}
			var err error
			segment, err = encoder.AppendBatch(segment, records, BatchOptions{BaseOffset: int64(len(want)), Codec: codec})
			if err != nil {
				t.Fatal(err)
			}
			want = append(want, "payload: "+value, "headerKeys: [h] key: k payload: v")
		}
	}
	segment = AppendMarker(segment, Abort, 1, BatchOptions{BaseOffset: int64(len(want)), Producer: &Producer{ID: 7}})
	want = append(want, "endTxnMarker: ABORT coordinatorEpoch: 0")
	file := filepath.Join(t.TempDir(), "00000000000000000000.log")
	if err := os.WriteFile(file, segment, 0o644); err != nil {
		t.Fatal(err)
	}

	dump := testenv.KafkaTool(t, "org.apache.kafka.tools.DumpLogSegments", "--print-data-log", "--files", file)
	if n := strings.Count(dump, "isvalid: true"); n != 2*len(codecs())+1 {
		t.Errorf("%d batches are valid", n)
	}
	for offset, ending := range want {
		_, rest, _ := strings.Cut(dump, fmt.Sprintf("| offset: %d ", offset))
		if line, _, _ := strings.Cut(rest, "\n"); !strings.HasSuffix(line, ending) {
			t.Errorf("offset %d: got %.200q, want it to end in %.50q", offset, line, ending)
		}
	}
}
