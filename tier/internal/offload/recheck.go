package offload

import (
	"errors"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// An idle partition makes no request, so nothing would tell its writer that the
// archive was rolled back or emptied. Every Options.Recheck it therefore forgets
// the manifest, and looks the archive up as a new process would.

// recheckDue says whether this pass looks everything up again. All partitions go
// together, so that the passes in between make no request.
func (p *pass) recheckDue() bool {
	if p.rechecked.IsZero() {
		p.rechecked = p.started
	}
	return p.opts.Recheck > 0 && (p.suspect.Load() || p.started.Sub(p.rechecked) >= p.opts.Recheck)
}

// forget has a job enrol again.
func (j *job) forget() {
	if j.known != nil && !j.known.removed {
		j.previous, j.known = j.known, nil
	}
}

// recallUnchecked gives the jobs that could not enrol again what they knew before,
// so that their lag is still reported. Their next pass tries again. Damage may be
// to topic.json alone, so a job that met it goes on, and reports it afterwards.
func recallUnchecked(jobs []*job) {
	for _, j := range jobs {
		j.unchecked = j.previous != nil && j.known == nil
		if j.unchecked {
			j.known = j.previous
			if errors.Is(j.Err, record.ErrCorrupt) {
				j.damage, j.Err = j.Err, nil
			}
		}
		j.previous = nil
	}
}

// wentBack says whether a manifest lacks what an earlier one had. Other writers
// may have added to it since it was rolled back, so its sequence need not show it.
func wentBack(earlier *outline, m *manifest.Manifest) bool {
	if m.Sequence < earlier.sequence || len(m.Superseded) < earlier.superseded {
		return true
	}
	if m.Removed || len(m.Superseded) > earlier.superseded {
		return false
	}
	return m.End < earlier.end || m.Start > max(earlier.start, m.Floor)
}
