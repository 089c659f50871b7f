package prune

import (
	"context"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

const (
	parallelDeletes = 16
	// staleUpload is the age at which the unfinished write of a manifest, whose
	// key has no fence, is given up. A live one would only fail and be retried.
	staleUpload = time.Hour
)

// Collected says what a collection freed.
type Collected struct {
	Objects, Bytes, Uploads int64
}

// Collect deletes the partition's objects that no manifest names, and aborts its
// unfinished uploads. It leaves alone any key that tierlog would not have made.
//
// Such an object may be one that a writer is about to commit. So the fence is
// raised first: the commit then fails, and the writer uploads again.
func Collect(ctx context.Context, p archive.Partition, head archive.Head, dryRun bool) (Collected, error) {
	found, err := survey(ctx, p)
	if err != nil {
		return Collected{}, err
	}
	if head, err = p.Require(ctx, head); err != nil {
		return Collected{}, err
	}
	head, names, err := referenced(ctx, p, head)
	if err != nil {
		return Collected{}, err
	}
	found = slices.DeleteFunc(found, func(l leftover) bool { return l.wanted(names) })
	fence := head.Doc.Fence
	if !dryRun && slices.ContainsFunc(found, func(l leftover) bool { return l.fence == fence }) {
		head, err = p.Commit(ctx, head, func(m *manifest.Manifest, _ manifest.PageStore) error {
			if m.Fence > fence {
				return archive.ErrUnchanged
			}
			m.Fence++
			return nil
		})
		if err == nil {
			head, names, err = referenced(ctx, p, head)
		}
		if err != nil {
			return Collected{}, err
		}
	}
	found = slices.DeleteFunc(found, func(l leftover) bool { return l.wanted(names) || !dryRun && l.fence >= head.Doc.Fence })
	return remove(ctx, p.Bucket(), found, dryRun)
}

// leftover is an object or an unfinished upload that may be garbage.
type leftover struct {
	key, name   string
	fence, size int64
	upload      *bucket.Upload
}

func (l leftover) wanted(names map[string]bool) bool {
	return l.upload == nil && names[l.name] && path.Ext(l.key) != ".upload"
}

func leftoverOf(p archive.Partition, key string) (leftover, bool) {
	name := strings.TrimSuffix(path.Base(key), path.Ext(key))
	fence, ok := manifest.ObjectFence(name)
	ours := []string{p.LogKey(name), p.IndexKey(name), p.PageKey(name), p.MarkerKey(name)}
	return leftover{key: key, name: name, fence: fence}, ok && slices.Contains(ours, key)
}

func survey(ctx context.Context, p archive.Partition) ([]leftover, error) {
	var found []leftover
	prefixes := []string{p.Dir()}
	for entry, err := range p.Bucket().List(ctx, p.Dir(), bucket.ListOptions{}) {
		if err != nil {
			return nil, err
		}
		if l, ok := leftoverOf(p, entry.Key); ok {
			l.size = entry.Size
			if found = append(found, l); entry.Key == p.MarkerKey(l.name) {
				prefixes = append(prefixes, p.LogKey(l.name))
			}
		}
	}
	seen := map[string]bool{}
	for _, prefix := range prefixes {
		for upload, err := range p.Bucket().Uploads(ctx, prefix) {
			if err != nil {
				return nil, err
			}
			l, ok := leftoverOf(p, upload.Key)
			if upload.Key == p.ManifestKey() && time.Since(upload.Started) > staleUpload {
				l.fence, ok = -1, true
			}
			if id := upload.Key + "\x00" + upload.ID; ok && !seen[id] {
				l.upload, seen[id] = &upload, true
				found = append(found, l)
			}
		}
	}
	return found, nil
}

// remove aborts uploads before it deletes the markers that lead to them.
func remove(ctx context.Context, b bucket.Bucket, garbage []leftover, dryRun bool) (Collected, error) {
	var c Collected
	for _, l := range garbage {
		if l.upload == nil {
			c.Objects, c.Bytes = c.Objects+1, c.Bytes+l.size
			continue
		}
		if c.Uploads++; !dryRun {
			if err := b.Abort(ctx, *l.upload); err != nil {
				return Collected{}, err
			}
		}
	}
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(parallelDeletes)
	for _, l := range garbage {
		if l.upload == nil && !dryRun {
			g.Go(func() error { return b.Delete(ctx, l.key) })
		}
	}
	if err := g.Wait(); err != nil {
		return Collected{}, err
	}
	return c, nil
}
