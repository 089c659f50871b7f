package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
)

// Version is the archive format that this release writes, and the newest it reads.
const Version = 1

// MaxDocumentSize bounds every JSON object of an archive.
const MaxDocumentSize = 64 << 20

// ErrNewerFormat matches the error for an object that a later release wrote.
var ErrNewerFormat = errors.New("upgrade tierlog to read it")

const trailerFormat = `,"crc32c":"%08x"}`

// Checksum is the CRC32C of data.
func Checksum(data []byte) uint32 {
	return crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli))
}

// Seal encodes a struct as JSON, with the format version as its first field and
// a checksum of all that precedes it as its last. JSON alone would let a flipped
// digit pass as another offset.
func Seal[T any](doc *T) ([]byte, error) {
	body, err := json.Marshal(doc)
	if err != nil {
		return nil, err
	}
	data := fmt.Appendf(nil, `{"version":%d`, Version)
	if fields := body[1 : len(body)-1]; len(fields) > 0 {
		data = append(append(data, ','), fields...)
	}
	data = fmt.Appendf(data, trailerFormat+"\n", Checksum(data))
	if len(data) > MaxDocumentSize {
		return nil, fmt.Errorf("it would take %d bytes, and the limit is %d", len(data), MaxDocumentSize)
	}
	return data, nil
}

// Unseal decodes what Seal wrote. Any error but ErrNewerFormat means damage.
func Unseal[T any](data []byte) (*T, error) {
	data = bytes.TrimSpace(data)
	opening := fmt.Appendf(nil, `{"version":%d,`, Version)
	if !intact(data) || !bytes.HasPrefix(data, opening) {
		// A later format may have another kind of checksum, so a higher version counts, unless
		// the checksum shows that only the version's digit has changed.
		var head struct{ Version int }
		if json.Unmarshal(data, &head) == nil && head.Version > Version && !intact(append(opening, data[min(len(opening), len(data)):]...)) {
			return nil, fmt.Errorf("format version %d is newer than %d: %w", head.Version, Version, ErrNewerFormat)
		}
		return nil, errors.New("its checksum does not match")
	}
	doc := new(T)
	if err := json.Unmarshal(data, doc); err != nil {
		return nil, err
	}
	return doc, nil
}

func intact(data []byte) bool {
	n := len(data) - len(fmt.Sprintf(trailerFormat, 0))
	return n > 0 && string(data[n:]) == fmt.Sprintf(trailerFormat, Checksum(data[:n]))
}
