package extent

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
	"github.com/tierlog/tierlog/tier/internal/bucketio"
	"github.com/tierlog/tierlog/tier/internal/keyring"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newKeyedCodec(t testing.TB) *Codec {
	path := filepath.Join(t.TempDir(), "keyring")
	_, err := keyring.Add(path)
	must(t, err)
	keys, err := keyring.Open(path, nil)
	must(t, err)
	return NewCodec(keys)
}

// packed returns batches of those sizes, and their .log and index.
func packed(t testing.TB, c *Codec, how Packing, sizes ...int) (batches, stored []byte, _ *Index) {
	x, batches, _, _ := build(t, rand.New(rand.NewPCG(1, 2)), sizes)
	content, err := c.Pack(t.Context(), "a.log", bytes.NewReader(batches), x, how)
	must(t, err)
	defer content.Close()
	stored, err = io.ReadAll(io.NewSectionReader(content.Body, 0, content.Index.StoredSize()))
	must(t, err)
	for from := 0; from < len(stored); from += BlockSize {
		for _, to := range []int{min(from+BlockSize, len(stored)), len(stored)} {
			if content.Body.CRC32C(int64(from), int64(to)) != manifest.Checksum(stored[from:to]) {
				t.Errorf("the body's checksum from %d to %d is not that of its bytes", from, to)
			}
		}
	}
	return batches, stored, content.Index
}

// unpack reads an object by its own header.
func unpack(t testing.TB, c *Codec, key string, stored []byte) (all []byte, _ error) {
	b := buckettest.NewMemory()
	_, err := bucketio.PutBytes(t.Context(), b, key, stored, bucket.PutOptions{})
	must(t, err)
	o, err := Object{Bucket: b, Codec: c, Key: key, Stored: int64(len(stored))}.Open(t.Context())
	if err != nil {
		return nil, err
	}
	for batch, err := range o.Batches(t.Context(), nil, 0) {
		if err != nil {
			return all, err
		}
		all = append(all, batch...)
	}
	return all, nil
}

// forge returns an object of those frames whose checksums are all right, as someone who can write to the bucket could.
func forge(identity []byte, frames ...[]byte) []byte {
	be, header := binary.BigEndian, slices.Clone(identity)
	for _, frame := range frames {
		header = be.AppendUint32(be.AppendUint32(header, uint32(len(frame))), manifest.Checksum(frame))
	}
	return slices.Concat(be.AppendUint32(header, manifest.Checksum(header)), slices.Concat(frames...))
}

func framesOf(stored []byte, l *Layout) (frames [][]byte) {
	for i := range len(l.starts) - 1 {
		frames = append(frames, stored[l.starts[i]:l.starts[i+1]])
	}
	return frames
}

