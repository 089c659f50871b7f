package engine

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/engine/internal/segment"
	"github.com/tierlog/tierlog/engine/internal/vfs"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/testenv"
)

func TestItWritesTheBytesThatABrokerWrote(t *testing.T) {
	for _, version := range testenv.FixtureVersions() {
		fixture := testenv.Fixture(t, version)
		seeks, _ := filepath.Glob(filepath.Join(fixture, "expected", "*.seeks.jsonl"))
		if len(seeks) < 10 {
			t.Fatalf("found only %v", seeks)
		}
		for _, seekFile := range seeks {
			name := strings.TrimSuffix(filepath.Base(seekFile), ".seeks.jsonl")
			t.Run(version+"/"+name, func(t *testing.T) {
				original := filepath.Join(fixture, "broker", name)
				if !strings.HasPrefix(name, "compacted") {
					rewriteFixture(t, original)
				}
				seekInFixture(t, original, seekFile)
			})
		}
	}
}

func rewriteFixture(t *testing.T, original string) {
	s := openSubject(t, Options{SegmentBytes: 16 << 10, Sync: SyncNever, fs: newMemFS()})
	logs, _ := filepath.Glob(filepath.Join(original, "*.log"))
	start, _, _ := segment.ParseFileName(filepath.Base(logs[0]))
	s.ok(s.Reset(t.Context(), start, nil))
	for _, path := range logs {
		data, err := os.ReadFile(path)
		s.ok(err)
		// A reopened log must go on exactly as one that stayed open.
		for b := range eachBatch(data) {
			_, err := s.AppendBatches(t.Context(), b)
			s.ok(err)
			if b.BaseOffset()%3 == 0 {
				s.reopen()
			}
		}
	}
	s.same(len(s.bases()), len(logs))
	s.ok(s.Close())
	for i, path := range logs {
		for _, suffix := range []string{segment.Log, segment.OffsetIndex, segment.TimeIndex, segment.TxnIndex} {
			name := strings.TrimSuffix(filepath.Base(path), segment.Log) + suffix
			want, wantErr := os.ReadFile(filepath.Join(original, name))
			got, gotErr := vfs.ReadFile(s.options.fs, filepath.Join(s.Path(), name))
			if i == len(logs)-1 && (suffix == segment.OffsetIndex || suffix == segment.TimeIndex) { // preallocated
				got, gotErr = append(got, make([]byte, len(want)-len(got))...), nil
			}
			if !bytes.Equal(got, want) || (gotErr == nil) != (wantErr == nil) {
				t.Errorf("%s differs: %d bytes (%v), and Kafka's has %d (%v)", name, len(got), gotErr, len(want), wantErr)
			}
		}
	}
}

// seekInFixture opens the broker's own files.
func seekInFixture(t *testing.T, original, seekFile string) {
	topic, partition, _ := segment.ParseDirName(filepath.Base(original))
	l, err := Open(t.Context(), filepath.Dir(original), topic, partition, Options{})
	s := &subject{Log: l, t: t}
	s.ok(err)
	defer l.Close()
	s.same([]any{l.Recovery().CutBytes, l.Recovery().Missing}, "[0 []]")
	seeks, err := os.ReadFile(seekFile)
	s.ok(err)
	for lines := json.NewDecoder(bytes.NewReader(seeks)); ; {
		var want struct {
			Timestamp int64
			Offset    *int64
		}
		err = lines.Decode(&want)
		if errors.Is(err, io.EOF) {
			break
		}
		s.ok(err)
		got, ok, err := l.SeekTime(t.Context(), want.Timestamp)
		s.ok(err)
		if ok != (want.Offset != nil) || ok && got.Offset != *want.Offset {
			t.Fatalf("a seek to %d gave %v, %v", want.Timestamp, got, ok)
		}
	}
	committed, err := os.ReadFile(strings.Replace(seekFile, ".seeks.", ".read_committed.", 1))
	s.ok(err)
	lines := json.NewDecoder(bytes.NewReader(committed))
	for r, err := range record.Records(t.Context(), l, s.bounds().Start, record.ReadOptions{}) {
		var want struct{ Offset int64 }
		s.ok(errors.Join(err, lines.Decode(&want)))
		s.same(r.Offset, want.Offset)
	}
	s.same(lines.More(), false)
}

func TestTheWorkedExamplesHold(t *testing.T) {
	s := openSubject(t, Options{fs: newMemFS()})
	_, err := s.Append(t.Context(), record.Record{Value: []byte("hi")})
	s.ok(err)
	s.same(s.Size(), 70)
	s.ok(s.Roll(t.Context()))
	s.same(len(s.contents(segmentPath(s.Path(), 1, segment.Snapshot))), 10)

	// Only the batches' sizes and offsets are known, so each is one padded record.
	s = openSubject(t, Options{SegmentBytes: 16 << 10, fs: newMemFS()})
	lasts := []int64{121, 243, 365, 487, 609, 731, 853, 975, 1096, 1217, 1338, 1459, 1580, 1701, 1822, 1943, 2064, 2185, 2186}
	ends := []int{966, 1902, 2807, 3710, 4623, 5526, 6428, 7308, 8217, 9121, 10019, 10914, 11855, 12758, 13634, 14535, 15431, 16375, 17275}
	for i, last := range lasts {
		b, err := record.AppendBatch(nil, []record.Record{{Value: make([]byte, ends[i]-int(s.Size())-70)}}, record.BatchOptions{BaseOffset: last})
		s.ok(errors.Join(err, s.AppendAsFollower(t.Context(), b)))
		s.same(s.Size(), ends[i])
	}
	s.same(s.bases(), []int{0, 2186})
	s.same(s.contents(segmentPath(s.Path(), 0, segment.OffsetIndex)), []byte{
		0, 0, 731 >> 8, 731 & 255, 0, 0, 4623 >> 8, 4623 & 255,
		0, 0, 1338 >> 8, 1338 & 255, 0, 0, 9121 >> 8, 9121 & 255,
		0, 0, 1943 >> 8, 1943 & 255, 0, 0, 13634 >> 8, 13634 & 255,
	})
}
