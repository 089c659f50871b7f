//go:build !linux

package vfs

import "golang.org/x/sys/unix"

const setLock = unix.F_SETLK

// GetLock is the fcntl command that tests a lock.
const GetLock = unix.F_GETLK

func exchange(a, b string) error { return unix.RenamexNp(a, b, unix.RENAME_SWAP) }
