package vfs

import "golang.org/x/sys/unix"

// setLock ties the lock to its descriptor. A lock taken with F_SETLK is lost when the
// process closes any descriptor of the file.
const setLock = unix.F_OFD_SETLK

// GetLock is the fcntl command that tests a lock. Unlike F_GETLK, it sees this process's locks too.
const GetLock = unix.F_OFD_GETLK

func exchange(a, b string) error {
	return unix.Renameat2(unix.AT_FDCWD, a, unix.AT_FDCWD, b, unix.RENAME_EXCHANGE)
}
