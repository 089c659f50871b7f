package s3core

import (
	"context"
	"encoding/binary"
	"io"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/internal/contract"
	"github.com/tierlog/tierlog/tier/internal/bucketio"
)

// section is the part of a Put's body that one request sends. It turns the SDK's
// reads, of any size, into reads aligned to bucket.ReadUnit.
type section struct {
	body        io.ReaderAt
	start, size int64
	// stopped returns an error once the caller wants no more of the body to be sent.
	stopped func() error
	// buf, once allocated, contains the unit at offset loaded.
	buf    []byte
	loaded int64
	err    error
	fail   context.CancelCauseFunc
}

// checksum reads the section only if the body cannot supply the sum.
func (s *section) checksum(kind Checksum) ([]byte, error) {
	if body, ok := s.body.(bucketio.Summed); ok && kind == CRC32C {
		return binary.BigEndian.AppendUint32(nil, body.CRC32C(s.start, s.start+s.size)), nil
	}
	sum := kind.newHash()
	for offset := int64(0); offset < s.size && s.err == nil; offset += bucket.ReadUnit {
		sum.Write(s.load(offset))
	}
	if s.size > bucket.ReadUnit {
		s.loaded = -1 // the bandwidth limit expects every unit to be read twice
	}
	return sum.Sum(nil), s.err
}

func (s *section) unitSize(offset int64) int { return int(min(s.size-offset, bucket.ReadUnit)) }

func (s *section) isLoaded(offset int64) bool { return s.buf != nil && s.loaded == offset }

func (s *section) readUnit(p []byte, offset int64) error {
	if err := s.stopped(); err != nil {
		return err
	}
	return contract.ReadUnit(s.body, p, s.start+offset)
}

// load returns the unit at offset, unless it sets err.
func (s *section) load(offset int64) []byte {
	if s.err == nil && !s.isLoaded(offset) {
		if s.buf == nil {
			s.buf = make([]byte, s.unitSize(0))
		}
		s.loaded, s.err = offset, s.readUnit(s.buf[:s.unitSize(offset)], offset)
	}
	return s.buf[:s.unitSize(offset)]
}

// ReadAt relies on io.SectionReader to stay within the section.
func (s *section) ReadAt(p []byte, offset int64) (n int, _ error) {
	for n < len(p) && s.err == nil {
		at := offset + int64(n)
		within := at % bucket.ReadUnit
		if size := s.unitSize(at); within == 0 && size <= len(p)-n && !s.isLoaded(at) {
			s.err = s.readUnit(p[n:n+size], at)
			n += size
		} else {
			n += copy(p[n:], s.load(at - within)[within:])
		}
	}
	if s.err != nil {
		s.fail(s.err)
		return 0, s.err
	}
	return n, nil
}
