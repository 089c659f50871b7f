package extent

import (
	"bytes"
	"hash/crc32"
	"math/rand/v2"
	"testing"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// build indexes one-record batches of the given value sizes.
func build(t testing.TB, rng *rand.Rand, sizes []int) (x *Index, log []byte, positions, timestamps []int64) {
	t.Helper()
	var b Writer
	for i, size := range sizes {
		timestamp := rng.Int64N(1000)
		batch, err := record.AppendBatch(nil, []record.Record{{Timestamp: timestamp, Value: make([]byte, size)}}, record.BatchOptions{BaseOffset: int64(i)})
		if err != nil {
			t.Fatal(err)
		}
		positions, timestamps = append(positions, int64(len(log))), append(timestamps, timestamp)
		log = append(log, batch...)
		b.Add(batch)
	}
	b.Abort(7, 0, 1)
	var e manifest.Extent
	x, err := b.Finish(&e)
	if err != nil {
		t.Fatal(err)
	}
	if e.CRC != crc32.Checksum(log, crc32.MakeTable(crc32.Castagnoli)) {
		t.Error("the whole CRC differs from the standard library's")
	}
	return x, log, positions, timestamps
}

func TestEveryBatchIsFoundInAShortRun(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	sizes := make([]int, 300)
	for i := range sizes {
		sizes[i] = 1 << rng.IntN(20)
	}
	x, log, positions, timestamps := build(t, rng, sizes)
	for i, position := range positions {
		from, to := x.Run(x.FindOffset(int64(i)))
		if position < from || position >= to || sizes[i] < 128<<10 && to-from >= 192<<10 {
			t.Errorf("batch %d of %d bytes at %d: run [%d, %d)", i, sizes[i], position, from, to)
		}
	}
	for want := range int64(1001) {
		first := 0
		for first < len(timestamps) && timestamps[first] < want {
			first++
		}
		if i, ok := x.FindTime(want); ok != (first < len(timestamps)) || ok && i != x.FindOffset(int64(first)) {
			t.Fatalf("time %d: entry %d, %v; want the one of batch %d", want, i, ok, first)
		}
	}
	if !x.matches(0, log) {
		t.Error("sound blocks were refused")
	}
	log[3*BlockSize+5]++
	if x.matches(0, log) || !x.matches(0, log[:3*BlockSize]) {
		t.Error("the changed block was not the one to be refused")
	}
}

func TestEveryFlippedBitAndEveryCutIsRefused(t *testing.T) {
	x, _, _, _ := build(t, rand.New(rand.NewPCG(2, 2)), []int{70_000, 10, 300_000})
	for bit := range len(x.Bytes()) * 8 {
		damaged := bytes.Clone(x.Bytes())
		damaged[bit/8] ^= 1 << (bit % 8)
		if _, err := ParseIndex(damaged); err == nil {
			t.Fatalf("accepted a flip of bit %d", bit)
		}
		if _, err := ParseIndex(x.Bytes()[:bit/8]); err == nil {
			t.Fatalf("accepted the first %d bytes", bit/8)
		}
	}
}