func TestAnEncryptedBlockCannotBeChangedMovedOrCutEvenWithNewChecksums(t *testing.T) {
	c := newKeyedCodec(t)
	how, sizes := Packing{Key: c.keys.Newest()}, slices.Repeat([]int{100_000}, 10)
	batches, stored, x := packed(t, c, how, sizes...)
	_, other, otherIndex := packed(t, c, how, sizes...)
	identity, f := x.layout.identity(), framesOf(stored, x.layout)
	if got, err := unpack(t, c, "a.log", forge(identity, f...)); err != nil || !bytes.Equal(got, batches) {
		t.Fatalf("the sound object: %v", err)
	}
	shorter := slices.Clone(identity)
	binary.BigEndian.PutUint64(shorter[posSize:], 3*BlockSize)
	renamed := slices.Concat(identity[:posName], []byte("b.log"))
	for name, forged := range map[string][]byte{
		"changed":             forge(identity, f[0], slices.Concat([]byte{^f[1][0]}, f[1][1:]), f[2], f[3]),
		"swapped":             forge(identity, f[0], f[2], f[1], f[3]),
		"repeated":            forge(identity, f[0], f[1], f[1], f[3]),
		"cut":                 forge(identity, f[0], f[1], f[2], f[3][:100]),
		"dropped":             forge(shorter, f[0], f[1], f[2]),
		"from another object": forge(identity, f[0], framesOf(other, otherIndex.layout)[1], f[2], f[3]),
		"moved":               stored,
		"renamed":             forge(renamed, f...),
	} {
		key := "a.log"
		if name == "moved" || name == "renamed" {
			key = "b.log"
		}
		if got, err := unpack(t, c, key, forged); !errors.Is(err, record.ErrCorrupt) || !bytes.HasPrefix(batches, got) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestEveryChangedByteAndEveryCutOfAPackedObjectIsDamage(t *testing.T) {
	c := newKeyedCodec(t)
	for _, how := range []Packing{{Compression: manifest.Zstd}, {Key: c.keys.Newest()}, {Compression: manifest.Zstd, Key: c.keys.Newest()}} {
		_, stored, _ := packed(t, c, how, 200, 200)
		for i := range stored {
			changed := slices.Clone(stored)
			changed[i] ^= 1 << (i % 8)
			for _, data := range [][]byte{changed, stored[:max(i, 1)]} {
				if _, err := unpack(t, c, "a.log", data); !errors.Is(err, record.ErrCorrupt) {
					t.Fatalf("byte %d of %d: %v", i, len(data), err)
				}
			}
		}
	}
}

func TestABlockThatInflatesPastItsSizeIsRefusedWithoutMemory(t *testing.T) {
	c := NewCodec(nil)
	_, _, x := packed(t, c, Packing{Compression: manifest.Zstd}, 200_000)
	var streamed bytes.Buffer // its frame does not state a size
	w, err := zstd.NewWriter(&streamed, zstd.WithWindowSize(BlockSize/2))
	must(t, err)
	zeros := make([]byte, 64<<20)
	_, err = w.Write(zeros)
	must(t, errors.Join(err, w.Close()))
	for _, frame := range [][]byte{streamed.Bytes(), w.EncodeAll(zeros, nil), w.EncodeAll(zeros[:x.size+1], nil), w.EncodeAll(zeros[:x.size-1], nil)} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := unpack(t, c, "a.log", forge(x.layout.identity(), frame))
		runtime.ReadMemStats(&after)
		if spent := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, record.ErrCorrupt) || spent > 4<<20 {
			t.Errorf("after allocating %d bytes: %v", spent, err)
		}
	}
}

func TestOtherBatchesAreNeverEncryptedUnderAnObjectsNonces(t *testing.T) {
	c := newKeyedCodec(t)
	_, _, x := packed(t, c, Packing{Key: c.keys.Newest()}, 500)
	raw, batches, _, _ := build(t, rand.New(rand.NewPCG(9, 9)), []int{500})
	if _, err := c.PackAgain(t.Context(), bytes.NewReader(batches), raw, x.layout); !errors.Is(err, ErrOtherBytes) {
		t.Errorf("got %v", err)
	}
}

// FuzzPacked gives each input sound checksums, to reach the checks behind them.
func FuzzPacked(f *testing.F) {
	c := newKeyedCodec(f)
	for _, how := range []Packing{{Compression: manifest.Zstd}, {Key: c.keys.Newest()}} {
		for _, sizes := range [][]int{{900}, {BlockSize, 10}} {
			_, stored, x := packed(f, c, how, sizes...)
			frames := append(framesOf(stored, x.layout), nil)
			f.Add(x.layout.identity(), frames[0][:min(len(frames[0]), 2000)], frames[1])
		}
	}
	f.Fuzz(func(t *testing.T, identity, first, second []byte) {
		for _, stored := range [][]byte{forge(identity, first), forge(identity, first, second), slices.Concat(identity, first)} {
			got, err := unpack(t, c, "a.log", stored)
			if err != nil && !errors.Is(err, record.ErrCorrupt) && !errors.Is(err, manifest.ErrNewerFormat) && !errors.Is(err, keyring.ErrMissing) {
				t.Fatalf("an error of no known kind: %v", err)
			}
			if l, _ := parseLayout(stored); err == nil && l != nil && int64(len(got)) != l.Size() {
				t.Fatalf("%d bytes were read of %d", len(got), l.Size())
			}
		}
	})
}
