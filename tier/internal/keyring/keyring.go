// Package keyring owns the file of keys that an archive is encrypted with, and derives each
// object's cipher from them. No error or method of it shows a secret.
package keyring

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// IDSize is the size of a key's id, before it is written in hex.
const IDSize = 8

const secretSize = 32

// ErrMissing matches the error for an object whose key is not at hand.
var ErrMissing = errors.New("missing key")

// Key is a master key. It encrypts nothing itself.
type Key struct {
	// ID is derived from the secret, so two different keys never share one.
	ID      string
	Created time.Time
	secret  []byte
}

func newKey(secret []byte, created time.Time) (*Key, error) {
	id, err := hkdf.Key(sha256.New, secret, nil, "tierlog key id", IDSize)
	return &Key{ID: hex.EncodeToString(id), Created: created, secret: secret}, err
}

// Cipher returns AES-256-GCM under the key of the one object that has this salt.
func (k *Key) Cipher(salt []byte) (cipher.AEAD, error) {
	derived, err := hkdf.Key(sha256.New, k.secret, salt, "tierlog extent", secretSize)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(derived)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCM(block)
}

// Keyring follows a keyring file. It is safe for concurrent use. A nil Keyring has no key.
type Keyring struct {
	path string
	warn func(error)

	mu   sync.Mutex
	keys []*Key
	// warned has the warnings that were given, which are not repeated.
	warned []string
}

// Open reads the file. warn is told if others can read it, and if it later cannot be read again.
func Open(path string, warn func(error)) (*Keyring, error) {
	r := &Keyring{path: path, warn: warn}
	return r, r.load()
}

func (r *Keyring) load() error {
	f, err := readFile(r.path)
	if err != nil {
		return err
	}
	if len(f.keys) == 0 {
		return fmt.Errorf("keyring %s has no key: make one with tierlog keys new", r.path)
	}
	if f.mode&0o004 != 0 {
		r.warnOnce(fmt.Errorf("keyring %s can be read by every user of this machine: run chmod 600 on it", r.path))
	}
	r.keys = f.keys
	return nil
}

func (r *Keyring) warnOnce(err error) {
	if r.warn != nil && !slices.Contains(r.warned, err.Error()) {
		r.warned = append(r.warned, err.Error())
		r.warn(err)
	}
}

// WarnOutdated says that other writers have a later key than any in the file.
func (r *Keyring) WarnOutdated(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.warnOnce(fmt.Errorf("keyring %s is outdated: it lacks key %s, which other writers use, so replace it before its own keys are retired", r.path, id))
}

// Keys reads the file again, and returns its keys, with the newest last.
func (r *Keyring) Keys() []*Key {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.load(); err != nil {
		r.warnOnce(fmt.Errorf("still using the keys that were read before: %w", err))
	}
	return r.keys
}

// Newest returns the key for new objects, or nil for a nil Keyring.
func (r *Keyring) Newest() *Key {
	if keys := r.Keys(); len(keys) > 0 {
		return keys[len(keys)-1]
	}
	return nil
}

// Find returns the key with that id. It reads the file again only if it does not know the key.
func (r *Keyring) Find(id string) (*Key, error) {
	if r == nil {
		return nil, fmt.Errorf("%w %s, and no keyring was given", ErrMissing, id)
	}
	r.mu.Lock()
	keys := r.keys
	r.mu.Unlock()
	hasID := func(k *Key) bool { return k.ID == id }
	if !slices.ContainsFunc(keys, hasID) {
		keys = r.Keys()
	}
	if i := slices.IndexFunc(keys, hasID); i >= 0 {
		return keys[i], nil
	}
	return nil, fmt.Errorf("%w %s, which keyring %s does not have", ErrMissing, id, r.path)
}
