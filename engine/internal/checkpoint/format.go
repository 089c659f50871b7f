package checkpoint

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

// FormatOffsets is the inverse of ParseOffsets.
func FormatOffsets(offsets map[TopicPartition]int64) []byte {
	b := fmt.Appendf(nil, "0\n%d\n", len(offsets))
	for _, name := range slices.SortedFunc(maps.Keys(offsets), func(a, b TopicPartition) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	}) {
		b = fmt.Appendf(b, "%s %d %d\n", name.Topic, name.Partition, offsets[name])
	}
	return b
}

// FormatEpochs is the inverse of ParseEpochs.
func FormatEpochs(epochs []Epoch) []byte {
	b := fmt.Appendf(nil, "0\n%d\n", len(epochs))
	for _, e := range epochs {
		b = fmt.Appendf(b, "%d %d\n", e.Epoch, e.StartOffset)
	}
	return b
}

// FormatTopicID is the inverse of ParseTopicID.
func FormatTopicID(id string) []byte { return []byte("version: 0\ntopic_id: " + id) }
