package tier

import (
	"context"
	"time"

	"github.com/tierlog/tierlog/tier/internal/archive"
)

// PruneTurn is a lease that elects one of several processes that prune on a timer. It only saves
// requests: two pruners at once are safe. A PruneTurn is not safe for concurrent use.
//
// The holder keeps the lease as long as it keeps calling Run. Another process takes over once the
// lease is two intervals old, either by the time that the holder wrote in it or by how long that
// process has seen it unchanged. So a wrong clock can move the lease to another process, but
// cannot stop the pruning.
type PruneTurn struct {
	candidate archive.Candidate
}

// NewPruneTurn returns a PruneTurn without contacting the store. Processes compete for the same
// lease if they pass the same work, which must differ whenever they would prune differently.
// holder names this process; if it stays the same after a restart, the process need not wait for
// its old lease. interval is the pause between calls of Run.
func (a *Archive) NewPruneTurn(work, holder string, interval time.Duration) *PruneTurn {
	return &PruneTurn{archive.Candidate{Store: a.store, Work: work, Holder: holder, Interval: interval}}
}

// Run calls prune and returns its error, unless another process has the lease. It returns the
// holder's name. If prune fails because access is denied, Run releases the lease, since another
// process may have more permissions.
func (t *PruneTurn) Run(ctx context.Context, prune func(context.Context) error) (holder string, err error) {
	return t.candidate.Run(ctx, prune)
}
