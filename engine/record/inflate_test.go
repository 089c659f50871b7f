package record

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/snappy"
)

func allocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func packed(t testing.TB, codec Codec, plain []byte) []byte {
	t.Helper()
	out, err := new(deflater).deflate(codec, plain)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

// zstdRuns is a frame of n runs of 128 KiB. It asks for a window of 128 MiB, as
// Java's encoder does at its highest level, and does not state its size.
func zstdRuns(n int) []byte {
	frame := []byte{0x28, 0xb5, 0x2f, 0xfd, 0, 17 << 3}
	frame = append(frame, bytes.Repeat([]byte{0x02, 0, 0x10, 'x'}, n)...)
	frame[len(frame)-4] |= 1 // the last block
	return frame
}

// zstdClaim is a frame that states a size and holds one byte.
func zstdClaim(size uint32) []byte {
	return append(binary.LittleEndian.AppendUint32([]byte{0x28, 0xb5, 0x2f, 0xfd, 0xa0}, size), 0x09, 0, 0, 'x')
}

func TestInflationStopsAtTheLimit(t *testing.T) {
	const limit = 1 << 20
	type pack func(size int) []byte
	bombs := map[Codec][]pack{
		Snappy: {func(size int) []byte { return snappy.Encode(nil, make([]byte, size)) }},
		Zstd:   {func(size int) []byte { return zstdRuns((size + 128<<10 - 1) >> 17) }},
	}
	for _, codec := range codecs()[1:] {
		for i, pack := range append(bombs[codec], func(size int) []byte { return packed(t, codec, make([]byte, size)) }) {
			var f inflater
			bomb := pack(12 * limit)
			var err error
			if n := allocated(func() { _, err = f.inflate(codec, bomb, limit) }); !errors.Is(err, ErrTooLarge) || n > 6*limit {
				t.Errorf("%v %d: %v after allocating %d bytes", codec, i, err, n)
			}
			if _, err := f.inflate(codec, pack(limit+1), limit); !errors.Is(err, ErrTooLarge) {
				t.Errorf("%v %d, a byte too many: %v", codec, i, err)
			}
			if out, err := f.inflate(codec, pack(limit), limit); err != nil || len(out) != limit {
				t.Errorf("%v %d, at the limit: %d bytes, %v", codec, i, len(out), err)
			}
		}
	}
}

func TestAClaimedSizeGetsNoMemory(t *testing.T) {
	for name, c := range map[string]struct {
		batch Batch
		want  error
	}{
		"snappy past the limit": {forge(Snappy, 1, binary.AppendUvarint(nil, MaxInflatedSize+1)), ErrTooLarge},
		"snappy below it":       {forge(Snappy, 1, binary.AppendUvarint(nil, MaxInflatedSize)), ErrCorrupt},
		"zstd past the limit":   {forge(Zstd, 1, zstdClaim(MaxInflatedSize+1)), ErrTooLarge},
		"zstd below it":         {forge(Zstd, 1, zstdClaim(MaxInflatedSize)), ErrCorrupt},
		"zstd, second frame":    {forge(Zstd, 1, append(zstdClaim(1), zstdClaim(MaxInflatedSize)...)), ErrCorrupt},
		"zstd window":           {forge(Zstd, 1, zstdRuns(1)), ErrCorrupt},
	} {
		var err error
		n := allocated(func() { _, err = decodeAll(new(Decoder), c.batch) })
		if !errors.Is(err, c.want) || !strings.Contains(err.Error(), "offset 700") || n > 8<<20 {
			t.Errorf("%s: %v after allocating %d bytes", name, err, n)
		}
	}
}

func TestBareSnappyIsRead(t *testing.T) {
	plain := encode(t, BatchOptions{}, stamped(1, 2)...)
	got, err := decodeAll(new(Decoder), forge(Snappy, 2, snappy.Encode(nil, plain[HeaderSize:])))
	if err != nil || len(got) != 2 || string(got[1].Value) != "a value" {
		t.Fatal(got, err)
	}
}

func TestADecoderSurvivesDamagedStreams(t *testing.T) {
	var d Decoder
	for _, codec := range codecs()[1:] {
		good := encode(t, BatchOptions{Codec: codec}, stamped(1, 2, 3)...)
		body := good[HeaderSize:]
		for n := range len(body) {
			// The last bytes of an lz4 frame only say that it has ended.
			_, err := decodeAll(&d, forge(codec, 3, body[:n]))
			if errors.Is(err, io.EOF) || !errors.Is(err, ErrCorrupt) && (codec != LZ4 || n < len(body)-4) {
				t.Errorf("%v cut to %d bytes: %v", codec, n, err)
			}
			flipped := slices.Clone(body)
			flipped[n] ^= 0x55
			if _, err := decodeAll(&d, forge(codec, 3, flipped)); err != nil && !errors.Is(err, ErrCorrupt) && !errors.Is(err, ErrTooLarge) {
				t.Errorf("%v with byte %d changed: %v", codec, n, err)
			}
			if got, err := decodeAll(&d, good); err != nil || len(got) != 3 {
				t.Fatalf("%v after damage at %d: %v", codec, n, err)
			}
		}
	}
}

func thousandRecords() []Record {
	return slices.Repeat([]Record{{Key: []byte("key"), Value: bytes.Repeat([]byte("value"), 20), Headers: []Header{{Value: []byte("v")}}}}, 1000)
}

func TestADecoderAllocatesNothingForEachRecord(t *testing.T) {
	for _, codec := range codecs() {
		b := encode(t, BatchOptions{Codec: codec}, thousandRecords()...)
		var d Decoder
		allocations := testing.AllocsPerRun(5, func() {
			for _, err := range d.Records(b) {
				if err != nil {
					t.Fatal(err)
				}
			}
		})
		if allocations > 8 {
			t.Errorf("%v: %v allocations for 1000 records", codec, allocations)
		}
	}
}

func BenchmarkDecoder(b *testing.B) {
	for _, codec := range codecs() {
		b.Run(codec.String(), func(b *testing.B) {
			batch := encode(b, BatchOptions{Codec: codec}, thousandRecords()...)
			b.SetBytes(int64(len(appendRecords(nil, thousandRecords()))))
			b.ReportAllocs()
			var d Decoder
			for b.Loop() {
				for _, err := range d.Records(batch) {
					if err != nil {
						b.Fatal(err)
					}
				}
			}
		})
	}
}
