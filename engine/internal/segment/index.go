package segment

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"slices"
	"sort"
)

// The sizes of index entries.
const (
	OffsetEntrySize = 8
	TimeEntrySize   = 12
	TxnEntrySize    = 34
)

// OffsetEntry is an entry of a .index file.
type OffsetEntry struct {
	Offset   int64
	Position int64
}

// TimeEntry is an entry of a .timeindex file.
type TimeEntry struct {
	Timestamp int64
	Offset    int64
}

// TxnEntry is an entry of a .txnindex file.
type TxnEntry struct {
	ProducerID       int64
	FirstOffset      int64
	LastOffset       int64
	LastStableOffset int64
}

// Unused reports whether an entry is preallocated space, which ends an index.
func Unused(entry []byte) bool {
	return !slices.ContainsFunc(entry, func(b byte) bool { return b != 0 })
}

// LastEntry returns the last of an index's entries that before accepts, or nil.
// An index is only a hint, so an entry that cannot be read counts as not accepted.
func LastEntry(index io.ReaderAt, indexSize int64, entrySize int, before func(entry []byte) bool) (found []byte) {
	entry := make([]byte, entrySize)
	sort.Search(int(indexSize)/entrySize, func(i int) bool {
		if _, err := index.ReadAt(entry, int64(i*entrySize)); err != nil || !before(entry) {
			return true
		}
		found = append(found[:0], entry...)
		return false
	})
	return found
}

// ParseOffsetEntry decodes OffsetEntrySize bytes.
func ParseOffsetEntry(b []byte, baseOffset int64) (OffsetEntry, error) {
	offset, err := absolute(b, baseOffset)
	if err != nil {
		return OffsetEntry{}, err
	}
	position := int32(binary.BigEndian.Uint32(b[4:]))
	if position < 0 {
		return OffsetEntry{}, fmt.Errorf("log position %d is negative", position)
	}
	return OffsetEntry{Offset: offset, Position: int64(position)}, nil
}

// ParseTimeEntry decodes TimeEntrySize bytes.
func ParseTimeEntry(b []byte, baseOffset int64) (TimeEntry, error) {
	offset, err := absolute(b[8:], baseOffset)
	if err != nil {
		return TimeEntry{}, err
	}
	return TimeEntry{Timestamp: int64At(b, 0), Offset: offset}, nil
}

// ParseTxnEntry decodes TxnEntrySize bytes.
func ParseTxnEntry(b []byte) (TxnEntry, error) {
	if version := binary.BigEndian.Uint16(b); version != 0 {
		return TxnEntry{}, fmt.Errorf("unknown version %d", version)
	}
	return TxnEntry{
		ProducerID:       int64At(b, 2),
		FirstOffset:      int64At(b, 10),
		LastOffset:       int64At(b, 18),
		LastStableOffset: int64At(b, 26),
	}, nil
}

func int64At(b []byte, pos int) int64 { return int64(binary.BigEndian.Uint64(b[pos:])) }

func absolute(b []byte, baseOffset int64) (int64, error) {
	relative := int64(int32(binary.BigEndian.Uint32(b)))
	if relative < 0 || baseOffset > math.MaxInt64-relative {
		return 0, fmt.Errorf("relative offset %d is out of range", relative)
	}
	return baseOffset + relative, nil
}
