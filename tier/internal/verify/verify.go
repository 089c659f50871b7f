// Package verify checks a partition's objects against its manifest and against a replica, and
// repairs damaged ones. It uses no cache, and never changes a manifest.
package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/manifest"
	"github.com/tierlog/tierlog/tier/internal/orphan"
)

// Parallel bounds the topics that are looked up, and the partitions that are checked at a time.
const Parallel = 8

var errMissing = errors.New("it is missing")

// Problem is one damaged object.
type Problem struct {
	Key                  string
	From, To             int64
	Detail               string
	Repairable, Repaired bool
	Differs              bool
}

// Result is what was learned of one partition.
type Result struct {
	Extents, Bytes, BytesRead, BatchesCompared, Orphans, OrphanBytes int64
	ClearExtents                                                     int64
	Problems                                                         []Problem
	Gaps                                                             []manifest.Gap
	// OnlyCopies are among the orphans. Those that are overdue are also Problems.
	OnlyCopies []orphan.OnlyCopy
}

// Verifier is safe for concurrent use.
type Verifier struct {
	store        *archive.Store
	deep, dryRun bool
	// encrypted says that no extent should be in the clear.
	encrypted bool
	// extents and reads bound the extents that are being checked, and the GETs of their records; see weight.
	extents, reads *semaphore.Weighted
}

// New returns a Verifier without contacting the store.
func New(store *archive.Store, deep, dryRun, encrypted bool) *Verifier {
	return &Verifier{store: store, deep: deep, dryRun: dryRun, encrypted: encrypted, extents: semaphore.NewWeighted(slots), reads: semaphore.NewWeighted(slots)}
}

// job is the check of one partition.
type job struct {
	*Verifier
	// pruned is what the manifest says was deleted.
	pruned             manifest.Note
	erasedAt, erasedTo int64
	p                  archive.Partition
	// replica is nil if no source has this topic id.
	replica *replica
	// sizes comes from a listing made after the manifest was loaded.
	sizes map[string]int64
	// gaps are those of the manifest that was loaded last.
	gaps []manifest.Gap
	// known has, by name, each extent and each bad page seen so far.
	known map[string]*object
}

// object is an extent's pair of objects, or a page that could not be read.
type object struct {
	manifest.Extent
	// current is the extent as the current history has it, if it does.
	current *manifest.Extent
	// layout is from a sound index of a packed object.
	layout *extent.Layout

	page, index, log, mismatch error
	// replicaErr says why the comparison ended early.
	replicaErr     error
	read, compared int64
}

func (o *object) damaged() bool { return cmp.Or(o.page, o.index, o.log, o.mismatch) != nil }

// Partition checks one partition, with the first of the sources that has its
// topic id. An error means that the check is incomplete, and says nothing of damage.
func (v *Verifier) Partition(ctx context.Context, id archive.ID, sources []logdir.Source) (Result, error) {
	j := &job{Verifier: v, p: v.store.Partition(id), known: map[string]*object{}}
	var replicaErr error
	j.replica, replicaErr = findReplica(ctx, id.TopicID, sources)
	named, err := j.checkNamed(ctx)
	var r Result
	if damage, ok := errors.AsType[*record.CorruptError](err); ok {
		r.Problems, err = []Problem{{Key: damage.File, Detail: archive.Detail(damage)}}, nil
		named = nil
	}
	r.Gaps = j.gaps
	confirmed, allPagesRead := err == nil, err == nil && named != nil
	for name, o := range named {
		if o == nil {
			continue
		}
		if o.page == nil {
			r.Extents, r.Bytes = r.Extents+1, r.Bytes+o.Size
			if j.encrypted && o.KeyID == "" {
				r.ClearExtents++
			}
		} else {
			allPagesRead = false
		}
		r.BytesRead, r.BatchesCompared = r.BytesRead+o.read, r.BatchesCompared+o.compared
		replicaErr = cmp.Or(replicaErr, o.replicaErr)
		var fix Problem
		if confirmed && len(sources) > 0 && cmp.Or(o.index, o.log) != nil {
			var repairErr error
			fix, repairErr = j.repair(ctx, o)
			err = cmp.Or(err, repairErr)
		}
		r.Problems = append(r.Problems, j.problems(name, o, fix, confirmed)...)
	}
	if confirmed && named != nil {
		err = cmp.Or(err, j.checkNotes(ctx, &r), j.checkEraseNotes(ctx, &r))
	}
	// The objects that a lost page names would be mistaken for orphans.
	if allPagesRead {
		err = cmp.Or(err, j.checkOrphans(ctx, named, &r))
	}
	slices.SortFunc(r.Problems, func(a, b Problem) int { return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(a.Detail, b.Detail)) })
	if err == nil && replicaErr != nil {
		// Not wrapped, so that damage on the broker is not reported as damage to the archive.
		err = fmt.Errorf("the broker's copy could not be compared: %s", replicaErr.Error())
	}
	return r, err
}

