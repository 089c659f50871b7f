// Package exit defines tierlog's exit statuses, and decides which one an error
// leads to. Scripts rely on the numbers, so they never change.
package exit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"

	"github.com/tierlog/tierlog/config"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
)

// Status is an exit status. Of several, a command exits with the highest.
// Returned as an error, it ends a command that has already printed what went wrong.
type Status int

// The exit statuses.
const (
	Done    Status = iota
	Failed         // any error without a status of its own
	Usage          // a wrong flag, argument or setting
	Partial        // some partitions failed or have a gap
	Corrupt        // damaged data
)

func (s Status) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// usageError has no Unwrap, so that a cause cannot change its status or message.
type usageError struct{ error }

// Usagef returns an error for a mistake in the command line or the settings,
// which trying again cannot fix.
func Usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// StatusOf returns the exit status for a failure: Usage, Corrupt or Failed.
func StatusOf(err error) Status {
	if _, ok := errors.AsType[usageError](err); ok || errors.Is(err, config.ErrInvalid) {
		return Usage
	}
	if errors.Is(err, record.ErrCorrupt) {
		return Corrupt
	}
	return Failed
}

// Explain adds to err, which may be nil, the flag that fixes it. The library cannot know that.
func Explain(err error) error {
	_, ambiguous := errors.AsType[*tier.AmbiguousTopicError](err)
	switch {
	case ambiguous:
		return fmt.Errorf("%w; choose one with --topic-id", err)
	case errors.Is(err, tier.ErrBrokersPartition):
		return fmt.Errorf("%w; use --adopt if no broker will write this partition again", err)
	case errors.Is(err, tier.ErrOtherCluster):
		return fmt.Errorf("%w; use another --archive, or --adopt if this cluster replaces that one", err)
	case errors.Is(err, tier.ErrMissingKey), errors.Is(err, tier.ErrNeedsKeyring):
		return fmt.Errorf("%w; give the archive's current keyring with --keyring", err)
	case errors.Is(err, tier.ErrNeedsUpgrade):
		return fmt.Errorf("%w; run tierlog upgrade, once no older tierlog uses the archive", err)
	case errors.Is(err, bucket.ErrUnconditional):
		return fmt.Errorf("%w; use another store, or --single-writer if only one tierlog at a time will write to this archive, which rules out a sidecar on each broker", err)
	}
	return err
}

// OtherCluster words tier.ErrOtherCluster for a command that has no --adopt, and returns any other err as it is.
// source is the setting that names the cluster.
func OtherCluster(err error, source string) error {
	if errors.Is(err, tier.ErrOtherCluster) { // not wrapped, or Explain would add its advice
		return fmt.Errorf("%s; check --archive and %s", err.Error(), source)
	}
	return err
}

// For returns the exit status of a command that returned err, and the message to
// print, if any. ctx is the command's, which a signal cancels.
func For(ctx context.Context, err error) (_ Status, message string) {
	status, printed := errors.AsType[Status](err)
	switch {
	case printed:
		return status, ""
	case err == nil, errors.Is(err, ErrOutputClosed):
		return Done, ""
	case ctx.Err() != nil && (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx))):
		return Failed, "interrupted"
	}
	return StatusOf(err), Explain(err).Error()
}

// ErrOutputClosed ends a command successfully. It differs from syscall.EPIPE, since
// a broken connection to the store gives that too.
var ErrOutputClosed = errors.New("standard output is closed")

// PipeWriter returns ErrOutputClosed once its reader, such as head, has exited.
type PipeWriter struct{ io.Writer }

func (w PipeWriter) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	if errors.Is(err, syscall.EPIPE) {
		err = ErrOutputClosed
	}
	return n, err
}
