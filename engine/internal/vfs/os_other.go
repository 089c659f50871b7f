//go:build !linux

package vfs

import "golang.org/x/sys/unix"

const setLock = unix.F_SETLK

func exchange(a, b string) error { return unix.RenamexNp(a, b, unix.RENAME_SWAP) }
