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
	if p.lastRecheck.IsZero() {
		p.lastRecheck = p.started
	}
	return p.opts.Recheck > 0 && (p.recheckNow.Load() || p.started.Sub(p.lastRecheck) >= p.opts.Recheck)
}

// beginRecheck has the job look its manifest up again.
func (j *job) beginRecheck() {
	if j.archived != nil && !j.archived.removed {
		j.beforeRecheck, j.archived = j.archived, nil
	}
}

// endRecheck gives a job whose look-up failed what it knew before, so that its lag
// is still reported. Its next pass tries again. Damage may be to topic.json alone,
// so a job that met it goes on, and reports it afterwards.
func (j *job) endRecheck() {
	j.recheckFailed = j.beforeRecheck != nil && j.archived == nil
	if j.recheckFailed {
		j.archived = j.beforeRecheck
		if errors.Is(j.Err, record.ErrCorrupt) {
			j.damage, j.Err = j.Err, nil
		}
	}
	j.beforeRecheck = nil
}

// wasRolledBack says whether a manifest lacks what an earlier one had. Other writers
// may have added to it since it was rolled back, so its sequence need not show it.
func wasRolledBack(earlier *outline, m *manifest.Manifest) bool {
	if m.Sequence < earlier.sequence || len(m.Superseded) < earlier.superseded {
		return true
	}
	if m.Removed || len(m.Superseded) > earlier.superseded {
		return false
	}
	return m.End < earlier.end || m.Start > max(earlier.start, m.Floor)
}
