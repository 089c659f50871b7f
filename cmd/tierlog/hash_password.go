package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/gateway"
)

// maxPasswordBytes is far more than a password, and stops a file that was piped in by mistake.
const maxPasswordBytes = 1024

func newHashPasswordCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "hash-password",
		Short: "Print a password's SCRAM hashes, for the gateway's users file",
		Long: `Read a password from the terminal, or as one line from standard input, and print
the scram setting that takes its place in the users file of "tierlog serve".
The hashes work for SCRAM-SHA-256, SCRAM-SHA-512 and PLAIN.`,
		Example: `  tierlog hash-password
  tierlog hash-password < password.txt`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.hashPassword(cmd.Context()) },
	}
}

func (a *app) hashPassword(ctx context.Context) error {
	text, err := a.readPassword(ctx)
	if err != nil {
		return err
	}
	password := strings.TrimRight(strings.TrimPrefix(string(text), "\ufeff"), "\r\n")
	switch {
	case password == "":
		return exit.Usagef("the password is empty: type it, or give it on standard input")
	case len(text) > maxPasswordBytes, strings.ContainsAny(password, "\r\n\x00"), !utf8.ValidString(password):
		return exit.Usagef("give one password, as one line of UTF-8 text of at most %d bytes", maxPasswordBytes)
	case strings.TrimSpace(password) != password:
		a.say("the password begins or ends with a space, which clients must send too")
	}
	hashes, err := gateway.HashPassword(password)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(a.stdout, "scram: [\"%s\"]\n", strings.Join(hashes, `", "`))
	return err
}

// readPassword returns when ctx ends, although the read goes on until the program exits.
func (a *app) readPassword(ctx context.Context) ([]byte, error) {
	read := func() ([]byte, error) { return io.ReadAll(io.LimitReader(a.stdin, maxPasswordBytes+1)) }
	if f, ok := a.stdin.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
		terminal := int(f.Fd())
		state, err := term.GetState(terminal)
		if err != nil {
			return nil, err
		}
		fmt.Fprint(a.stderr, "Password: ")
		defer func() {
			_ = term.Restore(terminal, state) // an interrupted read leaves the echo off
			fmt.Fprintln(a.stderr)
		}()
		read = func() ([]byte, error) { return term.ReadPassword(terminal) }
	}
	var text []byte
	done := make(chan error, 1)
	go func() {
		var err error
		text, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return text, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
