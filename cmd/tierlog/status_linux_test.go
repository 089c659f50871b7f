package main

import (
	"bufio"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func openTerminal(t *testing.T) (screen *bufio.Reader, terminal *os.File) {
	controller, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	t.Cleanup(func() { controller.Close() })
	must(t, unix.IoctlSetPointerInt(int(controller.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(controller.Fd()), unix.TIOCGPTN)
	must(t, err)
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	return bufio.NewReader(controller), terminal
}

func TestStatusOpensWithTheSummaryOnATerminal(t *testing.T) {
	s := newSiteOfOldTopics(t, "orders")
	for flags, want := range map[string]string{"": "Lag was NOT CHECKED", "--summary=false": "TOPIC ", "--json": "{"} {
		screen, terminal := openTerminal(t)
		code := run(t.Context(), append(strings.Fields("status "+flags), "--archive", s.archive), nil, nil, terminal, t.Output())
		must(t, terminal.Close())
		if line, err := screen.ReadString('\n'); code != 0 || !strings.HasPrefix(line, want) {
			t.Errorf("%q: status %d and first line %q (%v), want %q", flags, code, line, err, want)
		}
	}
}
