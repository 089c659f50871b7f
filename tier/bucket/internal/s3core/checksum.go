package s3core

import (
	"crypto/md5"
	"fmt"
	"hash"
	"hash/crc32"
	"strings"
)

// ChecksumVariable chooses the Checksum, as does request_checksum_calculation in a profile.
const ChecksumVariable = "AWS_REQUEST_CHECKSUM_CALCULATION"

// Checksum is what an upload carries, so that the store refuses bytes that were damaged on the way.
type Checksum int

const (
	// CRC32C goes in x-amz-checksum-crc32c.
	CRC32C Checksum = iota
	// MD5 goes in Content-MD5, for a store without x-amz-checksum-*. It costs another pass over the data.
	MD5
)

// ParseChecksum reads a value of ChecksumVariable, which may be empty.
func ParseChecksum(setting string) (Checksum, error) {
	switch strings.ToLower(setting) {
	case "", "when_supported":
		return CRC32C, nil
	case "when_required":
		return MD5, nil
	}
	return 0, fmt.Errorf("%q is not valid: use when_supported or when_required", setting)
}

func (c Checksum) newHash() hash.Hash {
	if c == MD5 {
		return md5.New()
	}
	return crc32.New(crc32.MakeTable(crc32.Castagnoli))
}
