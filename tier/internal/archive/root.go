package archive

import (
	"cmp"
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

const rootKey = "tierlog.json"

// Root is tierlog.json, which marks a prefix as an archive.
type Root struct {
	manifest.Format
	Sequence int64 `json:"sequence"`
	// ClusterID is empty until a source has named a cluster.
	ClusterID string `json:"clusterId"`
	// KeyIDs name the keys that writers have encrypted with, in that order. With any, the archive is encrypted for good.
	KeyIDs []string `json:"keyIds,omitempty"`
}

func (s *Store) root() document[Root] {
	return document[Root]{store: s, key: rootKey, decode: func(data []byte) (*Root, error) {
		root, err := manifest.Unseal[Root](data)
		if err == nil && root.Upgraded {
			s.upgraded.Store(true)
		}
		return root, err
	}}
}

// Root returns tierlog.json, or nil if nothing was ever archived here. If the archive has topics,
// a missing tierlog.json is damage.
func (s *Store) Root(ctx context.Context) (*Root, error) {
	v, err := s.root().load(ctx, Version[Root]{})
	if err != nil || v.Doc != nil {
		return v.Doc, err
	}
	return s.rootNotFound(ctx)
}

// rootNotFound is the rest of Root, after a GET has found no tierlog.json.
func (s *Store) rootNotFound(ctx context.Context) (*Root, error) {
	evidence, err := s.anyTopicObject(ctx)
	if err != nil || evidence == "" {
		return nil, err
	}
	// A writer may have created tierlog.json, and then that object, since the first GET.
	v, err := s.root().load(ctx, Version[Root]{})
	if err == nil && v.Doc == nil {
		err = Damaged(s.root().key, fmt.Errorf("%w, though the archive has %s", ErrRootLost, evidence))
	}
	return v.Doc, err
}

// Began returns a time at which the archive had already been created or adopted. It is zero if
// there is no archive. A copy of an archive has new modification times, so the times at which its
// topics were first seen count too, unless those may be from before it was adopted.
func (s *Store) Began(ctx context.Context) (time.Time, error) {
	began, err := s.rootModified(ctx)
	if err != nil || began.IsZero() {
		return began, err
	}
	root, err := s.root().read(ctx)
	if err != nil || root.Sequence > 1 {
		return began, err
	}
	names, err := s.TopicNames(ctx)
	if err != nil {
		return began, err
	}
	topics, _, err := LoadEach(ctx, names, s.Topic) // a damaged topic must not stop the others
	for _, topic := range topics {
		if topic == nil {
			continue
		}
		for _, history := range topic.Histories {
			if seen := time.UnixMilli(history.FirstSeen).Add(time.Second); seen.Before(began) {
				began = seen
			}
		}
	}
	return began, err
}

// rootModified returns when tierlog.json was written, by the store's clock, or zero.
func (s *Store) rootModified(ctx context.Context) (time.Time, error) {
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
	return fmt.Errorf("%w: its cluster id is %q, and the log directory is from %q", ErrOtherCluster, r.ClusterID, clusterID)
}

// Claim creates the archive if necessary, records its cluster id, and makes sure that this Store may
// write extents there. It needs adopt to take over another cluster's archive, one whose
// tierlog.json is lost, or one that is encrypted with other keys.
func (s *Store) Claim(ctx context.Context, clusterID string, adopt bool) error {
	root, err := s.root().update(ctx, func(r Root) (Root, error) { return s.claimed(ctx, r, clusterID, adopt) })
	if err == nil && root.Upgraded {
		s.upgraded.Store(true)
	}
	return err
}

// CheckClaim returns the error that Claim would, and writes nothing.
func (s *Store) CheckClaim(ctx context.Context, clusterID string, adopt bool) error {
	root, err := s.root().read(ctx)
	if err == nil {
		_, err = s.claimed(ctx, root, clusterID, adopt)
	}
	if errors.Is(err, ErrUnchanged) {
		return nil
	}
	return err
}

// claimed returns tierlog.json as Claim stores it. old is zero if there is none.
func (s *Store) claimed(ctx context.Context, old Root, clusterID string, adopt bool) (Root, error) {
	r := old
	if old.Sequence == 0 {
		_, err := s.rootNotFound(ctx)
		if err != nil && (!adopt || !errors.Is(err, ErrRootLost)) {
			return old, fmt.Errorf("nothing was archived, since the archive may not be new: %w", err)
		}
		r.Upgraded = s.upgraded.Load() || err == nil && !s.Packing().Raw()
	}
	if err := old.Admits(clusterID); err != nil && !adopt {
		return old, err
	}
	if err := s.admitPacking(&r, adopt); err != nil {
		return old, err
	}
	r.ClusterID = cmp.Or(clusterID, old.ClusterID)
	if old.Sequence > 0 && r.ClusterID == old.ClusterID && len(r.KeyIDs) == len(old.KeyIDs) {
		return old, ErrUnchanged
	}
	r.Sequence++
	return r, nil
}

// Versioned reports whether the store keeps versions of the partition's manifest or of
// tierlog.json. The manifest shows versioning that was turned on recently. tierlog.json is the
// oldest object, and shows versioning that has since been suspended.
func (p Partition) Versioned(ctx context.Context) (bool, error) {
	for _, key := range []string{p.ManifestKey(), p.store.root().key} {
		object, err := p.Bucket().Get(ctx, key, bucket.GetOptions{Length: 1})
		if err != nil {
			return false, err
		}
		if err := object.Body.Close(); err != nil || object.Versioned {
			return object.Versioned, err
		}
	}
	return false, nil
}
