package sidecar

import (
	"context"
	"log/slog"
	"time"
)

// Chore is work on a timer of its own. It is first done after a pass has shown
// that the archive is this cluster's, and its failure stops nothing.
type Chore struct {
	Name  string
	Every time.Duration
	Do    func(context.Context) error
}

func (c Chore) repeat(ctx context.Context, log *slog.Logger) {
	note := LogChanges(log, c.Name)
	for {
		err := c.Do(ctx)
		if ctx.Err() != nil {
			return
		}
		note(err)
		if !sleep(ctx, c.Every) {
			return
		}
	}
}
