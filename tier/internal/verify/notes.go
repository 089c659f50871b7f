package verify

import (
	"context"
	"time"

	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// eraseCommitDelay is how long a running erase may take from a note to its commit.
const eraseCommitDelay = 5 * time.Second

// checkNotes finds a manifest that was rolled back to before a prune.
func (j *job) checkNotes(ctx context.Context, r *Result) error {
	var all manifest.Note
	for key := range j.sizes {
		if note, isNote := j.p.ParseNote(key); isNote {
			all = all.Join(note)
		}
	}
	if j.pruned.Includes(all) {
		return nil
	}
	head, err := j.p.Require(ctx, archive.Head{}) // the prune may be newer than the manifest that was checked
	if err == nil && !head.Doc.Note().Includes(all) {
		r.Problems = append(r.Problems, Problem{Key: j.p.ManifestKey(), From: head.Doc.Floor, To: all.Floor, Detail: "it is from before a prune"})
	}
	return err
}

// checkEraseNotes finds damaged notes of erased records, and a manifest that does not obey them.
func (j *job) checkEraseNotes(ctx context.Context, r *Result) error {
	var notes archive.EraseNotes
	for key := range j.sizes {
		note, isNote := j.p.ParseEraseNote(key)
		if !isNote {
			continue
		}
		notes = append(notes, note)
		if !j.deep {
			continue
		}
		if _, err := j.p.LoadEraseNote(ctx, note); faultOf(err) != nil {
			r.Problems = append(r.Problems, Problem{Key: key, From: note.From, To: note.To, Detail: archive.Detail(err) + ": delete it, and erase the same keys again"})
		} else if err != nil {
			return err
		}
	}
	at, _ := notes.Latest()
	if at <= j.erasedAt {
		return nil
	}
	if err := archive.Sleep(ctx, min(eraseCommitDelay, time.Until(time.UnixMilli(at).Add(eraseCommitDelay)))); err != nil {
		return err
	}
	head, err := j.p.Require(ctx, archive.Head{})
	if err == nil && head.Doc.ErasedAt < at {
		r.Problems = append(r.Problems, Problem{Key: j.p.ManifestKey(), Detail: "it is from before an erase, or that erase has not finished"})
	}
	return err
}
