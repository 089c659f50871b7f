package segment

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
)

const (
	snapshotVersion = 1
	snapshotHeader  = 10 // version, CRC of what follows it, count
	producerSize    = 46
)

// Producer is an entry of a .snapshot file: a producer, and its last batch.
type Producer struct {
	ID               int64
	Epoch            int16
	LastSequence     int32
	LastOffset       int64
	OffsetDelta      int32
	Timestamp        int64
	CoordinatorEpoch int32
	// TxnFirstOffset is where its open transaction began, or -1.
	TxnFirstOffset int64
}

// FormatSnapshot returns the bytes of a .snapshot file.
func FormatSnapshot(producers []Producer) []byte {
	b := make([]byte, snapshotHeader)
	binary.BigEndian.PutUint16(b, snapshotVersion)
	binary.BigEndian.PutUint32(b[6:], uint32(len(producers)))
	b, _ = binary.Append(b, binary.BigEndian, producers) // it fails only for a type of no fixed size
	binary.BigEndian.PutUint32(b[2:], snapshotCRC(b))
	return b
}

// ParseSnapshot is the inverse of FormatSnapshot.
func ParseSnapshot(b []byte) ([]Producer, error) {
	if len(b) < snapshotHeader || binary.BigEndian.Uint16(b) != snapshotVersion || binary.BigEndian.Uint32(b[2:]) != snapshotCRC(b) ||
		int64(binary.BigEndian.Uint32(b[6:]))*producerSize != int64(len(b)-snapshotHeader) {
		return nil, errors.New("not a whole producer snapshot of version 1")
	}
	producers := make([]Producer, (len(b)-snapshotHeader)/producerSize)
	_, err := binary.Decode(b[snapshotHeader:], binary.BigEndian, producers)
	return producers, err
}

func snapshotCRC(b []byte) uint32 { return crc32.Checksum(b[6:], crc32.MakeTable(crc32.Castagnoli)) }
