package tier_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

func expected[T any](t *testing.T, fixture, name string) []T {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(fixture, "expected", name))
	must(t, err)
	var all []T
	for d := json.NewDecoder(bytes.NewReader(data)); d.More(); {
		var v T
		must(t, d.Decode(&v))
		all = append(all, v)
	}
	return all
}

// sameAsKafka compares every record, and every seek by offset and by time.
func sameAsKafka(t *testing.T, r record.Reader, fixture, partition string) {
	t.Helper()
	ends := expected[map[string]struct{ RolledEnd, RolledStableEnd int64 }](t, fixture, "partitions.json")[0][partition]
	offsets, err := r.Offsets(t.Context())
	must(t, err)
	if offsets.End != ends.RolledEnd || offsets.LastStable != ends.RolledStableEnd {
		t.Fatalf("%s: offsets %+v, want %+v", partition, offsets, ends)
	}
	for isolation, end := range map[record.Isolation]int64{record.ReadCommitted: ends.RolledStableEnd, record.ReadUncommitted: ends.RolledEnd} {
		want := slices.DeleteFunc(expected[record.Record](t, fixture, fmt.Sprintf("%s.%s.jsonl", partition, isolation)),
			func(r record.Record) bool { return r.Offset >= end })
		for from := offsets.Start; from <= offsets.End; from++ {
			for len(want) > 0 && want[0].Offset < from {
				want = want[1:]
			}
			n, limit := 0, len(want)
			if from > offsets.Start {
				limit = min(limit, 1)
			}
			for got, err := range record.Records(t.Context(), r, from, record.ReadOptions{Isolation: isolation}) {
				must(t, err)
				got.Headers = append([]record.Header{}, got.Headers...)
				if n == len(want) || !reflect.DeepEqual(got, want[n]) {
					t.Fatalf("%s, %s from %d: record %d is %+v", partition, isolation, from, n, got)
				}
				n++
				if n == limit && from > offsets.Start {
					break
				}
			}
			if n != limit {
				t.Fatalf("%s, %s from %d: %d records, want %d", partition, isolation, from, n, limit)
			}
		}
	}
	for _, seek := range expected[struct {
		Timestamp int64
		Offset    *int64
	}](t, fixture, partition+".seeks.jsonl") {
		got, found, err := r.SeekTime(t.Context(), seek.Timestamp)
		must(t, err)
		if want := seek.Offset != nil && *seek.Offset < offsets.End; found != want || found && got.Offset != *seek.Offset {
			t.Errorf("%s: time %d gave %+v, %v", partition, seek.Timestamp, got, found)
		}
	}
}

func TestEveryFixtureReadsAsKafkaReadIt(t *testing.T) {
	for _, version := range testenv.FixtureVersions() {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			fixture, b := testenv.Fixture(t, version), buckettest.NewMemory()
			report, err := attempt(t, b, tier.OffloadOptions{}, sourcesOf(t, filepath.Join(fixture, "broker"))...)
			must(t, err)
			a, seen := openArchive(t, b), 0
			for _, r := range report.Partitions {
				if !strings.HasPrefix(r.Topic, "__") {
					p, err := a.Partition(t.Context(), r.PartitionID)
					must(t, err)
					sameAsKafka(t, p, fixture, r.String())
					seen++
				}
			}
			if seen != 15 {
				t.Errorf("%d partitions", seen)
			}
		})
	}
}

// readAll reads partition t-0 as a new process would.
func readAll(t *testing.T, b bucket.Bucket) (n int, err error) {
	a, err := tier.Open(t.Context(), b, tier.Options{CacheBytes: 1 << 20})
	must(t, err)
	defer a.Close()
	if err := a.Check(t.Context()); err != nil {
		return 0, err
	}
	p, err := a.Partition(t.Context(), tier.PartitionID{Topic: "t"})
	if err != nil {
		return 0, err
	}
	for _, err := range record.Records(t.Context(), p, 0, record.ReadOptions{}) {
		if err != nil {
			return n, err
		}
		n++
	}
	return n, nil
}

