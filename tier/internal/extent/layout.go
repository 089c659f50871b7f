package extent

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"

	"github.com/tierlog/tierlog/tier/internal/keyring"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// packedMagic begins a packed .log. A raw one cannot begin so, since no offset is negative.
const packedMagic = "\x89TLP"

const (
	flagZstd = 1 << iota
	flagEncrypted
)

// Positions in the header of a packed .log.
const (
	posVersion   = 4
	posFlags     = 6
	posBlockSize = 8
	posSize      = 12
	posEnd       = 20
	posKeyID     = 28
	posSalt      = posKeyID + keyring.IDSize
	posNameSize  = posSalt + saltSize
	posName      = posNameSize + 2
)

const (
	saltSize       = 32
	tagSize        = 16
	frameEntrySize = 8
	maxNameSize    = 1024
	// maxPackedSize bounds the batches of a packed .log, and with that its header.
	maxPackedSize = 1 << 30
	maxHeaderSize = posName + maxNameSize + maxPackedSize/BlockSize*frameEntrySize + crcSize
)

// Layout is the checked header of a packed .log: one whose blocks are compressed, encrypted or both.
// Each block is stored as a frame. A Layout is immutable.
type Layout struct {
	header []byte
	// starts has the position of each frame, and then the size of the .log.
	starts []int64
}

// headerSizeOf is the size of the header for that many bytes of batches.
func headerSizeOf(nameSize int, size int64) int {
	return posName + nameSize + (BlockAt(size-1)+1)*frameEntrySize + crcSize
}

// parseLayout reads the header that data begins with. Any error but manifest.ErrNewerFormat means damage.
func parseLayout(data []byte) (*Layout, error) {
	be := binary.BigEndian
	if len(data) < posName || !bytes.HasPrefix(data, []byte(packedMagic)) {
		return nil, errors.New("it has no header")
	}
	size, nameSize := int64(be.Uint64(data[posSize:])), int(be.Uint16(data[posNameSize:]))
	if size <= 0 || size > maxPackedSize || nameSize > maxNameSize || headerSizeOf(nameSize, size) > len(data) {
		return nil, errors.New("its header is cut off, or has a size past the limit")
	}
	l := &Layout{header: data[:headerSizeOf(nameSize, size)]}
	// The checksum comes first, so that a damaged version is not taken for a newer format.
	if manifest.Checksum(l.header[:len(l.header)-crcSize]) != l.checksum() {
		return nil, errors.New("its header does not match its checksum")
	}
	if be.Uint16(data[posVersion:]) != manifest.Version || l.flags()&^(flagZstd|flagEncrypted) != 0 || be.Uint32(data[posBlockSize:]) != BlockSize {
		return nil, fmt.Errorf("its header has a version, flags or a block size that this release does not know: %w", manifest.ErrNewerFormat)
	}
	l.starts = append(make([]int64, 0, BlockAt(size-1)+2), int64(len(l.header)))
	for i := range BlockAt(size-1) + 1 {
		frame, block := int64(be.Uint32(l.entry(i))), min(BlockSize, size-blockStart(i))
		if payload := frame - l.overhead(); payload <= 0 || payload > block || payload < block && !l.zstd() {
			return nil, fmt.Errorf("its header gives block %d a size of %d bytes", i, frame)
		}
		l.starts = append(l.starts, l.starts[i]+frame)
	}
	return l, nil
}

func (l *Layout) flags() uint16      { return binary.BigEndian.Uint16(l.header[posFlags:]) }
func (l *Layout) zstd() bool         { return l.flags()&flagZstd != 0 }
func (l *Layout) stored() int64      { return l.starts[len(l.starts)-1] }
func (l *Layout) salt() []byte       { return l.header[posSalt:][:saltSize] }
func (l *Layout) name() string       { return string(l.identity()[posName:]) }
func (l *Layout) entry(i int) []byte { return l.header[len(l.identity())+i*frameEntrySize:] }

func (l *Layout) frameCRC(i int) uint32 { return binary.BigEndian.Uint32(l.entry(i)[4:]) }

// checksum covers the frames' checksums, so it stands for the whole .log.
func (l *Layout) checksum() uint32 { return binary.BigEndian.Uint32(l.header[len(l.header)-crcSize:]) }

// identity is the header up to its table of frames. It is the associated data of each encrypted frame.
func (l *Layout) identity() []byte {
	return l.header[:posName+int(binary.BigEndian.Uint16(l.header[posNameSize:]))]
}

// overhead is what encryption adds to each frame.
func (l *Layout) overhead() int64 {
	if l.flags()&flagEncrypted == 0 {
		return 0
	}
	return tagSize
}

// KeyID names the key that the frames are encrypted with. It is empty if they are not, or l is nil.
func (l *Layout) KeyID() string {
	if l == nil || l.flags()&flagEncrypted == 0 {
		return ""
	}
	return hex.EncodeToString(l.header[posKeyID:][:keyring.IDSize])
}

// Compression is how the frames were compressed. l may be nil.
func (l *Layout) Compression() manifest.Compression {
	if l == nil || !l.zstd() {
		return ""
	}
	return manifest.Zstd
}

// Size is that of the batches.
func (l *Layout) Size() int64 { return int64(binary.BigEndian.Uint64(l.header[posSize:])) }

// End is the offset after the last batch.
func (l *Layout) End() int64 { return int64(binary.BigEndian.Uint64(l.header[posEnd:])) }

// nonce is the block's number. It is never used twice, since each object has a key of its own.
func nonce(block int) []byte {
	return binary.BigEndian.AppendUint64(make([]byte, 4, 12), uint64(block))
}
