package vfs

import "golang.org/x/sys/unix"

// setLock ties the lock to its descriptor. A lock taken with F_SETLK is lost when the
// process closes any descriptor of the file.
const setLock = unix.F_OFD_SETLK

func exchange(a, b string) error {
	return unix.Renameat2(unix.AT_FDCWD, a, unix.AT_FDCWD, b, unix.RENAME_EXCHANGE)
}
