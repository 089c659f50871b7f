// Command peakrss runs a program and writes its peak resident size, in bytes,
// to a file:
//
//	peakrss FILE PROGRAM [ARGUMENT...]
//
// A test cannot ask the kernel itself, because on Linux a child's ru_maxrss
// starts from its parent's. This parent is too small to matter. It passes
// SIGTERM on.
package main

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
)

func main() {
	if len(os.Args) < 3 {
		log.Fatal("usage: peakrss FILE PROGRAM [ARGUMENT...]")
	}
	cmd := exec.Command(os.Args[2], os.Args[3:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	dieWithParent(cmd)
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	if err := cmd.Start(); err != nil {
		log.Fatal(err)
	}
	go func() { _ = cmd.Process.Signal(<-stop) }() // The program may have exited already.
	if err := cmd.Wait(); cmd.ProcessState == nil {
		log.Fatal(err)
	}
	peak := cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss
	if runtime.GOOS != "darwin" {
		peak *= 1024 // Only macOS counts bytes.
	}
	if err := os.WriteFile(os.Args[1], fmt.Append(nil, peak), 0o644); err != nil {
		log.Fatal(err)
	}
	os.Exit(cmd.ProcessState.ExitCode())
}
