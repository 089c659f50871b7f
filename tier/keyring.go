package tier

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/keyring"
	"github.com/tierlog/tierlog/tier/internal/manifest"
	"github.com/tierlog/tierlog/tier/internal/orphan"
)

var (
	// ErrMissingKey matches the error for reading an object whose key Options.Keyring lacks. The
	// message names the key's id. It never matches record.ErrCorrupt.
	ErrMissingKey = keyring.ErrMissing
	// ErrNeedsKeyring matches the refusal of a writer that has none of an encrypted archive's keys.
	ErrNeedsKeyring = archive.ErrNeedsKeyring
)

// Keyring is a file of keys. It is read again before each upload, and when an object needs a key
// that it did not have, so a running program needs no restart for a new key.
type Keyring struct{ file *keyring.Keyring }

// Key describes a key, without its secret.
type Key struct {
	ID      string    `json:"id"`
	Created time.Time `json:"created"`
}

// AddKey adds a random key to the keyring file at path, which it creates if necessary, for its owner alone to read.
func AddKey(path string) (Key, error) {
	key, err := keyring.Add(path)
	if err != nil {
		return Key{}, err
	}
	return Key{key.ID, key.Created}, nil
}

// OpenKeyring reads a file that AddKey has made. warn, if not nil, is told if every user can read
// the file, and if it later cannot be read again.
func OpenKeyring(path string, warn func(error)) (*Keyring, error) {
	file, err := keyring.Open(path, warn)
	if err != nil {
		return nil, err
	}
	return &Keyring{file}, nil
}

// Keys lists the keys, with the newest last. A nil Keyring has none.
func (k *Keyring) Keys() (keys []Key) {
	for _, key := range k.inner().Keys() {
		keys = append(keys, Key{key.ID, key.Created})
	}
	return keys
}

func (k *Keyring) inner() *keyring.Keyring {
	if k == nil {
		return nil
	}
	return k.file
}

// CheckKey returns an error that matches ErrMissingKey unless the extents with that Extent.KeyID can be read.
func (a *Archive) CheckKey(id string) (err error) {
	if id != "" {
		_, err = a.keys.inner().Find(id)
	}
	return err
}

// CheckKeyring returns an error that matches ErrMissingKey if the archive is encrypted, and
// Options.Keyring has none of the keys that were ever used in it.
func (a *Archive) CheckKeyring(ctx context.Context) error {
	root, err := a.store.Root(ctx)
	if err != nil || root == nil {
		return err
	}
	for _, id := range root.KeyIDs {
		err = a.CheckKey(id)
		if err == nil {
			return nil
		}
	}
	if err != nil {
		return fmt.Errorf("the archive is encrypted: %w", err)
	}
	return nil
}

// KeyUse counts the .log objects that need one key.
type KeyUse struct {
	// ID is empty for those in the clear.
	ID      string `json:"id"`
	Objects int64  `json:"objects"`
	// Unnamed counts those of them that no manifest names, which Repack does not rewrite.
	Unnamed     int64 `json:"unnamed"`
	StoredBytes int64 `json:"storedBytes"`
}

// KeyUses says which keys the archive's objects need, in order of id. It needs no key itself. It lists
// every partition. After an error the counts are incomplete, and show no key to be unneeded.
func (a *Archive) KeyUses(ctx context.Context) ([]KeyUse, error) {
	ids, err := a.partitionDirs(ctx, "")
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	uses := map[string]KeyUse{}
	count := func(id string, stored, unnamed int64) {
		mu.Lock()
		defer mu.Unlock()
		use := uses[id]
		uses[id] = KeyUse{id, use.Objects + 1, use.Unnamed + unnamed, use.StoredBytes + stored}
	}
	_, damage, err := archive.LoadEach(ctx, ids, func(ctx context.Context, id archive.ID) (struct{}, error) {
		return struct{}{}, countKeyUses(ctx, a.store.Partition(id), count)
	})
	var sorted []KeyUse
	for _, id := range slices.Sorted(maps.Keys(uses)) {
		sorted = append(sorted, uses[id])
	}
	return sorted, errors.Join(damage, err)
}

func countKeyUses(ctx context.Context, p archive.Partition, count func(id string, stored, unnamed int64)) error {
	listing, err := orphan.List(ctx, p, archive.Head{}, false)
	if err != nil {
		return err
	}
	var named map[string]manifest.Extent
	_, err = p.View(ctx, listing.Head, func(m *manifest.Manifest) error {
		named = map[string]manifest.Extent{}
		for _, h := range m.Histories() {
			for e, err := range h.Walk(ctx, p, func(s manifest.Summary) bool { return s.Size > 0 }) {
				if err != nil {
					return err
				}
				named[e.Object] = e
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, e := range named {
		count(e.KeyID, e.StoredSize(), 0)
	}
	unnamed, err := p.KeptLogs(ctx)
	if err != nil {
		return err
	}
	for _, o := range listing.Orphans {
		if o.Kind == orphan.Log {
			unnamed = append(unnamed, p.Log(manifest.Extent{Object: o.Name, Size: o.Size}))
		}
	}
	return countUnnamed(ctx, unnamed, count)
}

// countUnnamed leaves out an object whose header is damaged, since no key can read it.
func countUnnamed(ctx context.Context, logs []extent.Object, count func(id string, stored, unnamed int64)) error {
	for _, log := range logs {
		opened, err := log.Open(ctx)
		switch {
		case err == nil:
			count(opened.Layout.KeyID(), log.Stored, 1)
		case !errors.Is(err, bucket.ErrNotFound) && !errors.Is(err, record.ErrCorrupt):
			return err
		}
	}
	return nil
}
