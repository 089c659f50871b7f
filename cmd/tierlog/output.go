package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/human"
)

// noArgs is for a command that takes only flags.
func noArgs(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return exit.Usagef("unexpected argument %q: see %s --help", args[0], cmd.CommandPath())
	}
	return nil
}

// withStatus ends a command whose report was printed with the result printErr.
// A closed pipe does not turn a failure into a success.
func withStatus(status exit.Status, printErr error) error {
	if status != exit.Done && (printErr == nil || errors.Is(printErr, exit.ErrOutputClosed)) {
		return status
	}
	return printErr
}

// exit prints a command's error, unless the command has, and returns the exit status.
func (a *app) exit(ctx context.Context, err error) int {
	if err != nil && a.settings == nil && !errors.Is(err, exit.ErrOutputClosed) {
		err = exit.Usagef("%w", err) // cobra rejected the command line
	}
	status, message := exit.For(ctx, err)
	if message != "" {
		a.say("%s", message)
	}
	return int(status)
}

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

// warn prints what does not stop the command.
func (a *app) warn(err error) { a.say("%v", err) }

// checkDryRun fails a dry run that the config file or the environment asks for, which may be meant only for prune.
func (a *app) checkDryRun(dryRun bool, notDone string) exit.Status {
	if origin := a.settings.SharedOrigin("dry-run"); dryRun && origin != "" {
		a.say("nothing was %s, because of %s: give --dry-run=false, or --dry-run if that is meant", notDone, origin)
		return exit.Partial
	}
	return exit.Done
}

// sayErrors prints a line for each error, with the flag that fixes it, if there is one.
func (a *app) sayErrors(errs []error) {
	for _, err := range errs {
		a.say("%s", exit.Explain(err))
	}
}

// sayFailures prints the errors that left a report incomplete, and returns their exit status.
func (a *app) sayFailures(errs []error) (result exit.Status) {
	a.sayErrors(errs)
	for _, err := range errs {
		result = max(result, exit.Partial, exit.StatusOf(err))
	}
	return result
}

// printReport prints a command's report for --json, or else its text.
func printReport[R any](w io.Writer, asJSON bool, report R, text func(R) string) error {
	if asJSON {
		return printJSON(w, report)
	}
	_, err := io.WriteString(w, text(report))
	return err
}

// printJSON prints a command's report for --json.
func printJSON(w io.Writer, report any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(report)
}

func printTable(w io.Writer, header []string, rows [][]string) error {
	_, err := io.WriteString(w, human.Table(header, rows))
	return err
}

// sayIfTopicIsShared warns that a topic from the environment or the config file has limited what was done.
func (a *app) sayIfTopicIsShared(topic, done string) {
	if origin := a.settings.SharedOrigin("topic"); origin != "" {
		a.say("only topic %q was %s, because of %s", topic, done, origin)
	}
}
