package archive

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// ErrOtherCluster matches the refusal to mix two clusters in one archive.
var ErrOtherCluster = errors.New("the archive belongs to another cluster")

// ErrRootLost matches the damage of an archive that has topics and no tierlog.json.
var ErrRootLost = errors.New("it is missing")

// Root is tierlog.json, which marks a prefix as an archive.
type Root struct {
	Sequence int64 `json:"sequence"`
	// ClusterID is empty until a source has named a cluster.
	ClusterID string `json:"clusterId"`
}

func (s *Store) root() document[Root] {
	return document[Root]{store: s, key: "tierlog.json", decode: manifest.Unseal[Root]}
}

// Root returns nil if nothing was ever archived here. If topics were, a missing
// tierlog.json is damage.
func (s *Store) Root(ctx context.Context) (*Root, error) {
	v, err := s.root().load(ctx, Version[Root]{})
	if err != nil || v.Doc != nil {
		return v.Doc, err
	}
	evidence, err := s.anyTopicObject(ctx)
	if err != nil || evidence == "" {
		return nil, err
	}
	// A writer creates tierlog.json first, and may have done both meanwhile.
	v, err = s.root().load(ctx, Version[Root]{})
	if err == nil && v.Doc == nil {
		err = Damaged(s.root().key, fmt.Errorf("%w, though the archive has %s: put back its newest version or, if the archive is this cluster's, run tierlog offload --adopt once", ErrRootLost, evidence))
	}
	return v.Doc, err
}

// Began returns a time by which the archive had been made or adopted, by the store's
// clock. It is zero if there is no archive.
func (s *Store) Began(ctx context.Context) (time.Time, error) {
	key := s.root().key
	for entry, err := range s.bucket.List(ctx, key, bucket.ListOptions{}) {
		if err != nil {
			return time.Time{}, err
		}
		if entry.Key == key {
			return entry.ModTime.Add(time.Second), nil // S3 rounds down to a second
		}
	}
	return time.Time{}, nil
}

// anyTopicObject returns the key of a topic.json, a manifest or a .log, or "".
// Snapshots do not count, since one may be saved before the first offload.
func (s *Store) anyTopicObject(ctx context.Context) (string, error) {
	ours := regexp.MustCompile(`^` + topicsDir + `[^/]+/(topic\.json|[^/]+/\d+/(manifest\.json|\d{20}\.[^/]+\.log))$`)
	for entry, err := range s.bucket.List(ctx, topicsDir, bucket.ListOptions{}) {
		if err != nil || ours.MatchString(entry.Key) {
			return entry.Key, err
		}
	}
	return "", nil
}

// Admits returns an error if the archive belongs to another cluster.
func (r *Root) Admits(clusterID string) error {
	if r == nil || r.ClusterID == "" || clusterID == "" || r.ClusterID == clusterID {
		return nil
	}
	return fmt.Errorf("%w: it holds %q, and the log directory is from %q", ErrOtherCluster, r.ClusterID, clusterID)
}

// Claim creates the archive if need be, and ties it to a cluster. Only with
// adopt does it take the archive from another, or one whose tierlog.json is lost.
func (s *Store) Claim(ctx context.Context, clusterID string, adopt bool) error {
	_, err := s.root().update(ctx, func(r Root) (Root, error) {
		if r.Sequence == 0 && !adopt {
			if _, err := s.Root(ctx); err != nil {
				return r, fmt.Errorf("nothing was archived, since the archive may not be new: %w", err)
			}
		}
		if r.Sequence > 0 && (clusterID == "" || clusterID == r.ClusterID) {
			return r, ErrUnchanged
		}
		if err := r.Admits(clusterID); err != nil && !adopt {
			return r, err
		}
		return Root{Sequence: r.Sequence + 1, ClusterID: clusterID}, nil
	})
	return err
}
