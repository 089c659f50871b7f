package cache

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// A segment is two files, named by the time at which it was begun. One has the values, end to end.
// The other has an entry for each: its key's digest, its size and its checksum. Neither is synced,
// since what a crash leaves wrong fails its checksum.
const (
	segmentPrefix = "tierlog-cache-"
	valuesSuffix  = ".values"
	keysSuffix    = ".keys"
	keyEntrySize  = len(digest{}) + 8

	maxSegmentBytes = 1 << 30
)

type segment struct {
	// path lacks a suffix.
	path  string
	begun time.Time
	keys  []digest
	// size is that of the values, and charge what they count as.
	size, charge int64
	// lost asks the writer to drop it.
	lost atomic.Bool
}

// place is where a value is.
type place struct {
	segment                  *segment
	position, size, checksum uint32
}

func newSegment(dir string, begun time.Time) *segment {
	return &segment{path: filepath.Join(dir, fmt.Sprintf("%s%020d", segmentPrefix, begun.UnixNano())), begun: begun}
}

// parseSegment returns the segment that a file belongs to, or nil if it is not the cache's.
func parseSegment(dir, name string) *segment {
	suffix := filepath.Ext(name)
	nanos, err := strconv.ParseInt(strings.TrimPrefix(strings.TrimSuffix(name, suffix), segmentPrefix), 10, 64)
	s := newSegment(dir, time.Unix(0, nanos))
	if err != nil || filepath.Base(s.path)+suffix != name || suffix != valuesSuffix && suffix != keysSuffix {
		return nil
	}
	return s
}

func (s *segment) valuesPath() string { return s.path + valuesSuffix }
func (s *segment) keysPath() string   { return s.path + keysSuffix }

func chargeFor(size int) int64 { return int64(max(size, leastCharge) + keyEntrySize) }

// add notes the next value.
func (s *segment) add(key digest, size int, checksum uint32) place {
	p := place{segment: s, position: uint32(s.size), size: uint32(size), checksum: checksum}
	s.keys, s.size, s.charge = append(s.keys, key), s.size+int64(size), s.charge+chargeFor(size)
	return p
}

func keyEntry(key digest, size int, checksum uint32) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(key[:], uint32(size)), checksum)
}

// load reads the entries whose values are all there, and returns the places of s.keys.
func (s *segment) load() (places []place, _ error) {
	values, err := os.Stat(s.valuesPath())
	if err != nil {
		return nil, err
	}
	file, err := os.Open(s.keysPath())
	if err != nil {
		return nil, err
	}
	defer file.Close()
	entries, err := io.ReadAll(io.LimitReader(file, int64(maxSegmentBytes/leastCharge*keyEntrySize)))
	for ; len(entries) >= keyEntrySize; entries = entries[keyEntrySize:] {
		rest := entries[len(digest{}):]
		size := int64(binary.BigEndian.Uint32(rest))
		if size > maxValueBytes || s.size+size > min(values.Size(), maxSegmentBytes) {
			break
		}
		places = append(places, s.add(digest(entries), int(size), binary.BigEndian.Uint32(rest[4:])))
	}
	s.charge += values.Size() - s.size // what no entry names takes room too
	return places, err
}

func (p place) read(into []byte) error {
	file, err := os.Open(p.segment.valuesPath())
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.ReadAt(into, int64(p.position))
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("%s is cut off before position %d: %w", file.Name(), p.position+p.size, err)
	}
	return err
}

func (s *segment) remove() error {
	for _, path := range []string{s.valuesPath(), s.keysPath()} {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
