package extent

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// FuzzParse gives each input a sound checksum, to reach the checks behind it.
func FuzzParse(f *testing.F) {
	for _, sizes := range [][]int{{1}, {70_000, 10, 300_000, 5}} {
		x, _, _, _ := build(f, rand.New(rand.NewPCG(3, 3)), sizes)
		f.Add(x.Bytes()[:len(x.Bytes())-crcSize])
	}
	_, _, x := packed(f, NewCodec(nil), Packing{Compression: manifest.Zstd}, 300_000)
	f.Add(x.Bytes()[:len(x.Bytes())-crcSize])
	f.Fuzz(func(t *testing.T, body []byte) {
		x, err := ParseIndex(binary.BigEndian.AppendUint32(slices.Clone(body), manifest.Checksum(body)))
		if err != nil {
			return
		}
		var end int64
		for i := range x.Len() {
			from, to := x.Run(i)
			if from != end || to <= from || x.FindOffset(x.Entry(i).Offset) != i {
				t.Fatalf("entry %d has the run [%d, %d) after %d, or is not found", i, from, to, end)
			}
			end = to
			x.FindTime(x.Entry(i).MaxTimestamp)
		}
		if end != x.Size() || int64(x.Blocks()-1) != (end-1)/BlockSize {
			t.Fatalf("runs end at %d, in %d blocks of %d bytes in all", end, x.Blocks(), x.Size())
		}
		x.matches(int64(x.Blocks()-1)*BlockSize, body)
		x.Aborted()
	})
}
