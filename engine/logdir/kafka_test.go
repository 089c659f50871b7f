package logdir

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/testenv"
)

func TestStatesAndIndexesOfRealBrokers(t *testing.T) {
	for _, version := range testenv.FixtureVersions() {
		root := testenv.Fixture(t, version)
		var expected map[string]struct{ RolledSegments, RolledEnd int64 }
		data, err := os.ReadFile(filepath.Join(root, "expected", "partitions.json"))
		must(t, errors.Join(err, json.Unmarshal(data, &expected)))
		var checked entryCounts
		for _, p := range list(t, filepath.Join(root, "broker")) {
			name := filepath.Base(p.Path())
			if strings.HasPrefix(name, "__") {
				continue
			}
			state, want := stateOf(t, p), expected[name]
			delete(expected, name)
			if state.Segments[want.RolledSegments].BaseOffset != want.RolledEnd || len(state.Segments) != int(want.RolledSegments)+1 ||
				state.ClusterID == "" || state.TopicID == NoTopicID || len(state.Epochs) != 1 ||
				(state.CleanedTo > 0) != strings.HasPrefix(name, "compacted") {
				t.Errorf("%s %s: %+v", version, name, state)
			}
			var first struct{ Offset int64 }
			if name == "trimmed-0" {
				data, err := os.ReadFile(filepath.Join(root, "expected", name+".read_uncommitted.jsonl"))
				must(t, errors.Join(err, json.NewDecoder(bytes.NewReader(data)).Decode(&first)))
			}
			var end int64
			for _, info := range state.Segments {
				end = checkSegment(t, p, info, &checked)
			}
			if state.LogStart != first.Offset || state.HighWatermark != end {
				t.Errorf("%s %s: offsets %d to %d, want %d to %d", version, name, state.LogStart, state.HighWatermark, first.Offset, end)
			}
		}
		if len(expected) > 0 || checked.offsets == 0 || checked.times == 0 || checked.txns == 0 {
			t.Errorf("%s: missed %v, checked %+v", version, expected, checked)
		}
	}
}

type entryCounts struct{ offsets, times, txns int }

// checkSegment holds a segment's indexes against its batches, and returns its end offset.
func checkSegment(t *testing.T, p *Partition, info SegmentInfo, checked *entryCounts) int64 {
	s, err := p.OpenSegment(t.Context(), info.BaseOffset)
	must(t, err)
	defer s.Close()
	end, byLastOffset := info.BaseOffset, map[int64]record.Batch{}
	for scanner := record.NewScanner(s.Path(), s, 0, s.Size()); scanner.Position() < info.Size; {
		pos := scanner.Position()
		b, err := scanner.Next()
		must(t, err)
		end, byLastOffset[b.LastOffset()] = b.NextOffset(), slices.Clone(b)
		if got := s.Locate(b.BaseOffset()); got > pos {
			t.Errorf("%s: offset %d is at %d, but was located at %d", s.Path(), b.BaseOffset(), pos, got)
		}
	}
	index := func(suffix string) io.Reader {
		data, _ := os.ReadFile(strings.TrimSuffix(s.Path(), ".log") + suffix) // a .txnindex is optional
		return bytes.NewReader(data)
	}
	for e, err := range ReadOffsetIndex(index(".index"), info.BaseOffset) {
		checked.offsets++
		if err != nil || byLastOffset[e.Offset] == nil || s.Locate(e.Offset) != e.Position {
			t.Errorf("%s: %+v, %v", s.Path(), e, err)
		}
	}
	for e, err := range ReadTimeIndex(index(".timeindex"), info.BaseOffset) {
		checked.times++
		if err != nil || byLastOffset[e.Offset] == nil || byLastOffset[e.Offset].MaxTimestamp() != e.Timestamp {
			t.Errorf("%s: %+v, %v", s.Path(), e, err)
		}
	}
	for e, err := range ReadTxnIndex(index(".txnindex")) {
		b := byLastOffset[e.LastOffset]
		checked.txns++
		if err != nil || b == nil || !b.Control() || b.ProducerID() != e.ProducerID ||
			e.FirstOffset >= e.LastOffset || e.LastStableOffset > e.LastOffset+1 {
			t.Errorf("%s: %+v, %v", s.Path(), e, err)
		}
	}
	return end
}
