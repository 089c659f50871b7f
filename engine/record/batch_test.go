package record

import (
	"bytes"
	"encoding/binary"
	"errors"
	"flag"
	"io"
	"math"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	// A default, so that the command line can still choose another seed.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func codecs() []Codec { return []Codec{None, Gzip, Snappy, LZ4, Zstd} }

func encode(t testing.TB, opts BatchOptions, records ...Record) Batch {
	t.Helper()
	b, err := AppendBatch(nil, records, opts)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

// stamped returns a record for each timestamp.
func stamped(timestamps ...int64) []Record {
	records := make([]Record, len(timestamps))
	for i, ts := range timestamps {
		records[i] = Record{Timestamp: ts, Key: []byte("key"), Value: []byte("a value")}
	}
	return records
}

// forge returns a batch with a good CRC around any body.
func forge(codec Codec, count int, body []byte) Batch {
	b := Batch(append(appendHeader(nil, make([]Record, count), uint16(codec), BatchOptions{BaseOffset: 700}), body...))
	b.seal()
	return b
}

// patched returns a copy of b with other bytes at pos, and a good CRC.
func patched(b Batch, pos int, with ...byte) Batch {
	b = slices.Clone(b)
	copy(b[pos:], with)
	binary.BigEndian.PutUint32(b[posCRC:], b.checksum())
	return b
}

func decodeAll(d *Decoder, b Batch) (records []Record, err error) {
	for r, err := range d.Records(b) {
		if err != nil {
			return records, err
		}
		records = append(records, r)
	}
	return records, nil
}

func TestBatchesRoundTrip(t *testing.T) {
	field := rapid.OneOf(rapid.Just([]byte(nil)), rapid.Just([]byte{}), rapid.SliceOfN(rapid.Byte(), 1, 20),
		rapid.Map(rapid.IntRange(1, 30_000), func(n int) []byte { return bytes.Repeat([]byte("abc"), n) }))
	record := rapid.Custom(func(t *rapid.T) Record {
		r := Record{Timestamp: rapid.Int64().Draw(t, "timestamp"), Key: field.Draw(t, "key"), Value: field.Draw(t, "value")}
		for range rapid.IntRange(0, 3).Draw(t, "headers") {
			r.Headers = append(r.Headers, Header{rapid.String().Draw(t, "name"), field.Draw(t, "header")})
		}
		return r
	})
	var (
		encoder Encoder
		decoder Decoder
	)
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.SliceOfN(record, 1, 12).Draw(t, "records")
		opts := BatchOptions{
			BaseOffset:    rapid.Int64Range(0, math.MaxInt64-12).Draw(t, "base"),
			LeaderEpoch:   rapid.Int32Min(-1).Draw(t, "epoch"),
			Producer:      &Producer{rapid.Int64Min(0).Draw(t, "id"), rapid.Int16().Draw(t, "producer epoch"), rapid.Int32().Draw(t, "sequence")},
			Transactional: rapid.Bool().Draw(t, "transactional"),
			Codec:         rapid.SampledFrom(codecs()).Draw(t, "codec"),
		}
		out, err := encoder.AppendBatch([]byte("before"), want, opts)
		if err != nil || !bytes.HasPrefix(out, []byte("before")) {
			t.Fatalf("AppendBatch: %v", err)
		}
		b, err := ParseBatch(append(out[6:], "behind"...))
		if err != nil {
			t.Fatal(err)
		}
		greatest := want[0].Timestamp
		for i := range want {
			want[i].Offset = opts.BaseOffset + int64(i)
			greatest = max(greatest, want[i].Timestamp)
		}
		h := b[:HeaderSize:HeaderSize]
		gotOpts := BatchOptions{h.BaseOffset(), h.LeaderEpoch(), h.Codec(), &Producer{h.ProducerID(), h.ProducerEpoch(), h.BaseSequence()}, h.Transactional()}
		if !reflect.DeepEqual(gotOpts, opts) || h.Size() != len(out)-6 || h.MaxTimestamp() != greatest ||
			h.NextOffset() != opts.BaseOffset+int64(len(want)) || h.Control() || h.LogAppendTime() {
			t.Fatalf("header %x does not match %+v", []byte(h), opts)
		}
		if got, err := decodeAll(&decoder, b); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("decoded %d of %d records, or others: %v", len(got), len(want), err)
		}
	})
}

func TestEveryBitFlipUnderTheCRCAndEveryTruncationIsRefused(t *testing.T) {
	good := encode(t, BatchOptions{BaseOffset: 5}, stamped(1, 2, 3)...)
	for bit := posLength * 8; bit < len(good)*8; bit++ {
		if pos := bit / 8; posLeaderEpoch <= pos && pos < posMagic {
			continue
		}
		b := slices.Clone(good)
		b[bit/8] ^= 1 << (bit % 8)
		if _, err := ParseBatch(b); err == nil || bit/8 >= posCRC && !errors.Is(err, ErrCorrupt) {
			t.Errorf("bit %d: %v", bit, err)
		}
	}
	for n := range len(good) {
		if _, err := ParseBatch(good[:n]); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("%d bytes: %v", n, err)
		}
	}
}

