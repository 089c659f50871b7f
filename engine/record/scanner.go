package record

import (
	"bytes"
	"errors"
	"fmt"
	"io"
)

const scanBufferSize = 256 << 10

// Scanner reads the batches in a byte range of a segment file. It checks each
// one as ParseBatch does, and leaves their order to the caller.
type Scanner struct {
	file    string
	r       io.ReaderAt
	pos, to int64
	buf     []byte
	ahead   []byte // the part of buf that holds the file from pos on
}

// NewScanner scans the bytes [from, to) of r. A batch must begin at from. The
// file's name is for errors.
func NewScanner(file string, r io.ReaderAt, from, to int64) *Scanner {
	return &Scanner{file: file, r: r, pos: from, to: to}
}

// Position is where the next batch begins, or the one that Next failed on.
func (s *Scanner) Position() int64 { return s.pos }

// Next returns the next batch, which is valid until the next call. It returns
// io.EOF at the end of the range, and where only zeros are left of it, as in a
// preallocated file.
//
// Damage is a *CorruptError, which also matches io.ErrUnexpectedEOF if the range
// ends inside a batch. An old message format is not damage, nor is a failed
// read; a file that ends before the range does is a failed read that matches
// io.ErrUnexpectedEOF. After an error, another call reads the same position afresh.
func (s *Scanner) Next() (Batch, error) {
	batch, err := s.next()
	if err != nil {
		s.ahead = nil
		return nil, err
	}
	s.pos += int64(len(batch))
	s.ahead = s.ahead[len(batch):]
	return batch, nil
}

func (s *Scanner) next() (Batch, error) {
	left := s.to - s.pos
	if left <= 0 {
		return nil, io.EOF
	}
	prefix := int(min(left, prefixSize))
	if err := s.fill(prefix); err != nil {
		return nil, err
	}
	if allZero(s.ahead[:prefix]) {
		return s.zeroTail(prefix)
	}
	size, err := BatchSize(s.ahead[:prefix])
	if err != nil {
		return nil, s.locate(err)
	}
	if int64(size) > left {
		return nil, s.locate(cutOff(size, left))
	}
	if err := s.fill(size); err != nil {
		return nil, err
	}
	batch, err := ParseBatch(s.ahead)
	if err != nil {
		return nil, s.locate(err)
	}
	return batch, nil
}

// zeroTail distinguishes unused preallocated space from zeros that are followed by data.
func (s *Scanner) zeroTail(prefix int) (Batch, error) {
	s.ahead = nil
	for pos := s.pos; pos < s.to; pos += int64(len(s.buf)) {
		chunk := s.buf[:min(int64(len(s.buf)), s.to-pos)]
		if n, err := s.r.ReadAt(chunk, pos); n < len(chunk) {
			return nil, s.readFailed(pos+int64(n), err)
		}
		if allZero(chunk) {
			continue
		}
		// A broker may have been writing here since the zeros were read.
		if err := s.fill(prefix); err != nil {
			return nil, err
		}
		if !allZero(s.ahead[:prefix]) {
			return s.next()
		}
		return nil, s.locate(errors.New("found zeros where a batch should be, followed by data"))
	}
	return nil, io.EOF
}

// fill reads until s.ahead has n bytes. The range must have that many left.
func (s *Scanner) fill(n int) error {
	have := len(s.ahead)
	if have >= n {
		return nil
	}
	left := s.to - s.pos
	if len(s.buf) < n {
		s.buf = make([]byte, max(n, int(min(left, scanBufferSize))))
	}
	copy(s.buf, s.ahead)
	got, err := s.r.ReadAt(s.buf[have:min(int64(len(s.buf)), left)], s.pos+int64(have))
	s.ahead = s.buf[:have+got]
	if len(s.ahead) < n {
		return s.readFailed(s.pos+int64(len(s.ahead)), err)
	}
	return nil
}

func (s *Scanner) readFailed(pos int64, err error) error {
	if err == nil || errors.Is(err, io.EOF) {
		// io.EOF would read as a clean end.
		err = io.ErrUnexpectedEOF
	}
	return fmt.Errorf("read %s at position %d: %w", s.file, pos, err)
}

func (s *Scanner) locate(err error) error {
	if errors.Is(err, ErrOldFormat) {
		return fmt.Errorf("%s at position %d: %w", s.file, s.pos, err)
	}
	return &CorruptError{File: s.file, Position: s.pos, Err: err}
}

func allZero(b []byte) bool {
	return len(b) == 0 || b[0] == 0 && bytes.Equal(b[1:], b[:len(b)-1])
}
