package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
)

// The archive formats. Only what a release of the first cannot use is marked with the later one.
const (
	FirstVersion = 1
	Version      = 2
)

// Format is part of the documents that an upgrade raises, so that an older release refuses them.
type Format struct {
	// Upgraded says that the document has Version. Otherwise it has FirstVersion.
	Upgraded bool `json:"-"`
}

func (f *Format) format() *Format { return f }

// formatOf returns a document's Format, or a spare one if it has none.
func formatOf[T any](doc *T) *Format {
	if formatted, ok := any(doc).(interface{ format() *Format }); ok {
		return formatted.format()
	}
	return &Format{}
}

// Number is the format's version.
func (f Format) Number() int {
	if f.Upgraded {
		return Version
	}
	return FirstVersion
}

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
	data := fmt.Appendf(nil, `{"version":%d`, formatOf(doc).Number())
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
	opening := func(version int) []byte { return fmt.Appendf(nil, `{"version":%d,`, version) }
	upgraded := bytes.HasPrefix(data, opening(Version))
	if !intact(data) || !upgraded && !bytes.HasPrefix(data, opening(FirstVersion)) {
		// A later format may have another kind of checksum, so a higher version counts, unless
		// the checksum shows that only the version's digit has changed.
		was := func(version int) bool {
			return intact(append(opening(version), data[min(len(opening(version)), len(data)):]...))
		}
		var head struct{ Version int }
		if json.Unmarshal(data, &head) == nil && head.Version > Version && !was(FirstVersion) && !was(Version) {
			return nil, fmt.Errorf("format version %d is newer than %d: %w", head.Version, Version, ErrNewerFormat)
		}
		return nil, errors.New("its checksum does not match")
	}
	doc := new(T)
	if err := json.Unmarshal(data, doc); err != nil {
		return nil, err
	}
	formatOf(doc).Upgraded = upgraded
	return doc, nil
}

func intact(data []byte) bool {
	n := len(data) - len(fmt.Sprintf(trailerFormat, 0))
	return n > 0 && string(data[n:]) == fmt.Sprintf(trailerFormat, Checksum(data[:n]))
}
