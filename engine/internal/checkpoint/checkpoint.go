// Package checkpoint owns the formats of the small text files that a broker
// keeps in its log directories. It does no I/O.
package checkpoint

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// The files of a log directory.
const (
	HighWatermarkFile = "replication-offset-checkpoint"
	LogStartFile      = "log-start-offset-checkpoint"
	RecoveryPointFile = "recovery-point-offset-checkpoint"
	CleanerFile       = "cleaner-offset-checkpoint"
	MetaFile          = "meta.properties"
	LockFile          = ".lock"
	CleanShutdownFile = ".kafka_cleanshutdown"
)

// The files of a partition's directory.
const (
	EpochFile   = "leader-epoch-checkpoint"
	TopicIDFile = "partition.metadata"
	// OwnerFile is not Kafka's. It holds the token of the writer that owns the archive.
	OwnerFile = "tierlog-owner"
)

// TopicPartition names a partition.
type TopicPartition struct {
	Topic     string
	Partition int32
}

// Epoch is the first offset written under a leader epoch.
type Epoch struct {
	Epoch       int32
	StartOffset int64
}

// ParseOffsets reads a checkpoint file that has one offset for each partition.
func ParseOffsets(data []byte) (map[TopicPartition]int64, error) {
	entries, err := parseEntries(data)
	if err != nil {
		return nil, err
	}
	offsets := make(map[TopicPartition]int64, len(entries))
	for _, l := range entries {
		const want = "a topic, a partition and an offset"
		fields := strings.Fields(l.text)
		if len(fields) != 3 {
			return nil, l.unexpected(want)
		}
		partition, err1 := strconv.ParseUint(fields[1], 10, 31)
		offset, err2 := strconv.ParseInt(fields[2], 10, 64)
		if err1 != nil || err2 != nil || offset < -1 {
			return nil, l.unexpected(want)
		}
		offsets[TopicPartition{fields[0], int32(partition)}] = offset
	}
	return offsets, nil
}

// ParseEpochs reads a leader-epoch checkpoint. Its epochs rise, and their offsets never fall.
func ParseEpochs(data []byte) ([]Epoch, error) {
	entries, err := parseEntries(data)
	if err != nil {
		return nil, err
	}
	var epochs []Epoch
	for i, l := range entries {
		const want = "an epoch and an offset"
		fields := strings.Fields(l.text)
		if len(fields) != 2 {
			return nil, l.unexpected(want)
		}
		epoch, err1 := strconv.ParseUint(fields[0], 10, 31)
		offset, err2 := strconv.ParseUint(fields[1], 10, 63)
		if err1 != nil || err2 != nil {
			return nil, l.unexpected(want)
		}
		e := Epoch{int32(epoch), int64(offset)}
		if i > 0 && (e.Epoch <= epochs[i-1].Epoch || e.StartOffset < epochs[i-1].StartOffset) {
			return nil, l.unexpected("a later epoch than on the line before")
		}
		epochs = append(epochs, e)
	}
	return epochs, nil
}

// parseEntries checks the version and the count that begin every checkpoint. As
// in Kafka, an empty file has no entries.
func parseEntries(data []byte) ([]line, error) {
	lines := splitLines(data)
	if len(lines) == 0 {
		return nil, nil
	}
	if lines[0].text != "0" {
		return nil, lines[0].unexpected("version 0")
	}
	if len(lines) == 1 {
		return nil, fmt.Errorf("line %d: the number of entries is missing", lines[0].number+1)
	}
	entries := lines[2:]
	if count, err := strconv.Atoi(lines[1].text); err != nil || count != len(entries) {
		return nil, lines[1].unexpected(fmt.Sprintf("%d, the number of entries that follow", len(entries)))
	}
	return entries, nil
}

type line struct {
	number int
	text   string
}

func (l line) unexpected(want string) error {
	return fmt.Errorf("line %d: found %.60q, expected %s", l.number, l.text, want)
}

// splitLines drops what an editor may have added: a byte order mark, carriage
// returns and blank lines.
func splitLines(data []byte) []line {
	var lines []line
	number := 0
	for text := range strings.Lines(strings.TrimPrefix(string(data), "\ufeff")) {
		number++
		text = strings.TrimSpace(text)
		if text != "" {
			lines = append(lines, line{number, text})
		}
	}
	return lines
}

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
