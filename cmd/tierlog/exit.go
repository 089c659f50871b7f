package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/exit"
)

type exitStatus = exit.Status

const (
	exitDone    = exit.Done
	exitFailed  = exit.Failed
	exitUsage   = exit.Usage
	exitPartial = exit.Partial
	exitCorrupt = exit.Corrupt
)

func usagef(format string, args ...any) error { return exit.Usagef(format, args...) }

func statusOf(err error) exitStatus { return exit.StatusOf(err) }

// noArgs is for a command that takes only flags.
func noArgs(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return usagef("unexpected argument %q: see %s --help", args[0], cmd.CommandPath())
	}
	return nil
}

// errOutputClosed ends a command successfully. It differs from syscall.EPIPE, since
// a broken connection to the store gives that too.
var errOutputClosed = errors.New("standard output is closed")

// pipeWriter returns errOutputClosed once its reader, such as head, has exited.
type pipeWriter struct{ io.Writer }

func (w pipeWriter) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	if errors.Is(err, syscall.EPIPE) {
		err = errOutputClosed
	}
	return n, err
}

// withStatus ends a command whose report was printed with the result printErr.
// A closed pipe does not turn a failure into a success.
func withStatus(status exitStatus, printErr error) error {
	if status != exitDone && (printErr == nil || errors.Is(printErr, errOutputClosed)) {
		return status
	}
	return printErr
}

// exit prints a command's error, unless the command has, and returns the exit status.
func (a *app) exit(ctx context.Context, err error) int {
	if status, said := errors.AsType[exitStatus](err); said {
		return int(status)
	}
	switch {
	case err == nil, errors.Is(err, errOutputClosed):
		return int(exitDone)
	case ctx.Err() != nil && (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx))):
		a.say("interrupted")
		return int(exitFailed)
	case a.settings == nil:
		err = usagef("%w", err)
	}
	a.say("%s", explain(err))
	return int(statusOf(err))
}

func explain(err error) string { return exit.Explain(err) }

// say prints a message as one line on stderr.
func (a *app) say(format string, args ...any) {
	var parts []string
	for part := range strings.FieldsFuncSeq(fmt.Sprintf(format, args...), unicode.IsControl) {
		parts = append(parts, strings.TrimSpace(part))
	}
	fmt.Fprintf(a.stderr, "tierlog: %s\n", strings.Join(parts, " "))
}

// sayLine is say for a message that is already formatted.
func (a *app) sayLine(message string) { a.say("%s", message) }

// sayErrors prints a line for each error, with the flag that fixes it, if there is one.
func (a *app) sayErrors(errs []error) {
	for _, err := range errs {
		a.say("%s", explain(err))
	}
}
