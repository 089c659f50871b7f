package pagecache

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Find notes which parts of a file are not cached, from about a position on.
func Find(path string, position int64) Absent {
	pageSize := int64(os.Getpagesize())
	start := position / pageSize * pageSize
	states := pageStates(path, start)
	absent := Absent{path: path, examined: int64(len(states)) * pageSize}
	for page, state := range states {
		from, last := start+int64(page)*pageSize, len(absent.ranges)-1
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

// pageStates returns what mincore(2) says of each page of a file from start on, or nil. It reads none of them.
func pageStates(path string, start int64) []byte {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	var info unix.Stat_t
	if unix.Fstat(int(file.Fd()), &info) != nil {
		return nil
	}
	// Linux says that every page is cached, unless the process owns the file or may write to it.
	if int(info.Uid) != os.Geteuid() && unix.Access(path, unix.W_OK) != nil {
		return nil
	}
	mapped, err := unix.Mmap(int(file.Fd()), start, int(info.Size-start), unix.PROT_READ, unix.MAP_SHARED)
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
