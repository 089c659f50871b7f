//go:build !linux

package main

import "os/exec"

// dieWithParent does nothing: only Linux signals a child when its parent dies.
func dieWithParent(*exec.Cmd) {}
