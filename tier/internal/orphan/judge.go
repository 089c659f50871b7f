package orphan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/index"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// parallelReads bounds the .log objects of one partition that are read at a time.
const parallelReads = 4

// Verdict says whether a .log may be deleted. The zero value says that it may not.
type Verdict struct {
	// Redundant says that each of its records was pruned, was removed with its
	// history, or has just been read from one of Copies.
	Redundant bool
	Copies    []manifest.Extent
	// Gone says that it was deleted after the listing.
	Gone bool
}

// OnlyCopy says whether the .log may be the only copy of a record.
func (v Verdict) OnlyCopy() bool { return !v.Redundant && !v.Gone }

// Judge returns a verdict on each orphaned .log, by name. ends has the end offsets
// of objects that the caller knows, which are then not read.
//
// After an error the verdicts still hold: what could not be read is not redundant.
func (s *Survey) Judge(ctx context.Context, ends map[string]int64) (map[string]Verdict, error) {
	var mu sync.Mutex
	verdicts := map[string]Verdict{}
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(parallelReads)
	for _, o := range s.Orphans {
		if o.Kind != Log {
			continue
		}
		g.Go(func() error {
			verdict, err := s.judge(ctx, o, ends)
			if errors.Is(err, bucket.ErrNotFound) {
				verdict.Gone = true
			} else if err != nil && !unreadable(err) {
				return fmt.Errorf("checking whether %s is the only copy of its records: %w", o.Key, err)
			}
			mu.Lock()
			defer mu.Unlock()
			verdicts[o.Name] = verdict
			return nil
		})
	}
	err := g.Wait()
	return verdicts, err
}

// unreadable says whether err is the fault of an object rather than of the store.
func unreadable(err error) bool {
	return errors.Is(err, bucket.ErrNotFound) || errors.Is(err, bucket.ErrRange) || errors.Is(err, record.ErrCorrupt) || errors.Is(err, record.ErrOldFormat)
}

// judge reads as little as it can: nothing if the manifest decides, then the
// object's last batches, and all of it only if it may be a duplicate.
func (s *Survey) judge(ctx context.Context, o Orphan, ends map[string]int64) (Verdict, error) {
	m := s.Head.Doc
	if end, known := ends[o.Name]; m.Removed || known && end <= m.Floor {
		return Verdict{Redundant: true}, nil
	}
	if !s.prunedOrCovered(o.Base) {
		return Verdict{}, nil
	}
	x, err := s.loadIndex(ctx, o)
	if err != nil {
		return Verdict{}, err
	}
	if x != nil {
		end, err := s.endOffset(ctx, o, x)
		if err != nil || !s.prunedOrCovered(end-1) {
			return Verdict{}, err
		}
		if end <= m.Floor {
			return Verdict{Redundant: true}, nil
		}
	}
	return s.compare(ctx, o, x)
}

func (s *Survey) prunedOrCovered(offset int64) bool {
	m := s.Head.Doc
	return offset < m.Floor || slices.ContainsFunc(m.Histories(), func(h *manifest.History) bool { return h.Covers(offset) })
}

// loadIndex returns nil if the .log has no sound index, as after a crash between the two.
func (s *Survey) loadIndex(ctx context.Context, o Orphan) (*index.Index, error) {
	x, _, err := archive.Load(ctx, s.p.Store(), s.p.IndexKey(o.Name), bucket.GetOptions{}, index.MaxSize, index.Parse)
	if unreadable(err) || err == nil && x.Size() != o.Size {
		return nil, nil
	}
	return x, err
}

// endOffset returns the offset after the last batch of a .log. x may be nil.
func (s *Survey) endOffset(ctx context.Context, o Orphan, x *index.Index) (int64, error) {
	var position int64
	if x != nil {
		position = x.Entry(x.Len() - 1).Position
	}
	end := o.Base
	for batch, err := range s.p.Batches(ctx, o.Name, o.Size, x, position) {
		if err != nil {
			return end, err
		}
		end = max(end, batch.NextOffset())
	}
	return end, nil
}

// OnlyCopy is a .log that may be the only copy of its records; see tier.OnlyCopy.
type OnlyCopy struct {
	Key      string
	From, To int64
	Bytes    int64
	Overdue  bool
}

// FindOnlyCopies returns, in order of offset, the .log objects that a collection keeps.
func FindOnlyCopies(ctx context.Context, p archive.Partition) ([]OnlyCopy, error) {
	s, err := Take(ctx, p, archive.Head{}, false)
	if err != nil {
		return nil, err
	}
	return s.onlyCopies(ctx)
}

// FindOnlyCopiesAt returns those of them that begin at base, and that no writer with
// a lease may be about to commit. If no object begins there, it makes one request.
func FindOnlyCopiesAt(ctx context.Context, p archive.Partition, base int64) ([]OnlyCopy, error) {
	s := &Survey{p: p}
	if err := s.list(ctx, fmt.Sprintf("%s%020d.", p.Dir(), base)); err != nil || len(s.Orphans) == 0 {
		return nil, err
	}
	// The manifest's date tells whether its lease is alive.
	if err := s.list(ctx, p.ManifestKey()); err != nil {
		return nil, err
	}
	head, err := p.Require(ctx, archive.Head{})
	if err != nil {
		return nil, err
	}
	if err := s.Update(ctx, head); err != nil {
		return nil, err
	}
	s.Orphans = slices.DeleteFunc(s.Orphans, s.UnderLease)
	return s.onlyCopies(ctx)
}

func (s *Survey) onlyCopies(ctx context.Context) ([]OnlyCopy, error) {
	if err := s.keepOnlyCopies(ctx); err != nil || len(s.Orphans) == 0 {
		return nil, err
	}
	// A commit or a prune may have overtaken the manifest that they were judged by.
	head, err := s.p.Require(ctx, s.Head)
	if err != nil {
		return nil, err
	}
	if head.ETag != s.Head.ETag {
		if err := s.Update(ctx, head); err != nil {
			return nil, err
		}
		if err := s.keepOnlyCopies(ctx); err != nil {
			return nil, err
		}
	}
	return s.describe(ctx)
}

// keepOnlyCopies drops all other orphans from the survey.
func (s *Survey) keepOnlyCopies(ctx context.Context) error {
	verdicts, err := s.Judge(ctx, nil)
	s.Orphans = slices.DeleteFunc(s.Orphans, func(o Orphan) bool { return o.Kind != Log || !verdicts[o.Name].OnlyCopy() })
	return err
}

// describe reads the offsets of the orphans, all of which are .log objects.
func (s *Survey) describe(ctx context.Context) ([]OnlyCopy, error) {
	copies := make([]OnlyCopy, len(s.Orphans))
	var g errgroup.Group
	g.SetLimit(parallelReads)
	for i, o := range s.Orphans {
		copies[i] = OnlyCopy{Key: o.Key, From: o.Base, To: o.Base, Bytes: o.Size, Overdue: !o.young() && !s.UnderLease(o)}
		g.Go(func() error {
			x, err := s.loadIndex(ctx, o)
			if err == nil {
				copies[i].To, err = s.endOffset(ctx, o, x)
			}
			if unreadable(err) {
				copies[i].To = o.Base
				return nil
			}
			return err
		})
	}
	err := g.Wait()
	slices.SortFunc(copies, func(a, b OnlyCopy) int { return cmp.Compare(a.Key, b.Key) })
	return copies, err
}