// problems lists an object's faults. A missing object is listed only if confirmed is set, since a
// concurrent prune may have deleted it.
func (j *job) problems(name string, o *object, fix Problem, confirmed bool) []Problem {
	var all []Problem
	add := func(key string, fault error, p Problem) {
		if fault != nil && (confirmed || !errors.Is(fault, errMissing)) {
			p.Key, p.From, p.To, p.Detail = key, o.Base, o.End, archive.Detail(fault)+p.Detail
			all = append(all, p)
		}
	}
	add(j.p.PageKey(name), o.page, Problem{})
	add(j.p.IndexKey(name), o.index, fix)
	add(j.p.LogKey(name), o.log, fix)
	add(j.p.LogKey(name), o.mismatch, Problem{Differs: true})
	return all
}

// checkOrphans counts the objects that the manifest does not name, and finds those
// that may be the only copy of their records.
func (j *job) checkOrphans(ctx context.Context, named map[string]*object, r *Result) (err error) {
	var unnamedRecords bool
	for key, size := range j.sizes {
		name := strings.TrimSuffix(path.Base(key), path.Ext(key))
		_, _, ours := manifest.ParseObjectName(name)
		if _, wanted := named[name]; ours && !wanted {
			r.Orphans, r.OrphanBytes = r.Orphans+1, r.OrphanBytes+size
			unnamedRecords = unnamedRecords || key == j.p.LogKey(name)
		}
	}
	if !unnamedRecords {
		return nil
	}
	r.OnlyCopies, err = orphan.FindOnlyCopies(ctx, j.p)
	for _, c := range r.OnlyCopies {
		if c.Overdue {
			r.Problems = append(r.Problems, Problem{Key: c.Key, From: c.From, To: c.To, Detail: "no manifest names it, and it may be the only copy of its records"})
		}
	}
	return err
}

// checkNamed checks and returns all objects that the manifest names; a good page maps to nil. A
// prune may delete an object meanwhile, so after finding a fault it loads the manifest again, and
// keeps the fault only if the object is still named.
func (j *job) checkNamed(ctx context.Context) (named map[string]*object, err error) {
	var head archive.Head
	for {
		before := head.ETag
		head, err = j.p.Require(ctx, head)
		if err != nil || named != nil && head.ETag == before {
			return named, err
		}
		j.gaps, j.pruned, j.erasedAt, j.erasedTo = head.Doc.Gaps, head.Doc.Note(), head.Doc.ErasedAt, head.Doc.ErasedTo
		w := walk{job: j, named: map[string]*object{}}
		for i, h := range head.Doc.Histories() {
			if err := w.tree(ctx, h.Tree, i == 0); err != nil {
				return named, err
			}
		}
		named = w.named
		if err := j.checkAll(ctx, w.fresh, head.Doc.Epochs); err != nil || !slices.ContainsFunc(w.fresh, (*object).damaged) {
			return named, err
		}
	}
}

func (j *job) list(ctx context.Context) error {
	j.sizes = map[string]int64{}
	for entry, err := range j.p.Bucket().List(ctx, j.p.Dir(), bucket.ListOptions{}) {
		if err != nil {
			return err
		}
		j.sizes[entry.Key] = entry.Size
	}
	return nil
}

// checkAll lists the partition, while it loads the first indexes.
func (j *job) checkAll(ctx context.Context, objects []*object, epochs []manifest.Epoch) error {
	g, groupCtx := errgroup.WithContext(ctx)
	var listing errgroup.Group
	listing.Go(func() error { return j.list(groupCtx) })
	g.Go(listing.Wait)
	for _, o := range objects {
		if o.page != nil {
			continue
		}
		weight := j.weight(o.IndexSize)
		if j.extents.Acquire(groupCtx, weight) != nil {
			return cmp.Or(g.Wait(), ctx.Err())
		}
		g.Go(func() error {
			defer j.extents.Release(weight)
			return j.check(groupCtx, o, epochs, listing.Wait)
		})
	}
	return g.Wait()
}

// faultOf returns the damage that a read error shows, or nil if the request just failed.
func faultOf(err error) error {
	switch {
	case errors.Is(err, bucket.ErrNotFound):
		return errMissing
	case errors.Is(err, record.ErrCorrupt):
		return err
	}
	return nil
}
