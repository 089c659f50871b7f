package keyring

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// maxFileSize has room for ten thousand keys.
const maxFileSize = 1 << 20

const fileHeading = `# A tierlog keyring. Each line is a key's id, its secret and when it was made; the newest encrypts.
# Records that were encrypted with a key are lost with it, so keep a copy of this file elsewhere.
`

// file is a keyring file as it was read.
type file struct {
	text []byte
	mode fs.FileMode
	keys []*Key
}

func readFile(path string) (f file, _ error) {
	if slices.ContainsFunc(strings.Fields(path), isSecret) {
		return f, errors.New("keyring: a secret was given in place of a file's path: save the keyring in a file, and name that")
	}
	opened, err := os.Open(path)
	if err != nil {
		return f, fmt.Errorf("keyring: %w", err)
	}
	defer opened.Close()
	info, err := opened.Stat()
	if err == nil {
		f.mode = info.Mode()
		f.text, err = io.ReadAll(io.LimitReader(opened, maxFileSize+1))
	}
	if err == nil {
		f.keys, err = parse(f.text)
	}
	if err != nil {
		return f, fmt.Errorf("keyring %s: %w", path, err)
	}
	return f, nil
}

func isSecret(text string) bool {
	secret, err := hex.DecodeString(text)
	return err == nil && len(secret) == secretSize
}

// parse never quotes the text, which may be a secret.
func parse(text []byte) (keys []*Key, _ error) {
	switch {
	case len(text) > maxFileSize:
		return nil, errors.New("it is over 1 MiB, so it is no keyring")
	case bytes.IndexByte(text, 0) >= 0:
		return nil, errors.New("it is binary or UTF-16: use the file as tierlog keys new wrote it, in UTF-8")
	}
	lines := strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "").Replace(string(text))
	for i, line := range strings.Split(lines, "\n") {
		line, _, _ = strings.Cut(line, "#")
		if fields := strings.Fields(line); len(fields) > 0 {
			key, err := parseKey(fields)
			if err != nil {
				return nil, fmt.Errorf("line %d: %w", i+1, err)
			}
			// Two files that were joined may have a key twice, and any order.
			if !slices.ContainsFunc(keys, func(k *Key) bool { return k.ID == key.ID }) {
				keys = append(keys, key)
			}
		}
	}
	slices.SortStableFunc(keys, func(a, b *Key) int { return a.Created.Compare(b.Created) })
	return keys, nil
}

func parseKey(fields []string) (*Key, error) {
	id, err := hex.DecodeString(fields[0])
	if err != nil || len(id) != IDSize || len(fields) != 3 {
		return nil, errors.New("it is not a key's id, secret and time, as tierlog keys new writes them")
	}
	created, err := time.Parse(time.RFC3339, strings.ToUpper(fields[2]))
	if err != nil {
		return nil, fmt.Errorf("the time of key %x is not written like 2026-01-31T09:00:00Z", id)
	}
	secret, hexErr := hex.DecodeString(fields[1])
	key, err := newKey(secret, created)
	if err != nil || hexErr != nil || len(secret) != secretSize || key.ID != hex.EncodeToString(id) {
		return nil, fmt.Errorf("the secret is not that of key %x: take the line from a copy of the keyring", id)
	}
	return key, nil
}

// Add appends a new key to the file, which it creates if necessary. The key is on disk when it
// returns. Appending keeps the file's owner, mode and links, and cannot lose an earlier key.
func Add(path string) (*Key, error) {
	old, err := readFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	secret := make([]byte, secretSize)
	_, _ = rand.Read(secret) // documented never to fail
	created := time.Now().UTC().Truncate(time.Second)
	if n := len(old.keys); n > 0 && !created.After(old.keys[n-1].Created) {
		created = old.keys[n-1].Created.Add(time.Second) // it must be the newest, whatever the clock says
	}
	key, err := newKey(secret, created)
	if err != nil {
		return nil, err
	}
	line := fmt.Sprintf("%s %x %s\n", key.ID, secret, key.Created.Format(time.RFC3339))
	if len(old.text) == 0 {
		line = fileHeading + line
	} else if !bytes.HasSuffix(old.text, []byte("\n")) {
		line = "\n" + line
	}
	if err := appendDurably(path, line); err != nil {
		return nil, fmt.Errorf("keyring: %w", err)
	}
	return key, nil
}

func appendDurably(path, text string) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = f.WriteString(text)
	if err := cmp.Or(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return cmp.Or(dir.Sync(), dir.Close())
}