func TestImplausibleHeadersAreDamage(t *testing.T) {
	good := encode(t, BatchOptions{}, stamped(1, 2)...)
	for name, b := range map[string]Batch{
		"negative offset":        patched(good, 0, 0x80),
		"offsets overflow":       patched(good, 0, 0x7f, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xfe),
		"length below a header":  patched(good, posLength, 0, 0, 0, 48),
		"negative length":        patched(good, posLength, 0xff),
		"length past the limit":  patched(good, posLength, 0x08),
		"epoch -2":               patched(good, posLeaderEpoch, 0xff, 0xff, 0xff, 0xfe),
		"magic 3":                patched(good, posMagic, 3),
		"codec 5":                patched(good, posAttributes, 0, 5),
		"negative last offset":   patched(patched(good, posCount, 0, 0, 0, 0), posLastDelta, 0xff, 0xff, 0xff, 0xff),
		"negative count":         patched(good, posCount, 0xff),
		"more records than span": patched(good, posCount, 0, 0, 0, 3),
		"zeros":                  make(Batch, 100),
	} {
		if _, err := ParseBatch(b); !errors.Is(err, ErrCorrupt) || errors.Is(err, ErrOldFormat) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

// oldMessage is a message of magic 0 or 1 with a null key and value.
func oldMessage(version byte) []byte {
	b := make([]byte, 18+8*int(version))
	b[11], b[posMagic] = 14+8*version, version
	return append(b, bytes.Repeat([]byte{0xff}, 8)...)
}

func TestMalformedRecordsAreDamageThatNamesTheBatch(t *testing.T) {
	// Varints are zigzag: 1 is -1, 2 is 1, 12 is 6.
	minimal := []byte{12, 0, 0, 0, 1, 1, 0}
	if _, err := decodeAll(new(Decoder), forge(None, 1, minimal)); err != nil {
		t.Fatal(err)
	}
	for name, b := range map[string]Batch{
		"no header":            forge(None, 1, nil)[:20],
		"record missing":       forge(None, 2, minimal),
		"bytes behind":         forge(None, 1, append(slices.Clone(minimal), 0)),
		"offset repeats":       forge(None, 2, slices.Repeat(minimal, 2)),
		"null record":          forge(None, 1, []byte{1}),
		"record too long":      forge(None, 1, []byte{14, 0, 0, 0, 1, 1, 0}),
		"slack in record":      forge(None, 1, []byte{14, 0, 0, 0, 1, 1, 0, 0}),
		"offset past the last": forge(None, 1, []byte{12, 0, 0, 2, 1, 1, 0}),
		"offset below base":    forge(None, 1, []byte{12, 0, 0, 1, 1, 1, 0}),
		"key of length -2":     forge(None, 1, []byte{12, 0, 0, 0, 3, 1, 0}),
		"value too long":       forge(None, 1, []byte{12, 0, 0, 0, 1, 100, 0}),
		"negative headers":     forge(None, 1, []byte{12, 0, 0, 0, 1, 1, 1}),
		"2^30 headers":         forge(None, 1, []byte{20, 0, 0, 0, 1, 1, 0x80, 0x80, 0x80, 0x80, 8}),
		"null header key":      forge(None, 1, []byte{16, 0, 0, 0, 1, 1, 2, 1, 1}),
		"endless varint":       forge(None, 1, bytes.Repeat([]byte{0xff}, 20)),
	} {
		_, err := decodeAll(new(Decoder), b)
		if !errors.Is(err, ErrCorrupt) || len(b) >= HeaderSize && !strings.Contains(err.Error(), "offset 700") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestTooManyHeadersAreRefused(t *testing.T) {
	record := append(binary.AppendVarint([]byte{0, 0, 0, 1, 1}, maxHeaders+1), make([]byte, 2*(maxHeaders+1))...)
	if _, err := decodeAll(new(Decoder), forge(None, 1, appendBytes(nil, record))); !errors.Is(err, ErrTooLarge) {
		t.Fatal(err)
	}
}

func TestAttributesDecideTimestamps(t *testing.T) {
	plain := encode(t, BatchOptions{}, stamped(50, 90, 20)...)
	for attributes, want := range map[byte][]Record{0: stamped(50, 90, 20), 0x08: stamped(90, 90, 90), 0x40: stamped(50, 90, 20)} {
		b := patched(plain, posAttributes, 0, attributes)
		got, err := decodeAll(new(Decoder), b)
		if err != nil || !slices.EqualFunc(got, want, func(a, b Record) bool { return a.Timestamp == b.Timestamp }) {
			t.Errorf("attributes %#x: %v, %v", attributes, got, err)
		}
		if horizon, ok := b.DeleteHorizon(); ok != (attributes == 0x40) || ok && horizon != 50 {
			t.Errorf("attributes %#x: horizon %d, %v", attributes, horizon, ok)
		}
	}
}

func TestRenumberingKeepsABatchValid(t *testing.T) {
	b := encode(t, BatchOptions{}, stamped(1, 2)...)
	b.SetBaseOffset(40)
	b.SetLeaderEpoch(7)
	if b, err := ParseBatch(b); err != nil || b.LastOffset() != 41 || b.LeaderEpoch() != 7 {
		t.Fatal(b, err)
	}
}

func TestOnlyATransactionsEndIsAMarker(t *testing.T) {
	control := func(key ...byte) Batch {
		return patched(encode(t, BatchOptions{}, Record{Key: key}), posAttributes, 0, 0x30)
	}
	for name, c := range map[string]struct {
		batch Batch
		want  Marker
		err   error
	}{
		"abort":         {control(0, 0, 0, 0), Abort, nil},
		"commit":        {control(0, 0, 0, 1), Commit, nil},
		"leader change": {control(0, 0, 0, 2), NoMarker, nil},
		"emptied":       {patched(control(0, 0, 0, 0), posCount, 0, 0, 0, 0)[:HeaderSize], NoMarker, nil},
		"data":          {encode(t, BatchOptions{}, Record{Key: make([]byte, 4)}), NoMarker, nil},
		"short key":     {control(0, 0), NoMarker, ErrCorrupt},
	} {
		if got, err := c.batch.Marker(); got != c.want || !errors.Is(err, c.err) {
			t.Errorf("%s: %v, %v", name, got, err)
		}
	}
}

func TestEncodingRefusesWhatCouldNotBeRead(t *testing.T) {
	huge := slices.Repeat([]Record{{Value: make([]byte, 1<<20)}}, MaxInflatedSize>>20)
	for name, c := range map[string]struct {
		records []Record
		opts    BatchOptions
	}{
		"no record":         {nil, BatchOptions{}},
		"negative offset":   {stamped(1), BatchOptions{BaseOffset: -1}},
		"offset overflow":   {stamped(1), BatchOptions{BaseOffset: math.MaxInt64}},
		"epoch":             {stamped(1), BatchOptions{LeaderEpoch: -2}},
		"codec":             {stamped(1), BatchOptions{Codec: 5}},
		"no producer":       {stamped(1), BatchOptions{Transactional: true}},
		"too large, plain":  {huge[:MaxBatchSize>>20], BatchOptions{}},
		"too large, packed": {huge, BatchOptions{Codec: Zstd}},
	} {
		out, err := AppendBatch([]byte("kept"), c.records, c.opts)
		if err == nil || string(out) != "kept" || errors.Is(err, ErrTooLarge) != strings.HasPrefix(name, "too large") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestNamesParseAsPeopleTypeThem(t *testing.T) {
	for name, want := range map[string]Codec{"none": None, "GZIP": Gzip, " snappy": Snappy, "lz4": LZ4, "Zstd": Zstd} {
		if got, err := ParseCodec(name); got != want || err != nil {
			t.Errorf("%q: %v, %v", name, got, err)
		}
	}
	for name, want := range map[string]Isolation{"read_committed": ReadCommitted, "READ-UNCOMMITTED": ReadUncommitted} {
		if got, err := ParseIsolation(name); got != want || err != nil {
			t.Errorf("%q: %v, %v", name, got, err)
		}
	}
	if _, err := ParseCodec("brotli"); err == nil {
		t.Error("brotli is a codec")
	}
	if _, err := ParseIsolation(""); err == nil {
		t.Error("an empty name is an isolation level")
	}
}

func FuzzBatch(f *testing.F) {
	for _, codec := range codecs() {
		f.Add([]byte(encode(f, BatchOptions{Codec: codec}, append(stamped(1, 2), Record{Headers: []Header{{"h", nil}}})...)))
	}
	f.Add(AppendMarker(nil, Abort, 1, BatchOptions{Producer: &Producer{ID: 1}}))
	f.Add(oldMessage(1))
	var decoder Decoder
	f.Fuzz(func(t *testing.T, data []byte) {
		data = slices.Clone(data)
		if len(data) >= HeaderSize {
			Batch(data).seal() // or the CRC would stop nearly every input
		}
		b, err := NewScanner("fuzz", bytes.NewReader(data), 0, int64(len(data))).Next()
		if err != nil {
			return
		}
		records, err := decodeAll(&decoder, b)
		_, markerErr := b.Marker()
		for _, err := range []error{err, markerErr} {
			if err != nil && !errors.Is(err, ErrCorrupt) && !errors.Is(err, ErrTooLarge) {
				t.Fatalf("an error of no kind: %v", err)
			}
		}
		if err == nil && len(records) != int(b.Count()) {
			t.Fatalf("%d records of %d", len(records), b.Count())
		}
	})
}
