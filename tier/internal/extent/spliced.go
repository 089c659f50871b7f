package extent

import (
	"io"
	"sort"
)

// Spliced reads parts of several files as one. Its zero value is empty.
type Spliced struct {
	parts []part
	size  int64
}

// part is the bytes of a file from position on, which end at end in the whole.
type part struct {
	file           io.ReaderAt
	position, size int64
	end            int64
}

// Append adds size bytes of file, from position on. file must be comparable.
func (s *Spliced) Append(file io.ReaderAt, position, size int64) {
	s.size += size
	if n := len(s.parts); n > 0 {
		if last := &s.parts[n-1]; last.file == file && last.position+last.size == position {
			last.size, last.end = last.size+size, s.size
			return
		}
	}
	s.parts = append(s.parts, part{file, position, size, s.size})
}

// ReadAt implements io.ReaderAt.
func (s *Spliced) ReadAt(p []byte, position int64) (n int, _ error) {
	first := sort.Search(len(s.parts), func(i int) bool { return s.parts[i].end > position })
	for _, part := range s.parts[first:] {
		if n == len(p) {
			break
		}
		left := part.end - position - int64(n)
		want := int(min(int64(len(p)-n), left))
		got, err := part.file.ReadAt(p[n:n+want], part.position+part.size-left)
		n += got
		if got < want {
			return n, err
		}
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}
