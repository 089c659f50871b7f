package repair

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// maxAttempts bounds how often a partition's repair begins again, apart from waiting for a lease.
const maxAttempts = 40

var (
	errReplan = errors.New("the partition keeps changing")
	errWaited = errors.New("waited for a lease")
)

// job is the repair of one partition. It makes attempts until one commits by compare-and-swap,
// and keeps what it has read from one to the next.
type job struct {
	*repairer
	p archive.Partition
	// listed says that topic.json lists the partition.
	listed bool

	inventory   *inventory
	pages       map[string]manifest.Tree
	savedPages  map[pageContent]string
	lease       leaseWatch
	saidWaiting bool
	// written is the result of the last attempt that began to write, which may have succeeded.
	// committed says that one is known to have replaced the manifest.
	written             *Result
	committed           bool
	retained, bytesRead atomic.Int64
	// unerased are the findings of objects that had erased records, by key.
	unerased map[string]Finding

	// Each attempt sets these. note is all that is known to have been deleted on purpose, and
	// missing are the offsets that an object is known to have had.
	manifest archive.Found[manifest.Manifest]
	note     manifest.Note
	missing  []Range
	result   Result
	reported map[string]bool
}

func (j *job) run(ctx context.Context) Result {
	j.pages, j.savedPages, j.unerased = map[string]manifest.Tree{}, map[pageContent]string{}, map[string]Finding{}
	var err error
	for attempts := 0; attempts < maxAttempts; {
		err = j.attempt(ctx)
		if errors.Is(err, errReplan) || errors.Is(err, bucket.ErrConflict) {
			attempts++
		} else if !errors.Is(err, errWaited) {
			break
		}
	}
	j.retainedByAll.Add(-j.retained.Load())
	result := j.result
	switch {
	case err != nil && !j.committed:
		result = Result{exists: true}
	case j.written != nil && (err != nil || !result.Changed()):
		result = *j.written
	}
	if err == nil {
		err = j.finishErase(ctx, &result)
	}
	result.ID, result.BytesRead, result.Err = j.p.ID, j.bytesRead.Load(), err
	return result
}

func (j *job) attempt(ctx context.Context) error {
	if err := j.load(ctx); err != nil {
		return err
	}
	j.result, j.missing, j.reported = Result{firstWritten: j.inventory.oldest}, nil, map[string]bool{}
	var m *manifest.Manifest
	switch {
	case j.manifest.Doc != nil:
		m = j.manifest.Doc.Clone()
	case j.listed || j.manifest.Damage != nil || len(j.inventory.logs)+len(j.inventory.strayIndexes) > 0 || j.inventory.note != manifest.Note{}:
		m = j.p.Initial(0)
	default:
		return nil // nothing here is tierlog's
	}
	j.note = m.Note().Join(j.inventory.note)
	if j.note.Removed {
		return j.keepRemoved(ctx, m)
	}
	s, err := j.survey(ctx, m)
	if err != nil {
		return err
	}
	histories, err := j.plan(ctx, m, s)
	if err != nil {
		return err
	}
	j.describe(m, histories, s.damaged)
	return j.commit(ctx, m, histories, s.damaged)
}

// load reads the manifest, and lists the partition unless the last listing still serves.
//
// A sound manifest names whatever was committed after the listing. A lost one, or one that
// went back, does not, so the listing must be made after that happened. So must one that is to
// have the notes of an erase.
func (j *job) load(ctx context.Context) error {
	for range maxAttempts {
		before := j.manifest
		found, err := j.p.InspectManifest(ctx)
		if err != nil {
			return err
		}
		j.manifest = found
		advanced := found.Doc != nil && (before.Doc == nil || found.Doc.Sequence > before.Doc.Sequence && found.Doc.ErasedAt == before.Doc.ErasedAt)
		if j.inventory != nil && (found.ETag == before.ETag || advanced) {
			return nil
		}
		j.inventory = &inventory{logs: map[string]*object{}}
		if err := j.inventory.list(ctx, j.p, j.p.Dir()); err != nil {
			return err
		}
		j.lease = watchLease(found.Doc, j.inventory.manifestWritten, j.opts.Lease)
	}
	return errReplan
}

func (j *job) manifestChanged(ctx context.Context) (bool, error) {
	found, err := j.p.InspectManifest(ctx)
	return found.ETag != j.manifest.ETag, err
}

// keepRemoved makes sure that the manifest of a removed history says so.
func (j *job) keepRemoved(ctx context.Context, m *manifest.Manifest) error {
	j.result.exists, j.result.written, j.result.Removed, j.result.hasLogs = true, true, true, len(j.inventory.sorted()) > 0
	if m.Removed {
		return nil
	}
	if err := m.Obey(ctx, nil, j.note); err != nil {
		return err
	}
	histories := draftsOf(m)
	histories[0].changed = true
	j.foundManifest("it is from before the history was removed")
	return j.commit(ctx, m, histories, nil)
}

// commit writes the indexes, then the manifest, and then sets the damaged objects aside.
func (j *job) commit(ctx context.Context, m *manifest.Manifest, histories []*draft, damaged []*object) error {
	if !j.result.Changed() {
		return nil
	}
	// What looks missing may have been pruned since the manifest was read.
	if changed, err := j.manifestChanged(ctx); changed || err != nil {
		return cmp.Or(err, errReplan)
	}
	if j.opts.DryRun {
		return nil
	}
	if j.written != nil {
		j.result.Indexes = max(j.result.Indexes, j.written.Indexes)
	}
	j.written = new(j.result)
	fence := max(m.Fence, j.inventory.highestFence)
	if err := j.writeIndexes(ctx, histories, fence); err != nil {
		return err
	}
	if anyChanged(histories) {
		if err := j.writeManifest(ctx, m, histories, fence); err != nil {
			return err
		}
		j.committed = true
	}
	for _, o := range damaged {
		if err := j.p.SetAside(ctx, o.name, o.stored, o.written); err != nil && !errors.Is(err, bucket.ErrNotFound) {
			return err
		}
	}
	return nil
}
