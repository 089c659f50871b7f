package archive

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/bucketio"
)

// A snapshot's key has a directory for each day, so that finding the newest
// takes two short listings however long the topic has lived.
const (
	snapshotDay  = "2006-01-02/"
	snapshotTime = snapshotDay + "150405.000Z"
)

// Snapshots is the directory of one topic id's snapshots.
type Snapshots struct {
	store *Store
	dir   string
}

// SnapshotRef names a stored snapshot.
type SnapshotRef struct {
	Key  string
	Time time.Time
}

// Snapshots returns that directory without contacting the store.
func (s *Store) Snapshots(topic, topicID string) (Snapshots, error) {
	err := ID{Topic: topic, TopicID: topicID}.Check()
	return Snapshots{store: s, dir: topicsDir + topic + "/" + topicID + "/snapshots/"}, err
}

// Add stores an encoded snapshot under a new, unique key.
func (s Snapshots) Add(ctx context.Context, at time.Time, data []byte) error {
	key := s.dir + at.UTC().Format(snapshotTime) + "-" + Unique() + ".json"
	_, err := s.store.put(ctx, key, bytes.NewReader(data), int64(len(data)), bucket.PutOptions{IfAbsent: true})
	if errors.Is(err, bucket.ErrConflict) {
		// A resent request conflicted with its own first attempt. Check that it was stored.
		_, _, err = bucketio.ReadAll(ctx, s.store.bucket, key, bucket.GetOptions{}, int64(len(data)))
	}
	return err
}

// NewestFirst yields the snapshots taken at or before notAfter, or all of them if that is zero. It
// ignores objects with other kinds of name.
func (s Snapshots) NewestFirst(ctx context.Context, notAfter time.Time) iter.Seq2[SnapshotRef, error] {
	wanted := func(layout, name string) (time.Time, bool) {
		at, err := time.Parse(layout, name)
		return at, err == nil && (notAfter.IsZero() || !at.After(notAfter))
	}
	return func(yield func(SnapshotRef, error) bool) {
		days, err := s.store.children(ctx, s.dir)
		for _, day := range slices.Backward(days) {
			if _, ok := wanted(snapshotDay, day); !ok || err != nil {
				continue
			}
			var names []string
			names, err = s.store.children(ctx, s.dir+day)
			for _, name := range slices.Backward(names) {
				name = day + name
				at, ok := wanted(snapshotTime, name[:min(len(name), len(snapshotTime))])
				if ok && strings.HasSuffix(name, ".json") && !yield(SnapshotRef{Key: s.dir + name, Time: at}, nil) {
					return
				}
			}
		}
		if err != nil {
			yield(SnapshotRef{}, err)
		}
	}
}

// Prune deletes the snapshots that a newer one had replaced by the time before.
func (s Snapshots) Prune(ctx context.Context, before time.Time, dryRun bool) (pruned int, _ error) {
	replaced := false
	for ref, err := range s.NewestFirst(ctx, before) {
		if err == nil && replaced && !dryRun {
			err = s.store.bucket.Delete(ctx, ref.Key)
		}
		if err != nil {
			return pruned, err
		}
		if replaced {
			pruned++
		}
		replaced = true
	}
	return pruned, nil
}
