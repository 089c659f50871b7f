package progress

import (
	"fmt"
	"io"
	"time"
)

// Work that takes less than lineDelay shows no Line. Off a terminal, one is added every logInterval.
const (
	lineDelay   = time.Second
	logInterval = 10 * time.Second
)

// Line is a line of progress for a command that prints while it works. On a terminal it is rewritten in place.
type Line struct {
	out      io.Writer
	terminal bool
	due      time.Time
	shown    bool
}

// NewLine returns a Line for work that begins now.
func NewLine(out io.Writer) *Line {
	l := &Line{out: out, terminal: IsTerminal(out), due: time.Now().Add(logInterval)}
	if l.terminal {
		l.due = time.Now().Add(lineDelay)
	}
	return l
}

// Show replaces the line, if one is due.
func (l *Line) Show(text string) {
	switch {
	case time.Now().Before(l.due):
	case l.terminal:
		fmt.Fprintf(l.out, "\r%s\x1b[K", text)
		l.shown = true
	default:
		fmt.Fprintln(l.out, text)
		l.due = time.Now().Add(logInterval)
	}
}

// Clear erases the line. Call it before printing anything.
func (l *Line) Clear() {
	if l.shown {
		fmt.Fprint(l.out, "\r\x1b[K")
		l.shown = false
	}
}
