package archive

import (
	"context"
	"errors"
	"fmt"

	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// ErrOtherCluster matches the refusal to mix two clusters in one archive.
var ErrOtherCluster = errors.New("the archive belongs to another cluster")

// Root is tierlog.json, which marks a prefix as an archive.
type Root struct {
	Sequence int64 `json:"sequence"`
	// ClusterID is empty until a source has named a cluster.
	ClusterID string `json:"clusterId"`
}

func (s *Store) root() document[Root] {
	return document[Root]{store: s, key: "tierlog.json", decode: manifest.Unseal[Root]}
}

// Root returns nil if nothing was ever archived here.
func (s *Store) Root(ctx context.Context) (*Root, error) {
	v, err := s.root().load(ctx, Version[Root]{})
	return v.Doc, err
}

// Admits returns an error if the archive belongs to another cluster.
func (r *Root) Admits(clusterID string) error {
	if r == nil || r.ClusterID == "" || clusterID == "" || r.ClusterID == clusterID {
		return nil
	}
	return fmt.Errorf("%w: it holds %q, and the log directory is from %q", ErrOtherCluster, r.ClusterID, clusterID)
}

// Claim creates the archive if need be, and ties it to a cluster. Only with
// adopt does it take the archive from another.
func (s *Store) Claim(ctx context.Context, clusterID string, adopt bool) error {
	_, err := s.root().update(ctx, func(r Root) (Root, error) {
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
