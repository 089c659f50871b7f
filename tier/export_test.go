package tier

import "time"

// SetClock gives an Offloader a clock of its own, which may be wrong.
func (o *Offloader) SetClock(now func() time.Time) { o.passes.Clock = now }
