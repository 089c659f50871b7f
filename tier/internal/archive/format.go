package archive

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/tierlog/tierlog/tier/internal/keyring"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

var (
	// ErrNeedsUpgrade matches the refusal of a feature that format 1 lacks.
	ErrNeedsUpgrade = errors.New("the archive has format 1")
	// ErrNeedsKeyring matches the refusal of a writer that lacks an encrypted archive's keys.
	ErrNeedsKeyring = errors.New("the archive is encrypted")
)

// Format is that of a new manifest or topic list. It is known once tierlog.json has been read.
func (s *Store) Format() manifest.Format { return manifest.Format{Upgraded: s.upgraded.Load()} }

// admitPacking refuses a writer whose extents do not fit the archive, and adds its key to r.
//
// One key in common is enough, so that writers can get a new key one by one. None means that
// someone has made a keyring for each machine, and no reader would have them all.
func (s *Store) admitPacking(r *Root, adopt bool) error {
	how := s.Packing()
	known := func(k *keyring.Key) bool { return slices.Contains(r.KeyIDs, k.ID) }
	switch {
	case !how.Raw() && !r.Upgraded:
		return fmt.Errorf("%w, which has no compression or encryption", ErrNeedsUpgrade)
	case how.Key == nil && len(r.KeyIDs) > 0:
		return fmt.Errorf("%w with key %s, so no record can be written to it without a keyring", ErrNeedsKeyring, r.KeyIDs[len(r.KeyIDs)-1])
	case how.Key == nil:
		return nil
	case known(how.Key):
		last := r.KeyIDs[len(r.KeyIDs)-1]
		if _, err := s.opts.Keys.Find(last); err != nil {
			s.opts.Keys.WarnOutdated(last)
		}
		return nil
	case len(r.KeyIDs) > 0 && !adopt && !slices.ContainsFunc(s.opts.Keys.Keys(), known):
		return fmt.Errorf("%w with key %s, and this keyring has only other keys", ErrNeedsKeyring, strings.Join(r.KeyIDs, ", "))
	}
	r.KeyIDs = append(slices.Clip(r.KeyIDs), how.Key.ID)
	return nil
}

// Raised counts the documents that Upgrade raised.
type Raised struct{ Root, Topics, Manifests int64 }

// Upgrade raises tierlog.json to format 2, and then every topic list and manifest. The root comes
// first, so that no older release starts while the others are raised. Damage in one topic does not
// stop the others, and another call finishes the work.
func (s *Store) Upgrade(ctx context.Context, dryRun bool) (raised Raised, _ error) {
	_, err := s.root().update(ctx, func(r Root) (Root, error) {
		if r.Sequence == 0 {
			return r, Damaged(rootKey, ErrRootLost)
		}
		r.Sequence++
		return r, raise(&r.Format, dryRun, &raised.Root)
	})
	if err != nil {
		return Raised{}, err
	}
	names, err := s.TopicNames(ctx)
	if err != nil {
		return raised, err
	}
	var all []ID
	var mu sync.Mutex
	topics, topicDamage, err := LoadEach(ctx, names, func(ctx context.Context, name string) (n int64, _ error) {
		ids, err := s.PartitionDirs(ctx, name, nil)
		if err != nil {
			return 0, err
		}
		mu.Lock()
		all = append(all, ids...)
		mu.Unlock()
		err = s.UpdateTopic(ctx, name, func(t *Topic) error {
			if len(t.Histories) == 0 {
				return ErrUnchanged
			}
			return raise(&t.Format, dryRun, &n)
		})
		return n, err
	})
	if err != nil {
		return raised, err
	}
	manifests, damage, err := LoadEach(ctx, all, func(ctx context.Context, id ID) (n int64, _ error) {
		head, err := s.Partition(id).Load(ctx, Head{})
		if err == nil && head.Doc != nil {
			_, err = s.Partition(id).Commit(ctx, head, func(m *manifest.Manifest, _ manifest.PageStore) error { return raise(&m.Format, dryRun, &n) })
		}
		return n, err
	})
	for _, n := range topics {
		raised.Topics += n
	}
	for _, n := range manifests {
		raised.Manifests += n
	}
	return raised, errors.Join(topicDamage, damage, err)
}

// raise is the change of one document. It sets count to 1 unless the document has format 2 already.
func raise(f *manifest.Format, dryRun bool, count *int64) error {
	if f.Upgraded {
		return ErrUnchanged
	}
	f.Upgraded, *count = true, 1
	if dryRun {
		return ErrUnchanged
	}
	return nil
}
