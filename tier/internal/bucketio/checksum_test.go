package bucketio

import (
	"hash/crc32"
	"math/rand/v2"
	"testing"
)

func TestJoinedChecksumsAreThatOfTheWhole(t *testing.T) {
	data, table := make([]byte, 600_000), crc32.MakeTable(crc32.Castagnoli)
	source := rand.NewChaCha8([32]byte{})
	_, _ = source.Read(data) // documented never to fail
	cuts := []int{0, 1, len(data) - 256<<10, len(data) - 1, len(data)}
	for range 50 {
		cuts = append(cuts, rand.New(source).IntN(len(data)))
	}
	var joiner Joiner
	for _, cut := range cuts {
		got := JoinCRC32C(crc32.Checksum(data[:cut], table), crc32.Checksum(data[cut:], table), int64(len(data)-cut))
		if want := crc32.Checksum(data, table); got != want {
			t.Errorf("cut at %d: %08x, want %08x", cut, got, want)
		}
		second := data[cut:min(cut+cut%(256<<10), len(data))]
		got = joiner.Join(crc32.Checksum(data[:cut], table), crc32.Checksum(second, table), len(second))
		if want := crc32.Checksum(data[:cut+len(second)], table); got != want {
			t.Errorf("a Joiner, at %d: %08x, want %08x", cut, got, want)
		}
	}
}
