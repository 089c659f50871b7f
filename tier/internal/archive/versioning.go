package archive

import (
	"context"

	"github.com/tierlog/tierlog/tier/bucket"
)

// Versioned says whether the store keeps versions of the partition's manifest or
// of tierlog.json. The first is as new as the last change. The second is the
// archive's oldest object, and so tells of versioning that has been suspended.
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
