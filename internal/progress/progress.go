// Package progress shows how far a long command has come.
package progress

import (
	"io"
	"os"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"
)

// Bar shows bytes transferred, and is erased when it is closed.
type Bar struct {
	out       io.Writer // nil unless it is a terminal
	label     string
	container *mpb.Progress
	bar       *mpb.Bar
}

// New returns a bar that draws on out if that is a terminal.
func New(out io.Writer, label string) *Bar {
	p := &Bar{label: label}
	if IsTerminal(out) {
		p.out = out
	}
	return p
}

// IsTerminal reports whether a person is likely to be watching out.
func IsTerminal(out io.Writer) bool {
	f, ok := out.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// Update draws the bar once there is work. The total may change. Calls must not overlap.
func (p *Bar) Update(done, total int64) {
	if p.out == nil || (p.bar == nil && total == 0) {
		return
	}
	if p.bar == nil {
		p.container = mpb.New(mpb.WithOutput(p.out), mpb.WithWidth(40))
		// A bar that starts without a total does not end when it reaches one.
		p.bar = p.container.AddBar(0,
			mpb.PrependDecorators(decor.Name(p.label+" ")),
			mpb.AppendDecorators(decor.CountersKibiByte("% .1f / % .1f  "), decor.AverageSpeed(decor.SizeB1024(0), "% .1f")),
		)
	}
	p.bar.SetTotal(total, false)
	p.bar.SetCurrent(done)
}

// Close erases the bar. Call it before printing anything.
func (p *Bar) Close() {
	if p.bar != nil {
		p.bar.Abort(true)
		p.container.Wait()
	}
}
