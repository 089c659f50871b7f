package main

import (
	"os/exec"
	"syscall"
)

// dieWithParent keeps a daemon from outliving a test that kills this process.
func dieWithParent(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
