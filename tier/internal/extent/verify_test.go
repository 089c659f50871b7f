package extent

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

func verifyInParts(t *testing.T, log []byte, e manifest.Extent, x *Index, partSize int64) (visited []byte, _ error) {
	o, parts := Object{Bucket: store(t, log).Bucket, Key: "a.log"}.Of(e), x.Parts(partSize)
	for _, part := range parts {
		if err := o.VerifyPart(t.Context(), e, x, part, func(b record.Batch) { visited = append(visited, b...) }); err != nil {
			return visited, err
		}
	}
	return visited, o.JoinParts(e, x, parts)
}

func TestPartsOfAnySizeProveTheObjectAndMissNoDamage(t *testing.T) {
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 7))
		sizes := make([]int, 1+random.IntN(60))
		for i := range sizes {
			sizes[i] = random.IntN(1 << random.IntN(20))
		}
		x, log, positions, _ := build(t, random, sizes)
		e := manifest.Extent{End: int64(len(sizes)), Records: int64(len(sizes)), MaxTimestamp: x.Entry(x.Len() - 1).MaxTimestamp}
		x.Describe(&e)
		partSize := 1 + random.Int64N(1<<random.IntN(22))
		if visited, err := verifyInParts(t, log, e, x, partSize); err != nil || !bytes.Equal(visited, log) {
			t.Fatalf("seed %d: %d of %d bytes, and %v", seed, len(visited), len(log), err)
		}
		// A batch's own CRC does not cover its first 21 bytes.
		for _, at := range []int64{random.Int64N(e.Size), positions[random.IntN(len(positions))] + random.Int64N(21), positions[random.IntN(len(positions))] + 15} {
			damaged := bytes.Clone(log)
			damaged[at] ^= 1 << random.IntN(8)
			if _, err := verifyInParts(t, damaged, e, x, partSize); !errors.Is(err, record.ErrCorrupt) {
				t.Errorf("seed %d: damage at %d gives %v", seed, at, err)
			}
		}
		for name, change := range map[string]func(*manifest.Extent){
			"records": func(e *manifest.Extent) { e.Records++ }, "end": func(e *manifest.Extent) { e.End++ }, "checksum": func(e *manifest.Extent) { e.CRC++ },
		} {
			other := e
			change(&other)
			if _, err := verifyInParts(t, log, other, x, partSize); !errors.Is(err, record.ErrCorrupt) {
				t.Errorf("seed %d: a manifest with other %s gives %v", seed, name, err)
			}
		}
	}
}
