package testenv

import (
	"os/exec"
	"syscall"
)

// dieWithParent covers a panic or time-out, after which no clean-up runs.
func dieWithParent(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
