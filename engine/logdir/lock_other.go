//go:build !linux

package logdir

import "golang.org/x/sys/unix"

const getLock = unix.F_GETLK
