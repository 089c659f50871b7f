package pagecache

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Find notes which parts of a file are not cached. Linux says that all are, unless the process
// owns the file or may write to it.
func Find(path string) Absent {
	absent, pageSize := Absent{path: path}, int64(os.Getpagesize())
	for page, state := range pageStates(path) {
		from, last := int64(page)*pageSize, len(absent.ranges)-1
		switch cached := state&1 != 0; {
		case cached:
		case last >= 0 && absent.ranges[last].to == from:
			absent.ranges[last].to += pageSize
		default:
			absent.ranges = append(absent.ranges, byteRange{from, from + pageSize})
		}
	}
	return absent
}

// pageStates returns what mincore(2) says of each page of a file, or nil. It reads none of them.
func pageStates(path string) []byte {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil
	}
	mapped, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return nil
	}
	defer func() { _ = unix.Munmap(mapped) }()
	states := make([]byte, (len(mapped)-1)/os.Getpagesize()+1)
	_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&mapped[0])), uintptr(len(mapped)), uintptr(unsafe.Pointer(&states[0])))
	if errno != 0 {
		return nil
	}
	return states
}

// Evict takes those parts out of the cache again.
func (a Absent) Evict() {
	if len(a.ranges) == 0 {
		return
	}
	file, err := os.Open(a.path)
	if err != nil {
		return
	}
	defer file.Close()
	for _, r := range a.ranges {
		_ = unix.Fadvise(int(file.Fd()), r.from, r.to-r.from, unix.FADV_DONTNEED)
	}
}
