// Package segment owns the names of Kafka's partition directories and segment
// files, and the entries of a segment's indexes. It does no I/O.
package segment

import (
	"fmt"
	"strconv"
	"strings"
)

// The suffixes of a segment's files.
const (
	Log         = ".log"
	OffsetIndex = ".index"
	TimeIndex   = ".timeindex"
	TxnIndex    = ".txnindex"
	// Snapshot holds the producers' state at the offset in its name.
	Snapshot = ".snapshot"
)

// The suffixes that a broker adds to those while it replaces or removes a segment.
const (
	Cleaned = ".cleaned"
	Swap    = ".swap"
	Deleted = ".deleted"
)

// MetadataTopic names KRaft's own log, which clients cannot read as a topic.
const MetadataTopic = "__cluster_metadata"

const (
	offsetDigits   = 20
	maxTopicLength = 249
)

// FileName names one of a segment's files.
func FileName(baseOffset int64, suffix string) string {
	return fmt.Sprintf("%0*d%s", offsetDigits, baseOffset, suffix)
}

// ParseFileName splits a segment file's name. The suffix is all that follows
// the offset, such as ".log.deleted".
func ParseFileName(name string) (baseOffset int64, suffix string, ok bool) {
	if strings.IndexByte(name, '.') != offsetDigits {
		return 0, "", false
	}
	offset, err := strconv.ParseUint(name[:offsetDigits], 10, 63)
	if err != nil {
		return 0, "", false
	}
	return int64(offset), name[offsetDigits:], true
}

// ParseDirName splits the name of a partition's directory. It refuses the names of
// deleted, future and stray replicas, which do not end in a number.
func ParseDirName(name string) (topic string, partition int32, ok bool) {
	i := strings.LastIndexByte(name, '-')
	if i < 0 {
		return "", 0, false
	}
	number, err := strconv.ParseUint(name[i+1:], 10, 31)
	if err != nil || CheckTopicName(name[:i]) != nil {
		return "", 0, false
	}
	return name[:i], int32(number), true
}

// MaxDirNameLength is the longest name of a deleted replica's directory. A broker
// shortens the topic's name to fit.
const MaxDirNameLength = 255

// ParseDeletedDirName splits the name that a broker gives a replica's directory
// before it removes it: <topic>-<partition>.<unique id>-delete. The name ends in
// -stray if the broker was down when the replica was deleted, and the broker then keeps it.
func ParseDeletedDirName(name string) (topic string, partition int32, stray, ok bool) {
	stray = strings.HasSuffix(name, "-stray")
	dot := strings.LastIndexByte(name, '.')
	if dot < 0 || !stray && !strings.HasSuffix(name, "-delete") {
		return "", 0, false, false
	}
	topic, partition, ok = ParseDirName(name[:dot])
	return topic, partition, stray, ok
}

// CheckTopicName applies Kafka's rules.
func CheckTopicName(name string) error {
	if name == "" || name == "." || name == ".." {
		return fmt.Errorf("a topic cannot be named %q", name)
	}
	for _, c := range name {
		legal := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '.' || c == '_' || c == '-'
		if !legal {
			return fmt.Errorf("topic name %.60q contains %q: Kafka allows only ASCII letters, digits, '.', '_' and '-'", name, c)
		}
	}
	if len(name) > maxTopicLength {
		return fmt.Errorf("topic name %.60q... has %d characters: Kafka allows %d", name, len(name), maxTopicLength)
	}
	return nil
}
