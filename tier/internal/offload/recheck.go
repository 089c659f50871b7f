package offload

import (
	"context"
	"errors"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/archive"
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

// beginRecheck makes the job read its manifest again.
func (j *job) beginRecheck() {
	if j.archived != nil && !j.archived.removed {
		j.beforeRecheck, j.archived = j.archived, nil
	}
}

// endRecheck restores what a job knew before if its look-up failed, so that its lag is still
// reported. The next pass tries again. Damage may affect only topic.json, so a job that found
// damage still uploads, and reports it afterwards.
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

// obeyNotes keeps pruned records from being uploaded again to a manifest that was rolled back to
// before the prune. It lists the notes before a process's first upload, and after a rollback.
func (w *manifestWriter) obeyNotes(ctx context.Context) error {
	if w.notesRead {
		return nil
	}
	note, erased, err := w.objects.LoadNotes(ctx)
	if errors.Is(err, bucket.ErrDenied) {
		err = nil // uploading too much is better than not uploading
	}
	if err := w.pass.health.observe(err); err != nil {
		return err
	}
	_, w.erasedTo = erased.Latest()
	if wouldUploadAgain(w.head.Doc, note) {
		err = w.commit(ctx, func(m *manifest.Manifest, pages manifest.PageStore) error {
			if !wouldUploadAgain(m, note) {
				return archive.ErrUnchanged
			}
			w.result.RolledBack = true
			return m.Obey(ctx, pages, note)
		})
	}
	w.notesRead = err == nil
	return err
}

// eraseNotes returns the notes that an upload from that offset on must obey. It makes a request
// only for offsets that were archived before, as in a gap or after a rollback.
func (w *manifestWriter) eraseNotes(ctx context.Context, from int64) (archive.EraseNotes, error) {
	if from >= max(w.erasedTo, w.head.Doc.ErasedTo) {
		return nil, nil
	}
	_, notes, err := w.objects.LoadNotes(ctx)
	return notes, w.pass.health.observe(err)
}

func wouldUploadAgain(m *manifest.Manifest, note manifest.Note) bool {
	return !m.Removed && (note.Removed || m.End < note.Floor || len(m.Gaps) > 0 && m.Gaps[0].From < note.Floor)
}

// wasRolledBack says whether a manifest lacks what an earlier one had. Other writers
// may have added to it since it was rolled back, so its sequence need not show it.
func wasRolledBack(earlier *manifestSummary, m *manifest.Manifest) bool {
	if m.Sequence < earlier.sequence || len(m.Superseded) < earlier.superseded {
		return true
	}
	if m.Removed || len(m.Superseded) > earlier.superseded {
		return false
	}
	return m.End < earlier.end || m.Start > max(earlier.start, m.Floor)
}