func TestADamagedObjectIsAnErrorAndNeverAShortRead(t *testing.T) {
	b := buckettest.NewMemory()
	offload(t, b, newReplica().fill(82))
	tried := map[string]bool{}
	for _, key := range keysOf(t, b) {
		kind := filepath.Dir(key) + filepath.Ext(key)
		if tried[kind] {
			continue
		}
		tried[kind] = true
		sound := readObject(t, b, key)
		flipped := bytes.Clone(sound)
		flipped[len(flipped)/2] ^= 1
		for name, data := range map[string][]byte{"flipped": flipped, "cut": sound[:len(sound)/2], "empty": {}, "deleted": nil} {
			writeObject(t, b, key, data)
			if data == nil {
				must(t, b.Delete(t.Context(), key))
			}
			_, err := readAll(t, b)
			absent := data == nil && (errors.Is(err, tier.ErrNoArchive) || errors.Is(err, tier.ErrNotArchived)) && !strings.Contains(key, "/0/")
			if !errors.Is(err, record.ErrCorrupt) && !absent {
				t.Errorf("%s %s: %v", key, name, err)
			}
		}
		newer := bytes.Replace(sound, []byte(`"version":1`), []byte(`"version":3,"new":1`), 1)
		if strings.HasSuffix(key, ".idx") {
			newer = slices.Concat([]byte("TLIX\x00\x03"), sound[6:len(sound)-4])
			newer = binary.BigEndian.AppendUint32(newer, manifest.Checksum(newer))
		}
		if !bytes.Equal(newer, sound) {
			writeObject(t, b, key, newer)
			if _, err := readAll(t, b); !errors.Is(err, tier.ErrNewerFormat) {
				t.Errorf("%s of version 3: %v", key, err)
			}
		}
		writeObject(t, b, key, sound)
	}
	if n, err := readAll(t, b); n != 820 || err != nil || len(tried) != 6 {
		t.Errorf("read %d records, %v, after damaging %v", n, err, tried)
	}
}

func TestADeletedManifestIsNotMadeAnew(t *testing.T) {
	b, r := buckettest.NewMemory(), newReplica().fill(2)
	offload(t, b, r)
	must(t, b.Delete(t.Context(), "topics/t/"+testTopicID+"/0/manifest.json"))
	if _, err := attempt(t, b, tier.OffloadOptions{}, r.expire(10)); !errors.Is(err, record.ErrCorrupt) {
		t.Errorf("offload: %v", err)
	}
}

func TestUnreachableIsNotAbsent(t *testing.T) {
	b, errDown := buckettest.NewMemory(), errors.New("503")
	offload(t, b, newReplica().fill(3))
	for n := int64(1); ; n++ {
		var calls atomic.Int64
		got, err := readAll(t, intercept.Bucket(b, func(_ context.Context, _ intercept.Call, do func() error) error {
			if calls.Add(1) >= n {
				return errDown
			}
			return do()
		}))
		if err == nil && got == 30 {
			return
		}
		if !errors.Is(err, errDown) || errors.Is(err, record.ErrCorrupt) || errors.Is(err, record.ErrOutOfRange) {
			t.Fatalf("down from call %d: %d records, %v", n, got, err)
		}
	}
}

func TestATopicWhoseListingIsLostIsDamageAndTheOthersAreListed(t *testing.T) {
	b := buckettest.NewMemory()
	offload(t, b, sourcesOf(t, "../integration/testdata/broker", "orders", "payments")...)
	must(t, b.Delete(t.Context(), "topics/orders/topic.json"))
	topics, err := openArchive(t, b).Topics(t.Context())
	if !errors.Is(err, record.ErrCorrupt) || len(topics) != 1 || topics[0].Name != "payments" {
		t.Errorf("%v, %v", topics, err)
	}
}
