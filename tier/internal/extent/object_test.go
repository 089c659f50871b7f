package extent

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
	"github.com/tierlog/tierlog/tier/internal/bucketio"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// faulty records the length of each GET, and passes the first reply through fault.
type faulty struct {
	bucket.Bucket
	fault   func([]byte) []byte
	lengths []int64
}

func (f *faulty) Get(ctx context.Context, key string, opts bucket.GetOptions) (*bucket.Object, error) {
	data, _, err := bucketio.ReadAll(ctx, f.Bucket, key, opts, 1<<30)
	if err != nil {
		return nil, err
	}
	if len(f.lengths) == 0 && f.fault != nil {
		data = f.fault(data)
	}
	f.lengths = append(f.lengths, opts.Length)
	return &bucket.Object{Body: io.NopCloser(bytes.NewReader(data)), Length: opts.Length}, nil
}

func store(t *testing.T, data []byte) *faulty {
	t.Helper()
	b := buckettest.NewMemory()
	if _, err := bucketio.PutBytes(t.Context(), b, "a.log", data, bucket.PutOptions{}); err != nil {
		t.Fatal(err)
	}
	return &faulty{Bucket: b}
}

func scanAll(t *testing.T, b bucket.Bucket, size int64, x *Index) (all []byte, _ error) {
	for batch, err := range (Object{Bucket: b, Key: "a.log", Size: size}).Batches(t.Context(), x, 0) {
		if err != nil {
			return all, err
		}
		all = append(all, batch...)
	}
	return all, nil
}

func TestAScanFetchesAgainOnlyWhatWasDamagedOrCutOff(t *testing.T) {
	x, log, _, _ := build(t, rand.New(rand.NewPCG(4, 4)), slices.Repeat([]int{100_000}, 50))
	const first = scanBlocks * BlockSize
	rest := x.Size() - first
	for name, c := range map[string]struct {
		fault func([]byte) []byte
		want  []int64
	}{
		"no fault":    {nil, []int64{first, rest}},
		"flipped bit": {func(b []byte) []byte { b[BlockSize+1] ^= 1; return b }, []int64{first, BlockSize, rest}},
		"cut off":     {func(b []byte) []byte { return b[:2*BlockSize+1] }, []int64{first, first - 2*BlockSize, rest}},
	} {
		b := store(t, log)
		b.fault = c.fault
		if got, err := scanAll(t, b, x.Size(), x); err != nil || !bytes.Equal(got, log) || !slices.Equal(b.lengths, c.want) {
			t.Errorf("%s: %d bytes and %v, in GETs of %v, want %v", name, len(got), err, b.lengths, c.want)
		}
	}
}

func TestAScanWithoutAnIndexFindsDamage(t *testing.T) {
	x, log, positions, _ := build(t, rand.New(rand.NewPCG(5, 5)), []int{1000, 1000})
	flipped := bytes.Clone(log)
	flipped[len(log)-9] ^= 1
	for name, data := range map[string][]byte{
		"a short object":  log[:len(log)-1],
		"a flipped bit":   flipped,
		"a tail of zeros": slices.Concat(log[:positions[1]], make([]byte, x.Size()-positions[1])),
	} {
		if _, err := scanAll(t, store(t, data), x.Size(), nil); !errors.Is(err, record.ErrCorrupt) {
			t.Errorf("%s gave %v", name, err)
		}
	}
}

func TestAnIndexIsOfANewerFormatOnlyIfTheManifestHasItsChecksum(t *testing.T) {
	x, _, _, _ := build(t, rand.New(rand.NewPCG(6, 6)), []int{10})
	e := manifest.Extent{Size: x.Size(), IndexCRC: x.Checksum()}
	data := bytes.Clone(x.Bytes())
	binary.BigEndian.PutUint16(data[4:], manifest.Version+1)
	if _, err := VerifyIndex(e, data); err == nil || errors.Is(err, manifest.ErrNewerFormat) {
		t.Errorf("a damaged version field gave %v", err)
	}
	e.IndexCRC = manifest.Checksum(data[:len(data)-crcSize])
	binary.BigEndian.PutUint32(data[len(data)-crcSize:], e.IndexCRC)
	if _, err := VerifyIndex(e, data); !errors.Is(err, manifest.ErrNewerFormat) {
		t.Errorf("a newer index gave %v", err)
	}
}
