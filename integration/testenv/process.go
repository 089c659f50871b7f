package testenv

import (
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"
)

// Process is a program that runs in the background of a test.
type Process struct {
	t       testing.TB
	cmd     *exec.Cmd
	logPath string
	exited  chan struct{}
}

// StartProcess starts cmd and collects the output that cmd does not direct
// elsewhere. The process is killed when the test ends, and a failed test logs
// the end of that output. On Linux it also dies with a test binary that crashes.
func StartProcess(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	log, err := os.CreateTemp(t.TempDir(), "output")
	must(t, err)
	defer log.Close()
	if cmd.Stdout == nil {
		cmd.Stdout = log
	}
	if cmd.Stderr == nil {
		cmd.Stderr = log
	}
	dieWithParent(cmd)
	must(t, cmd.Start())

	p := &Process{t: t, cmd: cmd, logPath: log.Name(), exited: make(chan struct{})}
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // Wait reports the status from cmd.ProcessState.
	}()
	t.Cleanup(func() {
		p.Kill()
		if output := p.Output(); t.Failed() && output != "" {
			t.Logf("%s ended its output with:\n%s", cmd.Path, output[max(0, len(output)-3000):])
		}
	})
	return p
}

// ID returns the process id.
func (p *Process) ID() int { return p.cmd.Process.Pid }

// Kill ends the process as kill -9 does, and waits until it is gone.
// Any goroutine may call it.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // It may have exited already.
	<-p.exited
}

// Stop sends SIGTERM and returns the exit status.
func (p *Process) Stop() int {
	p.t.Helper()
	p.terminate()
	return p.Wait()
}

func (p *Process) terminate() {
	_ = p.cmd.Process.Signal(syscall.SIGTERM) // It may have exited already.
}

// Wait returns the exit status, which is -1 if a signal ended the process.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(patience(5 * time.Minute)):
		p.t.Fatalf("%s does not exit", p.cmd.Path)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Running reports whether the process has yet to exit.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Output returns what has been collected so far.
func (p *Process) Output() string {
	p.t.Helper()
	output, err := os.ReadFile(p.logPath)
	must(p.t, err)
	return string(output)
}

// Await is Eventually, but fails at once if the process exits.
func (p *Process) Await(check func() error) {
	p.t.Helper()
	Eventually(p.t, func() error {
		if !p.Running() {
			p.t.Fatalf("%s ended early: %s", p.cmd.Path, p.cmd.ProcessState)
		}
		return check()
	})
}
