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

// Snapshots is where one history's snapshots lie.
type Snapshots struct {
	store *Store
	dir   string
}

// SnapshotRef names a stored snapshot.
type SnapshotRef struct {
	Key  string
	Time time.Time
}

// Snapshots makes no request.
func (s *Store) Snapshots(topic, topicID string) (Snapshots, error) {
	err := ID{Topic: topic, TopicID: topicID}.Check()
	return Snapshots{store: s, dir: topicsDir + topic + "/" + topicID + "/snapshots/"}, err
}

// Add stores a sealed snapshot under a key that no other has.
func (s Snapshots) Add(ctx context.Context, at time.Time, data []byte) error {
	key := s.dir + at.UTC().Format(snapshotTime) + "-" + Unique() + ".json"
	_, err := s.store.put(ctx, key, bytes.NewReader(data), int64(len(data)), bucket.PutOptions{IfAbsent: true})
	if errors.Is(err, bucket.ErrConflict) {
		// A resent request met its own first attempt, which may not have landed.
		_, _, err = bucketio.ReadAll(ctx, s.store.bucket, key, bucket.GetOptions{}, int64(len(data)))
	}
	return err
}

// NewestFirst yields the snapshots taken at or before notAfter, or all of them
// if that is zero. It passes over objects that are not named as snapshots are.
func (s Snapshots) NewestFirst(ctx context.Context, notAfter time.Time) iter.Seq2[SnapshotRef, error] {
	wanted := func(layout, name string) (time.Time, bool) {
		at, err := time.Parse(layout, name)
		return at, err == nil && (notAfter.IsZero() || !at.After(notAfter))
	}
	return func(yield func(SnapshotRef, error) bool) {
		days, err := s.descending(ctx, "")
		if err != nil {
			yield(SnapshotRef{}, err)
			return
		}
		for _, day := range days {
			if _, ok := wanted(snapshotDay, day); !ok {
				continue
			}
			names, err := s.descending(ctx, day)
			if err != nil {
				yield(SnapshotRef{}, err)
				return
			}
			for _, name := range names {
				at, ok := wanted(snapshotTime, name[:min(len(name), len(snapshotTime))])
				if ok && strings.HasSuffix(name, ".json") && !yield(SnapshotRef{Key: s.dir + name, Time: at}, nil) {
					return
				}
			}
		}
	}
}

// descending lists one directory, by names relative to s.dir.
func (s Snapshots) descending(ctx context.Context, sub string) ([]string, error) {
	var names []string
	for entry, err := range s.store.bucket.List(ctx, s.dir+sub, bucket.ListOptions{Shallow: true}) {
		if err != nil {
			return nil, err
		}
		names = append(names, strings.TrimPrefix(entry.Key, s.dir))
	}
	slices.Sort(names)
	slices.Reverse(names)
	return names, nil
}
