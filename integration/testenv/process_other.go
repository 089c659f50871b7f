//go:build !linux

package testenv

import "os/exec"

// dieWithParent does nothing: only Linux signals a child when its parent dies.
func dieWithParent(*exec.Cmd) {}
